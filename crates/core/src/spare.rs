//! Asks the loops that keep descriptors only for speed to close them, when the process has run out.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::{Context, LoopHandle};

static HOLDERS: Mutex<Vec<Weak<Holder>>> = Mutex::new(Vec::new());

#[derive(Debug)]
struct Holder {
    home: LoopHandle,
    release: fn(&mut Context),
}

/// Says, for as long as it lives, that a loop holds descriptors which it can do without.
#[derive(Debug)]
pub struct SpareDescriptors {
    _holder: Arc<Holder>,
}

impl SpareDescriptors {
    /// Has `release` run on this loop at the next shortage, and only at that one.
    pub fn register(cx: &Context, release: fn(&mut Context)) -> Self {
        let holder = Arc::new(Holder { home: cx.handle(), release });
        let mut holders = holders();
        holders.retain(|other| other.strong_count() > 0);
        holders.push(Arc::downgrade(&holder));
        Self { _holder: holder }
    }

    /// Reports a shortage. This loop closes its spare descriptors at once, and each other loop when it
    /// next runs its posts.
    pub fn reclaim(cx: &mut Context) {
        let holders = std::mem::take(&mut *holders());
        for holder in holders.iter().filter_map(Weak::upgrade) {
            if holder.home == cx.handle {
                (holder.release)(cx);
            } else {
                // A loop that has quit has closed them already.
                let _ = holder.home.queue_in_loop(holder.release);
            }
        }
    }
}

fn holders() -> MutexGuard<'static, Vec<Weak<Holder>>> {
    HOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}
