//! `Kept`: whether a restart carries a `LoopState` to the next process, and how far it has come.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use crate::event_loop::is_running_a_loop;
use crate::{LoopClosed, LoopHandle};

/// How long a post waits during [`Place::Saving`].
const PATIENCE: Duration = Duration::from_secs(1);

/// Where a value is during a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Place {
    /// This process has it.
    #[default]
    Here,
    /// The loops have stopped. Whoever waits now may hold a lock that the restart is about to take.
    Saving,
    /// It has been saved, and the restart has yet to succeed or fail.
    InTransit,
    /// Another process has it.
    Moved,
}

/// A call of `LoopState::loop_for` on a state that has moved.
#[derive(Debug)]
pub struct LoopChoice {
    /// The [id](Kept::id) of the state.
    pub state: usize,
    /// The name that was asked for.
    pub name: String,
    target: LoopHandle,
}

thread_local! {
    static LAST_CHOICE: Cell<Option<LoopChoice>> = const { Cell::new(None) };
}

impl LoopChoice {
    /// This thread's latest choice, if it gave `target`. A connection that then moves there belongs on the
    /// loop for the same name in the new process.
    #[must_use]
    pub fn take(target: &LoopHandle) -> Option<Self> {
        LAST_CHOICE.take().filter(|choice| choice.target == *target)
    }
}

/// A `LoopState`'s part in restarts.
#[derive(Debug, Default)]
pub struct Kept {
    is_kept: AtomicBool,
    /// Each post holds this for reading, so none is still on its way once the place has changed.
    place: RwLock<Place>,
}

impl Kept {
    /// Records that restarts carry the state.
    pub fn keep(&self) {
        self.is_kept.store(true, Relaxed);
    }

    /// Whether they do.
    #[inline]
    pub fn is_kept(&self) -> bool {
        self.is_kept.load(Relaxed)
    }

    /// Tells the state from the others, for as long as it lives.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Records how far a restart has come.
    pub fn set_place(&self, place: Place) {
        *self.place.write() = place;
    }

    /// Makes a post, unless it would reach a copy that no longer counts. While a restart sends the state, this
    /// waits for the outcome, except on a loop, which the restart may be waiting for.
    pub(crate) fn post(
        &self,
        post: impl FnOnce() -> Result<(), LoopClosed>,
    ) -> Result<(), LoopClosed> {
        if !self.is_kept() {
            return post();
        }
        let mut began = None;
        loop {
            let place = self.place.read_recursive();
            match *place {
                Place::Here => return post(),
                Place::Moved => return Err(LoopClosed::STATE_MOVED),
                _ if is_running_a_loop() => return post(),
                Place::Saving if began.get_or_insert_with(Instant::now).elapsed() > PATIENCE => {
                    return Err(LoopClosed::STATE_MOVED);
                }
                Place::Saving | Place::InTransit => drop(place),
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    pub(crate) fn note_choice(&self, name: &str, target: &LoopHandle) {
        if self.is_kept() && *self.place.read_recursive() == Place::Moved {
            LAST_CHOICE.set(Some(LoopChoice {
                state: self.id(),
                name: name.into(),
                target: target.clone(),
            }));
        }
    }
}
