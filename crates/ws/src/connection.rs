//! `WsConnection`: what a callback can ask of a WebSocket.

use std::any::Any;
use std::time::Duration;
use std::{fmt, io};

use handbell_core::{Context, LoopHandle, LoopState};
use handbell_net::{Address, ConnId, ContextExt, Limits, TcpConnection, TimerKey, layer};

use crate::codec::{MAX_CONTROL, Opcode};
use crate::session::{Phase, Session};
use crate::{CloseCode, Message, WebSocket, WsHandle, WsHandler, WsHold};

/// A WebSocket, lent to a callback on its loop. Methods with the name of one of
/// [`TcpConnection`]'s do the same thing.
///
/// No method here blocks or runs a callback. To reach the WebSocket later, from any thread, keep
/// its [`handle`](Self::handle).
///
/// ```
/// use handbell::ws::{CloseCode, WsConnection};
///
/// fn turn_away(ws: &mut WsConnection) {
///     ws.send("we are full");
///     ws.close(CloseCode::TRY_AGAIN_LATER, "");
/// }
/// ```
pub struct WsConnection<'a> {
    pub(crate) conn: TcpConnection<'a>,
    pub(crate) session: &'a mut Session,
}

impl<'a> WsConnection<'a> {
    #[inline]
    pub(crate) fn new(conn: &'a mut TcpConnection, session: &'a mut Session) -> Self {
        let id = conn.id();
        let conn = conn.context().connection(id).expect("its callback is running");
        Self { conn, session }
    }

