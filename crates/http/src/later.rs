//! Replies that go on after the route has returned, from any thread.

use std::io;

use handbell_core::Context;
use handbell_net::{ConnHandle, Payload};

use crate::Reply;

pub(crate) type OnDrained = Box<dyn FnOnce(&mut Context) + Send>;

/// What these types tell their connection's handler.
pub(crate) enum Notice {
    Reply(Box<dyn FnOnce(Reply) + Send>),
    WhenDrained(OnDrained),
    StreamEnded,
}

/// A reply that is still owed. Send it to a worker or another loop, or keep it until an upstream
/// answers. Dropping it answers 500.
///
/// ```
/// use handbell::http::{Reply, Request};
///
/// fn slow(_: &Request, reply: Reply) {
///     reply.later(|later, conn| {
///         let pause = std::time::Duration::from_secs(1);
///         conn.context().run_after(pause, |_| later.finish(|reply| reply.text("at last")));
///     });
/// }
/// ```
#[derive(Debug)]
#[must_use = "a reply that is dropped answers 500"]
pub struct LaterReply(Option<ConnHandle>);

impl LaterReply {
    pub(crate) fn new(conn: ConnHandle) -> Self {
        Self(Some(conn))
    }

    /// Runs `answer` with the [`Reply`] on the connection's loop, unless the client has gone.
    pub fn finish(mut self, answer: impl FnOnce(Reply) + Send + 'static) {
        self.post(Box::new(answer));
    }

    fn post(&mut self, answer: Box<dyn FnOnce(Reply) + Send>) {
        if let Some(conn) = self.0.take() {
            let _ = conn.notify(Notice::Reply(answer));
        }
    }
}

impl Drop for LaterReply {
    fn drop(&mut self) {
        self.post(Box::new(|_| {}));
    }
}

/// How the client learns where a streamed body ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Delimiter {
    Chunks,
    Close,
}

/// The body of a reply, sent piece by piece from any thread. Dropping it unfinished ends the
/// connection, in a way that the client cannot take for a whole body.
///
/// Pace it, or the cap on output will: a thread with
/// [`wait_until_drained`](Self::wait_until_drained), and a loop with
/// [`when_drained`](Self::when_drained).
///
/// ```
/// use handbell::http::{BodyStream, Reply, Request};
///
/// fn count_down(_: &Request, reply: Reply) {
///     next(reply.stream(), 1_000_000);
/// }
///
/// fn next(body: BodyStream, left: u32) {
///     if left == 0 {
///         body.finish();
///     } else if body.send(format!("{left}\n")).is_ok() {
///         body.when_drained(move |body, _| next(body, left - 1));
///     }
/// }
/// ```
#[derive(Debug)]
#[must_use = "a stream that is dropped unfinished ends the connection"]
pub struct BodyStream {
    /// `None` once finished, and for a reply that has no body.
    conn: Option<ConnHandle>,
    delimiter: Delimiter,
}

impl BodyStream {
    pub(crate) fn new(conn: Option<ConnHandle>, delimiter: Delimiter) -> Self {
        Self { conn, delimiter }
    }

    fn conn(&self) -> io::Result<&ConnHandle> {
        self.conn
            .as_ref()
            .ok_or_else(|| io::Error::new(io::ErrorKind::BrokenPipe, "the reply has no body"))
    }

    /// Queues the next piece.
    ///
    /// # Errors
    /// If the client has gone, or the reply has no body, as for `HEAD`. Either way, stop.
    pub fn send(&self, piece: impl AsRef<[u8]>) -> io::Result<()> {
        let (conn, piece) = (self.conn()?, piece.as_ref());
        // An empty chunk would end the body.
        Ok(conn.send_owned(if self.delimiter == Delimiter::Chunks && !piece.is_empty() {
            [format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat().into()
        } else {
            Payload::copy_from(piece)
        })?)
    }

    /// [`ConnHandle::wait_until_drained`], which a loop must not call.
    pub fn wait_until_drained(&self) -> io::Result<()> {
        Ok(self.conn()?.wait_until_drained()?)
    }

    /// Gives the stream to `resume`, on the connection's loop, once the kernel has taken all that
    /// was sent. If the client goes first, `resume` is dropped.
    pub fn when_drained(self, resume: impl FnOnce(Self, &mut Context) + Send + 'static) {
        if let Some(conn) = self.conn.clone() {
            let _ = conn.notify(Notice::WhenDrained(Box::new(|cx| resume(self, cx))));
        }
    }

    /// Ends the body.
    pub fn finish(mut self) {
        if let Some(conn) = self.conn.take() {
            let end = if self.delimiter == Delimiter::Chunks { "0\r\n\r\n" } else { "" };
            let _ = conn.send(end).and_then(|()| conn.notify(Notice::StreamEnded));
        }
    }
}

impl Drop for BodyStream {
    fn drop(&mut self) {
        let _ = match (self.conn.take(), self.delimiter) {
            (None, _) => Ok(()),
            // The last chunk is missing, which tells the client.
            (Some(conn), Delimiter::Chunks) => conn.close(),
            (Some(conn), Delimiter::Close) => conn.abort(),
        };
    }
}
