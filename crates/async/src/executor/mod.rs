//! `Executor`: a loop's tasks, and the queue of those that are ready.
//!
//! It has no phase of its own in the turn. The first wake posts one functor, which polls the tasks
//! that are ready. A post to a loop that is awake makes no system call, and a loop with no ready
//! task does nothing at all.

mod flags;
mod waker;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{self, Poll, Waker};
use std::{io, mem};

use handbell_core::driver::{self, DropGuard, PostMeter};
use handbell_core::{Context, LoopHandle};
use handbell_net::{ConnId, ContextExt, Pulled};
use slab::Slab;

use crate::current::{Borrowed, Lender};
pub(crate) use waker::TaskWaker;

/// An error closes the connection that the task belongs to.
pub(crate) type TaskFuture = Pin<Box<dyn Future<Output = io::Result<()>>>>;

thread_local! {
    /// The executors of this thread's loops. Each loop owns its own.
    static EXECUTORS: RefCell<Vec<(LoopHandle, Weak<Executor>)>> = const { RefCell::new(Vec::new()) };
}

struct Task {
    future: TaskFuture,
    shared: Arc<TaskWaker>,
    waker: Waker,
    /// The connection as whose callback the task is polled.
    owner: Option<ConnId>,
}

pub(crate) fn poll_unbudgeted<F: Future + ?Sized>(
    future: Pin<&mut F>,
    waker: &Waker,
) -> Poll<F::Output> {
    // A loop that runs inside `block_on`, as under `#[tokio::main]`, is one endless poll to
    // tokio. Its budget of operations would never be refilled.
    #[cfg(feature = "tokio-1")]
    let future = std::pin::pin!(tokio::task::coop::unconstrained(future));
    future.poll(&mut task::Context::from_waker(waker))
}

pub(crate) struct Executor {
    home: LoopHandle,
    /// A task that is being polled leaves `None` in its place.
    tasks: RefCell<Slab<Option<Task>>>,
    ready: RefCell<VecDeque<Arc<TaskWaker>>>,
    /// The slot of the task that is being polled.
    running: Cell<Option<usize>>,
    /// Tasks that woke themselves. They wait for the next turn, so that they starve nobody.
    yielded: RefCell<Vec<Arc<TaskWaker>>>,
    /// `run_ready` is running, or is queued to run.
    is_scheduled: Cell<bool>,
    lender: Lender,
    /// This guard's callback owns the executor, and runs when the loop ends.
    loop_end: OnceCell<DropGuard>,
}

impl Executor {
    /// The executor of `home`, if that loop is on this thread and has one.
    pub fn find(home: &LoopHandle) -> Option<Rc<Self>> {
        let find = |all: &RefCell<Vec<(LoopHandle, Weak<Self>)>>| {
            all.borrow().iter().find(|(handle, _)| handle == home)?.1.upgrade()
        };
        EXECUTORS.try_with(find).ok().flatten()
    }

    /// The loop's executor, which is made if need be.
    pub fn of(cx: &mut Context) -> Rc<Self> {
        let home = cx.handle();
        Self::find(&home).unwrap_or_else(|| Self::install(cx, home))
    }

    fn install(cx: &mut Context, home: LoopHandle) -> Rc<Self> {
        let executor = Rc::new(Self {
            home: home.clone(),
            tasks: RefCell::default(),
            ready: RefCell::default(),
            running: Cell::new(None),
            yielded: RefCell::default(),
            is_scheduled: Cell::new(false),
            lender: Lender::default(),
            loop_end: OnceCell::new(),
        });
        let _ = EXECUTORS.try_with(|all| all.borrow_mut().push((home, Rc::downgrade(&executor))));
        let owned = executor.clone();
        executor.loop_end.get_or_init(|| DropGuard::new(cx, move |cx| owned.drop_tasks(cx)));
        executor
    }

    /// Runs `work` with `cx` within reach of `with_context`.
    pub fn lend<R>(&self, cx: &mut Context, work: impl FnOnce() -> R) -> R {
        self.lender.lend(cx, work)
    }

    /// Adds a task, and queues it for its first poll.
    pub fn spawn(&self, shared: Arc<TaskWaker>, owner: Option<ConnId>, future: TaskFuture) {
        let task = Task { future, shared: shared.clone(), waker: shared.clone().into(), owner };
        shared.set_slot(self.tasks.borrow_mut().insert(Some(task)));
        self.push(shared);
    }

