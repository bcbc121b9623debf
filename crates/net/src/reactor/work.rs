//! Shares a loop among connections whose input takes far more work than its size suggests, as
//! compressed input does.
//!
//! A protocol does a bounded step of such work in each callback, and then yields. The connections
//! that have yielded take further steps in the order in which they did so, until the turn is spent.

use std::collections::VecDeque;

use handbell_core::Context;
use handbell_core::driver::Key;

use super::{PRESENT, Reactor, mark_dirty, receive};
use crate::conn::Pause;

/// The work after which no further step begins. A turn's reads and its queue each get this much,
/// so that neither can starve the other.
const BYTES_PER_TURN: usize = 1 << 20;
/// What a step from the queue counts for beyond the work that it reports.
const STEP_OVERHEAD: usize = 4 << 10;

#[derive(Default)]
pub(super) struct WorkQueue {
    waiting: VecDeque<Key>,
    /// The bytes of work since the queue was last served, or since its serving began.
    done: usize,
}

impl WorkQueue {
    pub fn add(&mut self, bytes: usize) {
        self.done = self.done.saturating_add(bytes);
    }

    pub fn is_spent(&self) -> bool {
        self.done >= BYTES_PER_TURN
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Starts the count again.
    #[inline]
    pub fn restart(&mut self) {
        self.done = 0;
    }
}

pub(super) fn enqueue(reactor: &mut Reactor, key: Key) {
    let state = &mut reactor.table.mark_dirty(key).expect(PRESENT).state;
    if !state.is_paused(Pause::WORK_QUEUE) {
        state.yield_turn();
        reactor.work.waiting.push_back(key);
    }
}

#[inline(never)]
pub(super) fn serve_queue(cx: &mut Context) {
    Reactor::of(cx).work.restart();
    while !Reactor::of(cx).work.is_spent()
        && let Some(key) = Reactor::of(cx).work.waiting.pop_front()
    {
        let Some(entry) = mark_dirty(cx, key) else { continue };
        entry.state.resume(Pause::WORK_QUEUE);
        if entry.state.has_input_to_deliver() {
            receive::deliver_stored(cx, key);
        }
        Reactor::of(cx).work.add(STEP_OVERHEAD);
    }
}
