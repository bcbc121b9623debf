//! `WsHandler`: the trait that users implement.

use std::any::Any;
use std::io;

use handbell_core::LoopState;
use handbell_net::{CloseReason, Conn, Saved, TimerKey};

use crate::{CloseCode, CloseStatus, Message, WsConnection, WsWithState};

/// The state of one WebSocket, and what to do when something happens on it. It is like a
/// [`Handler`](handbell_net::Handler), and follows the same rules, but gets whole messages.
///
/// An `Err` closes the WebSocket with 1011, and does not tell the peer what the error was. A panic
/// resets the connection. Once the closing handshake has begun, only
/// [`on_closing`](Self::on_closing) and [`on_close`](Self::on_close) run. If the peer resets the
/// connection instead, the messages that had arrived are still delivered, perhaps after
/// `on_closing`. See the [crate's example](crate).
#[allow(unused_variables)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `WsHandler<{S}>`",
    note = "if it is a handler with loop state, give it that state: `handler.with_state(&state)`, where `state` is a `LoopState`"
)]
pub trait WsHandler<S = ()> {
    /// The handshake is done.
    fn on_open(&mut self, ws: &mut WsConnection, state: &mut S) -> io::Result<()> {
        Ok(())
    }

    /// A whole message has arrived.
    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        state: &mut S,
        message: Message,
    ) -> io::Result<()>;

    /// A pong has arrived: for a [`ping`](WsConnection::ping), for the heartbeat, or unasked.
    fn on_pong(&mut self, ws: &mut WsConnection, state: &mut S, payload: &[u8]) -> io::Result<()> {
        Ok(())
    }

    /// Output has backed up past the high-water mark. This runs again only after a drain.
    fn on_high_water(&mut self, ws: &mut WsConnection, state: &mut S) -> io::Result<()> {
        Ok(())
    }

    /// The kernel has taken all the queued output.
    fn on_write_complete(&mut self, ws: &mut WsConnection, state: &mut S) -> io::Result<()> {
        Ok(())
    }

    /// A timer from [`set_timer`](handbell_net::Conn::set_timer) is due.
    fn on_timer(&mut self, ws: &mut WsConnection, state: &mut S, key: TimerKey) -> io::Result<()> {
        Ok(())
    }

    /// A value from [`Conn::notify`](handbell_net::Conn::notify) or [`WsHandle::notify`](crate::WsHandle::notify) has
    /// arrived.
    fn on_notify(
        &mut self,
        ws: &mut WsConnection,
        state: &mut S,
        value: Box<dyn Any>,
    ) -> io::Result<()> {
        Ok(())
    }

    /// The [idle deadline](handbell_net::Limits::idle_timeout) has passed. Pings and pongs count as
    /// activity. The default closes with 1001.
    fn on_idle(&mut self, ws: &mut WsConnection, state: &mut S) -> io::Result<()> {
        ws.close(CloseCode::GOING_AWAY, "idle for too long");
        Ok(())
    }

    /// The server is shutting down. The default closes with 1001.
    fn on_shutdown(&mut self, ws: &mut WsConnection, state: &mut S) -> io::Result<()> {
        ws.close(CloseCode::GOING_AWAY, "shutting down");
        Ok(())
    }

    /// Nothing more can be sent, because either side has begun to close or the connection has
    /// failed. `on_close` can take long to follow, so release here whatever others are waiting for.
    /// A hand-over, a move or a restart is no close, and calls only `on_close`.
    fn on_closing(&mut self, ws: &mut WsConnection, state: &mut S, status: &CloseStatus) {}

    /// The last call, which every handler that was given a connection gets exactly once. After a
    /// client's failed connect or handshake it is the only one.
    ///
    /// `status` is how the WebSocket ended, and `reason` how the connection under it did. After a
    /// hand-over, a move or a restart, `reason` says that it lives on, and `status` means nothing.
    fn on_close(
        &mut self,
        ws: &mut WsConnection,
        state: &mut S,
        status: &CloseStatus,
        reason: &CloseReason,
    ) {
    }

    /// As [`Handler::save`](handbell_net::Handler::save). The default, `None`, keeps the WebSocket
    /// in this process, whose shutdown then closes it.
    fn save(&self) -> Option<Vec<u8>> {
        None
    }

    /// As [`Handler::try_save`](handbell_net::Handler::try_save).
    fn try_save(&self, conn: &mut Conn, state: &S) -> Saved {
        self.save().into()
    }

    /// As [`Handler::kind`](handbell_net::Handler::kind). The connection's kind is then `WebSocket<KIND>`.
    fn kind(&self) -> &'static str {
        std::any::type_name::<Self>()
    }

    /// As [`Handler::restore`](handbell_net::Handler::restore), on the handler that was given to
    /// [`WsConfig::restored`](crate::WsConfig::restored).
    ///
    /// # Errors
    /// An error makes the whole restart fail. The default accepts only an empty state.
    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        if !saved.is_empty() {
            let message = "the handler has saved state, and cannot restore any";
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        Ok(())
    }

    /// Wraps the handler so that each callback gets this loop's value of `state`, as
    /// [`Handler::with_state`](handbell_net::Handler::with_state) does.
    fn with_state(self, state: &LoopState<S>) -> WsWithState<Self, S>
    where
        Self: Sized,
    {
        WsWithState::new(self, state.clone())
    }
}
