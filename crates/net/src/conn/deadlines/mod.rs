//! `Deadlines`: when each of a connection's deadlines is due. What then happens is in `expiry`.

mod drain;
mod keyed;
mod wait;

use std::mem;
use std::time::{Duration, Instant};

use crate::{CloseKind, Limits};
pub(super) use drain::Awaiting;
use drain::Drain;
use keyed::KeyedTimers;
pub use keyed::TimerKey;
use wait::Wait;

/// The deadlines that judge the peer. Each can start again, and the socket is looked at first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PeerDeadline {
    /// For a look-up, a connect, or the peer's next step in a handshake.
    Setup,
    /// For the protocol that runs as the handler, such as HTTP.
    Protocol,
    /// For the first request, during a shutdown.
    Grace,
}

/// The deadlines at which the connection does something of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OwnDeadline {
    /// Give back the memory of buffers that are mostly empty.
    Trim,
    /// Read again after a pause for the budget.
    BudgetRetry,
    /// Read, or write, again after a wait for a throttle.
    ReadRate,
    WriteRate,
    /// Tell the handler of a shutdown, if the input that is still waiting has stood still.
    ShutdownReview,
    /// End the connection, because the shutdown can wait no longer.
    ShutdownLimit,
}

#[derive(Default)]
struct Slots {
    peer: [Option<Wait>; 3],
    own: [Option<Instant>; 6],
    drain: Option<Drain>,
    keyed: KeyedTimers,
    /// What the kernel would hold if the peer had taken nothing since the idle deadline, and the
    /// protocol's, were last judged. It is zero if the kernel held nothing then.
    unsent_if_stalled: [usize; 2],
    /// The bytes that have been written since the protocol's deadline became nearly due.
    written_lately: usize,
}

/// Invariant: each kind of deadline has its own slot, and no user's key reaches any of them.
/// Whenever the first deadline may have come sooner, `take_sooner` says so.
pub(super) struct Deadlines {
    /// `None` for a connection that has only ever had the idle deadline.
    slots: Option<Box<Slots>>,
    last_active: Instant,
    /// Bytes have moved since `last_active` was set.
    active: bool,
    sooner: bool,
    /// The first deadline when `take_sooner` was last true, to check the invariant.
    #[cfg(debug_assertions)]
    announced: Option<Instant>,
}

impl Deadlines {
    pub fn new(now: Instant) -> Self {
        Self {
            slots: None,
            last_active: now,
            active: true,
            sooner: true,
            #[cfg(debug_assertions)]
            announced: None,
        }
    }

    fn slots_to_set(&mut self) -> &mut Slots {
        self.sooner = true;
        self.slots.get_or_insert_default()
    }

    #[inline]
    pub fn has_slots(&self) -> bool {
        self.slots.is_some()
    }

    /// Makes the next [`take_sooner`](Self::take_sooner) true.
    pub fn recompute(&mut self) {
        self.sooner = true;
    }

    #[inline]
    pub fn take_sooner(&mut self) -> bool {
        #[cfg(debug_assertions)]
        {
            let first = [self.first_peer(), self.first_own()].into_iter().flatten().min();
            if self.sooner {
                self.announced = first;
            }
            assert!(first.zip(self.announced).is_none_or(|(first, announced)| first >= announced));
        }
        mem::take(&mut self.sooner)
    }

    /// Starts the idle deadline again at the next flush.
    #[inline]
    pub fn note_activity(&mut self) {
        self.active = true;
    }

    /// Starts, at `now`, the peer's deadlines that wait for the next flush.
    #[inline]
    pub fn start_peers(&mut self, now: Instant) {
        let Some(slots) = &mut self.slots else { return };
        if !slots.peer[PeerDeadline::Protocol as usize].is_some_and(|it| it.is_nearly_due(now)) {
            slots.written_lately = 0;
        }
        slots.peer.iter_mut().flatten().for_each(|wait| wait.start(now));
    }

