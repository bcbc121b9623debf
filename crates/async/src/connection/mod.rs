//! `AsyncConnection`: a connection as a task sees it. Its bytes stay in the connection's own buffers,
//! so every limit applies to them. Other files add reading, sending, dialling and shutdown.

mod dial;
mod handler;
#[cfg(any(feature = "futures-io-0_3", feature = "tokio-1"))]
mod io_traits;
mod link;
mod read;
mod send;
mod shutdown;

use std::rc::Rc;
use std::{fmt, io, thread};

use handbell_core::{Context, LoopHandle};
use handbell_net::{CloseKind, CloseReason, ConnId, ContextExt, Pulled, TcpConnection};

use crate::current::Borrowed;
use crate::executor::{Executor, TaskWaker};
use crate::with_context;
pub use dial::connect;
pub use handler::serve;
use link::Link;
use shutdown::Transfer;

/// A connection that tasks on its loop read and write, made by [`serve`] or [`connect`].
///
/// Its methods take `&self`, so one future can read while another sends. Dropping it is a
/// [`close`](TcpConnection::close), which still writes all that was sent. A panic that drops it
/// resets the connection.
///
/// With the feature `futures-io-0_3` or `tokio-1`, it implements that crate's `AsyncRead` and
/// `AsyncWrite`.
///
/// # Panics
/// Its methods panic outside a task of its loop, and inside a closure that has borrowed the loop.
///
/// # How it ends
///
/// | Event | A read returns | Can you still send? |
/// |---|---|---|
/// | The peer half-closes | The remaining input, and then `None`. An incomplete message is an `UnexpectedEof` error. | Yes |
/// | The server shuts down | The input that had arrived, and then `None` | Until the shutdown's deadline |
/// | The idle deadline passes, or a `ConnHandle` closes the connection | `None` | No |
/// | A reset, a limit or another deadline | An error that holds the `CloseReason` | No |
///
/// The loop then polls the function once more, and drops it. Work that has to outlive the connection belongs in a task
/// from [`spawn`](crate::spawn). In a shutdown, the end of input depends on how the connection is read:
///
/// | The connection is read | Its input ends |
/// |---|---|
/// | With its own methods | After the input that had arrived, and if dialled, after the reply to its last send |
/// | Through `AsyncRead`, as by hyper for HTTP/1 | When the function waits for nothing but input |
/// | Through `AsyncRead` beside a timer or tasks | After silence for half the time left, unless the client spoke last |
///
/// # Limits
///
/// The loop reads the socket while a task waits for input, and reads ahead at most once. A read that needs more than
/// `max_input` closes the connection. The idle deadline does not pass while the function works on a request.
pub struct AsyncConnection {
    id: ConnId,
    home: LoopHandle,
    link: Rc<Link>,
}

impl AsyncConnection {
    /// Calls `work` with the underlying [`TcpConnection`]. Use it to read addresses, set options
    /// and limits, take a handle, send a file, or shut down, abort or hand over the connection.
    ///
    /// # Errors
    /// If the connection has ended or has another handler. The error holds the [`CloseReason`].
    pub fn with<R>(&self, work: impl FnOnce(&mut TcpConnection) -> R) -> io::Result<R> {
        let lent = self.lend(|conn| {
            let before = conn.queued_bytes();
            let result = work(conn);
            if conn.queued_bytes() > before {
                self.link.is_unflushed.set(true);
                self.link.note_transfer(conn, Transfer::Sent);
            }
            result
        });
        lent.map_err(|reason| reason.clone().into())
    }

    #[inline]
    fn lend<R>(&self, work: impl FnOnce(&mut TcpConnection) -> R) -> Result<R, &CloseReason> {
        if let Some(reason) = self.link.ended.get() {
            return Err(reason);
        }
        Ok(with_context(|cx| {
            work(&mut cx.connection(self.id).expect("the connection belongs to another loop"))
        }))
    }
}

impl Drop for AsyncConnection {
    fn drop(&mut self) {
        if self.link.ended.get().is_some() {
            return;
        }
        let (id, link, has_panicked) = (self.id, self.link.clone(), thread::panicking());
        let end = move |cx: &mut Context| match cx.connection(id) {
            Some(_) if link.ended.get().is_some() => {}
            Some(mut conn) if has_panicked => {
                conn.protocol().abort_with(CloseReason::new(CloseKind::Panicked))
            }
            Some(mut conn) => {
                let is_still_ours = !Pulled::of(&mut conn).is_handing_over();
                if is_still_ours {
                    conn.close();
                }
            }
            None => {}
        };
        let mut borrowed = Borrowed::take();
        let lent = borrowed.as_mut().map(Borrowed::context);
        if let Some(cx) = lent.filter(|cx| cx.handle() == self.home) {
            end(cx);
        } else if let Some(executor) = Executor::find(&self.home) {
            // The loop is out of reach here, so a task does it.
            let future = Box::pin(async move {
                with_context(end);
                Ok(())
            });
            executor.spawn(TaskWaker::new(self.home.clone()), None, future);
        }
    }
}

impl fmt::Debug for AsyncConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncConnection")
            .field("id", &self.id)
            .field("ended", &self.link.ended.get())
            .finish_non_exhaustive()
    }
}
