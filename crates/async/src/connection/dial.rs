//! Dials an async connection.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::Poll;

use handbell_net::{ConnId, Connector, ContextExt, Handler, TcpConnection};

use super::AsyncConnection;
use super::handler::LinkHandler;
use super::link::Link;
use crate::with_context;

/// Dials `target`, which is an address or a [`Connector`], on the running task's loop, and waits for
/// any TLS handshake. Dropping the future gives the attempt up.
///
/// # Errors
/// If the connection does not open. The error holds its [`CloseReason`](handbell_net::CloseReason).
///
/// # Panics
/// If it is polled outside a task.
pub async fn connect(target: impl Into<Connector>) -> io::Result<AsyncConnection> {
    let link = Rc::default();
    let id = with_context(|cx| cx.connect(target, handler(&link)));
    until_open(id, link).await
}

impl AsyncConnection {
    /// As [`connect`], and the new connection joins this one's server: it counts in the buffer
    /// budget, and a shutdown waits for it. The shutdown ends the new connection's input only after the reply
    /// to its last send has arrived.
    pub async fn connect(&self, target: impl Into<Connector>) -> io::Result<Self> {
        let link = Rc::default();
        let id = self.with(|conn| conn.connect(target, handler(&link)))?;
        until_open(id, link).await
    }
}

fn handler(link: &Rc<Link>) -> impl Handler + use<> {
    LinkHandler::new(link.clone(), |_: &mut TcpConnection, _| {})
}

async fn until_open(id: ConnId, link: Rc<Link>) -> io::Result<AsyncConnection> {
    let conn = AsyncConnection { id, home: with_context(|cx| cx.handle()), link };
    poll_fn(|task| match conn.link.ended.get() {
        _ if conn.link.has_opened.get() => Poll::Ready(Ok(())),
        Some(reason) => Poll::Ready(Err(io::Error::from(reason.clone()))),
        None => {
            conn.link.writers.add(task.waker());
            Poll::Pending
        }
    })
    .await?;
    Ok(conn)
}
