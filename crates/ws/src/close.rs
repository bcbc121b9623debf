//! How a WebSocket ended: `CloseCode` and `CloseStatus`.

use std::fmt;

/// The number in a Close frame that says why it was sent.
///
/// ```
/// use handbell::ws::CloseCode;
///
/// assert_eq!(CloseCode::new(1001), Some(CloseCode::GOING_AWAY));
/// assert_eq!(CloseCode::new(4000).map(CloseCode::code), Some(4000));
/// assert_eq!(CloseCode::new(1006), None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CloseCode(u16);

impl CloseCode {
    /// 1000: the connection has done its job.
    pub const NORMAL: Self = Self(1000);
    /// 1001: the server is shutting down, or the browser has left the page.
    pub const GOING_AWAY: Self = Self(1001);
    /// 1002: a frame broke the protocol.
    pub const PROTOCOL_ERROR: Self = Self(1002);
    /// 1003: a message was of a kind that the receiver does not take.
    pub const UNSUPPORTED_DATA: Self = Self(1003);
    /// 1005: the Close frame had no code. Closing with this sends such a frame.
    pub const NO_STATUS: Self = Self(1005);
    /// 1006: the connection ended without a Close frame. Closing with this acts as `NO_STATUS`.
    pub const ABNORMAL: Self = Self(1006);
    /// 1007: text was not UTF-8, or compressed data was corrupt.
    pub const INVALID_DATA: Self = Self(1007);
    /// 1008: a message broke a rule of the application's.
    pub const POLICY_VIOLATION: Self = Self(1008);
    /// 1009: a message was too large.
    pub const MESSAGE_TOO_BIG: Self = Self(1009);
    /// 1010: the server lacks an extension that the client needs.
    pub const MANDATORY_EXTENSION: Self = Self(1010);
    /// 1011: the handler failed.
    pub const INTERNAL_ERROR: Self = Self(1011);
    /// 1012: the server is restarting.
    pub const SERVICE_RESTART: Self = Self(1012);
    /// 1013: the server is overloaded.
    pub const TRY_AGAIN_LATER: Self = Self(1013);
    /// 1014: a gateway got a bad answer from its upstream.
    pub const BAD_GATEWAY: Self = Self(1014);

    /// The code with this number, if a frame may carry it. 4000 to 4999 are for applications.
    #[must_use]
    pub const fn new(code: u16) -> Option<Self> {
        if matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999) {
            Some(Self(code))
        } else {
            None
        }
    }

    /// The number.
    #[must_use]
    pub const fn code(self) -> u16 {
        self.0
    }
}

impl fmt::Display for CloseCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The code and reason of the first Close frame, from whichever side began to close.
///
/// ```
/// use handbell::ws::CloseStatus;
///
/// fn report(status: &CloseStatus) {
///     if !status.is_clean() {
///         eprintln!("lost a WebSocket: {status}");
///     }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloseStatus {
    code: CloseCode,
    reason: String,
    sent: bool,
    received: bool,
    from_peer: bool,
}

impl CloseStatus {
    /// The status of a connection that has seen no Close frame.
    pub(crate) fn abnormal(reason: &str) -> Self {
        Self { sent: false, ..Self::sent(CloseCode::ABNORMAL, reason) }
    }

    pub(crate) fn sent(code: CloseCode, reason: &str) -> Self {
        Self { code, reason: reason.to_owned(), sent: true, received: false, from_peer: false }
    }

    /// The peer has begun to close, and has been answered.
    pub(crate) fn received(code: CloseCode, reason: &str) -> Self {
        Self { received: true, from_peer: true, ..Self::sent(code, reason) }
    }

    pub(crate) fn note_answer(&mut self) {
        self.received = true;
    }

    /// The code, or [`ABNORMAL`](CloseCode::ABNORMAL) if there was no Close frame.
    #[must_use]
    pub fn code(&self) -> CloseCode {
        self.code
    }

    /// The text that came with the code, which may be empty.
    #[must_use]
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Whether the peer sent its Close frame first.
    #[must_use]
    pub fn is_from_peer(&self) -> bool {
        self.from_peer
    }

    /// Whether the closing handshake was completed, with a Close frame from each side.
    #[must_use]
    pub fn is_clean(&self) -> bool {
        self.sent && self.received
    }
}

impl fmt::Display for CloseStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason() {
            "" => write!(f, "{}", self.code),
            // The peer chose this text, so it is escaped for logs.
            reason => write!(f, "{} {reason:?}", self.code),
        }
    }
}
