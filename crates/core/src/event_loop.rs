//! `EventLoop`: the turn, and how a loop ends.

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, io, mem};

use crate::error::explain;
use crate::handle::LoopId;
use crate::health::{LogLimit, SlowTurn};
use crate::io::Source;
use crate::readiness::Ready;
use crate::sys::{self, Token};
use crate::task::HookPoint;
use crate::{Context, LoopBuilder, LoopHandle};

/// How a call of [`EventLoop::run_once`] went.
///
/// ```
/// use handbell::{EventLoop, Turn};
///
/// let mut event_loop = EventLoop::new()?;
/// assert_eq!(event_loop.run_once(Some(std::time::Duration::ZERO))?, Turn::Idle);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Turn {
    /// There was nothing to do.
    Idle,
    /// The loop did some work.
    Busy,
    /// The loop has quit.
    Quit,
}

/// An event loop. It stays on the thread that made it, and a thread runs one at a time.
///
/// When it quits or is dropped, it runs the functors that it has accepted, closes its connections,
/// and drops its channels and timers.
///
/// ```
/// use std::time::Duration;
///
/// let mut event_loop = handbell::EventLoop::new()?;
/// event_loop.context().run_after(Duration::from_millis(1), |cx| cx.quit());
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct EventLoop {
    cx: Context,
    /// What the last poll found. It is a field only to keep its capacity.
    ready: Vec<(Token, Ready)>,
    last_busy: Instant,
    slow_turns: LogLimit,
    ended: bool,
}

impl LoopBuilder {
    /// Makes a loop for the calling thread.
    pub fn build(self) -> io::Result<EventLoop> {
        self.build_as(LoopId::next())
    }

    pub(crate) fn build_as(self, id: LoopId) -> io::Result<EventLoop> {
        let cx =
            Context::new(self, id).map_err(|error| explain("cannot make an event loop", error))?;
        Ok(EventLoop {
            last_busy: cx.now(),
            cx,
            ready: Vec::new(),
            slow_turns: LogLimit::default(),
            ended: false,
        })
    }
}

impl EventLoop {
    /// Makes a loop for the calling thread, with default settings.
    pub fn new() -> io::Result<Self> {
        Self::builder().build()
    }

    /// Starts from the default settings.
    pub fn builder() -> LoopBuilder {
        LoopBuilder::new()
    }

    /// The context through which servers, clients, timers and channels are put on the loop.
    pub fn context(&mut self) -> &mut Context {
        self.cx.timers.update_now();
        &mut self.cx
    }

    /// A handle that reaches this loop from any thread.
    #[must_use]
    pub fn handle(&self) -> LoopHandle {
        self.cx.handle()
    }

    /// Takes turns until the loop is told to quit.
    ///
    /// # Errors
    /// If the poller fails, a callback panics under [`PanicPolicy::Stop`](crate::PanicPolicy), or
    /// this thread is already running a loop.
    pub fn run(&mut self) -> io::Result<()> {
        let _running = Running::enter()?;
        self.guarded(|this| {
            while this.step(None)? != Turn::Quit {}
            Ok(())
        })
    }

    /// Takes one turn, having waited at most `wait` for something to do. `None` sets no limit.
    /// The errors are those of [`run`](Self::run).
    pub fn run_once(&mut self, wait: Option<Duration>) -> io::Result<Turn> {
        let _running = Running::enter()?;
        self.guarded(|this| this.step(wait))
    }

