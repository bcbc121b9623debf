//! Handlers that pass every callback on to another.

use std::any::Any;
use std::io;

use handbell_core::LoopState;
use handbell_net::{CloseReason, TimerKey};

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

    #[inline]
    fn lend<R>(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        callback: impl FnOnce(&mut H, &mut WsConnection, &mut S) -> R,
    ) -> R
    where
        S: 'static,
    {
        ws.with_state(&self.state, |ws, state| callback(&mut self.handler, ws, state))
    }
}

#[inline]
fn unbox<H: ?Sized, S, R>(
    handler: &mut H,
    ws: &mut WsConnection,
    state: &mut S,
    callback: impl FnOnce(&mut H, &mut WsConnection, &mut S) -> R,
) -> R {
    callback(handler, ws, state)
}

/// Writes every callback of a `WsHandler<$state>`, as a call of `$lend`.
macro_rules! forward {
    ($state:ty, $lend:path) => {
        forward! { $state, $lend,
            on_open() -> io::Result<()>;
            on_message(message: Message) -> io::Result<()>;
            on_pong(payload: &[u8]) -> io::Result<()>;
            on_high_water() -> io::Result<()>;
            on_write_complete() -> io::Result<()>;
            on_timer(key: TimerKey) -> io::Result<()>;
            on_notify(value: Box<dyn Any>) -> io::Result<()>;
            on_idle() -> io::Result<()>;
            on_shutdown() -> io::Result<()>;
            on_closing(status: &CloseStatus) -> ();
            on_close(status: &CloseStatus, reason: &CloseReason) -> ();
        }
    };
    ($state:ty, $lend:path, $($callback:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[inline]
        fn $callback(&mut self, ws: &mut WsConnection, state: &mut $state $(, $argument: $type)*) -> $result {
            $lend(self, ws, state, |handler, ws, state| handler.$callback(ws, state $(, $argument)*))
        }
    )*};
}

impl<H: WsHandler<S>, S: 'static> WsHandler for WsWithState<H, S> {
    forward!((), Self::lend);

    fn save(&self) -> Option<Vec<u8>> {
        self.handler.save()
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.handler.restore(saved)
    }
}

/// So that a route can choose among handlers of different types.
impl<H: WsHandler<S> + ?Sized, S> WsHandler<S> for Box<H> {
    forward!(S, unbox::<H, S, _>);

    fn save(&self) -> Option<Vec<u8>> {
        H::save(self)
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        H::restore(self, saved)
    }
}
