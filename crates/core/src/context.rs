//! `Context`: the loop as its callbacks see it. Channels and timers add their methods in their
//! own files.

use std::any::Any;
use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;
use std::{fmt, io};

use crossbeam_channel::Receiver;

use crate::channel::Channels;
use crate::driver::{Continuation, Installed, Io, Source};
use crate::handle::Functor;
use crate::queue::{self, Outlet, PostMeter};
use crate::slots::Slots;
use crate::state::States;
use crate::timer::{self, TimerQueue};
use crate::{Backend, Interest, LoopBuilder, LoopHandle, PanicPolicy, Trigger};

pub(crate) type Hook = Box<dyn FnMut(&mut Context)>;
pub(crate) type Task = Box<dyn FnOnce(&mut Context)>;

/// The monotonic clock, unless a test has frozen it.
#[derive(Default)]
pub(crate) struct Clock {
    pub frozen: Option<Instant>,
}

impl Clock {
    #[inline]
    pub fn read(&self) -> Instant {
        self.frozen.unwrap_or_else(Instant::now)
    }
}

/// A loop, as seen from its own thread. Every callback can reach one.
///
/// No method here runs a callback: each records what to do, and the loop does it later.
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
    pub(crate) driver: Option<Installed>,
    pub(crate) channels: Channels,
    pub(crate) io: Io,
    pub(crate) handle: LoopHandle,
    pub(crate) settings: LoopBuilder,
    pub(crate) clock: Clock,
    pub(crate) now: Instant,
    pub(crate) timers: TimerQueue<Self>,
    pub(crate) timer_requests: Receiver<timer::Request>,
    pub(crate) functors: Outlet<Functor>,
    pub(crate) deferred: VecDeque<Task>,
    pub(crate) continuations: Slots<Continuation>,
    /// Given to workers, and not yet back.
    pub(crate) jobs: usize,
    pub(crate) states: States,
    pub(crate) before_sleep: Vec<Hook>,
    pub(crate) after_wake: Vec<Hook>,
    /// What `run` will return.
    pub(crate) failure: Option<io::Error>,
}

impl Context {
    pub(crate) fn new(settings: LoopBuilder) -> io::Result<Self> {
        let mut io = Io::new(settings.backend)?;
        let now = Instant::now();
        let timers = TimerQueue::new(now)?;
        let (inlet, functors) = queue::new()?;
        for (fd, source) in
            [(inlet.doorbell.as_fd(), Source::Doorbell), (timers.alarm.as_fd(), Source::Alarm)]
        {
            io.poller.add(source.watch(fd.as_raw_fd(), Interest::Read, Trigger::Level))?;
        }
        let (request_sender, timer_requests) = crossbeam_channel::unbounded();
        Ok(Self {
            driver: None,
            channels: Channels::default(),
            io,
            handle: LoopHandle::new(inlet, request_sender),
            settings,
            clock: Clock::default(),
            now,
            timers,
            timer_requests,
            functors,
            deferred: VecDeque::new(),
            continuations: Slots::default(),
            jobs: 0,
            states: States::default(),
            before_sleep: Vec::new(),
            after_wake: Vec::new(),
            failure: None,
        })
    }

    /// The time at which this turn's poll returned. Reading it costs nothing.
    #[inline]
    #[must_use]
    pub fn now(&self) -> Instant {
        self.now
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
            Backend::Auto | Backend::Uring => Backend::Epoll,
            chosen => chosen,
        }
    }

    /// Tells the loop to finish this turn, run what is queued, and stop for good.
    pub fn quit(&mut self) {
        self.handle.quit();
    }

    /// Runs `task` on this loop soon after the current callback has returned. Unlike a functor
    /// given to [`LoopHandle::queue_in_loop`], it need not be `Send`.
    pub fn defer(&mut self, task: impl FnOnce(&mut Self) + 'static) {
        let receipt = PostMeter::receipt();
        self.deferred.push_back(Box::new(move |cx| {
            task(cx);
            drop(receipt);
        }));
    }

    /// Runs `hook` in every turn, after the timers and functors. What it sends is written before
    /// the loop sleeps.
    pub fn before_sleep(&mut self, hook: impl FnMut(&mut Self) + 'static) {
        self.before_sleep.push(Box::new(hook));
    }

    /// Runs `hook` in every turn, as soon as the poll has returned.
    pub fn after_wake(&mut self, hook: impl FnMut(&mut Self) + 'static) {
        self.after_wake.push(Box::new(hook));
    }

    /// Runs users' code, and gives `None` if it panicked.
    #[inline]
    pub(crate) fn contain<R>(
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
}

pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref().copied()).unwrap_or("(not text)")
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("handle", &self.handle)
            .field("backend", &self.backend())
            .finish_non_exhaustive()
    }
}