    /// Does `work`, which may run callbacks, with the loop's `RunGuard` held.
    fn guarded<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        self.cx.run_guard.enter();
        let result = work(self);
        self.cx.run_guard.exit();
        result
    }

    /// Takes a turn, and ends the loop if it has been told to quit.
    #[inline]
    fn step(&mut self, wait: Option<Duration>) -> io::Result<Turn> {
        if !self.ended {
            let turn = self.turn(wait);
            if !self.cx.handle.has_quit() {
                return Ok(turn);
            }
            self.end();
        }
        self.cx.take_failure().map_or(Ok(Turn::Quit), Err)
    }

    #[inline]
    fn turn(&mut self, wait: Option<Duration>) -> Turn {
        let mut busy = self.wait(wait);
        self.cx.run_hooks(HookPoint::AfterWake);
        self.dispatch();
        if self.cx.timers.is_due() {
            self.cx.run_due_timers();
            busy = true;
        }
        busy |= self.cx.run_functors();
        self.cx.run_deferred();
        self.cx.run_hooks(HookPoint::BeforeSleep);
        self.cx.flush_driver();
        self.record_turn(busy)
    }

    /// Polls, and returns whether there is work.
    fn wait(&mut self, limit: Option<Duration>) -> bool {
        let cx = &mut self.cx;
        let has_work = cx.tasks.has_deferred()
            || cx.channels.has_always_ready()
            || cx.timers.is_due()
            || cx.driver.has_work();
        let spin = cx.settings.busy_poll;
        let spinning = !spin.is_zero() && cx.now().saturating_duration_since(self.last_busy) < spin;

        self.ready.clear();
        let deadline = cx.timers.wake_deadline();
        let polled = cx.tasks.sleep(&cx.handle, !(has_work || spinning), |may_block| {
            let timeout = if may_block { limit } else { Some(Duration::ZERO) };
            cx.io.poller().wait(deadline, timeout, &mut self.ready)
        });
        if let Err(error) = polled
            && !sys::is_transient(&error)
        {
            cx.fail(explain("the event loop cannot wait", error));
        }
        if cx.channels.has_always_ready() {
            cx.channels.add_always_ready(&mut self.ready);
        }
        cx.timers.update_now();
        cx.handle.shared.health.turn_began.set(cx.stopwatch.start_turn());
        has_work || !self.ready.is_empty()
    }

    /// Runs the channels that are ready, and then gives the driver its sockets' events together.
    fn dispatch(&mut self) {
        let cx = &mut self.cx;
        if log::log_enabled!(log::Level::Trace) || self.ready.iter().any(|it| it.0.is_channel()) {
            self.ready.retain(|&(token, ready)| {
                let source = Source::of(token);
                log::trace!("loop {}: {source:?} is ready: {ready:?}", cx.handle.id());
                let Source::Channel(key) = source else { return true };
                cx.dispatch_channel(key, ready);
                false
            });
        }
        if !self.ready.is_empty() {
            cx.dispatch_driver(&self.ready);
        }
    }

    /// Counts the turn, and warns if it was slow.
    fn record_turn(&mut self, busy: bool) -> Turn {
        let cx = &mut self.cx;
        let health = &cx.handle.shared.health;
        health.turns.add(1);
        if !busy {
            health.turn_began.set(0);
            return Turn::Idle;
        }
        let estimate = cx.stopwatch.estimate_turn(health);
        health.turn_began.set(0);
        if !cx.settings.busy_poll.is_zero() {
            self.last_busy = cx.timers.clock();
        }
        let exact = || cx.timers.clock().saturating_duration_since(cx.now()).as_nanos() as u64;
        let took = estimate.unwrap_or_else(exact);
        health.add_busy_turn(took);
        if u128::from(took) >= cx.settings.slow_turn.as_nanos() {
            self.report_slow_turn(Duration::from_nanos(took));
        }
        Turn::Busy
    }

    #[cold]
    fn report_slow_turn(&mut self, took: Duration) {
        let (culprit, cx) = (self.cx.stopwatch.culprit(), &self.cx);
        if self.slow_turns.allows(cx.now()) {
            let (id, longest) = (cx.handle.id(), culprit.as_deref().unwrap_or("short"));
            log::warn!(
                "callbacks blocked loop {id} for {took:.0?}, and the longest was {longest}: give slow \
                 work to a WorkerPool"
            );
        }
        cx.handle.shared.health.add_slow_turn(SlowTurn { at: SystemTime::now(), took, culprit });
    }

    /// Finishes or drops everything on the loop. This runs again when the loop is dropped, for what
    /// was put on it after it had quit.
    #[cold]
    fn end(&mut self) {
        if !mem::replace(&mut self.ended, true) {
            self.cx.run_last_functors();
        }
        self.close_connections();
        self.cx.remove_all_channels();
        self.cx.abandon_continuations();
        // The callbacks so far may have dialled new connections.
        self.close_connections();

        // A timer may hold a handle to this loop, and the two would keep each other alive.
        self.cx.contain("a timer", |cx| drop(cx.timers.close()));
    }

    fn close_connections(&mut self) {
        self.cx.run_all_deferred();
        self.cx.close_driver();
        self.cx.run_all_deferred();
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        self.guarded(Self::end);
    }
}

impl fmt::Debug for EventLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventLoop").field(&self.cx).finish()
    }
}

thread_local! {
    static RUNNING: Cell<bool> = const { Cell::new(false) };
}

/// Whether the calling thread is inside a turn of some loop.
pub fn is_running_a_loop() -> bool {
    RUNNING.get()
}

/// Marks this thread as running a loop.
struct Running;

impl Running {
    fn enter() -> io::Result<Self> {
        if RUNNING.replace(true) {
            return Err(io::Error::other("cannot run the event loop: this thread is running one"));
        }
        Ok(Self)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.set(false);
    }
}
