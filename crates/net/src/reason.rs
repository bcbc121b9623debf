//! Why a connection ended.

use std::sync::Arc;
use std::{error::Error, fmt, io};

macro_rules! close_kinds {
    ($($(#[$doc:meta])* $kind:ident: $name:literal, $text:literal;)*) => {
        /// The kinds of [`CloseReason`], whose example shows one in use.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum CloseKind {
            $($(#[$doc])* $kind,)*
        }

        impl CloseKind {
            pub(crate) const ALL: &[Self] = &[$(Self::$kind),*];

            /// A name in `snake_case`, for labels and logs.
            #[must_use]
            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }

            fn text(self) -> &'static str {
                match self { $(Self::$kind => $text,)* }
            }
        }
    };
}

close_kinds! {
    /// The peer ended its output or closed its WebSocket, and then this side did.
    PeerClosed: "peer_closed", "closed by the peer";
    /// This side called `close`.
    Closed: "closed", "closed by this side";
    /// The handler gave the connection to another. The connection itself goes on.
    HandedOver: "handed_over", "handed to another handler";
    /// The server or the loop stopped. If that dropped input or output, the reason has an error.
    Shutdown: "shutdown", "closed to shut down";
    /// The idle deadline passed.
    Idle: "idle", "idle for too long";
    /// After `close`, the peer took all the output but did not close in time.
    LingerExpired: "linger_expired", "the peer did not close in time";
    /// This side called `abort`, or the other side of its relay ended early.
    Aborted: "aborted", "aborted by this side";
    /// The peer reset the connection.
    Reset: "reset", "reset by the peer";
    /// The socket failed, or a file that was being sent did.
    Io: "io", "the transfer failed";
    /// A callback returned an error of its own.
    Handler: "handler", "the handler failed";
    /// A callback panicked.
    Panicked: "panicked", "the handler panicked";
    /// No address could be found or reached in time, or the server did not accept a WebSocket.
    ConnectFailed: "connect_failed", "cannot connect";
    /// The TLS handshake failed, or a record was bad.
    Tls: "tls", "TLS failed";
    /// The TLS handshake took too long.
    HandshakeTimeout: "handshake_timeout", "the TLS handshake took too long";
    /// The peer ended its output too soon: inside a message or a request, without TLS's
    /// `close_notify`, or without a WebSocket's Close frame.
    Truncated: "truncated", "the input was cut short";
    /// The peer took no output for too long.
    WriteStalled: "write_stalled", "the peer stopped reading";
    /// After `close`, a [`Hold`](crate::Hold) was kept for too long.
    HoldExpired: "hold_expired", "a reply that was owed did not come in time";
    /// More was sent while output was past its cap.
    OutputLimit: "output_limit", "too much output was waiting";
    /// Unread input passed its cap.
    InputLimit: "input_limit", "too much input was unread";
    /// The server's buffers passed their budget, and this connection held the most.
    BufferBudget: "buffer_budget", "it held the most when the server's buffers were full";
    /// The handler moved the connection to another loop or process. The connection itself goes on.
    Moved: "moved", "moved to another loop or process";
    /// The peer sent a malformed or oversized line, frame, request or message.
    Protocol: "protocol", "the peer broke the protocol";
    /// The peer did not finish a request in time, or did not answer a ping or a Close frame.
    PeerTimeout: "peer_timeout", "timed out waiting for the peer";
}

/// Why a connection ended.
///
/// ```
/// use handbell::{CloseKind, CloseReason};
///
/// fn report(reason: &CloseReason) {
///     if !reason.is_clean() && reason.kind() != CloseKind::Reset {
///         eprintln!("lost a connection: {reason}");
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct CloseReason {
    kind: CloseKind,
    was_reset: bool,
    error: Option<Arc<io::Error>>,
}

impl CloseReason {
    /// A reason with no error, for a [protocol](crate::Protocol::close_with) to give.
    #[must_use]
    pub fn new(kind: CloseKind) -> Self {
        Self { kind, was_reset: false, error: None }
    }

    /// A reason with an error behind it.
    #[must_use]
    pub fn because(kind: CloseKind, error: io::Error) -> Self {
        Self { error: Some(Arc::new(error)), ..Self::new(kind) }
    }

    pub(crate) fn ended_in_reset(self, was_reset: bool) -> Self {
        Self { was_reset, ..self }
    }

    /// The reason for an error that a callback has returned.
    pub(crate) fn of_callback(error: io::Error) -> Self {
        match error.downcast() {
            Ok(PeerFault { kind, cause }) => Self::because(kind, cause),
            Err(error) => Self::because(CloseKind::Handler, error),
        }
    }

    pub(crate) fn of_socket(error: io::Error) -> Self {
        Self::because(if Self::is_reset(&error) { CloseKind::Reset } else { CloseKind::Io }, error)
    }

    /// Whether a socket's error means that the peer has reset the connection.
    pub(crate) fn is_reset(error: &io::Error) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected};
        matches!(error.kind(), ConnectionReset | BrokenPipe | NotConnected)
    }

    /// What happened.
    #[must_use]
    pub fn kind(&self) -> CloseKind {
        self.kind
    }

    /// The error behind it, if there was one.
    #[must_use]
    pub fn error(&self) -> Option<&io::Error> {
        self.error.as_deref()
    }

    /// Whether the connection ended in a reset, from either side, and so may have dropped output.
    #[must_use]
    pub fn was_reset(&self) -> bool {
        self.was_reset
    }

    /// Whether nothing failed, and all the output was written.
    #[must_use]
    pub fn is_clean(&self) -> bool {
        use CloseKind::{Closed, HandedOver, Idle, LingerExpired, Moved, PeerClosed, Shutdown};
        self.error.is_none()
            && matches!(
                self.kind,
                PeerClosed | Closed | HandedOver | Shutdown | Idle | LingerExpired | Moved
            )
    }
}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.error, self.kind) {
            // That error says what was dialled.
            (Some(error), CloseKind::ConnectFailed) => error.fmt(f),
            (None, _) | (_, CloseKind::Reset) => f.write_str(self.kind.text()),
            (Some(error), _) => write!(f, "{}: {error}", self.kind.text()),
        }
    }
}

