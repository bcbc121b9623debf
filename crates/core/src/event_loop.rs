//! `EventLoop`: the turn, and how a loop ends.

use std::cell::Cell;
use std::time::{Duration, Instant};
use std::{fmt, io, mem};

use crate::context::Hook;
use crate::driver::{Hooks, Source, explain};
use crate::health::LogLimit;
use crate::readiness::Ready;
use crate::slots::Key;
use crate::sys::{self, poller::Token};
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
    found: Vec<(Token, Ready)>,
    for_driver: Vec<(Key, Ready)>,
    last_busy: Instant,
    slow_turns: LogLimit,
    ended: bool,
}

impl LoopBuilder {
    /// Makes a loop for the calling thread.
    pub fn build(self) -> io::Result<EventLoop> {
        let cx = Context::new(self).map_err(|error| explain("cannot make an event loop", error))?;
        Ok(EventLoop {
            last_busy: cx.now,
            cx,
            found: Vec::new(),
            for_driver: Vec::new(),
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
        self.cx.now = self.cx.clock.read();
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
        while self.run_once(None)? != Turn::Quit {}
        Ok(())
    }

    /// Takes one turn, having waited at most `wait` for something to do. `None` sets no limit.
    /// The errors are those of [`run`](Self::run).
    pub fn run_once(&mut self, wait: Option<Duration>) -> io::Result<Turn> {
        let _running = Running::enter()?;
        if !self.ended {
            let turn = self.turn(wait);
            if !self.cx.handle.shared.inlet.quit_requested() {
                return Ok(turn);
            }
            self.end();
        }
        self.cx.failure.take().map_or(Ok(Turn::Quit), Err)
    }

    fn turn(&mut self, wait: Option<Duration>) -> Turn {
        let mut busy = self.wait(wait);
        self.run_hooks(|cx| &mut cx.after_wake);
        self.dispatch();
        busy |= self.cx.run_due_timers();
        busy |= self.run_functors();
        self.run_deferred();
        self.run_hooks(|cx| &mut cx.before_sleep);
        self.drive(|hooks| hooks.flush);
        self.account(busy)
    }

    /// Polls, and returns whether there is work.
    fn wait(&mut self, limit: Option<Duration>) -> bool {
        let cx = &mut self.cx;
        let has_work = !cx.deferred.is_empty()
            || cx.channels.has_always_ready()
            || cx.timers.is_due(cx.now)
            || cx.driver.as_ref().is_some_and(|driver| driver.has_work());
        let spinning = cx.now.saturating_duration_since(self.last_busy) < cx.settings.busy_poll;

        self.found.clear();
        let mut poll = |timeout| cx.io.poller.wait(timeout, &mut self.found);
        let armed = if cx.clock.frozen.is_none() { cx.timers.arm() } else { Ok(()) };
        let polled = armed.and_then(|()| {
            if has_work || spinning {
                return poll(Some(Duration::ZERO));
            }
            cx.functors.sleep(&cx.handle.shared.inlet, |may_block| {
                poll(if may_block { limit } else { Some(Duration::ZERO) })
            })
        });
        if let Some(error) = polled.err().filter(|error| !sys::is_transient(error)) {
            cx.fail(explain("the event loop cannot wait", error));
        }
        cx.channels.add_always_ready(&mut self.found);
        cx.now = cx.clock.read();
        has_work || !self.found.is_empty()
    }

    fn dispatch(&mut self) {
        let cx = &mut self.cx;
        self.for_driver.clear();
        for &(token, ready) in &self.found {
            let source = Source::of(token);
            log::trace!("loop {}: {source:?} is ready: {ready:?}", cx.handle.id());
            match source {
                Source::Driver(key) => self.for_driver.push((key, ready)),
                Source::Channel(key) => cx.dispatch_channel(key, ready),
                Source::Doorbell => cx.handle.shared.inlet.doorbell.answer(),
                Source::Alarm => cx.timers.alarm_rang(),
            }
        }
        if let Some(dispatch) = cx.driver.as_ref().map(|driver| driver.hooks.dispatch) {
            dispatch(cx, &self.for_driver);
        }
    }

    /// Runs only those that were waiting at the start, so one that posts itself waits a turn.
    fn run_functors(&mut self) -> bool {
        let cx = &mut self.cx;
        let waiting = cx.functors.waiting(&cx.handle.shared.inlet);
        for _ in 0..waiting.min(cx.settings.turn_budget) {
            let Some(post) = cx.functors.take() else { break };
            cx.contain("a functor", |cx| post.run(cx));
        }
        waiting > 0
    }

    fn run_deferred(&mut self) {
        for _ in 0..self.cx.deferred.len().min(self.cx.settings.turn_budget) {
            let Some(task) = self.cx.deferred.pop_front() else { break };
            self.cx.contain("a deferred task", task);
        }
    }

    fn run_hooks(&mut self, list: fn(&mut Context) -> &mut Vec<Hook>) {
        let cx = &mut self.cx;
        if !list(cx).is_empty() {
            let mut hooks = mem::take(list(cx));
            let failed: Vec<_> =
                hooks.extract_if(.., |hook| cx.contain("a hook", hook).is_none()).collect();
            for hook in failed {
                cx.contain("a hook", |_| drop(hook));
            }
            hooks.append(list(cx));
            *list(cx) = hooks;
        }
    }

    fn drive(&mut self, step: fn(&Hooks) -> fn(&mut Context)) {
        if let Some(step) = self.cx.driver.as_ref().map(|driver| step(&driver.hooks)) {
            step(&mut self.cx);
        }
    }

    fn account(&mut self, busy: bool) -> Turn {
        let cx = &self.cx;
        let health = &cx.handle.shared.health;
        health.turns.add(1);
        if !busy {
            return Turn::Idle;
        }
        self.last_busy = cx.clock.read();
        let took = self.last_busy.saturating_duration_since(cx.now);
        health.longest_turn.set(health.longest_turn.get().max(took.as_nanos() as u64));
        if took >= cx.settings.slow_turn && self.slow_turns.allows(cx.now) {
            let id = cx.handle.id();
            log::warn!(
                "callbacks blocked loop {id} for {took:.0?}: give slow work to a WorkerPool"
            );
        }
        Turn::Busy
    }

    /// Runs again at the drop, for what was put on the loop after it had quit.
    fn end(&mut self) {
        let cx = &mut self.cx;
        if !mem::replace(&mut self.ended, true) {
            for post in cx.functors.close(&cx.handle.shared.inlet) {
                cx.contain("a functor", |cx| post.run(cx));
            }
        }
        self.close_connections();
        self.cx.remove_all_channels();
        self.cx.abandon_continuations();
        // The callbacks so far may have dialled.
        self.close_connections();

        // Timers may hold handles to this loop, which would keep each other alive.
        self.cx.timer_requests = crossbeam_channel::never();
        self.cx.contain("a timer", |cx| drop(cx.timers.clear()));
    }

    fn close_connections(&mut self) {
        self.run_all_deferred();
        self.drive(|hooks| hooks.close);
        self.run_all_deferred();
    }

    fn run_all_deferred(&mut self) {
        for task in mem::take(&mut self.cx.deferred) {
            self.cx.contain("a deferred task", task);
        }
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        self.end();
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
