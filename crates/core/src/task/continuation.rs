//! Callbacks that another thread triggers. They stay on their loop, and so need not be `Send`.

use std::any::Any;
use std::marker::PhantomData;
use std::mem;

use slotmap::SlotMap;

use super::Task;
use crate::io::Key;
use crate::queue::PostMeter;
use crate::{Context, LoopHandle};

type Value = Option<Box<dyn Any + Send>>;
type Continuation = Box<dyn FnOnce(Value, &mut Context)>;

#[derive(Default)]
pub(super) struct Continuations {
    waiting: SlotMap<Key, Continuation>,
    /// How many of them wait for a worker's job.
    jobs: usize,
    /// How many of them wait for a task that a request has spawned.
    request_tasks: usize,
    after_work: Vec<Task>,
}

/// Carries a value from any thread to its continuation. Dropping it unused gives that `None`.
#[derive(Debug)]
pub(crate) struct Completer<T> {
    target: Option<LoopHandle>,
    key: Key,
    value: PhantomData<fn(T)>,
}

impl<T: Send + 'static> Completer<T> {
    pub fn complete(mut self, value: T) {
        self.post(Some(Box::new(value)));
    }
}

impl<T> Completer<T> {
    fn post(&mut self, value: Value) {
        let key = self.key;
        // A loop that has quit has run the continuation already.
        let _ = self.target.take().map(|to| to.queue_in_loop(move |cx| cx.resume(key, value)));
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        self.post(None);
    }
}

/// A destructor that needs a `Context`. Its callback runs on its loop, exactly once: soon after the
/// guard is dropped on any thread, or when the loop ends.
#[derive(Debug)]
#[must_use = "dropping it runs the callback"]
pub struct DropGuard {
    _completer: Completer<()>,
}

impl DropGuard {
    /// Keeps `callback` on the loop of `cx`.
    pub fn new(cx: &mut Context, callback: impl FnOnce(&mut Context) + 'static) -> Self {
        Self { _completer: cx.continue_with(|_, cx| callback(cx)).1 }
    }
}

impl Context {
    /// Runs `callback` exactly once: with the value that the completer is given, or with `None` if
    /// the completer is dropped or the loop ends first.
    fn continue_with<T: Send + 'static>(
        &mut self,
        callback: impl FnOnce(Option<T>, &mut Self) + 'static,
    ) -> (Key, Completer<T>) {
        let key = self.tasks.continuations.waiting.insert(Box::new(|value, cx| {
            callback(value.map(|value| *value.downcast().expect("a completer has one type")), cx);
        }));
        (key, Completer { target: Some(self.handle()), key, value: PhantomData })
    }

    fn resume(&mut self, key: Key, value: Value) {
        if let Some(continuation) = self.tasks.continuations.waiting.remove(key) {
            continuation(value, self);
        }
    }

    /// Runs every continuation with `None`, because the loop is ending.
    pub(crate) fn abandon_continuations(&mut self) {
        let keys: Vec<_> = self.tasks.continuations.waiting.keys().collect();
        for key in keys {
            self.contain("a functor", |cx| cx.resume(key, None));
        }
    }

    /// As `continue_with`, for a worker's job, which is counted until `done` has run.
    pub(crate) fn start_job<T: Send + 'static>(
        &mut self,
        done: impl FnOnce(Option<T>, &mut Self) + 'static,
    ) -> (Key, Completer<T>) {
        self.tasks.continuations.jobs += 1;
        let receipt = PostMeter::job_receipt();
        self.continue_with(|outcome, cx| {
            drop(receipt);
            // `done` may start another job, which the waiters must wait for as well.
            cx.contain("a functor", |cx| done(outcome, cx));
            cx.end_job();
        })
    }

    /// Forgets a job that no worker has accepted.
    pub(crate) fn cancel_job(&mut self, key: Key) {
        self.tasks.continuations.waiting.remove(key);
        self.end_job();
    }

    fn end_job(&mut self) {
        self.tasks.continuations.jobs -= 1;
        self.wake_if_work_is_done();
    }

    /// Counts a request's task as unfinished work, until the guard is dropped.
    pub(crate) fn start_request_task(&mut self) -> DropGuard {
        self.tasks.continuations.request_tasks += 1;
        DropGuard::new(self, |cx| {
            cx.tasks.continuations.request_tasks -= 1;
            cx.wake_if_work_is_done();
        })
    }

    fn wake_if_work_is_done(&mut self) {
        if !self.has_work() {
            let waiters = mem::take(&mut self.tasks.continuations.after_work);
            self.tasks.deferred.extend(waiters);
        }
    }

    pub(crate) fn has_jobs(&self) -> bool {
        self.tasks.continuations.jobs > 0
    }

    pub(crate) fn has_work(&self) -> bool {
        self.has_jobs() || self.tasks.continuations.request_tasks > 0
    }

    /// Runs `task` once no job of this loop's is with a worker, and no request's task is left.
    pub(crate) fn after_work(&mut self, task: impl FnOnce(&mut Self) + 'static) {
        if self.has_work() {
            self.tasks.continuations.after_work.push(Box::new(task));
        } else {
            self.defer(task);
        }
    }
}
