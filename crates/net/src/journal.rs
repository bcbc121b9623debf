//! `Journal`: what a loop under inspection shows to other threads, even while it is blocked.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use handbell_core::LoopHandle;
use handbell_core::driver::{self, Counter, SlowTurn};
use parking_lot::Mutex;

use crate::stats::Counters;
use crate::{Address, CloseReason};

const CLOSES_KEPT: usize = 20;

/// One callback of one kind of handler.
#[derive(Clone, Copy, Debug)]
pub struct Callback {
    /// The handler's [kind](crate::Handler::kind).
    pub handler: &'static str,
    /// Such as `on_message`.
    pub name: &'static str,
}

/// A connection that has ended.
#[derive(Clone, Debug)]
pub struct RecentClose {
    /// When the connection ended.
    pub at: SystemTime,
    /// The connection's peer.
    pub peer: Address,
    /// The kind of its last handler.
    pub handler: Option<&'static str>,
    /// Why the connection ended.
    pub reason: CloseReason,
}

#[derive(Default)]
pub(crate) struct Journal {
    /// The place in `callbacks` of the one that is running, counted from 1, or else 0.
    running: Counter,
    callbacks: Mutex<Vec<Callback>>,
    /// The clean closes are kept apart from the others, which they would soon push out.
    closes: Mutex<[VecDeque<RecentClose>; 2]>,
}

/// The loop's own copy of its journal's callbacks, which it can search without a lock.
#[derive(Default)]
pub(crate) struct KnownCallbacks(Vec<Callback>);

impl Journal {
    pub fn enter(&self, known: &mut KnownCallbacks, callback: Callback) {
        let is_same = |it: &Callback| {
            std::ptr::eq(it.handler, callback.handler) && std::ptr::eq(it.name, callback.name)
        };
        let index = known.0.iter().position(is_same).unwrap_or_else(|| {
            self.callbacks.lock().push(callback);
            known.0.push(callback);
            known.0.len() - 1
        });
        self.running.set(index as u64 + 1);
    }

    #[inline]
    pub fn leave(&self) {
        self.running.set(0);
    }

    pub fn add_close(&self, close: RecentClose) {
        let recent = &mut self.closes.lock()[usize::from(close.reason.is_clean())];
        recent.truncate(CLOSES_KEPT - 1);
        recent.push_front(close);
    }
}

/// What a loop is doing, and what has happened on it lately. Reading it does not wait for the loop.
#[derive(Debug)]
pub struct Activity {
    /// For how long its present turn has run, unless it is waiting.
    pub time_in_turn: Option<Duration>,
    /// The handler's callback that it is in.
    pub callback: Option<Callback>,
    /// The loop's latest slow turns.
    pub slow_turns: Vec<SlowTurn>,
    /// The loop's latest closes.
    pub closes: Vec<RecentClose>,
}

impl Activity {
    /// The callback and the closes are known only for a loop under inspection.
    #[must_use]
    pub fn of(event_loop: &LoopHandle) -> Self {
        let (counters, health) =
            (driver::published::<Counters>(event_loop), driver::health(event_loop));
        let Journal { running, callbacks, closes } = &counters.journal;
        let index = running.get().checked_sub(1);
        let callback = index.and_then(|index| callbacks.lock().get(index as usize).copied());
        let closes = closes.lock().iter().flatten().cloned().collect();
        Self {
            time_in_turn: health.time_in_turn(),
            callback,
            slow_turns: health.slow_turns(),
            closes,
        }
    }
}
