//! `TaskWaker`: the part of a task that any thread may hold. The future itself stays on its loop.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Wake;

use handbell_core::LoopHandle;
use handbell_core::driver::PostMeter;

use super::Executor;
use super::flags::Flags;

pub(crate) struct TaskWaker {
    home: LoopHandle,
    pub(super) flags: Flags,
    /// The task's place in its executor. Only the loop's thread uses it.
    slot: AtomicUsize,
}

impl TaskWaker {
    pub fn new(home: LoopHandle) -> Arc<Self> {
        Arc::new(Self { home, flags: Flags::scheduled(), slot: AtomicUsize::new(0) })
    }

    pub(super) fn slot(&self) -> usize {
        self.slot.load(Ordering::Relaxed)
    }

    pub(super) fn set_slot(&self, slot: usize) {
        self.slot.store(slot, Ordering::Relaxed);
    }

    pub fn cancel(self: &Arc<Self>) {
        if self.flags.cancel() {
            self.queue();
        }
    }

    fn queue(self: &Arc<Self>) {
        let task = self.clone();
        if let Some(executor) = Executor::find(&self.home) {
            return executor.push(task);
        }
        // A loop that has quit drops its tasks, so it needs no wake.
        let _ = PostMeter::exempt(|| {
            self.home.queue_in_loop(move |cx| {
                Executor::find(&task.home).inspect(|executor| executor.push_from(cx, task));
            })
        });
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.flags.wake() {
            self.queue();
        }
    }
}