    /// Has the peer's deadlines stand still from `now` until they are next started.
    pub fn stop_peers(&mut self, now: Instant) {
        if let Some(slots) = &mut self.slots {
            slots.peer.iter_mut().flatten().for_each(|wait| wait.stop(now));
        }
    }

    #[inline]
    pub fn start_idle(&mut self, now: Instant) {
        if mem::take(&mut self.active) {
            self.last_active = now;
        }
    }

    pub fn idle_due(&self, limits: &Limits) -> Option<Instant> {
        self.last_active.checked_add(limits.idle_timeout.filter(|_| !self.active)?)
    }

    /// Sets a deadline for `timeout` after the next flush, in place of the one in that slot.
    #[inline]
    pub fn set_peer(&mut self, slot: PeerDeadline, timeout: Duration) {
        let wait = &mut self.slots.get_or_insert_default().peer[slot as usize];
        self.sooner |= wait.is_none_or(|old| timeout < old.timeout());
        *wait = Some(Wait::new(timeout));
    }

    #[inline]
    pub fn restart_peer(&mut self, slot: PeerDeadline) {
        if let Some(slots) = &mut self.slots
            && let Some(wait) = &mut slots.peer[slot as usize]
        {
            wait.restart();
        }
    }

    pub fn clear_peer(&mut self, slot: PeerDeadline) {
        if let Some(slots) = &mut self.slots {
            slots.peer[slot as usize] = None;
        }
    }

    pub fn peer_timeout(&self, slot: PeerDeadline) -> Option<Duration> {
        self.slots.as_ref()?.peer[slot as usize].as_ref().map(Wait::timeout)
    }

    pub fn peer_due(&self, slot: PeerDeadline) -> Option<Instant> {
        self.slots.as_ref()?.peer[slot as usize]?.due()
    }

    /// Sets a deadline, unless that slot has a sooner one.
    pub fn set_own(&mut self, slot: OwnDeadline, due: Instant) {
        if self.own_due(slot).is_none_or(|set| due < set) {
            self.slots_to_set().own[slot as usize] = Some(due);
        }
    }

    pub fn own_due(&self, slot: OwnDeadline) -> Option<Instant> {
        self.slots.as_ref()?.own[slot as usize]
    }

    /// Clears the slot if it is due, and returns whether it was.
    pub fn take_own(&mut self, slot: OwnDeadline, now: Instant) -> bool {
        let slots = self.slots.as_mut();
        slots.and_then(|slots| slots.own[slot as usize].take_if(|due| *due <= now)).is_some()
    }

    /// Watches the drain of the output, if there is something to wait for.
    #[inline]
    pub fn set_drain(&mut self, awaiting: Option<Awaiting>, now: Instant) {
        let present = self.slots.as_ref().and_then(|slots| slots.drain.as_ref());
        if present.map(Drain::awaiting) != awaiting {
            self.slots_to_set().drain = awaiting.map(|awaiting| Drain::new(awaiting, now));
        }
    }

    /// Records that a write went through, so that the drain is watched afresh.
    #[inline]
    pub fn note_write(&mut self, written: usize) {
        self.active = true;
        if let Some(slots) = &mut self.slots {
            slots.drain = None;
            slots.written_lately = slots.written_lately.saturating_add(written);
            for unsent in slots.unsent_if_stalled.iter_mut().filter(|unsent| **unsent > 0) {
                *unsent = unsent.saturating_add(written);
            }
        }
    }

    pub fn drain_due(&self, limits: &Limits) -> Option<Instant> {
        self.slots.as_ref()?.drain?.next_probe(limits)
    }

    /// See [`Drain::probe`].
    pub fn probe_drain(
        &mut self,
        now: Instant,
        unsent: usize,
        limits: &Limits,
    ) -> Option<CloseKind> {
        self.slots_to_set().drain.as_mut()?.probe(now, unsent, limits)
    }

    /// See [`Drain::is_overdue`].
    pub fn is_drain_overdue(&self) -> bool {
        self.slots.as_ref().and_then(|slots| slots.drain).is_some_and(|drain| drain.is_overdue())
    }

