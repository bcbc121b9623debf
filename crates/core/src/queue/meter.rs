//! Counts the posts and deferred tasks that a callback makes, for as long as they wait to run.
//!
//! The meter is thread-local, so it sees a post whichever handle makes it.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use crate::task::DropGuard;

/// Each waiting post holds a clone, so the reference count is the number of posts.
#[derive(Clone, Default)]
pub struct PostMeter(Arc<MeterState>);

#[derive(Default)]
struct MeterState {
    when_done: OnceLock<DropGuard>,
    /// Each job that is with a worker holds a clone. Jobs do not count as posts.
    jobs: Arc<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Metering {
    Off,
    /// A callback is running, and has no meter yet. Its first post makes one, so a callback that
    /// posts nothing allocates nothing.
    Armed,
    /// A callback is running, and `CURRENT` has its meter if it has posted.
    Counting,
}

thread_local! {
    /// This is apart from `CURRENT` because a local with no destructor is cheaper to reach.
    static METERING: Cell<Metering> = const { Cell::new(Metering::Off) };
    static CURRENT: Cell<Option<PostMeter>> = const { Cell::new(None) };
}

impl PostMeter {
    /// Runs `work`, which must not unwind, and counts its posts in `meter`.
    #[inline(always)]
    pub fn measure<R>(meter: &mut Option<Self>, work: impl FnOnce() -> R) -> R {
        // Calls nest only if a callback drops another loop, whose last callbacks then run.
        let outer = METERING.replace(Metering::Armed);
        let mut outer_meter = None;
        if meter.is_some() || outer == Metering::Counting {
            METERING.set(Metering::Counting);
            outer_meter = Self::replace_current(meter.take());
        }
        let result = work();
        if METERING.replace(outer) == Metering::Counting {
            *meter = Self::replace_current(outer_meter);
        }
        result
    }

    /// Runs `work`, which must not unwind, and counts its posts against nobody.
    #[inline]
    pub fn exempt<R>(work: impl FnOnce() -> R) -> R {
        let outer = METERING.replace(Metering::Off);
        let result = work();
        METERING.set(outer);
        result
    }

    #[inline(never)]
    fn replace_current(meter: Option<Self>) -> Option<Self> {
        // This fails if a loop is dropped along with its thread's locals. Then nothing is counted.
        CURRENT.try_with(|current| current.replace(meter)).ok().flatten()
    }

    /// The clone that a post made now should carry.
    pub fn receipt() -> Option<Self> {
        if METERING.get() == Metering::Off {
            return None;
        }
        METERING.set(Metering::Counting);
        let meter = Self::replace_current(None).unwrap_or_default();
        Self::replace_current(Some(meter.clone()));
        Some(meter)
    }

    /// How many of the posts have yet to run.
    pub fn outstanding(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    /// What a job that is given to a worker now should keep until it has come back.
    pub(crate) fn job_receipt() -> Option<Arc<()>> {
        Self::receipt().map(|meter| meter.0.jobs.clone())
    }

    /// Whether a job has yet to come back from its worker.
    pub fn has_jobs(&self) -> bool {
        Arc::strong_count(&self.0.jobs) > 1
    }

    /// Drops `guard` when the last of the posts has run. Returns a meter for the later posts, which
    /// goes on counting the same jobs.
    #[must_use]
    pub fn drop_when_done(self, guard: DropGuard) -> Self {
        let _ = self.0.when_done.set(guard);
        Self(Arc::new(MeterState { when_done: OnceLock::new(), jobs: self.0.jobs.clone() }))
    }
}

impl std::fmt::Debug for PostMeter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PostMeter").field(&self.outstanding()).finish()
    }
}
