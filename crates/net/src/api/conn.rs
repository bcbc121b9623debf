//! `Conn`: what a callback can ask of any connection, whatever its protocol.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use handbell_core::{Context, LoopState, driver};

use super::TcpConnection;

use crate::conn::{Direction, Pause};
use crate::rate::SetBy;
use crate::reactor::{ConnRef, Reactor};
use crate::remote::{Access, boxed};
use crate::{
    Address, CloseKind, CloseReason, ConnHandle, ConnId, Hold, Limits, Throttle, TimerKey,
};

/// What every kind of connection has: addresses, timers, pauses, limits, subscriptions and whole
/// messages. A [`TcpConnection`](crate::TcpConnection) and a `WsConnection` each dereference to one,
/// and an HTTP route is lent one. So code that takes a `&mut Conn` serves them all.
///
/// No method here blocks or runs a callback. To reach the connection later, keep its
/// [`id`](Self::id); to reach it from another thread, its [`handle`](Self::handle).
///
/// ```
/// fn turn_away(conn: &mut handbell::Conn) {
///     conn.send_message("we are closed");
///     conn.close();
/// }
/// ```
///
/// It cannot write raw bytes into a protocol's stream.
///
/// ```compile_fail,E0599
/// fn corrupt(conn: &mut handbell::Conn) {
///     conn.send("not a frame");
/// }
/// ```
pub struct Conn<'a>(pub(crate) ConnRef<'a>);

