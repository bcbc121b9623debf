//! `Context`: the loop as its callbacks see it. Channels, timers and tasks each own a part of it,
//! and add their methods in their own files.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, io};

use crate::channel::Channels;
use crate::error::panic_text;
use crate::handle::LoopId;
use crate::io::{DriverSlot, Io};
use crate::run_guard::RunGuard;
use crate::state::States;
use crate::stopwatch::Stopwatch;
use crate::task::Tasks;
use crate::timer::Timers;
use crate::{Backend, LoopBuilder, LoopHandle, PanicPolicy, queue};

/// Gives a callback access to its own loop, to set timers, dial, or find connections. From another
/// thread, use a [`LoopHandle`].
///
/// None of its methods runs another callback in the middle of yours.
///
/// ```
/// use std::time::Duration;
///
/// let mut event_loop = handbell::EventLoop::new()?;
/// event_loop.context().run_after(Duration::from_millis(1), |cx| {
///     println!("the poll returned at {:?}", cx.now());
///     cx.quit();
/// });
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Context {
    pub(crate) driver: DriverSlot,
    pub(crate) channels: Channels,
    pub(crate) io: Io,
    pub(crate) handle: LoopHandle,
    pub(crate) settings: LoopBuilder,
    pub(crate) timers: Timers,
    pub(crate) tasks: Tasks,
    pub(crate) states: States,
    pub(crate) run_guard: RunGuard,
    pub(crate) stopwatch: Stopwatch,
    /// The error that `run` will return.
    failure: Option<io::Error>,
}

impl Context {
    pub(crate) fn new(settings: LoopBuilder, id: LoopId) -> io::Result<Self> {
        let mut io = Io::new(settings.backend)?;
        let (sender, functors) = queue::new(io.poller().waker());
        let (timers, remote_timers) = Timers::new();
        Ok(Self {
            driver: DriverSlot::default(),
            channels: Channels::default(),
            io,
            handle: LoopHandle::new(id, sender, remote_timers),
            settings,
            timers,
            tasks: Tasks::new(functors),
            states: States::default(),
            run_guard: RunGuard::default(),
            stopwatch: Stopwatch::default(),
            failure: None,
        })
    }

    /// An empty context that only fills this one's place while this one is lent by value.
    pub(crate) fn placeholder(&self) -> Self {
        let mut io = self.io.placeholder();
        Self {
            driver: DriverSlot::default(),
            channels: Channels::default(),
            tasks: Tasks::new(queue::new(io.poller().waker()).1),
            io,
            handle: self.handle(),
            settings: self.settings.clone(),
            timers: Timers::new().0,
            states: States::default(),
            run_guard: RunGuard::default(),
            stopwatch: Stopwatch::default(),
            failure: None,
        }
    }

    /// A handle that reaches this loop from any thread.
    #[must_use]
    pub fn handle(&self) -> LoopHandle {
        self.handle.clone()
    }

    /// The back end in use, which is never [`Backend::Auto`].
    #[must_use]
    pub fn backend(&self) -> Backend {
        match self.settings.backend {
            Backend::Auto | Backend::Uring if self.io.batch.has_ring() => Backend::Uring,
            Backend::Auto | Backend::Uring => crate::sys::PLAIN_BACKEND,
            chosen => chosen,
        }
    }

    /// The time at this moment, where [`now`](Self::now) is the start of the turn. Unlike
    /// `Instant::now`, it follows the virtual clock of a test.
    #[inline]
    #[must_use]
    pub fn clock(&self) -> std::time::Instant {
        self.timers.clock()
    }

    /// Tells the loop to finish this turn, run what is queued, and stop for good. That resets the connections
    /// that are still open, which a server's `shutdown` would let finish.
    pub fn quit(&mut self) {
        self.handle.quit();
    }

    /// Runs users' code, and gives `None` if it panicked. A slow turn may be blamed on `what`.
    #[inline]
    pub(crate) fn contain<R>(
        &mut self,
        what: &str,
        work: impl FnOnce(&mut Self) -> R,
    ) -> Option<R> {
        let outcome = self.contain_untimed(what, work);
        if self.stopwatch.lap() {
            self.stopwatch.blame(format_args!("{what}"));
        }
        outcome
    }

    #[inline]
    pub(crate) fn contain_untimed<R>(
        &mut self,
        what: &str,
        work: impl FnOnce(&mut Self) -> R,
    ) -> Option<R> {
        catch_unwind(AssertUnwindSafe(|| work(self))).map_err(|p| self.panicked(what, &*p)).ok()
    }

    #[cold]
    fn panicked(&mut self, what: &str, panic: &(dyn Any + Send)) {
        let message = format!("{what} panicked: {:?}", panic_text(panic));
        log::error!("loop {}: {message}", self.handle.id());
        self.handle.shared.health.panics.add(1);
        if self.settings.on_panic == PanicPolicy::Stop {
            self.fail(io::Error::other(message));
        }
    }

    /// Quits, and makes `run` return the first such error.
    pub(crate) fn fail(&mut self, error: io::Error) {
        self.failure.get_or_insert(error);
        self.quit();
    }

    pub(crate) fn failure(&self) -> Option<&io::Error> {
        self.failure.as_ref()
    }

    pub(crate) fn take_failure(&mut self) -> Option<io::Error> {
        self.failure.take()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("handle", &self.handle)
            .field("backend", &self.backend())
            .finish_non_exhaustive()
    }
}
