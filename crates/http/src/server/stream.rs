//! `BodyStream`: the body of a reply that is sent piece by piece.

use std::io;

use handbell_core::Context;
use handbell_net::ConnHandle;

use super::later::Notice;
use crate::proto::body_encoder::BodyEncoder;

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
    encoder: BodyEncoder,
}

impl BodyStream {
    pub(crate) fn new(conn: Option<ConnHandle>, encoder: BodyEncoder) -> Self {
        Self { conn, encoder }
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
        Ok(conn.send_owned(self.encoder.encode(piece))?)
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
            let _ = conn.send(self.encoder.end()).and_then(|()| conn.notify(Notice::StreamEnded));
        }
    }
}

impl Drop for BodyStream {
    fn drop(&mut self) {
        let _ = match (self.conn.take(), self.encoder) {
            (None, _) => Ok(()),
            // The last chunk is missing, which tells the client.
            (Some(conn), BodyEncoder::Chunked) => conn.close(),
            (Some(conn), BodyEncoder::UntilClose) => conn.abort(),
        };
    }
}
