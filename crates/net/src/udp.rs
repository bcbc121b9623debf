//! `UdpChannel`: receives a UDP socket's datagrams on a loop, and replies to them.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use handbell_core::driver::{self, ReplyPath, explain};
use handbell_core::{Channel, ChannelId, Context};

use crate::address::unmap_ipv4;

/// The most datagrams that one socket delivers in one turn.
const MAX_PER_TURN: usize = 64;
/// No UDP datagram is longer.
const MAX_DATAGRAM: usize = 65_535;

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
    reply_path: ReplyPath,
    truncated: bool,
}

impl UdpChannel {
    /// Takes datagrams of any size from `socket`.
    pub fn new(socket: UdpSocket) -> Self {
        Self { socket, max_datagram: MAX_DATAGRAM }
    }

    /// Cuts longer datagrams to `bytes`, and marks them as truncated.
    pub fn max_datagram(self, bytes: usize) -> Self {
        Self { max_datagram: bytes.min(MAX_DATAGRAM), ..self }
    }

    /// Makes the socket non-blocking, and puts it on the loop until the channel is removed. The
    /// socket's errors are only logged, at the debug level: to be told of them, use
    /// [`register_with_errors`](Self::register_with_errors).
    pub fn register(
        self,
        cx: &mut Context,
        mut callback: impl FnMut(&Datagram, &mut Context) + 'static,
    ) -> io::Result<ChannelId> {
        self.register_with_errors(cx, move |received, cx| match received {
            Ok(datagram) => callback(datagram, cx),
            Err(error) => log::debug!("{error}"),
        })
    }

    /// As [`register`](Self::register), but the callback also gets the socket's errors. The channel
    /// goes on after one.
    ///
    /// A [connected](UdpSocket::connect) socket gets [`io::ErrorKind::ConnectionRefused`] when
    /// something that it sent found the peer's port closed. The kernel reports each error once, so
    /// if a send comes first, that send fails with it instead.
    ///
    /// ```
    /// use handbell::{EventLoop, UdpChannel};
    /// # let peer = std::net::UdpSocket::bind("127.0.0.1:0")?;
    /// # peer.connect(peer.local_addr()?)?;
    /// # let closed_port = peer.local_addr()?;
    ///
    /// let mut event_loop = EventLoop::new()?;
    /// let socket = std::net::UdpSocket::bind("127.0.0.1:0")?;
    /// socket.connect(closed_port)?;
    /// socket.send(b"ping")?;
    /// let (sender, errors) = std::sync::mpsc::channel();
    /// UdpChannel::new(socket).register_with_errors(event_loop.context(), move |received, cx| {
    ///     if let Err(error) = received {
    ///         let _ = sender.send(error.kind());
    ///         cx.quit();
    ///     }
    /// })?;
    /// event_loop.run()?;
    /// assert_eq!(errors.try_recv(), Ok(std::io::ErrorKind::ConnectionRefused));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn register_with_errors(
        self,
        cx: &mut Context,
        mut callback: impl FnMut(io::Result<&Datagram>, &mut Context) + 'static,
    ) -> io::Result<ChannelId> {
        let Self { socket, max_datagram } = self;
        socket
            .set_nonblocking(true)
            .and_then(|()| driver::record_destinations(&socket))
            .map_err(|error| explain("cannot use the UDP socket", error))?;
        // The buffer has one byte to spare, so a datagram that fills it is known to be too long.
        let mut buffer = vec![0; max_datagram + 1];
        Channel::new(socket).register(cx, move |socket, event, cx| {
            for _ in 0..MAX_PER_TURN {
                let (len, reply_path) = match driver::receive_datagram(socket, &mut buffer) {
                    Ok(received) => received,
                    Err(error) if driver::is_transient(&error) => break,
                    // Any datagrams behind the error are delivered in the next turn.
                    Err(error) => return callback(Err(explain_receive(socket, error)), cx),
                };
                let (bytes, truncated) = (&buffer[..len.min(max_datagram)], len > max_datagram);
                callback(Ok(&Datagram { socket, bytes, reply_path, truncated }), cx);
                if !driver::is_reading(cx, event.channel()) {
                    break;
                }
            }
        })
    }
}

/// On a connected socket, the error of a receive is about a datagram that was sent earlier.
fn explain_receive(socket: &UdpSocket, error: io::Error) -> io::Error {
    match socket.peer_addr() {
        Ok(peer) => explain(format_args!("cannot reach {} over UDP", unmap_ipv4(peer)), error),
        Err(_) => explain("cannot receive from the UDP socket", error),
    }
}

impl Datagram<'_> {
    /// What arrived, which may be nothing.
    #[must_use]
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }

    /// Who sent it. An IPv4 sender has an IPv4 address, even on an IPv6 socket.
    #[must_use]
    pub fn peer_addr(&self) -> SocketAddr {
        unmap_ipv4(self.reply_path.peer())
    }

    /// Whether the datagram was longer than [`UdpChannel::max_datagram`], and its end is lost.
    #[must_use]
    pub fn is_truncated(&self) -> bool {
        self.truncated
    }

    /// Sends a datagram back at once. It comes from the address that this one was sent to, even on
    /// a socket that is bound to `0.0.0.0` or `[::]`. If that was a broadcast or multicast address,
    /// the kernel chooses the source.
    ///
    /// # Errors
    /// If it is too long, or the kernel has no room: nothing is queued.
    pub fn reply(&self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        driver::send_reply(self.socket, bytes.as_ref(), &self.reply_path)
            .map_err(|error| explain(format_args!("cannot reply to {}", self.peer_addr()), error))
    }
}