    /// Whether the `unsent` bytes that the kernel holds were all written just before the protocol's
    /// deadline. Those are only on their way, or wait for a delayed acknowledgement.
    pub fn is_only_in_flight(&self, unsent: usize) -> bool {
        self.slots.as_ref().is_some_and(|slots| unsent <= slots.written_lately)
    }

    /// Whether the peer is still taking bytes from the kernel's buffer, which now holds `unsent`.
    /// `slot` is the deadline that asks, or `None` for the idle one.
    pub fn is_kernel_draining(&mut self, slot: Option<PeerDeadline>, unsent: usize) -> bool {
        let if_stalled = &mut self.slots_to_set().unsent_if_stalled[usize::from(slot.is_some())];
        let if_stalled = mem::replace(if_stalled, unsent);
        // With no earlier figure to compare with, the peer may be reading.
        unsent > 0 && (if_stalled == 0 || unsent < if_stalled)
    }

    pub fn set_keyed(&mut self, key: TimerKey, due: Instant) {
        self.slots_to_set().keyed.set(key, due);
    }

    pub fn cancel_keyed(&mut self, key: TimerKey) {
        if let Some(slots) = &mut self.slots {
            slots.keyed.cancel(key);
        }
    }

    #[cfg(feature = "restart")]
    pub fn keyed(&self) -> impl Iterator<Item = (TimerKey, Instant)> {
        self.slots.iter().flat_map(|slots| slots.keyed.iter())
    }

    pub fn keyed_due(&self) -> Option<Instant> {
        self.slots.as_ref()?.keyed.next_due()
    }

    pub fn take_keyed(&mut self, now: Instant) -> Option<TimerKey> {
        self.slots.as_mut()?.keyed.take_due(now)
    }

    /// Cancels the deadlines that belong to the handler: its keyed timers and its protocol's.
    pub fn clear_handler(&mut self) {
        self.clear_peer(PeerDeadline::Protocol);
        if let Some(slots) = &mut self.slots {
            slots.keyed = KeyedTimers::default();
        }
    }

    /// Frees the slots if no deadline is set in any of them.
    pub fn release_empty_slots(&mut self) {
        self.slots.take_if(|slots| {
            slots.peer.iter().all(Option::is_none)
                && slots.own.iter().all(Option::is_none)
                && slots.drain.is_none()
                && slots.keyed.next_due().is_none()
        });
    }

    /// The first of the deadlines in [`PeerDeadline`].
    pub fn first_peer(&self) -> Option<Instant> {
        self.slots.as_ref()?.peer.iter().flatten().filter_map(Wait::due).min()
    }

    /// The first of the deadlines in [`OwnDeadline`].
    pub fn first_own(&self) -> Option<Instant> {
        self.slots.as_ref()?.own.iter().flatten().copied().min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn no_key_reaches_the_protocols_deadline() {
        let now = Instant::now();
        let mut deadlines = Deadlines::new(now);
        deadlines.set_peer(PeerDeadline::Protocol, SECOND);
        deadlines.start_peers(now);
        deadlines.set_keyed(TimerKey(0), now + 9 * SECOND);
        deadlines.cancel_keyed(TimerKey(0));
        assert_eq!((deadlines.first_peer(), deadlines.keyed_due()), (Some(now + SECOND), None));
    }

    #[test]
    fn a_deadline_that_is_put_off_starts_at_the_flush_and_needs_no_new_timer() {
        let now = Instant::now();
        let mut deadlines = Deadlines::new(now);
        for (timeout, sooner) in [(5, true), (5, false), (9, false), (2, true)] {
            deadlines.set_peer(PeerDeadline::Protocol, timeout * SECOND);
            assert_eq!((deadlines.first_peer(), deadlines.take_sooner()), (None, sooner));
            deadlines.start_peers(now + SECOND);
            assert_eq!(deadlines.first_peer(), Some(now + SECOND + timeout * SECOND));
        }
    }
}
