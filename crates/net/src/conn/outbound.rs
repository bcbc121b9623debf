//! `Outbound`: the output that waits, who may add to it, and how it ends.

use crate::buffer::{Output, Pool};

/// How far the output has come. It moves down this list, except that a new hold takes `Ending`
/// back to `Held`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Open,
    /// Only holds can still send.
    Held,
    /// Nobody can send, and the end follows what is queued.
    Ending,
    /// The transport has encoded all the output, and its own last record.
    Sealed,
    /// The kernel has all the output.
    Ended,
    /// The peer has reset, or the connection is over. Nothing more can be written.
    Broken,
}

/// Who sends. A hold can go on after `close` or `shutdown`, and nobody else can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sender {
    Ordinary,
    Hold,
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    struct Flags: u8 {
        /// Output has passed the high-water mark, and has not drained to half of it.
        const ABOVE_MARK = 1;
        /// The last write was short, and the poller has not reported room since.
        const KERNEL_FULL = 1 << 1;
        /// Something was sent since the handler last heard that all was written.
        const OWES_WRITE_COMPLETE = 1 << 2;
        /// The output can no longer be written in full.
        const LOST = 1 << 3;
        /// The connection has a throttle, which says how much each write may take.
        const THROTTLED = 1 << 4;
        /// The write throttle allows no more for now.
        const WAITS_FOR_RATE = 1 << 5;
    }
}

/// Invariant: the output ends only after the queue and the holds, and output that is dropped never
/// counts as written.
pub(super) struct Outbound {
    /// `None` when nothing waits, so that an idle connection holds no buffer.
    queue: Option<Box<Output>>,
    /// The weight of what the last flush could not write.
    backlog: usize,
    holds: u32,
    stage: Stage,
    flags: Flags,
}

impl Outbound {
    pub fn new() -> Self {
        Self { queue: None, backlog: 0, holds: 0, stage: Stage::Open, flags: Flags::empty() }
    }

    #[inline]
    pub fn stage(&self) -> Stage {
        self.stage
    }

    #[inline]
    pub fn queue(&self) -> Option<&Output> {
        self.queue.as_deref()
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.queue().map_or(0, Output::weight)
    }

    #[inline]
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    #[inline]
    pub fn is_above_mark(&self) -> bool {
        self.flags.contains(Flags::ABOVE_MARK)
    }

    #[inline]
    pub fn is_kernel_full(&self) -> bool {
        self.flags.contains(Flags::KERNEL_FULL)
    }

    /// Whether the output is open, and the last flush left nothing.
    #[inline(always)]
    pub fn is_steady(&self) -> bool {
        self.stage == Stage::Open && self.backlog == 0 && !self.is_above_mark()
    }

    /// Whether a write could go ahead. With `freely`, it must also need no throttle's permission.
    #[inline(always)]
    pub fn can_write(&self, freely: bool) -> bool {
        let throttle = if freely { Flags::THROTTLED } else { Flags::WAITS_FOR_RATE };
        self.stage <= Stage::Sealed && !self.flags.intersects(Flags::KERNEL_FULL | throttle)
    }

    pub fn is_throttled(&self) -> bool {
        self.flags.contains(Flags::THROTTLED)
    }

    pub fn set_throttled(&mut self, throttled: bool) {
        self.flags.set(Flags::THROTTLED, throttled);
    }

    pub fn set_waiting_for_rate(&mut self, waiting: bool) {
        self.flags.set(Flags::WAITS_FOR_RATE, waiting);
    }

    pub fn is_lost(&self) -> bool {
        self.flags.contains(Flags::LOST)
    }

    /// Whether sent bytes have yet to reach the transport, or more can still be sent.
    pub fn is_unfinished(&self) -> bool {
        self.stage < Stage::Ending || self.queue().is_some_and(|queue| queue.plain_len() > 0)
    }

    #[inline]
    pub fn accepts(&self, sender: Sender) -> bool {
        self.stage <= if sender == Sender::Hold { Stage::Held } else { Stage::Open }
    }

    /// The queue, for a sender that it [`accepts`](Self::accepts) to add at least one byte to.
    #[inline]
    pub fn queue_for_send(&mut self, pool: &mut Pool<Output>) -> &mut Output {
        debug_assert!(self.stage <= Stage::Held);
        self.flags |= Flags::OWES_WRITE_COMPLETE;
        self.queue.get_or_insert_with(|| pool.take())
    }

    /// Lends the queue to a transport, which turns plain bytes into wire bytes and adds its own.
    pub fn encode<R>(&mut self, pool: &mut Pool<Output>, work: impl FnOnce(&mut Output) -> R) -> R {
        debug_assert!(self.stage <= Stage::Sealed);
        let result = work(self.queue.get_or_insert_with(|| pool.take()));
        if let Some(empty) = self.queue.take_if(|queue| queue.is_empty()) {
            pool.give(empty);
        }
        result
    }

    /// Records that the kernel took `written` of the `offered` bytes.
    #[inline(always)]
    pub fn written(&mut self, offered: usize, written: usize, pool: &mut Pool<Output>) {
        match self.queue.take_if(|queue| queue.len() == written as u64) {
            Some(all_written) => pool.give(all_written),
            None => self.written_in_part(offered, written),
        }
    }

    fn written_in_part(&mut self, offered: usize, written: usize) {
        self.note_room(offered, written);
        self.queue.as_mut().expect("it was written from").advance(written);
    }

