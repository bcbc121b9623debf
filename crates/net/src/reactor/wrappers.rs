//! Handlers that pass every callback on to another.

use std::any::Any;
use std::io;

use handbell_core::LoopState;

use super::{Handler, TcpConnection};
use crate::{CloseReason, Input, Payload, TimerKey};

/// A handler and the key to its loop's state, made by [`Handler::with_state`].
///
/// ```
/// use handbell::prelude::*;
///
/// struct Count;
///
/// impl Handler<usize> for Count {
///     fn on_message(&mut self, _: &mut TcpConnection, total: &mut usize, input: &mut Input) -> io::Result<()> {
///         *total += input.take_all().len();
///         Ok(())
///     }
/// }
///
/// let mut event_loop = EventLoop::new()?;
/// let totals = LoopState::new(&[event_loop.handle()], |_, _| 0);
/// TcpServer::builder()
///     .listen("127.0.0.1:0", move |_| Count.with_state(&totals))
///     .start(event_loop.context())?;
/// # Ok::<(), io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a handler does nothing until it is given a connection"]
pub struct WithState<H, S> {
    handler: H,
    state: LoopState<S>,
}

impl<H, S> WithState<H, S> {
    pub(super) fn new(handler: H, state: LoopState<S>) -> Self {
        Self { handler, state }
    }

    #[inline]
    fn lend<R>(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        callback: impl FnOnce(&mut H, &mut TcpConnection, &mut S) -> R,
    ) -> R
    where
        S: 'static,
    {
        let key = conn.key;
        self.state.with(conn.cx, |state, cx| {
            callback(&mut self.handler, &mut TcpConnection { cx, key }, state)
        })
    }
}

#[inline]
fn unbox<H: ?Sized, S, R>(
    handler: &mut H,
    conn: &mut TcpConnection,
    state: &mut S,
    callback: impl FnOnce(&mut H, &mut TcpConnection, &mut S) -> R,
) -> R {
    callback(handler, conn, state)
}

/// Writes every callback of a `Handler<$state>`, as a call of `$lend`.
macro_rules! forward {
    ($state:ty, $lend:path) => {
        forward! { $state, $lend,
            on_open() -> io::Result<()>;
            on_message(input: &mut Input) -> io::Result<()>;
            on_eof(input: &mut Input) -> io::Result<()>;
            on_high_water() -> io::Result<()>;
            on_write_complete() -> io::Result<()>;
            on_timer(key: TimerKey) -> io::Result<()>;
            on_notify(value: Box<dyn Any>) -> io::Result<()>;
            on_idle() -> io::Result<()>;
            on_shutdown() -> io::Result<()>;
            on_closing(reason: &CloseReason) -> ();
            on_close(reason: &CloseReason) -> ();
        }
    };
    ($state:ty, $lend:path, $($callback:ident($($argument:ident: $type:ty)?) -> $result:ty;)*) => {$(
        #[inline]
        fn $callback(&mut self, conn: &mut TcpConnection, state: &mut $state $(, $argument: $type)?) -> $result {
            $lend(self, conn, state, |handler, conn, state| handler.$callback(conn, state $(, $argument)?))
        }
    )*};
}

impl<H: Handler<S>, S: 'static> Handler for WithState<H, S> {
    forward!((), Self::lend);

    fn refusal(message: Payload) -> Payload {
        H::refusal(message)
    }

    fn save(&self) -> Option<Vec<u8>> {
        self.handler.save()
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.handler.restore(saved)
    }
}

/// So that a factory can choose among handlers of different types.
impl<H: Handler<S> + ?Sized, S> Handler<S> for Box<H> {
    forward!(S, unbox::<H, S, _>);

    fn save(&self) -> Option<Vec<u8>> {
        H::save(self)
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        H::restore(self, saved)
    }
}
