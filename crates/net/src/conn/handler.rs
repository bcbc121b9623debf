//! `Handler`: the trait that users implement.

use std::any::Any;
use std::io;

use handbell_core::LoopState;

use super::{TcpConnection, TimerKey};
use crate::{CloseReason, Input};

/// The state of one connection, and what to do when something happens on it.
///
/// Each callback gets the handler, the connection, and the loop's state `S`, which is `()` unless
/// you give it one through [`with_state`](Self::with_state). All run on the connection's loop, one
/// at a time and never inside another, so nothing here needs a lock or to be `Send`.
///
/// An `Err` acts as [`close`](TcpConnection::close), with the error as its reason. A panic resets
/// the connection. Once it is closing, only [`on_close`](Self::on_close) runs.
///
/// ```
/// use handbell::prelude::*;
///
/// struct Shout;
///
/// impl Handler for Shout {
///     fn on_message(&mut self, conn: &mut TcpConnection, _: &mut (), input: &mut Input) -> io::Result<()> {
///         while let Some(line) = input.take_line(1024)? {
///             conn.send(line.to_ascii_uppercase());
///             conn.send("\n");
///         }
///         Ok(())
///     }
/// }
/// ```
#[allow(unused_variables)]
pub trait Handler<S = ()> {
    /// The connection is established, and any TLS handshake is done.
    fn on_open(&mut self, conn: &mut TcpConnection, state: &mut S) -> io::Result<()> {
        Ok(())
    }

    /// Bytes have arrived. How a stream is cut into calls is unspecified.
    ///
    /// What is left in `input` comes again when more arrives, after
    /// [`resume_read`](TcpConnection::resume_read), or after the drain if it was left because
    /// [output was full](TcpConnection::is_output_full).
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        state: &mut S,
        input: &mut Input,
    ) -> io::Result<()>;

    /// The peer has ended its output, and `input` is what `on_message` left. The default closes,
    /// which first writes all that is queued. If you override it, the connection stays open until
    /// you close it or shut it down.
    fn on_eof(
        &mut self,
        conn: &mut TcpConnection,
        state: &mut S,
        input: &mut Input,
    ) -> io::Result<()> {
        conn.close();
        Ok(())
    }

    /// Output has backed up past the high-water mark. This runs again only after a drain.
    fn on_high_water(&mut self, conn: &mut TcpConnection, state: &mut S) -> io::Result<()> {
        Ok(())
    }

    /// The kernel has taken all the queued output.
    fn on_write_complete(&mut self, conn: &mut TcpConnection, state: &mut S) -> io::Result<()> {
        Ok(())
    }

    /// A timer from [`set_timer`](TcpConnection::set_timer) is due.
    fn on_timer(
        &mut self,
        conn: &mut TcpConnection,
        state: &mut S,
        key: TimerKey,
    ) -> io::Result<()> {
        Ok(())
    }

    /// A value from [`TcpConnection::notify`] or [`ConnHandle::notify`](crate::ConnHandle::notify)
    /// has arrived.
    fn on_notify(
        &mut self,
        conn: &mut TcpConnection,
        state: &mut S,
        value: Box<dyn Any>,
    ) -> io::Result<()> {
        Ok(())
    }

    /// The [idle deadline](crate::Limits::idle_timeout) has passed. The default closes. If the
    /// connection stays open, the deadline starts again.
    fn on_idle(&mut self, conn: &mut TcpConnection, state: &mut S) -> io::Result<()> {
        conn.close_idle();
        Ok(())
    }

    /// The server is shutting down. The default closes. A connection that is still there at the
    /// server's deadline is reset.
    fn on_shutdown(&mut self, conn: &mut TcpConnection, state: &mut S) -> io::Result<()> {
        conn.close();
        Ok(())
    }

    /// The last call, which every handler gets exactly once. After a failed connect or handshake
    /// it is the only one. What it sends on `conn` is dropped, unless the reason is a hand-over.
    fn on_close(&mut self, conn: &mut TcpConnection, state: &mut S, reason: &CloseReason) {}

    /// Pairs the handler with the state that its callbacks are to be lent. Servers and clients
    /// take a `Handler<()>`, which the pair is.
    fn with_state(self, state: &LoopState<S>) -> WithState<Self, S>
    where
        Self: Sized,
    {
        WithState { handler: self, state: state.clone() }
    }
}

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
pub struct WithState<H, S> {
    handler: H,
    state: LoopState<S>,
}

impl<H: Handler<S>, S: 'static> WithState<H, S> {
    #[inline]
    fn lend<R>(
        &mut self,
        conn: &mut TcpConnection,
        callback: impl FnOnce(&mut H, &mut TcpConnection, &mut S) -> R,
    ) -> R {
        let key = conn.key;
        self.state
            .with(conn.cx, |state, cx| {
                callback(&mut self.handler, &mut TcpConnection { cx, key }, state)
            })
            .expect("this loop is not one of those that the handler's LoopState was made for")
    }
}

macro_rules! forward {
    ($($callback:ident($($argument:ident: $type:ty)?) -> $result:ty;)*) => {$(
        #[inline]
        fn $callback(&mut self, conn: &mut TcpConnection, _: &mut () $(, $argument: $type)?) -> $result {
            self.lend(conn, |handler, conn, state| handler.$callback(conn, state $(, $argument)?))
        }
    )*};
}

impl<H: Handler<S>, S: 'static> Handler for WithState<H, S> {
    forward! {
        on_open() -> io::Result<()>;
        on_message(input: &mut Input) -> io::Result<()>;
        on_eof(input: &mut Input) -> io::Result<()>;
        on_high_water() -> io::Result<()>;
        on_write_complete() -> io::Result<()>;
        on_timer(key: TimerKey) -> io::Result<()>;
        on_notify(value: Box<dyn Any>) -> io::Result<()>;
        on_idle() -> io::Result<()>;
        on_shutdown() -> io::Result<()>;
        on_close(reason: &CloseReason) -> ();
    }
}
