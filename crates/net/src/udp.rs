//! UDP on a loop.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use handbell_core::driver::{self, explain};
use handbell_core::{Channel, ChannelId, Context};

/// The most datagrams that one socket delivers in one turn.
const BATCH: usize = 64;
/// No UDP datagram is longer.
const LONGEST: usize = 65_535;

/// Delivers the datagrams of a socket that you have bound. To send at other times, keep a
/// [`try_clone`](UdpSocket::try_clone) of it.
///
/// ```
/// use handbell::{EventLoop, UdpChannel};
///
/// let mut event_loop = EventLoop::new()?;
/// let socket = std::net::UdpSocket::bind("127.0.0.1:0")?;
/// UdpChannel::new(socket).register(event_loop.context(), |datagram, _| {
///     let _ = datagram.reply(datagram.bytes());
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a channel does nothing until it is registered"]
pub struct UdpChannel {
    socket: UdpSocket,
    max_datagram: usize,
}

/// One datagram from a [`UdpChannel`], whose example shows it in use.
#[derive(Debug)]
pub struct Datagram<'a> {
    socket: &'a UdpSocket,
    bytes: &'a [u8],
    peer: SocketAddr,
    truncated: bool,
}

impl UdpChannel {
    /// Takes datagrams of any size from `socket`.
    pub fn new(socket: UdpSocket) -> Self {
        Self { socket, max_datagram: LONGEST }
    }

    /// Cuts longer datagrams to `bytes`, and marks them as truncated.
    pub fn max_datagram(self, bytes: usize) -> Self {
        Self { max_datagram: bytes.min(LONGEST), ..self }
    }

    /// Makes the socket non-blocking, and puts it on the loop until the channel is removed.
    pub fn register(
        self,
        cx: &mut Context,
        mut callback: impl FnMut(&Datagram, &mut Context) + 'static,
    ) -> io::Result<ChannelId> {
        let Self { socket, max_datagram } = self;
        socket
            .set_nonblocking(true)
            .map_err(|error| explain("cannot use the UDP socket", error))?;
        // A datagram that reaches the extra byte did not fit.
        let mut buffer = vec![0; max_datagram + 1];
        Channel::new(socket).register(cx, move |socket, event, cx| {
            for _ in 0..BATCH {
                // An error is either "no more", or a late word on something sent earlier.
                let Ok((len, peer)) = socket.recv_from(&mut buffer) else { break };
                let bytes = &buffer[..len.min(max_datagram)];
                callback(&Datagram { socket, bytes, peer, truncated: len > max_datagram }, cx);
                if !driver::is_reading(cx, event.channel()) {
                    break;
                }
            }
        })
    }
}

impl Datagram<'_> {
    /// What arrived, which may be nothing.
    #[must_use]
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }

    /// Who sent it.
    #[must_use]
    pub fn peer_addr(&self) -> SocketAddr {
        self.peer
    }

    /// Whether it was longer than [`UdpChannel::max_datagram`], and its end is lost.
    #[must_use]
    pub fn is_truncated(&self) -> bool {
        self.truncated
    }

    /// Sends a datagram back at once.
    ///
    /// # Errors
    /// If it is too long, or the kernel has no room: nothing is queued.
    pub fn reply(&self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let sent = self.socket.send_to(bytes.as_ref(), self.peer);
        sent.map(drop)
            .map_err(|error| explain(format_args!("cannot reply to {}", self.peer), error))
    }
}