impl Conn<'_> {
    /// The connection's loop: its timers, its other connections, and the time.
    #[inline]
    pub fn context(&mut self) -> &mut Context {
        self.0.cx
    }

    /// The id by which [`ContextExt::connection`](crate::ContextExt::connection) finds the connection.
    #[inline]
    #[must_use]
    pub fn id(&self) -> ConnId {
        self.0.id()
    }

    /// The other end. While dialling, this is the address being tried, if one is known yet.
    /// Behind a PROXY header, it is the client that the header names.
    #[must_use]
    pub fn peer_addr(&self) -> &Address {
        &self.0.entry().peer
    }

    /// The PROXY header that the connection began with, if its acceptor
    /// [requires one](crate::Acceptor::proxy_protocol).
    #[cfg(feature = "proxy-protocol")]
    #[must_use]
    pub fn proxy_header(&self) -> Option<&crate::ProxyHeader> {
        self.0.entry().proxy_header()
    }

    /// Whether the connection is established, and neither closing nor closed.
    #[inline]
    #[must_use]
    pub fn is_open(&self) -> bool {
        let state = self.0.state();
        state.is_open() && !state.is_close_requested()
    }

    /// Whether the connection came from the old process in a restart, and its handler was
    /// [restored](crate::Handler::restore). Check it in `on_open`, so as not to greet the peer
    /// twice.
    #[must_use]
    pub fn is_restored(&self) -> bool {
        self.0.state().is_restored()
    }

    /// Whether its server is shutting down, although `on_shutdown` may have yet to run.
    #[inline]
    #[must_use]
    pub fn is_shutting_down(&self) -> bool {
        self.0.state().is_shutting_down()
    }

    /// Whether a new process has taken over its server. In `on_shutdown`, this tells a restart, after
    /// which the peer can connect again at once, from a stop.
    #[must_use]
    pub fn is_restarting(&self) -> bool {
        self.0.membership().is_some_and(|membership| membership.group().is_replaced())
    }

    /// Lends this loop's value of `state` beside the connection.
    ///
    /// # Panics
    /// As [`LoopState::with`] does.
    pub fn with_state<S: 'static, R>(
        &mut self,
        state: &LoopState<S>,
        work: impl FnOnce(&mut Conn, &mut S) -> R,
    ) -> R {
        Reactor::of(self.0.cx).has_lent_kept_state |= driver::kept(state).is_kept();
        TcpConnection::of_handler(self.0.cx, self.0.key)
            .with_state(state, |conn, state| work(conn, state))
    }

    /// Queues one message, framed as the connection's protocol does it: as a WebSocket's message, as
    /// an event of an event stream, or in the framing from
    /// [`set_framing`](crate::TcpConnection::set_framing). With no framing, the bytes go as they are.
    ///
    /// An HTTP connection that is not an event stream takes no messages. One that is sent to it is
    /// dropped, and that is logged. So is a message that the framing cannot carry.
    pub fn send_message(&mut self, message: impl AsRef<[u8]>) {
        self.0.send_message(message.as_ref());
    }

    /// How many bytes the kernel has yet to take, including files and what TLS has encrypted.
    #[must_use]
    pub fn queued_bytes(&self) -> u64 {
        self.0.queued_bytes()
    }

    /// How many bytes have yet to reach the peer: [`queued_bytes`](Self::queued_bytes), and those
    /// that the kernel has taken but the peer has not acknowledged. This makes a system call.
    #[must_use]
    pub fn unacknowledged_bytes(&self) -> u64 {
        self.0.unacknowledged_bytes()
    }

    /// Whether output is past the high-water mark. A handler whose replies can be much larger than
    /// its requests should then stop parsing: the input that it leaves comes again after the drain.
    #[inline]
    #[must_use]
    pub fn is_output_full(&self) -> bool {
        self.0.state().is_output_full()
    }

    /// Stops reading, so that TCP's flow control slows the peer down. Neither `on_message` nor
    /// `on_eof` runs until you resume. A reset still closes the connection. This does nothing once a
    /// protocol has begun its closing handshake.
    pub fn pause_read(&mut self) {
        if !self.0.state().has_last_bytes() {
            self.0.state_mut().pause(Pause::USER);
        }
    }

    /// Whether [`pause_read`](Self::pause_read) is in force.
    #[inline]
    #[must_use]
    pub fn is_read_paused(&self) -> bool {
        self.0.state().is_paused(Pause::USER)
    }

    /// Undoes any [`pause_read`](Self::pause_read), and has unread input go to `on_message` again,
    /// even if no more arrives. Without a pause, that happens only once until some input is consumed
    /// or more arrives, so you can call this from every callback.
    pub fn resume_read(&mut self) {
        self.0.state_mut().resume_for_user();
    }

    /// Reads no faster than `throttle` allows, and lets TCP hold the peer back. Nothing is dropped,
    /// and no deadline counts the wait against the peer. `None` undoes this.
    ///
    /// It counts the bytes on the wire, and stays through a hand-over and a move. A rate from
    /// [`PeerLimits`](crate::PeerLimits) applies as well.
    pub fn throttle_reads(&mut self, throttle: impl Into<Option<Throttle>>) {
        self.0.entry_mut().set_throttle(Direction::Read, SetBy::User, throttle.into());
    }

    /// As [`throttle_reads`](Self::throttle_reads), for writes. Output waits in the connection's
    /// queue, where the usual limits apply to it.
    pub fn throttle_writes(&mut self, throttle: impl Into<Option<Throttle>>) {
        self.0.entry_mut().set_throttle(Direction::Write, SetBy::User, throttle.into());
    }

    /// Calls [`on_timer`](crate::Handler::on_timer) with `key` once, `delay` from now, in place of
    /// any timer with that key. Postponing a timer this way is cheap enough to do for every
    /// message.
    pub fn set_timer(&mut self, key: TimerKey, delay: Duration) {
        let due = self.0.cx.clock().checked_add(delay);
        self.0.state_mut().set_timer(key, due);
    }

    /// Makes sure that the timer with this key does not fire.
    pub fn cancel_timer(&mut self, key: TimerKey) {
        self.0.state_mut().set_timer(key, None);
    }

    /// Passes `value` to [`on_notify`](crate::Handler::on_notify) later in this turn or the next.
    /// A `Box<dyn Any>` arrives as it is, so `on_notify` can pass its own value on.
    ///
    /// The present handler gets it, even if it then hands the connection over or moves it. If the
    /// connection has yet to open, the value waits for `on_open`. A handler whose connection has
    /// begun to close gets no more values.
    pub fn notify(&mut self, value: impl Any) {
        self.0.notify(boxed::local(value));
    }

    /// Closes the connection in order, and in its protocol's own way. A WebSocket sends a Close
    /// frame, and an HTTP connection first finishes its reply. Any other closes as with
    /// [`TcpConnection::close`](crate::TcpConnection::close).
    pub fn close(&mut self) {
        self.0.request_close();
    }

    /// Drops what is queued, and resets the connection.
    pub fn abort(&mut self) {
        self.0.state_mut().fail(CloseReason::new(CloseKind::Aborted));
    }

    /// A handle that reaches this connection from any thread. On a WebSocket or an event stream,
    /// whatever it sends goes out as a message.
    #[must_use]
    pub fn handle(&mut self) -> ConnHandle {
        self.0.mailbox().handle(Access::Guest)
    }

    /// Returns a [`Hold`], through which any thread can send a later reply. A close waits until the
    /// hold is dropped. Take one hold for each reply.
    pub fn hold(&mut self) -> Hold {
        self.hold_with(Access::Guest)
    }

    pub(super) fn hold_with(&mut self, access: Access) -> Hold {
        let handle = self.0.mailbox().handle(access);
        // Nothing may follow a protocol's last bytes.
        if self.0.state().has_last_bytes() {
            return Hold::too_late(handle);
        }
        self.0.state_mut().add_hold();
        Hold::new(handle)
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        self.0.state().limits().clone()
    }

    /// Changes the limits of this connection alone.
    pub fn set_limits(&mut self, limits: Limits) {
        self.0.state_mut().set_limits(Arc::new(limits));
    }
}

impl fmt::Debug for Conn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conn")
            .field("id", &self.id())
            .field("peer", self.peer_addr())
            .field("phase", &self.0.state().phase())
            .field("queued_bytes", &self.queued_bytes())
            .finish()
    }
}

/// A view of a connection that a task can belong to. `task::spawn_for` takes any of them.
pub trait TaskOwner {
    /// What the task sends through, and what makes an orderly close wait for it.
    type Hold: Clone + 'static;

    /// Takes a hold, and gives it with the connection's id and its loop.
    fn hold_for_task(&mut self) -> (Self::Hold, ConnId, &mut Context);
}

impl TaskOwner for Conn<'_> {
    type Hold = Hold;

    fn hold_for_task(&mut self) -> (Hold, ConnId, &mut Context) {
        (self.hold(), self.id(), self.context())
    }
}
