//! Handlers that pass every callback on to another.

use std::any::Any;
use std::io;

use handbell_core::driver::Key;
use handbell_core::{Context, LoopState};

use super::{Conn, Handler, Layer, Layered, Needs, TcpConnection};
use crate::reactor::Callbacks;
use crate::{CloseReason, ConnEvent, Input, Saved, TimerKey};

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
/// let totals = LoopState::per_loop(|_| 0);
/// let server = TcpServer::builder().listen("127.0.0.1:0", move |_| Count.with_state(&totals));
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
}

impl ConnEvent<'_, '_> {
    /// Runs the callback of `handler` that this event stands for.
    #[inline(always)]
    pub(super) fn deliver<S>(
        self,
        handler: &mut (impl Handler<S> + ?Sized),
        conn: &mut TcpConnection,
        state: &mut S,
    ) -> io::Result<()> {
        match self {
            Self::Open => handler.on_open(conn, state)?,
            Self::Eof(input) => handler.on_eof(conn, state, input)?,
            Self::HighWater => handler.on_high_water(conn, state)?,
            Self::WriteComplete => handler.on_write_complete(conn, state)?,
            Self::Timer(key) => handler.on_timer(conn, state, key)?,
            Self::Notify(value) => handler.on_notify(conn, state, value)?,
            Self::Idle => handler.on_idle(conn, state)?,
            Self::Shutdown => handler.on_shutdown(conn, state)?,
            Self::Deadline => handler.on_deadline(conn, state)?,
            Self::PeerEnd => handler.on_peer_end(conn, state)?,
            Self::CloseRequest => handler.on_close_request(conn, state)?,
            Self::Closing(reason) => handler.on_closing(conn, state, reason),
            Self::Close(reason) => handler.on_close(conn, state, reason),
        }
        Ok(())
    }
}

impl<H: Handler> Callbacks for H {
    fn handler_kind(&self) -> &'static str {
        self.kind()
    }

    fn on_message(&mut self, cx: &mut Context, key: Key, input: &mut Input) -> io::Result<()> {
        Handler::on_message(self, &mut TcpConnection::of_handler(cx, key), &mut (), input)
    }

    fn on_event(&mut self, cx: &mut Context, key: Key, event: ConnEvent) -> io::Result<()> {
        event.deliver(self, &mut TcpConnection::of_handler(cx, key), &mut ())
    }

    fn on_write_complete(&mut self, cx: &mut Context, key: Key) -> io::Result<()> {
        Handler::on_write_complete(self, &mut TcpConnection::of_handler(cx, key), &mut ())
    }

    #[cfg(feature = "restart")]
    fn save(&self, cx: &mut Context, key: Key) -> Option<(&'static str, Saved)> {
        Some((self.kind(), self.try_save(&mut TcpConnection::of_handler(cx, key), &())))
    }
}

/// Writes the callbacks of a `Handler<$state>` that wraps `$inner`. Every callback but `on_message`
/// becomes an event, which `$pass` gives to the inner handler.
macro_rules! forward {
    ($state:ty, $this:ident => $inner:expr, |$conn:ident, $lent:pat_param, $event:ident| $pass:expr) => {
        forward! { @callbacks $state, $this, $conn, $lent, $event, $pass;
            on_open() -> io::Result<()> = Open;
            on_eof(input: &mut Input) -> io::Result<()> = Eof;
            on_high_water() -> io::Result<()> = HighWater;
            on_write_complete() -> io::Result<()> = WriteComplete;
            on_timer(key: TimerKey) -> io::Result<()> = Timer;
            on_notify(value: Box<dyn Any>) -> io::Result<()> = Notify;
            on_idle() -> io::Result<()> = Idle;
            on_shutdown() -> io::Result<()> = Shutdown;
            on_deadline() -> io::Result<()> = Deadline;
            on_peer_end() -> io::Result<()> = PeerEnd;
            on_close_request() -> io::Result<()> = CloseRequest;
        }

        fn on_closing(&mut $this, $conn: &mut TcpConnection, $lent: &mut $state, reason: &CloseReason) {
            let $event = ConnEvent::Closing(reason);
            let _ = $pass;
        }

        fn on_close(&mut $this, $conn: &mut TcpConnection, $lent: &mut $state, reason: &CloseReason) {
            let $event = ConnEvent::Close(reason);
            let _ = $pass;
        }

        fn save(&$this) -> Option<Vec<u8>> {
            Handler::save(&$inner)
        }

        fn kind(&$this) -> &'static str {
            Handler::kind(&$inner)
        }

        fn upgraded(&mut $this) -> Option<Box<dyn Handler>> {
            Handler::upgraded(&mut $inner)
        }

        fn restore(&mut $this, saved: &[u8]) -> io::Result<()> {
            Handler::restore(&mut $inner, saved)
        }
    };
    (@callbacks $state:ty, $this:ident, $conn:ident, $lent:pat_param, $event:ident, $pass:expr;
     $($callback:ident($($argument:ident: $type:ty)?) -> $result:ty = $variant:ident;)*) => {$(
        #[inline]
        fn $callback(&mut $this, $conn: &mut TcpConnection, $lent: &mut $state $(, $argument: $type)?) -> $result {
            let $event = ConnEvent::$variant$(($argument))?;
            $pass
        }
    )*};
}

impl<H: Handler<S>, S: 'static> Handler for WithState<H, S> {
    #[inline]
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        conn.with_state(&self.state, |conn, state| self.handler.on_message(conn, state, input))
    }

    fn try_save(&self, conn: &mut Conn, (): &()) -> Saved {
        conn.with_state(&self.state, |conn, state| self.handler.try_save(conn, state))
    }

    forward!((), self => self.handler, |conn, _, event| {
        conn.with_state(&self.state, |conn, state| event.deliver(&mut self.handler, conn, state))
    });

    fn prepare(needs: &mut Needs) {
        H::prepare(needs);
    }
}

impl<H: Handler<S>, L: Layer, S> Handler<S> for Layered<H, L> {
    #[inline]
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        state: &mut S,
        input: &mut Input,
    ) -> io::Result<()> {
        self.pass_message(conn, state, input)
    }

    fn try_save(&self, conn: &mut Conn, state: &S) -> Saved {
        self.handler.try_save(conn, state)
    }

    forward!(S, self => self.handler, |conn, state, event| self.pass_event(conn, state, event));

    fn prepare(needs: &mut Needs) {
        H::prepare(needs);
    }
}

/// So that a factory can choose among handlers of different types.
impl<H: Handler<S> + ?Sized, S> Handler<S> for Box<H> {
    #[inline]
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        state: &mut S,
        input: &mut Input,
    ) -> io::Result<()> {
        H::on_message(self, conn, state, input)
    }

    fn try_save(&self, conn: &mut Conn, state: &S) -> Saved {
        H::try_save(self, conn, state)
    }

    forward!(S, self => **self, |conn, state, event| event.deliver(&mut **self, conn, state));
}