impl Error for CloseReason {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.error()?)
    }
}

impl From<CloseReason> for io::Error {
    fn from(reason: CloseReason) -> Self {
        Self::new(reason.error().map_or(io::ErrorKind::BrokenPipe, io::Error::kind), reason)
    }
}

/// An error that is the peer's doing. A callback that returns it, as an `io::Error`, closes the
/// connection with its kind in place of [`CloseKind::Handler`].
///
/// ```
/// use std::io;
///
/// use handbell::CloseKind;
/// use handbell::protocol::PeerFault;
///
/// fn bad_checksum() -> io::Error {
///     PeerFault::new(CloseKind::Protocol, io::Error::other("bad checksum")).into()
/// }
/// ```
#[derive(Debug)]
pub struct PeerFault {
    kind: CloseKind,
    cause: io::Error,
}

impl PeerFault {
    /// The `io::Error` that is made of this has the text and the `ErrorKind` of `cause`.
    #[must_use]
    pub fn new(kind: CloseKind, cause: io::Error) -> Self {
        Self { kind, cause }
    }

    /// The peer has ended its output `unread` bytes into a message.
    #[must_use]
    pub fn truncated(unread: usize) -> Self {
        let message = format!("the peer ended its output {unread} bytes into a message");
        Self::new(CloseKind::Truncated, io::Error::new(io::ErrorKind::UnexpectedEof, message))
    }

    /// The error alone, which blames nobody.
    #[must_use]
    pub fn into_cause(self) -> io::Error {
        self.cause
    }
}

impl fmt::Display for PeerFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl Error for PeerFault {}

impl From<PeerFault> for io::Error {
    fn from(fault: PeerFault) -> Self {
        Self::new(fault.cause.kind(), fault)
    }
}
