//! The one atomic word through which posting threads and a loop agree on sleep and on quitting.
//!
//! A poster counts its functor here *before* it sends it, and the loop compares that count with
//! the functors that it has taken. So the loop never sleeps or ends with a functor on its way,
//! and a post to a loop that is awake makes no system call.

// From the parent, so that the loom model can compile this very file with its own atomics.
use super::{AtomicU64, Ordering};

const ASLEEP: u64 = 1;
const QUIT: u64 = 1 << 1;
const CLOSED: u64 = 1 << 2;
const ONE_POST: u64 = 1 << 3;

/// What a thread must do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// Wake the loop.
    Needed,
    /// Nothing: the loop is awake, or another thread is waking it.
    Needless,
}

#[derive(Debug, Default)]
pub struct Gate(AtomicU64);

impl Gate {
    /// Unless this gives `None`, the caller must send exactly one functor.
    pub fn admit(&self) -> Option<Wake> {
        let seen = self.0.fetch_add(ONE_POST, Ordering::AcqRel);
        (seen & CLOSED == 0).then(|| self.claim_wake(seen))
    }

    pub fn request_quit(&self) -> Wake {
        self.claim_wake(self.0.fetch_or(QUIT, Ordering::AcqRel))
    }

    fn claim_wake(&self, seen: u64) -> Wake {
        if seen & ASLEEP != 0 && self.0.fetch_and(!ASLEEP, Ordering::AcqRel) & ASLEEP != 0 {
            Wake::Needed
        } else {
            Wake::Needless
        }
    }

    pub fn quit_requested(&self) -> bool {
        self.0.load(Ordering::Acquire) & QUIT != 0
    }

    /// How many functors have been admitted. Meaningless once the gate is closed.
    pub fn admitted(&self) -> u64 {
        self.0.load(Ordering::Acquire) / ONE_POST
    }

    /// Whether a loop that has taken `taken` functors may block. Either way, `wake_up` follows.
    pub fn try_sleep(&self, taken: u64) -> bool {
        let seen = self.0.fetch_or(ASLEEP, Ordering::AcqRel);
        seen & QUIT == 0 && seen / ONE_POST == taken
    }

    pub fn wake_up(&self) {
        self.0.fetch_and(!ASLEEP, Ordering::AcqRel);
    }

    /// Admits no more, and returns how many were admitted. The loop calls this once.
    pub fn close(&self) -> u64 {
        self.0.fetch_or(CLOSED | QUIT, Ordering::AcqRel) / ONE_POST
    }
}
