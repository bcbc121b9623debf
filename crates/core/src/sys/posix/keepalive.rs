//! TCP keep-alive, with which the kernel finds a peer that has vanished without a FIN.

use std::io;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

/// Linux's `MAX_TCP_KEEPIDLE` and `MAX_TCP_KEEPINTVL`. Other systems would allow more.
const LONGEST: Duration = Duration::from_secs(32_767);

/// When the kernel probes a silent peer, and when it gives up.
#[derive(Clone, Copy, Debug)]
pub struct KeepAlive {
    idle: Duration,
    interval: Duration,
    probes: u32,
}

impl KeepAlive {
    /// Gives up after four minutes. Linux's timers can be an eighth late, which is still under five.
    pub const DEFAULT: Self =
        Self { idle: Duration::from_secs(120), interval: Duration::from_secs(15), probes: 8 };

    /// Whether a new connection gets all of its listener's settings. macOS leaves out the idle time,
    /// and the portable build on Linux acts as if it did too.
    pub const IS_INHERITED: bool = cfg!(any(not(portable), target_os = "freebsd"));

    /// Gives `socket` the default settings, unless its keep-alive is on already.
    pub fn ensure(socket: &Socket) -> io::Result<()> {
        if socket.keepalive()? { Ok(()) } else { Self::DEFAULT.apply(socket) }
    }

    /// The settings that `socket` has.
    pub fn of(socket: &Socket) -> io::Result<Self> {
        Ok(Self {
            idle: socket.tcp_keepalive_time()?,
            interval: socket.tcp_keepalive_interval()?,
            probes: socket.tcp_keepalive_retries()?,
        })
    }

    /// Turns keep-alive on for `socket`, with these settings.
    pub fn apply(self, socket: &Socket) -> io::Result<()> {
        let times = TcpKeepalive::new().with_time(self.idle).with_interval(self.interval);
        socket.set_tcp_keepalive(&times.with_retries(self.probes))
    }
}

/// Has the kernel probe a silent peer after `interval`, and again at that interval.
pub fn set_keepalive(socket: &Socket, interval: Duration) -> io::Result<()> {
    if interval.as_secs() > LONGEST.as_secs() {
        let message = format!("the longest interval is {} s", LONGEST.as_secs());
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    KeepAlive { idle: interval, interval, ..KeepAlive::DEFAULT }.apply(socket)
}