    /// Records whether a write was short. After a short one, another could only fail.
    #[inline]
    pub fn note_room(&mut self, offered: usize, written: usize) {
        self.flags.set(Flags::KERNEL_FULL, written < offered);
    }

    #[inline]
    pub fn writable(&mut self) {
        self.flags -= Flags::KERNEL_FULL;
    }

    /// Ends a flush. Whatever is left is copied out of `arena`, and becomes the backlog.
    #[inline]
    pub fn flushed(&mut self, arena: &[u8]) {
        self.backlog = self.queue.as_mut().map_or(0, |queue| {
            queue.take_back_lent(arena);
            queue.weight()
        });
    }

    /// Compares the backlog with the high-water mark, and returns whether it has just passed it.
    #[inline]
    pub fn update_mark(&mut self, high_water: usize) -> bool {
        let was_above = self.is_above_mark();
        let above = self.backlog > if was_above { high_water / 2 } else { high_water };
        self.flags.set(Flags::ABOVE_MARK, above);
        above && !was_above
    }

    /// Returns true once each time that everything which was sent has been written.
    #[inline]
    pub fn take_write_complete(&mut self) -> bool {
        let complete = self.queue.is_none() && self.flags.contains(Flags::OWES_WRITE_COMPLETE);
        if complete {
            self.flags -= Flags::OWES_WRITE_COMPLETE;
        }
        complete
    }

    pub fn forget_write_complete(&mut self) {
        self.flags -= Flags::OWES_WRITE_COMPLETE;
    }

    pub fn has_holds(&self) -> bool {
        self.holds > 0
    }

    pub fn holds(&self) -> u32 {
        self.holds
    }

    pub fn add_hold(&mut self) {
        self.holds += 1;
        if self.stage == Stage::Ending {
            self.stage = Stage::Held;
        }
    }

    pub fn release_hold(&mut self) {
        self.holds -= 1;
        if self.stage == Stage::Held && !self.has_holds() {
            self.stage = Stage::Ending;
        }
    }

    /// Refuses further sends, except those of holds.
    pub fn begin_ending(&mut self) {
        if self.stage == Stage::Open {
            self.stage = if self.has_holds() { Stage::Held } else { Stage::Ending };
        }
    }

    pub fn seal(&mut self) {
        debug_assert!(self.stage == Stage::Ending && self.holds == 0 && !self.is_unfinished());
        self.stage = Stage::Sealed;
    }

    /// Returns true once, when the kernel has taken the last of a sealed output.
    pub fn take_end(&mut self) -> bool {
        let ends = self.stage == Stage::Sealed && self.queue.is_none();
        if ends {
            self.stage = Stage::Ended;
        }
        ends
    }

    /// Drops the plain bytes, because the transport has failed. Its wire bytes are still written.
    pub fn drop_plain(&mut self) {
        if let Some(queue) = &mut self.queue {
            queue.clear_plain();
        }
        self.queue.take_if(|queue| queue.is_empty());
        self.flags = (self.flags | Flags::LOST) - Flags::OWES_WRITE_COMPLETE;
        self.stage = self.stage.max(Stage::Sealed);
    }

    /// Drops everything, because nothing more can be written.
    pub fn drop_all(&mut self) {
        self.flags = (self.flags & Flags::ABOVE_MARK) | Flags::LOST;
        (self.queue, self.stage) = (None, Stage::Broken);
    }

    pub fn trim(&mut self) {
        if let Some(queue) = &mut self.queue {
            queue.trim();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_output(len: usize) -> (Outbound, Pool<Output>) {
        let (mut outbound, mut pool) = (Outbound::new(), Pool::default());
        outbound.queue_for_send(&mut pool).push_copy(&vec![0; len]);
        outbound.flushed(&[]);
        (outbound, pool)
    }

    #[test]
    fn the_end_waits_for_the_holds_and_then_for_the_queue() {
        let (mut outbound, mut pool) = with_output(10);
        outbound.begin_ending();
        outbound.add_hold();
        assert!(outbound.accepts(Sender::Hold) && !outbound.accepts(Sender::Ordinary));
        outbound.release_hold();
        assert!(!outbound.accepts(Sender::Hold) && outbound.is_unfinished());
        outbound.written(10, 10, &mut pool);
        outbound.seal();
        outbound.flushed(&[]);
        assert_eq!([outbound.take_end(), outbound.take_end()], [true, false]);
    }

    #[test]
    fn output_is_full_from_the_mark_until_it_has_drained_to_half() {
        let (mut outbound, mut pool) = with_output(2000);
        assert_eq!([outbound.update_mark(1000), outbound.update_mark(1000)], [true, false]);
        for (written, above) in [(1200, true), (500, false)] {
            outbound.written(2000, written, &mut pool);
            outbound.flushed(&[]);
            assert!(!outbound.update_mark(1000) && outbound.is_above_mark() == above);
        }
    }

    #[test]
    fn dropped_output_is_not_reported_as_written() {
        for drop_output in [Outbound::drop_all, Outbound::drop_plain] {
            let (mut outbound, _) = with_output(10);
            drop_output(&mut outbound);
            assert!(outbound.is_lost() && outbound.queue().is_none());
            assert!(!outbound.take_write_complete() && !outbound.accepts(Sender::Hold));
        }
    }
}
