//! `Limits`: what one connection may hold, and how long it may wait.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// The bounds on one connection. Give them to a server or a [`Connector`](crate::Connector), or change them
/// with [`Conn::set_limits`](crate::Conn::set_limits). Each timeout takes a `Duration`, or `None` for no limit.
///
/// ```
/// use std::time::Duration;
/// use handbell::{Limits, TcpServer};
///
/// let limits = Limits::new().max_output(4 << 20).idle_timeout(Duration::from_secs(300));
/// let server = TcpServer::builder().limits(limits);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "limits apply only once a server, connector or connection is given them"]
pub struct Limits {
    pub(crate) high_water: usize,
    /// `None` pauses the connections that were accepted, and not those that were dialled.
    pub(crate) pause_at_high_water: Option<bool>,
    pub(crate) max_output: usize,
    pub(crate) max_input: usize,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) write_stall_timeout: Duration,
    pub(crate) linger_timeout: Duration,
    pub(crate) hold_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            high_water: MIB,
            pause_at_high_water: None,
            max_output: 64 * MIB,
            max_input: 16 * MIB,
            idle_timeout: None,
            write_stall_timeout: Duration::from_secs(60),
            linger_timeout: Duration::from_secs(5),
            hold_timeout: Duration::from_secs(60),
        }
    }
}

impl Limits {
    /// The default limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Once more than this many bytes are queued, the output counts as full until it has drained to
    /// half that number. The default is 1 MiB.
    pub fn high_water(self, bytes: usize) -> Self {
        Self { high_water: bytes, ..self }
    }

    /// Whether to stop reading while output is full. By default accepted connections do, and
    /// dialled ones do not. Turn it off for clients that write everything before they read, or both
    /// ends will wait for each other until the write-stall deadline. It does not apply in a
    /// [relay](crate::TcpConnection::relay).
    pub fn pause_at_high_water(self, pause: bool) -> Self {
        Self { pause_at_high_water: Some(pause), ..self }
    }

    /// The most output that may wait for a slow peer. Each send checks it against the output that
    /// earlier turns could not write, and resets the connection if there is too much. So this limit
    /// never refuses one large reply. The default is 64 MiB.
    ///
    /// Output includes what is on its way from a handle. Each piece counts as its length plus 64 bytes, and a file as
    /// 64 KiB.
    pub fn max_output(self, bytes: usize) -> Self {
        Self { max_output: bytes, ..self }
    }

    /// Closes the connection if the handler leaves more than this many bytes of input unread. Keep
    /// it above your largest message. The default is 16 MiB.
    ///
    /// This limits memory, so a larger message is still delivered if one read completes it. To bound a message, use
    /// [`Framing::max`](crate::Framing::max) or the argument of `take_line`.
    pub fn max_input(self, bytes: usize) -> Self {
        Self { max_input: bytes, ..self }
    }

    /// Calls [`on_idle`](crate::Handler::on_idle), which by default closes, when no byte has moved
    /// either way for this long. The default is `None`.
    ///
    /// Your own heartbeats count as activity, so to find a silent peer, set a timer in `on_message`.
    pub fn idle_timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { idle_timeout: timeout.into(), ..self }
    }

    /// Resets the connection when the peer has taken none of the waiting output for this long.
    /// The default is 60 s.
    ///
    /// The loop checks four times in that period, so the reset can come up to a quarter of it late.
    pub fn write_stall_timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { write_stall_timeout: timeout.into().unwrap_or(Duration::MAX), ..self }
    }

    /// How long a closed connection, with all its output delivered, waits for the peer to close
    /// too. The default is 5 s.
    pub fn linger_timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { linger_timeout: timeout.into().unwrap_or(Duration::MAX), ..self }
    }

    /// After `close`, how long a [`Hold`](crate::Hold) may send nothing before the connection is
    /// reset. The default is 60 s.
    pub fn hold_timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { hold_timeout: timeout.into().unwrap_or(Duration::MAX), ..self }
    }
}
