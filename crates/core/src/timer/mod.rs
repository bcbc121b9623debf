//! Timers: how they are set and cancelled, on the loop's thread or any other, and how they run.

mod heap;
mod queue;

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::callback::once;
use crate::handle::LoopId;
use crate::{Context, LoopClosed, LoopHandle};
pub(crate) use queue::TimerQueue;
use queue::{Action, Name};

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
pub(crate) type Request = Box<dyn FnOnce(&mut Context) + Send>;

impl Context {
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
        self.add_timer(self.clock.read(), delay, Action::Once(once!(callback)), None)
    }

    /// Runs `callback` at each multiple of `period` from now. If the loop falls behind, the runs
    /// that it missed are skipped.
    pub fn run_every(
        &mut self,
        period: Duration,
        callback: impl FnMut(&mut Self) + 'static,
    ) -> TimerId {
        self.add_timer(self.clock.read(), period, Action::Every(period, Box::new(callback)), None)
    }

    /// Makes sure that the timer does not start again. Does nothing if it is spent, or belongs to
    /// another loop.
    pub fn cancel(&mut self, timer: TimerId) {
        if timer.owner == self.handle.id() {
            if matches!(timer.name, Name::Remote(_)) {
                self.apply_timer_requests();
            }
            self.timers.remove(timer.name);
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
        let from = if delay.is_zero() { from.max(self.now) } else { from };
        TimerId { owner: self.handle.id(), name: self.timers.add(from, delay, action, remote) }
    }

    fn apply_timer_requests(&mut self) {
        for _ in 0..self.timer_requests.len() {
            let Ok(request) = self.timer_requests.try_recv() else { break };
            request(self);
        }
    }

    /// Returns whether any timer was due.
    pub(crate) fn run_due_timers(&mut self) -> bool {
        if !self.timers.is_due(self.now) {
            return false;
        }
        for _ in 0..self.settings.turn_budget {
            self.contain("a timer", Self::apply_timer_requests);
            let Some((name, action)) = self.timers.take_due(self.now) else { break };
            let finished = self.contain("a timer", |cx| match action {
                Action::Once(mut callback) => callback(cx),
                Action::Every(period, mut callback) => {
                    callback(cx);
                    cx.timers.put_back(name, Action::Every(period, callback));
                }
            });
            if finished.is_none() {
                self.timers.remove(name);
            }
        }
        true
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
            let _ = self.request(Box::new(move |cx| drop(cx.timers.remove(timer.name))));
        }
    }

    fn add_timer(
        &self,
        from: impl FnOnce(&Context) -> Instant + Send + 'static,
        delay: Duration,
        action: impl FnOnce() -> Action<Context> + Send + 'static,
    ) -> Result<TimerId, LoopClosed> {
        let number = self.shared.remote_timers.fetch_add(1, Ordering::Relaxed);
        self.request(Box::new(move |cx| {
            cx.add_timer(from(cx), delay, action(), Some(number));
        }))?;
        Ok(TimerId { owner: self.id(), name: Name::Remote(number) })
    }

    fn request(&self, request: Request) -> Result<(), LoopClosed> {
        self.shared.timer_requests.send(request).map_err(|_| LoopClosed)?;
        self.queue_in_loop(Context::apply_timer_requests)
    }
}

/// The time of this call, on the clock of whichever loop asks later.
fn from_now() -> impl FnOnce(&Context) -> Instant {
    let called = Instant::now();
    move |cx| cx.clock.frozen.unwrap_or(called)
}
