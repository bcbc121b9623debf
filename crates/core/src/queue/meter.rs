//! Counts the posts and deferred tasks that a callback makes, for as long as they wait to run.
//!
//! The meter is thread-local, so it sees a post whichever handle makes it.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

/// Each waiting post holds a clone, so the reference count is the number of posts.
#[derive(Clone, Default)]
pub struct PostMeter(Arc<OnceLock<Box<dyn Send + Sync>>>);

enum Metering {
    Off,
    /// The meter is made by the first post, so callbacks that post nothing allocate nothing.
    On(Option<PostMeter>),
}

thread_local! {
    static CURRENT: Cell<Metering> = const { Cell::new(Metering::Off) };
}

impl PostMeter {
    /// Runs `work`, which must not unwind, and charges its posts to `meter`.
    #[inline]
    pub fn measure<R>(meter: &mut Option<Self>, work: impl FnOnce() -> R) -> R {
        // `try_with`, because a loop may be dropped while its thread's locals are.
        let outer = CURRENT.try_with(|current| current.replace(Metering::On(meter.take())));
        let result = work();
        if let Ok(Metering::On(used)) = outer.map(|outer| CURRENT.replace(outer)) {
            *meter = used;
        }
        result
    }

    /// The clone that a post made now should carry.
    pub(crate) fn receipt() -> Option<Self> {
        let charge = |current: &Cell<Metering>| {
            let Metering::On(meter) = current.replace(Metering::Off) else { return None };
            let meter = meter.unwrap_or_default();
            current.set(Metering::On(Some(meter.clone())));
            Some(meter)
        };
        CURRENT.try_with(charge).ok().flatten()
    }

    /// How many of the posts have yet to run.
    pub fn outstanding(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    /// Drops `signal` when the last of the posts has run.
    pub fn drop_when_done(self, signal: impl Send + Sync + 'static) {
        let _ = self.0.set(Box::new(signal));
    }
}

impl std::fmt::Debug for PostMeter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PostMeter").field(&self.outstanding()).finish()
    }
}