    /// Lends the loop's state beside the WebSocket.
    #[inline]
    pub(crate) fn with_state<S: 'static, R>(
        &mut self,
        state: &LoopState<S>,
        work: impl FnOnce(&mut WsConnection, &mut S) -> R,
    ) -> R {
        let id = self.id();
        state.with(self.conn.context(), |state, cx| {
            let conn = cx.connection(id).expect("its callback is running");
            work(&mut WsConnection { conn, session: self.session }, state)
        })
    }

    /// Queues a copy of a message: text for a string, and binary for bytes. All that one turn
    /// queues goes out in one write. Once the WebSocket is closing, sends are dropped.
    #[inline]
    pub fn send<'m>(&mut self, message: impl Into<Message<'m>>) {
        self.session.send(&mut self.conn, message.into());
    }

    /// Queues a ping, whose answer comes to [`on_pong`](WsHandler::on_pong).
    ///
    /// # Panics
    /// If `payload` is longer than 125 bytes.
    pub fn ping(&mut self, payload: impl AsRef<[u8]>) {
        let payload = payload.as_ref();
        assert!(payload.len() <= MAX_CONTROL, "a ping cannot hold {} bytes", payload.len());
        self.session.send_frame(&mut self.conn, Opcode::Ping, payload);
    }

    /// Sends a Close frame behind what is queued and what any [`WsHold`] sends. Messages that
    /// arrive before the peer's answer are discarded. `reason` is cut to 123 bytes.
    pub fn close(&mut self, code: CloseCode, reason: &str) {
        self.session.close(&mut self.conn, code, reason);
    }

    /// Drops what is queued, and resets the connection.
    pub fn abort(&mut self) {
        self.conn.abort();
    }

    /// Whether the handshake is done, and neither side has begun to close.
    #[inline]
    #[must_use]
    pub fn is_open(&self) -> bool {
        self.session.phase() == Phase::Open && self.conn.is_open()
    }

    /// Whether the handler was [restored](WsHandler::restore) from another process.
    #[must_use]
    pub fn is_restored(&self) -> bool {
        self.session.is_restored()
    }

    /// The [subprotocol](crate::WsConfig::protocols) that the two sides have agreed on.
    #[must_use]
    pub fn protocol(&self) -> Option<&str> {
        self.session.protocol()
    }

    /// Whether the two sides have agreed on compression.
    #[must_use]
    pub fn is_compressed(&self) -> bool {
        self.session.is_compressed()
    }

    /// The connection under the WebSocket, for its addresses, limits, queues and TLS session.
    #[must_use]
    pub fn connection(&self) -> &TcpConnection<'a> {
        &self.conn
    }

    /// The connection under the WebSocket, to set socket options, throttle it or dial from it. Do
    /// not send on it, close it or hand it over, since that would bypass the WebSocket protocol.
    pub fn connection_mut(&mut self) -> &mut TcpConnection<'a> {
        &mut self.conn
    }

    /// The connection's loop.
    #[inline]
    pub fn context(&mut self) -> &mut Context {
        self.conn.context()
    }

    /// The id of the underlying connection. Do not send through [`ContextExt::connection`], which
    /// would write raw bytes into the WebSocket's stream. Use a [`handle`](Self::handle) instead.
    #[inline]
    #[must_use]
    pub fn id(&self) -> ConnId {
        self.conn.id()
    }

    /// The other end.
    #[must_use]
    pub fn peer_addr(&self) -> &Address {
        self.conn.peer_addr()
    }

    /// Whether output is past the high-water mark. A server's WebSocket then gets no more messages
    /// until it has drained.
    #[inline]
    #[must_use]
    pub fn is_output_full(&self) -> bool {
        self.conn.is_output_full()
    }

    /// Stops `on_message` at once, and lets TCP hold the peer back. Pings go unanswered meanwhile,
    /// and the heartbeat waits. Closing ends the pause.
    pub fn pause_read(&mut self) {
        if self.is_open() {
            self.conn.pause_read();
        }
    }

    /// Whether [`pause_read`](Self::pause_read) is in force.
    #[must_use]
    pub fn is_read_paused(&self) -> bool {
        self.conn.is_read_paused()
    }

    /// Undoes [`pause_read`](Self::pause_read).
    pub fn resume_read(&mut self) {
        self.conn.resume_read();
    }

    /// Calls [`on_timer`](WsHandler::on_timer) with `key` once, `delay` from now, in place of any
    /// timer with that key.
    pub fn set_timer(&mut self, key: TimerKey, delay: Duration) {
        self.conn.set_timer(key, delay);
    }

    /// Makes sure that the timer with this key does not fire.
    pub fn cancel_timer(&mut self, key: TimerKey) {
        self.conn.cancel_timer(key);
    }

    /// Changes the limits of this connection alone.
    pub fn set_limits(&mut self, limits: Limits) {
        self.conn.set_limits(limits);
    }

    /// Passes `value` to [`on_notify`](WsHandler::on_notify) later in this turn or the next.
    pub fn notify(&mut self, value: impl Any) {
        self.conn.notify(value);
    }

    /// A handle that reaches this WebSocket from any thread.
    #[must_use]
    pub fn handle(&mut self) -> WsHandle {
        WsHandle::new(self.conn.handle(), self.session.role())
    }

    /// Makes a close wait for messages that you will send later, from any thread. See [`WsHold`].
    /// If the WebSocket is closing already, what the hold sends is dropped.
    pub fn hold(&mut self) -> WsHold {
        if self.is_open() {
            WsHold::new(self.conn.hold(), self.session.role())
        } else {
            WsHold::too_late(self.handle())
        }
    }

    /// Gives the WebSocket to `successor`, from the next message on. See
    /// [`TcpConnection::hand_over`].
    pub fn hand_over(&mut self, successor: impl WsHandler + 'static) {
        self.conn.hand_over(WebSocket::new(self.session.successor(), successor));
    }

    /// Moves the WebSocket to the loop `target`, where `make` creates its next handler. An
    /// incomplete message and any compression context move too. See [`TcpConnection::move_to`].
    ///
    /// # Errors
    /// If the WebSocket is not open, or the connection cannot move. It then stays as it was.
    pub fn move_to<H: WsHandler + 'static>(
        &mut self,
        target: &LoopHandle,
        make: impl FnOnce(&mut Context) -> H + Send + 'static,
    ) -> io::Result<()> {
        if !self.is_open() {
            let message = "cannot move the WebSocket: it is not open";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let session = self.session.successor();
        self.conn.move_to(target, move |cx| WebSocket::new(session, make(cx)))
    }
}

impl layer::TaskOwner for WsConnection<'_> {
    type Hold = WsHold;

    fn hold_for_task(&mut self) -> WsHold {
        self.hold()
    }

    fn with_connection<R>(&mut self, work: impl FnOnce(&mut TcpConnection) -> R) -> R {
        work(&mut self.conn)
    }
}

impl fmt::Debug for WsConnection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WsConnection")
            .field("connection", &self.conn)
            .field("phase", &self.session.phase())
            .finish()
    }
}
