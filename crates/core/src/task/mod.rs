//! `Tasks`: the closures that wait to run on a loop, other than timers and channels.

mod continuation;
mod request_scope;

use std::collections::VecDeque;
use std::mem;

use crate::handle::Functor;
use crate::queue::{self, PostMeter};
use crate::{Context, LoopHandle};
use continuation::Continuations;
pub use continuation::DropGuard;
pub use request_scope::RequestScope;

type Task = Box<dyn FnOnce(&mut Context)>;
type Hook = Box<dyn FnMut(&mut Context)>;

/// Where in the turn a hook runs.
#[derive(Clone, Copy)]
pub(crate) enum HookPoint {
    AfterWake,
    BeforeSleep,
}

pub(crate) struct Tasks {
    /// What any thread has posted.
    functors: queue::Receiver<Functor>,
    /// What the loop's own callbacks have put off.
    deferred: VecDeque<Task>,
    /// The hooks of each [`HookPoint`].
    hooks: [Vec<Hook>; 2],
    continuations: Continuations,
}

impl Tasks {
    pub fn new(functors: queue::Receiver<Functor>) -> Self {
        let continuations = Continuations::default();
        Self { functors, deferred: VecDeque::new(), hooks: Default::default(), continuations }
    }

    #[inline]
    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// Calls `wait`, and tells it whether it may block. It may if the loop is `idle` and no post
    /// is waiting, and then the next post wakes it.
    #[inline]
    pub fn sleep<R>(&self, handle: &LoopHandle, idle: bool, wait: impl FnOnce(bool) -> R) -> R {
        self.functors.sleep(&handle.shared.functors, idle, wait)
    }
}

impl Context {
    /// Runs `task` on this loop soon after the current callback has returned. Unlike a functor
    /// given to [`LoopHandle::queue_in_loop`], it need not be `Send`.
    pub fn defer(&mut self, task: impl FnOnce(&mut Self) + 'static) {
        let receipt = PostMeter::receipt();
        self.tasks.deferred.push_back(Box::new(move |cx| {
            task(cx);
            drop(receipt);
        }));
    }

    /// See [`driver::defer_uncounted`](crate::driver::defer_uncounted).
    pub(crate) fn defer_uncounted(&mut self, task: impl FnOnce(&mut Self) + 'static) {
        self.tasks.deferred.push_back(Box::new(task));
    }

    /// Runs `hook` in every turn, after the timers and functors. What it sends is written before
    /// the loop sleeps.
    pub fn before_sleep(&mut self, hook: impl FnMut(&mut Self) + 'static) {
        self.tasks.hooks[HookPoint::BeforeSleep as usize].push(Box::new(hook));
    }

    /// Runs `hook` in every turn, as soon as the poll has returned.
    pub fn after_wake(&mut self, hook: impl FnMut(&mut Self) + 'static) {
        self.tasks.hooks[HookPoint::AfterWake as usize].push(Box::new(hook));
    }

    /// Runs the functors that are waiting now, so one that posts itself waits for the next turn.
    /// Returns whether there were any.
    #[inline(always)]
    pub(crate) fn run_functors(&mut self) -> bool {
        let waiting = self.tasks.functors.waiting(&self.handle.shared.functors);
        if waiting > 0 {
            self.run_each_functor(waiting);
        }
        waiting > 0
    }

    #[inline(never)]
    fn run_each_functor(&mut self, waiting: usize) {
        for _ in 0..waiting.min(self.settings.turn_budget) {
            let Some(post) = self.tasks.functors.take() else { break };
            self.contain("a functor", |cx| post.run(cx));
        }
    }

    /// Refuses further posts, and runs all that were accepted.
    pub(crate) fn run_last_functors(&mut self) {
        for post in self.tasks.functors.close(&self.handle.shared.functors) {
            self.contain("a functor", |cx| post.run(cx));
        }
    }

    #[inline(always)]
    pub(crate) fn run_deferred(&mut self) {
        if !self.tasks.deferred.is_empty() {
            self.run_each_deferred();
        }
    }

    #[inline(never)]
    fn run_each_deferred(&mut self) {
        for _ in 0..self.tasks.deferred.len().min(self.settings.turn_budget) {
            let Some(task) = self.tasks.deferred.pop_front() else { break };
            self.contain("a deferred task", task);
        }
    }

    pub(crate) fn run_all_deferred(&mut self) {
        for task in mem::take(&mut self.tasks.deferred) {
            self.contain("a deferred task", task);
        }
    }

    #[inline]
    pub(crate) fn run_hooks(&mut self, point: HookPoint) {
        if !self.tasks.hooks[point as usize].is_empty() {
            self.run_each_hook(point);
        }
    }

    /// A hook that panics is removed, and one that a hook adds first runs in the next turn.
    fn run_each_hook(&mut self, point: HookPoint) {
        let mut hooks = mem::take(&mut self.tasks.hooks[point as usize]);
        let failed: Vec<_> =
            hooks.extract_if(.., |hook| self.contain("a hook", hook).is_none()).collect();
        for hook in failed {
            self.contain("a hook", |_| drop(hook));
        }
        hooks.append(&mut self.tasks.hooks[point as usize]);
        self.tasks.hooks[point as usize] = hooks;
    }
}
