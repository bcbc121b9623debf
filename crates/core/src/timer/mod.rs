//! Timers: how they are set and cancelled, on the loop's thread or any other, and how they run.

mod heap;
mod queue;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use crate::callback::once;
use crate::handle::LoopId;
use crate::{Context, LoopClosed, LoopHandle};
use queue::{Action, Name, TimerQueue};

/// Names a timer, so that it can be cancelled. An id is never reused, and dropping it does nothing.
///
/// Timers use the monotonic clock and never fire early. Those with the same deadline fire in the
/// order in which they were set. One that panics is cancelled.
///
/// ```
/// use std::time::Duration;
///
/// let mut event_loop = handbell::EventLoop::new()?;
/// let cx = event_loop.context();
/// let ticker = cx.run_every(Duration::from_millis(1), |_| println!("tick"));
/// cx.run_after(Duration::from_millis(5), move |cx| {
///     cx.cancel(ticker);
///     cx.quit();
/// });
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerId {
    owner: LoopId,
    name: Name,
}

/// A change to the timers, from another thread. Requests do not share the functor queue, because
/// the loop must see a cancellation before it starts its next timer.
type Request = Box<dyn FnOnce(&mut Context) + Send>;

/// A loop's clock and timers.
pub(crate) struct Timers {
    queue: TimerQueue<Context>,
    requests: Receiver<Request>,
    /// When this turn's poll returned.
    now: Instant,
    /// Whether a test has stopped the clock at `now`.
    frozen: bool,
}

/// The end of a loop's timers that other threads share.
pub(crate) struct RemoteTimers {
    requests: Sender<Request>,
    made: AtomicU64,
}

impl Timers {
    pub fn new() -> (Self, RemoteTimers) {
        let (sender, requests) = crossbeam_channel::unbounded();
        let now = Instant::now();
        let timers = Self { queue: TimerQueue::new(now), requests, now, frozen: false };
        (timers, RemoteTimers { requests: sender, made: AtomicU64::new(0) })
    }

    /// Reads the clock.
    #[inline]
    pub fn clock(&self) -> Instant {
        if self.frozen { self.now } else { Instant::now() }
    }

    /// Sets [`Context::now`] from the clock.
    #[inline]
    pub fn update_now(&mut self) {
        self.now = self.clock();
    }

    pub fn freeze(&mut self, time: Instant) {
        (self.now, self.frozen) = (time, true);
    }

    #[inline]
    pub fn next_due(&self) -> Option<Instant> {
        self.queue.next_due()
    }

    /// When the poller must return, for the first timer's sake.
    #[inline]
    pub fn wake_deadline(&self) -> Option<Instant> {
        self.next_due().filter(|_| !self.frozen)
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.queue.is_due(self.now)
    }

    /// Removes every timer, and refuses further requests. The result owns the callbacks.
    pub fn close(&mut self) -> impl Sized + use<> {
        self.requests = crossbeam_channel::never();
        self.queue.clear()
    }
}

impl Context {
    /// The time at which this turn's poll returned. Reading it costs nothing.
    #[inline]
    #[must_use]
    pub fn now(&self) -> Instant {
        self.timers.now
    }

    /// Runs `callback` once, at `time` or as soon after it as the loop can.
    pub fn run_at(&mut self, time: Instant, callback: impl FnOnce(&mut Self) + 'static) -> TimerId {
        self.add_timer(time, Duration::ZERO, Action::Once(once!(callback)), None)
    }

    /// Runs `callback` once, `delay` after this call.
    pub fn run_after(
        &mut self,
        delay: Duration,
        callback: impl FnOnce(&mut Self) + 'static,
    ) -> TimerId {
        self.add_timer(self.timers.clock(), delay, Action::Once(once!(callback)), None)
    }

    /// Runs `callback` at each multiple of `period` from now. If the loop falls behind, the runs
    /// that it missed are skipped.
    pub fn run_every(
        &mut self,
        period: Duration,
        callback: impl FnMut(&mut Self) + 'static,
    ) -> TimerId {
        self.add_timer(self.timers.clock(), period, Action::Every(period, Box::new(callback)), None)
    }

