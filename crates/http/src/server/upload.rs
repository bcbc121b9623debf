//! `Upload`: a request's body, for a task to read piece by piece.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::{fmt, io, mem};

use handbell_core::LoopHandle;
use handbell_net::{Conn, ConnId, ContextExt};

use super::Request;
use super::request::BodySink;

/// Reading pauses while this many bytes wait for the task.
const MOST_WAITING: usize = 64 << 10;

/// A request's body, which comes from [`Request::upload`]. The client can send no faster than you read.
/// Dropping it discards the rest of the body. It is `Send`, and any executor can await it.
pub struct Upload(Arc<Mutex<Pipe>>);

#[derive(Default)]
struct Pipe {
    waiting: Vec<u8>,
    state: State,
    reader: Option<Waker>,
    /// The connection, while its reading is paused.
    paused: Option<(LoopHandle, ConnId)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Arriving,
    Complete,
    CutShort,
    Unwanted,
}

/// The connection's end of the pipe.
struct Feeder(Arc<Mutex<Pipe>>);

fn lock(pipe: &Mutex<Pipe>) -> MutexGuard<'_, Pipe> {
    pipe.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Request<'_> {
    /// Gives the body to a task, in place of [`read_body`](Self::read_body).
    ///
    /// ```
    /// use handbell::http::{Http, Reply, Request, Status};
    /// use handbell::testing::TestLoop;
    ///
    /// fn count(request: &Request, reply: Reply) {
    ///     let mut upload = request.upload();
    ///     let work = async move {
    ///         let mut total = 0;
    ///         while let Some(piece) = upload.next().await? {
    ///             total += piece.len();
    ///         }
    ///         std::io::Result::Ok(total)
    ///     };
    ///     reply.spawn(work, |total, reply| match total {
    ///         Ok(total) => reply.text(total.to_string()),
    ///         Err(_) => reply.error(Status::BAD_REQUEST),
    ///     });
    /// }
    ///
    /// let client = TestLoop::new().connect(Http::new(count).stream_bodies(|_| true));
    /// client.send("PUT / HTTP/1.1\r\nHost: here\r\nContent-Length: 8\r\n\r\nding");
    /// client.send("dong");
    /// assert!(client.take_text().ends_with("\r\n8"));
    /// ```
    #[must_use]
    pub fn upload(&self) -> Upload {
        let pipe = Arc::new(Mutex::default());
        self.sink.set(Some(Box::new(Feeder(Arc::clone(&pipe)))));
        Upload(pipe)
    }
}

impl Upload {
    /// The next piece, or `None` once the body is complete.
    ///
    /// # Errors
    /// If the body will never be complete, because the client has gone, stalled or sent a malformed chunk.
    pub async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        poll_fn(|task| self.poll_next(task)).await
    }

    pub(crate) fn poll_next(&mut self, task: &mut Context) -> Poll<io::Result<Option<Vec<u8>>>> {
        let mut pipe = lock(&self.0);
        if !pipe.waiting.is_empty() {
            return Poll::Ready(Ok(Some(pipe.take())));
        }
        match pipe.state {
            State::Arriving => {
                pipe.reader = Some(task.waker().clone());
                Poll::Pending
            }
            State::Complete => Poll::Ready(Ok(None)),
            State::CutShort | State::Unwanted => Poll::Ready(Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the request's body was cut short",
            ))),
        }
    }
}

impl Pipe {
    /// Takes what waits, and lets the connection read again.
    fn take(&mut self) -> Vec<u8> {
        if let Some((home, id)) = self.paused.take() {
            // A loop that has quit has no connection to resume.
            let _ = home.queue_in_loop(move |cx| {
                if let Some(mut conn) = cx.connection(id) {
                    conn.resume_read();
                }
            });
        }
        mem::take(&mut self.waiting)
    }
}

impl Feeder {
    fn change(&self, change: impl FnOnce(&mut Pipe)) {
        let mut pipe = lock(&self.0);
        if pipe.state == State::Arriving {
            change(&mut pipe);
        }
        let reader = pipe.reader.take();
        drop(pipe);
        if let Some(reader) = reader {
            reader.wake();
        }
    }
}

impl BodySink for Feeder {
    fn data(&mut self, bytes: &[u8], conn: &mut Conn) {
        self.change(|pipe| {
            pipe.waiting.extend_from_slice(bytes);
            if pipe.waiting.len() >= MOST_WAITING {
                conn.pause_read();
                pipe.paused = Some((conn.context().handle(), conn.id()));
            }
        });
    }

    fn end(self: Box<Self>, conn: &mut Conn) {
        self.change(|pipe| {
            pipe.state = State::Complete;
            if pipe.paused.take().is_some() {
                conn.resume_read();
            }
        });
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.change(|pipe| pipe.state = State::CutShort);
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let mut pipe = lock(&self.0);
        pipe.state = State::Unwanted;
        pipe.take();
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upload").finish_non_exhaustive()
    }
}