    fn push(&self, task: Arc<TaskWaker>) {
        if self.running.get() == Some(task.slot()) {
            return self.yielded.borrow_mut().push(task);
        }
        self.ready.borrow_mut().push_back(task);
        self.schedule();
    }

    /// As `push`, from a functor. Another functor would have to wait for the next turn.
    fn push_from(self: &Rc<Self>, cx: &mut Context, task: Arc<TaskWaker>) {
        self.ready.borrow_mut().push_back(task);
        if !self.is_scheduled.replace(true) {
            let executor = self.clone();
            cx.defer(move |cx| executor.run_ready(cx));
        }
    }

    fn schedule(&self) {
        if !self.is_scheduled.replace(true) {
            let run = |cx: &mut Context| _ = Self::find(&cx.handle()).map(|it| it.run_ready(cx));
            // A loop that has quit polls no more.
            let _ = PostMeter::exempt(|| self.home.queue_in_loop(run));
        }
    }

    /// Polls the tasks that are ready and those that they wake, up to the turn's budget.
    fn run_ready(&self, cx: &mut Context) {
        for _ in 0..driver::turn_budget(cx) {
            let Some(next) = self.ready.borrow_mut().pop_front() else { break };
            self.run(cx, &next);
        }
        self.ready.borrow_mut().extend(self.yielded.borrow_mut().drain(..));
        self.is_scheduled.set(false);
        if !self.ready.borrow().is_empty() {
            self.schedule();
        }
    }

    fn run(&self, cx: &mut Context, shared: &Arc<TaskWaker>) {
        let slot = shared.slot();
        // A task that was woken during its last poll is gone, and another may have its slot.
        let is_same = |task: &mut Task| Arc::ptr_eq(&task.shared, shared);
        let mut task = self.tasks.borrow_mut().get_mut(slot).and_then(|it| it.take_if(is_same));
        let Some(owner) = task.as_ref().map(|task| task.owner) else { return };
        let is_wanted = shared.flags.begin_poll();
        self.running.set(Some(slot));
        self.call(cx, owner, || {
            // The task is dropped here, with the loop lent to it, unless it is put back.
            let Some(mut polled) = task.take().filter(|_| is_wanted) else { return Ok(()) };
            match poll_unbudgeted(polled.future.as_mut(), &polled.waker) {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending => task = Some(polled),
            }
            Ok(())
        });
        self.running.set(None);
        if task.is_some() {
            self.tasks.borrow_mut()[slot] = task;
        } else {
            shared.flags.finish();
            self.tasks.borrow_mut().remove(slot);
        }
    }

    /// Runs a task's code with the loop lent to it, and contains its panic.
    fn call(
        &self,
        cx: &mut Context,
        owner: Option<ConnId>,
        mut work: impl FnMut() -> io::Result<()>,
    ) {
        let mut lend = |cx: &mut Context| self.lender.lend(cx, &mut work);
        let conn = owner.and_then(|id| cx.connection(id));
        if !conn.is_some_and(|mut conn| Pulled::of(&mut conn).run_as_callback(&mut lend)) {
            // There is no connection for an error to close.
            driver::contain(cx, "a task", lend);
        }
    }

    /// Drops every task, because the loop is ending. Their destructors may spawn more.
    fn drop_tasks(&self, cx: &mut Context) {
        while !self.tasks.borrow().is_empty() {
            let tasks = mem::take(&mut *self.tasks.borrow_mut());
            for (_, mut task) in tasks {
                self.call(cx, None, || {
                    drop(task.take());
                    Ok(())
                });
            }
        }
        self.unregister();
    }

    fn unregister(&self) {
        let _ = EXECUTORS.try_with(|all| {
            all.borrow_mut().retain(|(_, executor)| !std::ptr::eq(executor.as_ptr(), self));
        });
    }
}

impl Drop for Executor {
    /// This matters for one that was made after its loop had ended.
    fn drop(&mut self) {
        self.unregister();
    }
}

/// Gives a destructor its loop: at once inside a poll, and otherwise by a post.
pub(crate) fn clean_up(home: &LoopHandle, work: impl FnOnce(&mut Context) + Send + 'static) {
    // A loop that has quit cleans up everything by itself.
    let _ = match Borrowed::take() {
        Some(mut borrowed) => home.run_in_loop(borrowed.context(), work),
        None => PostMeter::exempt(|| home.queue_in_loop(work)),
    };
}