    /// Makes sure that the timer does not start again. Does nothing if it has finished, or belongs
    /// to another loop.
    pub fn cancel(&mut self, timer: TimerId) {
        if timer.owner == self.handle.id() {
            if matches!(timer.name, Name::Remote(_)) {
                self.apply_timer_requests();
            }
            self.timers.queue.remove(timer.name);
        }
    }

    #[inline]
    fn add_timer(
        &mut self,
        from: Instant,
        delay: Duration,
        action: Action<Self>,
        remote: Option<u64>,
    ) -> TimerId {
        // A timer that keeps setting itself in the past must not stay ahead of all the others.
        let from = if delay.is_zero() { from.max(self.now()) } else { from };
        TimerId {
            owner: self.handle.id(),
            name: self.timers.queue.add(from, delay, action, remote),
        }
    }

    fn apply_timer_requests(&mut self) {
        for _ in 0..self.timers.requests.len() {
            let Ok(request) = self.timers.requests.try_recv() else { break };
            request(self);
        }
    }

    pub(crate) fn run_due_timers(&mut self) {
        for _ in 0..self.settings.turn_budget {
            self.contain("a timer", Self::apply_timer_requests);
            let Some((name, action)) = self.timers.queue.take_due(self.timers.now) else { break };
            let finished = self.contain("a timer", |cx| match action {
                Action::Once(mut callback) => callback(cx),
                Action::Every(period, mut callback) => {
                    callback(cx);
                    cx.timers.queue.put_back(name, Action::Every(period, callback));
                }
            });
            if finished.is_none() {
                self.timers.queue.remove(name);
            }
        }
    }
}

impl LoopHandle {
    /// [`Context::run_at`], from any thread.
    pub fn run_at(
        &self,
        time: Instant,
        callback: impl FnOnce(&mut Context) + Send + 'static,
    ) -> Result<TimerId, LoopClosed> {
        self.add_timer(move |_| time, Duration::ZERO, || Action::Once(once!(callback)))
    }

    /// [`Context::run_after`], from any thread.
    pub fn run_after(
        &self,
        delay: Duration,
        callback: impl FnOnce(&mut Context) + Send + 'static,
    ) -> Result<TimerId, LoopClosed> {
        self.add_timer(from_now(), delay, || Action::Once(once!(callback)))
    }

    /// [`Context::run_every`], from any thread.
    pub fn run_every(
        &self,
        period: Duration,
        callback: impl FnMut(&mut Context) + Send + 'static,
    ) -> Result<TimerId, LoopClosed> {
        self.add_timer(from_now(), period, move || Action::Every(period, Box::new(callback)))
    }

    /// [`Context::cancel`], from any thread. A run that the loop has already begun goes on.
    pub fn cancel(&self, timer: TimerId) {
        if timer.owner == self.id() {
            // A loop that has quit starts no timers.
            let _ = self.request(Box::new(move |cx| drop(cx.timers.queue.remove(timer.name))));
        }
    }

    fn add_timer(
        &self,
        from: impl FnOnce(&Context) -> Instant + Send + 'static,
        delay: Duration,
        action: impl FnOnce() -> Action<Context> + Send + 'static,
    ) -> Result<TimerId, LoopClosed> {
        let number = self.shared.timers.made.fetch_add(1, Ordering::Relaxed);
        self.request(Box::new(move |cx| {
            cx.add_timer(from(cx), delay, action(), Some(number));
        }))?;
        Ok(TimerId { owner: self.id(), name: Name::Remote(number) })
    }

    fn request(&self, request: Request) -> Result<(), LoopClosed> {
        self.shared.timers.requests.send(request).map_err(|_| LoopClosed::QUIT)?;
        self.queue_in_loop(Context::apply_timer_requests)
    }
}

/// The time of this call, on the clock of whichever loop asks later.
fn from_now() -> impl FnOnce(&Context) -> Instant {
    let called = Instant::now();
    move |cx| if cx.timers.frozen { cx.now() } else { called }
}
