//! Handlers that pass every callback on to another.

use std::any::Any;
use std::io;

use handbell_core::LoopState;
use handbell_net::{CloseReason, Conn, Saved, TimerKey};

use crate::{CloseStatus, Message, WsConnection, WsHandler};

/// A handler and the key to its loop's state, made by [`WsHandler::with_state`].
#[derive(Debug)]
#[must_use = "a handler does nothing until it is given a connection"]
pub struct WsWithState<H, S> {
    handler: H,
    state: LoopState<S>,
}

impl<H, S> WsWithState<H, S> {
    pub(crate) fn new(handler: H, state: LoopState<S>) -> Self {
        Self { handler, state }
    }
}

impl<H: WsHandler<S>, S: 'static> WsHandler for WsWithState<H, S> {
    fn on_open(&mut self, ws: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        ws.with_state(&self.state, |ws, state| self.handler.on_open(ws, state))
    }

    #[inline]
    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        message: Message,
    ) -> io::Result<()> {
        ws.with_state(&self.state, |ws, state| self.handler.on_message(ws, state, message))
    }

    fn on_pong(&mut self, ws: &mut WsConnection, _: &mut (), payload: &[u8]) -> io::Result<()> {
        ws.with_state(&self.state, |ws, state| self.handler.on_pong(ws, state, payload))
    }

    fn on_high_water(&mut self, ws: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        ws.with_state(&self.state, |ws, state| self.handler.on_high_water(ws, state))
    }

    fn on_write_complete(&mut self, ws: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        ws.with_state(&self.state, |ws, state| self.handler.on_write_complete(ws, state))
    }

    fn on_timer(&mut self, ws: &mut WsConnection, _: &mut (), key: TimerKey) -> io::Result<()> {
        ws.with_state(&self.state, |ws, state| self.handler.on_timer(ws, state, key))
    }

    fn on_notify(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        value: Box<dyn Any>,
    ) -> io::Result<()> {
        ws.with_state(&self.state, |ws, state| self.handler.on_notify(ws, state, value))
    }

    fn on_idle(&mut self, ws: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        ws.with_state(&self.state, |ws, state| self.handler.on_idle(ws, state))
    }

    fn on_shutdown(&mut self, ws: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        ws.with_state(&self.state, |ws, state| self.handler.on_shutdown(ws, state))
    }

    fn on_closing(&mut self, ws: &mut WsConnection, _: &mut (), status: &CloseStatus) {
        ws.with_state(&self.state, |ws, state| self.handler.on_closing(ws, state, status));
    }

    fn on_close(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        status: &CloseStatus,
        reason: &CloseReason,
    ) {
        ws.with_state(&self.state, |ws, state| self.handler.on_close(ws, state, status, reason));
    }

    fn save(&self) -> Option<Vec<u8>> {
        self.handler.save()
    }

    fn try_save(&self, conn: &mut Conn, (): &()) -> Saved {
        conn.with_state(&self.state, |conn, state| self.handler.try_save(conn, state))
    }

    fn kind(&self) -> &'static str {
        self.handler.kind()
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.handler.restore(saved)
    }
}

/// So that a route can choose among handlers of different types.
impl<H: WsHandler<S> + ?Sized, S> WsHandler<S> for Box<H> {
    fn on_open(&mut self, ws: &mut WsConnection, state: &mut S) -> io::Result<()> {
        H::on_open(self, ws, state)
    }

    #[inline]
    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        state: &mut S,
        message: Message,
    ) -> io::Result<()> {
        H::on_message(self, ws, state, message)
    }

    fn on_pong(&mut self, ws: &mut WsConnection, state: &mut S, payload: &[u8]) -> io::Result<()> {
        H::on_pong(self, ws, state, payload)
    }

    fn on_high_water(&mut self, ws: &mut WsConnection, state: &mut S) -> io::Result<()> {
        H::on_high_water(self, ws, state)
    }

    fn on_write_complete(&mut self, ws: &mut WsConnection, state: &mut S) -> io::Result<()> {
        H::on_write_complete(self, ws, state)
    }

    fn on_timer(&mut self, ws: &mut WsConnection, state: &mut S, key: TimerKey) -> io::Result<()> {
        H::on_timer(self, ws, state, key)
    }

    fn on_notify(
        &mut self,
        ws: &mut WsConnection,
        state: &mut S,
        value: Box<dyn Any>,
    ) -> io::Result<()> {
        H::on_notify(self, ws, state, value)
    }

    fn on_idle(&mut self, ws: &mut WsConnection, state: &mut S) -> io::Result<()> {
        H::on_idle(self, ws, state)
    }

    fn on_shutdown(&mut self, ws: &mut WsConnection, state: &mut S) -> io::Result<()> {
        H::on_shutdown(self, ws, state)
    }

    fn on_closing(&mut self, ws: &mut WsConnection, state: &mut S, status: &CloseStatus) {
        H::on_closing(self, ws, state, status);
    }

    fn on_close(
        &mut self,
        ws: &mut WsConnection,
        state: &mut S,
        status: &CloseStatus,
        reason: &CloseReason,
    ) {
        H::on_close(self, ws, state, status, reason);
    }

    fn save(&self) -> Option<Vec<u8>> {
        H::save(self)
    }

    fn try_save(&self, conn: &mut Conn, state: &S) -> Saved {
        H::try_save(self, conn, state)
    }

    fn kind(&self) -> &'static str {
        H::kind(self)
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        H::restore(self, saved)
    }
}
