//! The ordinary `Handler` under an async connection. It turns callbacks into wakes.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

use handbell_net::{CloseReason, Handler, Input, Pulled, TcpConnection};

use super::AsyncConnection;
use super::link::Link;
use crate::executor::{Executor, TaskWaker};

pub(super) struct LinkHandler<F> {
    link: Rc<Link>,
    /// What `on_open` starts.
    start: Option<F>,
}

impl<F: FnOnce(&mut TcpConnection, Rc<Link>)> LinkHandler<F> {
    pub fn new(link: Rc<Link>, start: F) -> Self {
        Self { link, start: Some(start) }
    }
}

/// A handler that runs `function` as the connection's task once it has opened. Give it to a server's
/// factory, a client, or [`hand_over`](TcpConnection::hand_over).
///
/// An `Err` closes the connection with that reason, and a panic resets it, as in a callback. When
/// the connection ends, the task is polled once more, so that a read or a send can tell it why, and
/// is then dropped. In a restart, the connection stays with the old process.
///
/// ```
/// use handbell::task::{self, AsyncConnection};
/// use handbell::testing::TestLoop;
///
/// async fn greet(conn: AsyncConnection) -> std::io::Result<()> {
///     conn.send("name? ").await?;
///     let name = conn.read_line(80).await?.unwrap_or_default();
///     conn.send([b"hello, ", &name[..]].concat()).await
/// }
///
/// let test = TestLoop::new();
/// let client = test.connect(task::serve(greet));
/// client.send("Ada\n");
/// assert_eq!(client.take_text(), "name? hello, Ada");
/// assert!(client.saw_eof());
/// ```
pub fn serve<F>(function: F) -> impl Handler + 'static
where
    F: AsyncFnOnce(AsyncConnection) -> io::Result<()> + 'static,
{
    LinkHandler::new(Rc::default(), move |conn: &mut TcpConnection, link: Rc<Link>| {
        let (id, home) = (conn.id(), conn.context().handle());
        let task = TaskWaker::new(home.clone());
        link.server.set(Some(task.clone().into()));
        let stream = AsyncConnection { id, home, link };
        let future = Box::pin(run(function, stream, task.clone()));
        Executor::of(conn.context()).spawn(task, Some(id), future);
    })
}

/// Runs `function` as the task `this`, until it or its connection ends.
async fn run(
    function: impl AsyncFnOnce(AsyncConnection) -> io::Result<()>,
    conn: AsyncConnection,
    this: Arc<TaskWaker>,
) -> io::Result<()> {
    let (link, is_accepted) = (conn.link.clone(), conn.lend(|conn| !Pulled::of(conn).is_dialled()));
    let is_accepted = is_accepted.unwrap_or_default();
    // Whatever the function waits for keeps a waker, which is one more reference to the task. If
    // only a read does so, the function cannot be working on a reply.
    let references = Arc::strong_count(&this);
    let waits_only_for_input =
        |waker: &Waker| link.readers.contains(waker) && Arc::strong_count(&this) == references + 1;

    let mut future = pin!(function(conn));
    let outcome = poll_fn(|task| match future.as_mut().poll(task) {
        Poll::Ready(outcome) => Poll::Ready(outcome),
        _ if link.ended.get().is_some() => Poll::Ready(Ok(())),
        _ if link.is_winding_down() && is_accepted && waits_only_for_input(task.waker()) => {
            link.come_to_rest();
            future.as_mut().poll(task)
        }
        _ => Poll::Pending,
    })
    .await;
    // An error that only follows from the connection's end must not replace its reason.
    if link.is_closing.get() { Ok(()) } else { outcome }
}

impl<F: FnOnce(&mut TcpConnection, Rc<Link>)> Handler for LinkHandler<F> {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        Pulled::of(conn).begin();
        self.link.has_opened.set(true);
        self.link.writers.wake();
        if let Some(start) = self.start.take() {
            start(conn, self.link.clone());
        }
        Ok(())
    }

    /// Leaves the input with the connection, and reads more only for a task that waits for it.
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        let is_awaited = self.link.readers.wake();
        if !is_awaited || input.len() > conn.protocol().max_input() || self.link.is_winding_down() {
            conn.protocol().pause();
        }
        Ok(())
    }

    fn on_eof(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        self.link.has_peer_ended.set(true);
        self.link.readers.wake();
        Ok(())
    }

    fn on_write_complete(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.link.is_unflushed.set(false);
        self.link.restart_silence(conn);
        self.link.writers.wake();
        Ok(())
    }

    /// A connection whose function is working on a reply is not idle.
    fn on_idle(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        let is_working = !Pulled::of(conn).is_dialled()
            && self.link.is_reply_due(conn)
            && self.link.readers.is_empty();
        if !is_working {
            conn.close_as_idle();
        }
        Ok(())
    }

    /// The socket is read again only for a reader whose input the shutdown does not end.
    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        conn.protocol().pause();
        self.link.begin_shutdown(conn);
        Ok(())
    }

    fn try_save(&self, _: &mut handbell_net::Conn, (): &()) -> handbell_net::Saved {
        handbell_net::Saved::Never("a suspended async fn cannot be saved, and HTTP/2 runs in one")
    }

    fn kind(&self) -> &'static str {
        "task::serve"
    }

    fn on_closing(&mut self, _: &mut TcpConnection, _: &mut (), _: &CloseReason) {
        self.link.is_closing.set(true);
        self.link.readers.wake();
        self.link.writers.wake();
    }

    fn on_close(&mut self, conn: &mut TcpConnection, state: &mut (), reason: &CloseReason) {
        self.link.ended.get_or_init(|| reason.clone());
        self.on_closing(conn, state, reason);
        self.link.shutdown.waiters.wake();
        if let Some(server) = self.link.server.take() {
            server.wake();
        }
    }
}
