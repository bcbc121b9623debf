//! The ordinary `Handler` under an async connection. It turns callbacks into wakes.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use handbell_net::{CloseReason, Handler, Input, TcpConnection, layer};

use super::AsyncConnection;
use super::link::{InputEnd, Link};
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
        let stream = AsyncConnection { id, home, link: link.clone() };
        let future = async move {
            let mut future = pin!(function(stream));
            let outcome = poll_fn(|task| match future.as_mut().poll(task) {
                Poll::Pending if link.ended.get().is_some() => Poll::Ready(Ok(())),
                polled => polled,
            })
            .await;
            // An error that only follows from the connection's end must not replace its reason.
            if link.is_closing.get() { Ok(()) } else { outcome }
        };
        Executor::of(conn.context()).spawn(task, Some(id), Box::pin(future));
    })
}

impl<F: FnOnce(&mut TcpConnection, Rc<Link>)> Handler for LinkHandler<F> {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        layer::begin_pulling(conn);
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
        if !self.link.readers.wake() || input.len() > layer::max_input(conn) {
            layer::pause_read(conn);
        }
        Ok(())
    }

    fn on_eof(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        self.link.input_end.set(Some(InputEnd::Peer));
        self.link.readers.wake();
        Ok(())
    }

    fn on_write_complete(&mut self, _: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.link.is_unflushed.set(false);
        self.link.writers.wake();
        Ok(())
    }

    /// Ends the input here, or a peer that keeps sending would keep a reading loop from its end.
    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        if self.link.input_end.get().is_none() {
            self.link.input_end.set(Some(InputEnd::Shutdown));
            layer::pause_read(conn);
            self.link.readers.wake();
        }
        Ok(())
    }

    fn on_closing(&mut self, _: &mut TcpConnection, _: &mut (), _: &CloseReason) {
        self.link.is_closing.set(true);
        self.link.readers.wake();
        self.link.writers.wake();
    }

    fn on_close(&mut self, conn: &mut TcpConnection, state: &mut (), reason: &CloseReason) {
        self.link.ended.get_or_init(|| reason.clone());
        self.on_closing(conn, state, reason);
        self.link.server.take().into_iter().for_each(|server| server.wake());
    }
}
