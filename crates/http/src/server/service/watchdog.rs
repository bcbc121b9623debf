//! `Watchdog`: applies our deadlines to a connection that hyper serves.
//!
//! HTTP/2 has flow control of its own, so a peer can stall one stream while its socket stays busy. Each
//! body therefore records when it waits for the peer.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body::{Body, Frame};

use crate::server::deadlines::BODY_STEP;

/// What the bodies of one connection share. A request's body may be on any thread.
#[derive(Clone)]
pub(super) struct Watchdog(Arc<Mutex<Streams>>);

struct Streams {
    /// Each body that exists, with what it waits for.
    bodies: HashMap<u64, Option<Wait>>,
    next_id: u64,
    last_ended: Instant,
    /// The bytes of all the waits.
    held: usize,
}

#[derive(Clone, Copy)]
struct Wait {
    deadline: Option<Instant>,
    /// The output that the peer has no window for.
    bytes: usize,
}

/// What the watchdog has found.
#[derive(PartialEq)]
pub(super) enum Finding {
    Nothing,
    Stalled,
    /// No request has been under way for so long.
    Idle(Duration),
}

impl Watchdog {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Streams {
            bodies: HashMap::new(),
            next_id: 0,
            last_ended: Instant::now(),
            held: 0,
        })))
    }

    fn lock(&self) -> MutexGuard<'_, Streams> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Follows `inner`, which may wait for the peer for `timeout`.
    pub fn watch<B>(&self, inner: B, timeout: Duration) -> Watched<B> {
        let mut streams = self.lock();
        let id = streams.next_id;
        streams.next_id += 1;
        streams.bodies.insert(id, None);
        Watched {
            inner,
            watchdog: self.clone(),
            id,
            timeout,
            waited: Duration::ZERO,
            waiting_since: None,
            arrived: 0,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.lock().held
    }

    pub fn check(&self) -> Finding {
        let (streams, now) = (self.lock(), Instant::now());
        if streams.bodies.is_empty() {
            Finding::Idle(now - streams.last_ended)
        } else if streams
            .bodies
            .values()
            .flatten()
            .any(|wait| wait.deadline.is_some_and(|it| it <= now))
        {
            Finding::Stalled
        } else {
            Finding::Nothing
        }
    }
}

/// A body, or anything else that makes its connection busy.
pub(super) struct Watched<B> {
    pub inner: B,
    watchdog: Watchdog,
    id: u64,
    timeout: Duration,
    /// How long a request's body has waited for its present step, of which so much has `arrived`.
    waited: Duration,
    waiting_since: Option<Instant>,
    arrived: usize,
}

impl<B> Watched<B> {
    /// Starts to wait for the peer to take `bytes`, or with `None` ends the wait.
    pub fn wait_for_peer(&self, bytes: Option<usize>) {
        let deadline = || Instant::now().checked_add(self.timeout.saturating_sub(self.waited));
        let mut streams = self.watchdog.lock();
        let before =
            streams.bodies.insert(self.id, bytes.map(|bytes| Wait { deadline: deadline(), bytes }));
        streams.held =
            streams.held + bytes.unwrap_or(0) - before.flatten().map_or(0, |wait| wait.bytes);
    }
}

impl<B: Body<Data = Bytes> + Unpin> Watched<B> {
    /// Polls a request's body. Only the time for which the service waits counts against the peer.
    pub fn poll_request(
        &mut self,
        task: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let polled = Pin::new(&mut self.inner).poll_frame(task);
        match (&polled, self.waiting_since) {
            (Poll::Pending, Some(_)) | (Poll::Ready(_), None) => {}
            (Poll::Pending, None) => {
                self.waiting_since = Some(Instant::now());
                self.wait_for_peer(Some(0));
            }
            (Poll::Ready(_), Some(since)) => {
                (self.waited, self.waiting_since) = (self.waited + since.elapsed(), None);
                self.wait_for_peer(None);
            }
        }
        if let Poll::Ready(Some(Ok(frame))) = &polled {
            self.arrived += frame.data_ref().map_or(0, Bytes::len);
            if self.arrived as u64 >= BODY_STEP {
                (self.waited, self.arrived) = (Duration::ZERO, 0);
            }
        }
        polled
    }
}

impl<B> Drop for Watched<B> {
    fn drop(&mut self) {
        let mut streams = self.watchdog.lock();
        streams.held -= streams.bodies.remove(&self.id).flatten().map_or(0, |wait| wait.bytes);
        streams.last_ended = Instant::now();
    }
}
