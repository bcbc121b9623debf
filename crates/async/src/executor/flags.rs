//! The one atomic word through which a task's wakers and its loop agree on when it is polled.
//!
//! Only the wake that finds the task unscheduled queues it, so a task is in the queue at most once.
//! The loop clears the flag before it polls, so a wake during the poll queues the task again.

// From the parent, so that the loom model can compile this very file with its own atomics.
use super::{AtomicU8, Ordering};

const SCHEDULED: u8 = 1;
const CANCELLED: u8 = 1 << 1;

#[derive(Debug)]
pub struct Flags(AtomicU8);

impl Flags {
    /// The flags of a new task, which whoever spawns it queues.
    pub fn scheduled() -> Self {
        Self(AtomicU8::new(SCHEDULED))
    }

    /// Returns whether the caller must queue the task.
    pub fn wake(&self) -> bool {
        self.0.fetch_or(SCHEDULED, Ordering::AcqRel) & SCHEDULED == 0
    }

    /// As `wake`, and the task is to be dropped in place of its next poll.
    pub fn cancel(&self) -> bool {
        self.0.fetch_or(SCHEDULED | CANCELLED, Ordering::AcqRel) & SCHEDULED == 0
    }

    /// Records that the task has left the queue. Returns false if it has been cancelled.
    pub fn begin_poll(&self) -> bool {
        self.0.fetch_and(!SCHEDULED, Ordering::AcqRel) & CANCELLED == 0
    }

    /// Makes later wakes do nothing, because the task is over.
    pub fn finish(&self) {
        self.0.fetch_or(SCHEDULED, Ordering::AcqRel);
    }
}
