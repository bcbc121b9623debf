//! `BodyStream`: the body of a reply that is sent piece by piece.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use handbell_core::Context;
use handbell_net::{CloseKind, CloseReason, ConnClosed, ConnHandle};

use super::ReplyWatch;
use super::later::Notice;
use crate::proto::body_encoder::{BodyEncoder, WrongLength};

/// The body of a reply, sent piece by piece from any thread. Dropping it unfinished ends the
/// connection, in a way that the client cannot take for a whole body.
///
/// Send no faster than the client reads, or the connection is reset at
/// [`max_output`](handbell_net::Limits::max_output). Between pieces, call
/// [`when_drained`](Self::when_drained) on a loop, or
/// [`wait_until_drained`](Self::wait_until_drained) on a thread of your own.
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
    encoder: Mutex<BodyEncoder>,
    watch: ReplyWatch,
}

impl BodyStream {
    pub(crate) fn new(conn: ConnHandle, encoder: BodyEncoder, watch: ReplyWatch) -> Self {
        Self { conn: Some(conn), encoder: Mutex::new(encoder), watch }
    }

    /// A stream on which every send fails, for a reply whose head is all that there is.
    pub(crate) fn without_body(cx: &Context) -> Self {
        let watch = ReplyWatch::closed(cx);
        Self { conn: None, encoder: Mutex::new(BodyEncoder::UntilClose), watch }
    }

    /// Gives up the duty to finish the body. Returns `None` if the reply has no body.
    pub(crate) fn into_parts(mut self) -> Option<(ConnHandle, ReplyWatch)> {
        Some((self.conn.take()?, self.watch()))
    }

    /// As [`ConnHandle::is_output_full`].
    #[must_use]
    pub fn is_output_full(&self) -> bool {
        self.conn.as_ref().is_some_and(ConnHandle::is_output_full)
    }

    /// Reports when the client ends, the connection goes or the server shuts down, so that a quiet
    /// stream can be finished or forgotten.
    #[must_use]
    pub fn watch(&self) -> ReplyWatch {
        self.watch.clone()
    }

    fn conn(&self) -> Result<&ConnHandle, ConnClosed> {
        self.conn
            .as_ref()
            .ok_or_else(|| refused(io::ErrorKind::BrokenPipe, "the reply has no body"))
    }

    fn encoder(&self) -> MutexGuard<'_, BodyEncoder> {
        self.encoder.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues the next piece.
    ///
    /// # Errors
    /// If the client has gone, or the reply has no body, as for `HEAD`. Also
    /// if the piece goes past the [stated length](crate::Reply::stream_sized), which closes the
    /// connection. In each case, stop.
    pub fn send(&self, piece: impl AsRef<[u8]>) -> Result<(), ConnClosed> {
        let (conn, piece) = (self.conn()?, piece.as_ref());
        // The lock is held until the piece is queued, so that pieces from several threads are sent
        // in the order in which they were counted.
        let mut encoder = self.encoder();
        let Ok(bytes) = encoder.encode(piece) else {
            let _ = conn.close();
            let why = "the body is longer than its stated length";
            return Err(refused(io::ErrorKind::InvalidInput, why));
        };
        conn.send_owned(bytes)?;
        self.watch.count_sent(piece.len());
        Ok(())
    }

    /// Blocks until the kernel has taken all the output, as [`ConnHandle::wait_until_drained`] does.
    ///
    /// # Panics
    /// On the connection's own loop thread, where it would wait for ever.
    pub fn wait_until_drained(&self) -> Result<(), ConnClosed> {
        self.conn()?.wait_until_drained()
    }

    /// Gives the stream to `resume`, on the connection's loop, once the kernel has taken all that
    /// was sent. If the client goes first, `resume` is dropped.
    pub fn when_drained(self, resume: impl FnOnce(Self, &mut Context) + Send + 'static) {
        if let Some(conn) = self.conn.clone() {
            conn.when_drained(|_, cx| resume(self, cx));
        }
    }

    /// Waits until the output is no longer full, or the connection has gone.
    #[cfg(feature = "tower-0_5")]
    pub(crate) async fn wait_for_room(&self) {
        if let Some(conn) = self.conn.clone().filter(ConnHandle::is_output_full) {
            let (wake, drained) = tokio::sync::oneshot::channel::<()>();
            conn.when_drained(|_, _| drop(wake));
            let _ = drained.await;
        }
    }

    /// As [`finish`](Self::finish), with these header lines behind the last chunk, if the body has chunks.
    #[cfg(feature = "tower-0_5")]
    pub(crate) fn finish_with_trailers(mut self, lines: &[u8]) {
        let is_chunked = *self.encoder() == BodyEncoder::Chunked;
        if let Some(conn) = self.conn.take_if(|_| is_chunked) {
            let _ = conn
                .send([b"0\r\n", lines, b"\r\n"].concat())
                .and_then(|()| conn.notify(Notice::StreamEnded));
        }
        self.finish();
    }

    /// Ends the body. If it does not have its [stated length](crate::Reply::stream_sized), that is
    /// logged, and the connection closes with the reply incomplete.
    pub fn finish(mut self) {
        let Some(conn) = self.conn.take() else { return };
        let encoder = *self.encoder();
        let _ = match encoder.end() {
            Ok(end) => conn.send(end).and_then(|()| conn.notify(Notice::StreamEnded)),
            // If the connection has ended already, the sender was right to stop short.
            Err(WrongLength) => conn.close().inspect(|()| {
                log::error!("cannot finish a reply: its body does not have the stated length");
            }),
        };
    }
}

fn refused(kind: io::ErrorKind, why: &str) -> ConnClosed {
    CloseReason::because(CloseKind::Closed, io::Error::new(kind, why)).into()
}

impl Drop for BodyStream {
    fn drop(&mut self) {
        let Some(conn) = self.conn.take() else { return };
        // A client can tell that the last chunk or the last byte is missing. A body that ends with
        // the connection has no such sign, so only a reset shows that it is incomplete.
        let ends_with_connection = *self.encoder() == BodyEncoder::UntilClose;
        let _ = if ends_with_connection { conn.abort() } else { conn.close() };
    }
}
