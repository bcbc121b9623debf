//! `WsConnection`: what a callback can ask of a WebSocket.

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::{fmt, io};

use handbell_core::{Context, LoopHandle, LoopState};
use handbell_net::{Conn, ConnId, Limits, Subscription, TaskOwner, TcpConnection, Topics};

use crate::codec::{MAX_CONTROL, Opcode};
use crate::session::{Phase, Session};
use crate::{CloseCode, IntoMessage, WebSocket, WsHandle, WsHandler, WsHold};

/// A WebSocket, lent to a callback on its loop. It has all the methods of [`Conn`], such as
/// timers, pauses and subscriptions.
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
        Self { conn: conn.reborrow(), session }
    }

    /// Lends the loop's state beside the WebSocket.
    #[inline]
    pub(crate) fn with_state<S: 'static, R>(
        &mut self,
        state: &LoopState<S>,
        work: impl FnOnce(&mut WsConnection, &mut S) -> R,
    ) -> R {
        self.conn.with_state(state, |conn, state| {
            work(&mut WsConnection::new(conn, self.session), state)
        })
    }

    /// Queues a copy of a message: text for a string, and binary for bytes. All that one turn
    /// queues goes out in one write. Once the WebSocket is closing, sends are dropped.
    #[inline]
    pub fn send<'m>(&mut self, message: impl IntoMessage<'m>) {
        message.lend(|message| self.session.send(&mut self.conn, message));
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

    /// Has [`send_message`](Conn::send_message) and subscriptions send binary messages. By default they
    /// send text, in which bytes that are not UTF-8 become U+FFFD.
    pub fn use_binary_messages(&mut self) {
        self.conn.set_framing(crate::framing::binary(self.session.role()));
    }

    /// Whether the handshake is done, and neither side has begun to close.
    #[inline]
    #[must_use]
    pub fn is_open(&self) -> bool {
        self.session.phase() == Phase::Open && self.conn.is_open()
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

    /// The view that the WebSocket shares with other kinds of connection.
    #[must_use]
    pub fn connection(&self) -> &Conn<'a> {
        &self.conn
    }

    /// As [`connection`](Self::connection), to make changes.
    pub fn connection_mut(&mut self) -> &mut Conn<'a> {
        &mut self.conn
    }

    /// A handle that reaches this WebSocket from any thread.
    #[must_use]
    pub fn handle(&mut self) -> WsHandle {
        WsHandle::new(self.conn.handle(), self.session.role())
    }

    /// Makes a close wait for messages that you will send later, from any thread. See [`WsHold`].
    /// If the WebSocket is closing already, what the hold sends is dropped.
    pub fn hold(&mut self) -> WsHold {
        WsHold::new(self.conn.hold(), self.session.role())
    }

    /// Gives the WebSocket to `next`, from the next message on. See
    /// [`TcpConnection::hand_over`].
    pub fn hand_over(&mut self, next: impl WsHandler + 'static) {
        self.conn.hand_over(WebSocket::new(self.session.for_next_handler(), next));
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
        let session = self.session.for_next_handler();
        self.conn.move_to(target, move |cx| WebSocket::new(session, make(cx)))
    }
}

/// These repeat methods of `Conn`. The compiler lets a call's arguments read from the WebSocket, as in
/// `ws.notify(ws.id())`, only if the call does not go through `DerefMut`.
#[doc(hidden)]
impl WsConnection<'_> {
    pub fn notify(&mut self, value: impl Any) {
        self.conn.notify(value);
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.conn.set_limits(limits);
    }

    pub fn subscribe(&mut self, topics: &Topics, topic: &str) {
        self.conn.subscribe(topics, topic);
    }

    pub fn subscribe_with(&mut self, topics: &Topics, topic: &str, subscription: Subscription) {
        self.conn.subscribe_with(topics, topic, subscription);
    }
}

impl<'a> Deref for WsConnection<'a> {
    type Target = Conn<'a>;

    #[inline]
    fn deref(&self) -> &Conn<'a> {
        &self.conn
    }
}

impl DerefMut for WsConnection<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.conn
    }
}

impl TaskOwner for WsConnection<'_> {
    type Hold = WsHold;

    fn hold_for_task(&mut self) -> (WsHold, ConnId, &mut Context) {
        (self.hold(), self.id(), self.context())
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
