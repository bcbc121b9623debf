//! `LoopHandle`: how other threads reach a loop.

use std::any::Any;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use crate::callback::{self, once};
use crate::health::Health;
use crate::timer::RemoteTimers;
use crate::{Context, LoopClosed, queue};

pub(crate) type Functor = callback::Functor<Context>;

/// Tells the loops of a process apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LoopId(u32);

impl LoopId {
    pub(crate) fn next() -> Self {
        static LOOPS: AtomicU32 = AtomicU32::new(0);
        Self(LOOPS.fetch_add(1, Ordering::Relaxed))
    }
}

impl fmt::Display for LoopId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The part of a loop that other threads can reach.
pub(crate) struct LoopShared {
    id: LoopId,
    thread: ThreadId,
    pub functors: queue::Sender<Functor>,
    pub timers: RemoteTimers,
    pub health: Health,
    /// What the driver publishes to other threads.
    pub published: OnceLock<Arc<dyn Any + Send + Sync>>,
}

/// Reaches an [`EventLoop`](crate::EventLoop) from any thread. Cheap to clone.
///
/// ```
/// let mut event_loop = handbell::EventLoop::new()?;
/// let handle = event_loop.handle();
/// std::thread::spawn(move || handle.queue_in_loop(|cx| cx.quit()));
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct LoopHandle {
    pub(crate) shared: Arc<LoopShared>,
}

impl LoopHandle {
    pub(crate) fn new(id: LoopId, functors: queue::Sender<Functor>, timers: RemoteTimers) -> Self {
        let shared = LoopShared {
            id,
            thread: thread::current().id(),
            functors,
            timers,
            health: Health::new(),
            published: OnceLock::new(),
        };
        Self { shared: Arc::new(shared) }
    }

    #[inline]
    pub(crate) fn id(&self) -> LoopId {
        self.shared.id
    }

    #[inline]
    pub(crate) fn has_quit(&self) -> bool {
        self.shared.functors.quit_requested()
    }

    /// The loop's number in the log, in the metrics, and in the name of a pool's thread. A process counts its
    /// loops from 0, in the order in which it makes them.
    #[must_use]
    pub fn number(&self) -> u32 {
        self.shared.id.0
    }

    /// Whether the calling thread is the loop's.
    #[must_use]
    pub fn is_in_loop_thread(&self) -> bool {
        thread::current().id() == self.shared.thread
    }

    /// Queues the closure `functor` to run on the loop, after everything that this thread has
    /// queued before.
    ///
    /// A functor that is accepted runs, even if the loop is told to quit first. The queue has no
    /// limit of its own: a connection that posts too much is not read for a while, but a thread of
    /// yours must pace itself.
    pub fn queue_in_loop(
        &self,
        functor: impl FnOnce(&mut Context) + Send + 'static,
    ) -> Result<(), LoopClosed> {
        self.shared.functors.post(once!(functor))
    }

    /// Runs `functor` at once, ahead of what is queued, if `caller` is this loop's context.
    /// Otherwise it is [`queue_in_loop`](Self::queue_in_loop).
    pub fn run_in_loop(
        &self,
        caller: &mut Context,
        functor: impl FnOnce(&mut Context) + Send + 'static,
    ) -> Result<(), LoopClosed> {
        if caller.handle != *self {
            return self.queue_in_loop(functor);
        }
        functor(caller);
        Ok(())
    }

    /// Tells the loop to finish its turn, run what is queued, and stop for good. This also works
    /// before the loop has started.
    pub fn quit(&self) {
        self.shared.functors.request_quit();
    }
}

impl PartialEq for LoopHandle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Eq for LoopHandle {}

impl fmt::Debug for LoopHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LoopHandle").field(&self.id().0).finish()
    }
}
