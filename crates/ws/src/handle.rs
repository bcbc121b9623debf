//! `WsHandle` and `WsHold`: how other threads reach a WebSocket.

use std::any::Any;
use std::ops::Deref;

use handbell_core::Context;
use handbell_net::{CloseReason, ConnClosed, ConnHandle, Hold};

use crate::codec::{self, Opcode, Role};
use crate::{CloseCode, IntoMessage};

/// What [`WsHandle::close`] posts to the connection's loop.
pub(crate) struct CloseRequest(pub CloseCode, pub String);

/// Reaches one WebSocket from any thread, as a [`ConnHandle`] reaches a connection. Cheap to clone,
/// and dropping it does nothing.
///
/// ```
/// use handbell::ws::WsConnection;
///
/// fn ring_for_ever(ws: &mut WsConnection) {
///     let handle = ws.handle();
///     std::thread::spawn(move || while handle.send("ding").and(handle.wait_until_drained()).is_ok() {});
/// }
/// ```
#[derive(Clone, Debug)]
pub struct WsHandle {
    conn: ConnHandle,
    role: Role,
}

impl WsHandle {
    pub(crate) fn new(conn: ConnHandle, role: Role) -> Self {
        Self { conn, role }
    }

    /// Queues a message, uncompressed. As with [`ConnHandle::send`], it counts against the cap on
    /// output and the server's budget from now on. It is dropped if the WebSocket is closing when
    /// it arrives.
    pub fn send<'m>(&self, message: impl IntoMessage<'m>) -> Result<(), ConnClosed> {
        let frame = message.lend(|message| {
            codec::encode_to_vec(self.role, Opcode::of(message), message.as_bytes())
        });
        self.conn.send_owned(frame)
    }

    /// Starts the closing handshake, as [`WsConnection::close`](crate::WsConnection::close) does.
    pub fn close(&self, code: CloseCode, reason: &str) -> Result<(), ConnClosed> {
        self.conn.notify(CloseRequest(code, reason.to_owned()))
    }

    /// Drops what is queued, and resets the connection.
    pub fn abort(&self) -> Result<(), ConnClosed> {
        self.conn.abort()
    }

    /// Passes `value` to [`on_notify`](crate::WsHandler::on_notify), if the WebSocket is open when
    /// it arrives.
    pub fn notify(&self, value: impl Any + Send) -> Result<(), ConnClosed> {
        self.conn.notify(value)
    }

    /// Why the connection ended, if it has.
    #[must_use]
    pub fn close_reason(&self) -> Option<CloseReason> {
        self.conn.close_reason()
    }

    /// As [`ConnHandle::is_output_full`].
    #[must_use]
    pub fn is_output_full(&self) -> bool {
        self.conn.is_output_full()
    }

    /// As [`ConnHandle::when_drained`].
    pub fn when_drained(self, resume: impl FnOnce(Self, &mut Context) + Send + 'static) {
        self.conn.clone().when_drained(|_, cx| resume(self, cx));
    }

    /// Blocks so that a thread does not outrun the peer, as [`ConnHandle::wait_until_drained`]
    /// does.
    ///
    /// # Panics
    /// On the connection's own loop thread, where it would wait for ever.
    pub fn wait_until_drained(&self) -> Result<(), ConnClosed> {
        self.conn.wait_until_drained()
    }
}

/// Handles are equal if they reach the same WebSocket.
impl PartialEq for WsHandle {
    fn eq(&self, other: &Self) -> bool {
        self.conn == other.conn
    }
}

impl Eq for WsHandle {}

impl std::hash::Hash for WsHandle {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.conn.hash(hasher);
    }
}

/// A [`WsHandle`] that keeps the WebSocket open for a later reply, as a [`Hold`] does for a plain
/// connection. Whichever side began to close, this side sends its Close frame only after the hold
/// and its clones are dropped.
///
/// ```
/// use handbell::ws::{CloseCode, WsConnection};
///
/// fn answer_slowly(ws: &mut WsConnection) {
///     let reply = ws.hold();
///     std::thread::spawn(move || reply.send("42"));
///     ws.close(CloseCode::NORMAL, "");
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use = "dropping it lets the WebSocket close"]
pub struct WsHold {
    handle: WsHandle,
    _hold: Hold,
}

impl WsHold {
    pub(crate) fn new(hold: Hold, role: Role) -> Self {
        Self { handle: WsHandle::new(ConnHandle::clone(&hold), role), _hold: hold }
    }

    /// As [`ConnHandle::when_drained`]. The hold lasts meanwhile.
    pub fn when_drained(self, resume: impl FnOnce(Self, &mut Context) + Send + 'static) {
        self.handle.clone().when_drained(|_, cx| resume(self, cx));
    }
}

impl Deref for WsHold {
    type Target = WsHandle;

    fn deref(&self) -> &WsHandle {
        &self.handle
    }
}
