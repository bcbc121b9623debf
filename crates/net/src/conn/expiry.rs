//! Which deadlines a `Connection` has, and what happens when one is due.
//!
//! A peer is blamed only for its own silence. So a deadline starts when our output has been written
//! rather than when a callback asked for it, and the reactor reads the socket before it calls
//! [`Connection::expired`].

use std::time::{Duration, Instant};

use super::deadlines::{Awaiting, OwnDeadline, PeerDeadline};
use super::outbound::Stage;
use super::{Connection, Direction, Exit, Facts, Pause, Phase, TimerKey};
use crate::{CloseKind, CloseReason};

/// A buffer that is mostly empty gives its memory back after this long.
const TRIM_DELAY: Duration = Duration::from_millis(500);
/// How long a pause for the budget lasts.
const BUDGET_PAUSE: Duration = Duration::from_millis(10);
/// A server that is shutting down lingers no longer than this.
const SHUTDOWN_LINGER: Duration = Duration::from_secs(1);

/// What a protocol's deadline waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaited {
    /// The peer's input. The deadline does not run while we do not read, or output is backed up.
    Input,
    /// Our own output. The deadline starts again whenever some is written.
    Output,
}

/// How many bytes the kernel holds for the socket.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KernelQueues {
    pub unsent: usize,
    pub unread: usize,
}

/// A deadline that has passed, and that someone outside the state machine must act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expiry {
    Connect,
    Protocol,
    Idle,
}

/// Setting deadlines.
impl Connection {
    /// Sets a user's timer. `None` is a time that never comes.
    pub fn set_timer(&mut self, key: TimerKey, due: Option<Instant>) {
        match due {
            Some(due) => self.deadlines.set_keyed(key, due),
            None => self.deadlines.cancel_keyed(key),
        }
    }

    /// Sets the protocol's deadline, or starts it again.
    #[inline]
    pub fn set_protocol_deadline(&mut self, awaited: Awaited, timeout: Duration) {
        self.facts.set(Facts::AWAITS_OUTPUT, awaited == Awaited::Output);
        self.deadlines.set_peer(PeerDeadline::Protocol, timeout);
    }

    pub fn clear_protocol_deadline(&mut self) {
        self.deadlines.clear_peer(PeerDeadline::Protocol);
    }

    /// The timeout of the protocol's deadline, if it has one that waits for input.
    pub fn input_timeout(&self) -> Option<Duration> {
        let timeout = self.deadlines.peer_timeout(PeerDeadline::Protocol);
        timeout.filter(|_| !self.facts.contains(Facts::AWAITS_OUTPUT))
    }

    /// Whether that deadline was due at `now`.
    pub fn is_input_overdue(&self, now: Instant) -> bool {
        let due = self.deadlines.peer_due(PeerDeadline::Protocol);
        self.input_timeout().is_some() && due.is_some_and(|due| due <= now)
    }

    pub(super) fn restart_input_deadline(&mut self) {
        if !self.facts.contains(Facts::AWAITS_OUTPUT) {
            self.deadlines.restart_peer(PeerDeadline::Protocol);
        }
    }

    pub fn trim_soon(&mut self, now: Instant) {
        self.deadlines.set_own(OwnDeadline::Trim, now + TRIM_DELAY);
    }

    pub fn pause_for_budget(&mut self, now: Instant) {
        self.pause(Pause::BUDGET);
        self.deadlines.stop_peers(now);
        self.deadlines.set_own(OwnDeadline::BudgetRetry, now + BUDGET_PAUSE);
    }

    /// Frees the room of deadlines that are over, and has the next flush set the timer afresh.
    pub fn release_deadlines(&mut self) {
        self.deadlines.release_empty_slots();
        self.deadlines.recompute();
    }

    /// Whether any deadline can apply. If not, the exact time of a flush does not matter.
    #[inline]
    pub fn has_deadlines(&self) -> bool {
        self.deadlines.has_slots() || self.limits.idle_timeout.is_some()
    }

    /// [`start_deadlines`](Self::start_deadlines), for a steady connection that has none.
    #[inline(always)]
    pub fn note_time(&mut self, now: Instant) {
        debug_assert!(self.is_steady() && !self.has_deadlines());
        self.deadlines.start_idle(now);
    }

    /// Starts the deadlines that were waiting for this flush, which ended at `now`. Returns whether
    /// the next deadline may have come sooner.
    #[inline]
    pub fn start_deadlines(&mut self, now: Instant) -> bool {
        self.deadlines.start_idle(now);
        if !self.is_paused(Pause::SOCKET_ONLY) {
            self.deadlines.start_peers(now);
        }
        self.deadlines.set_drain(self.awaiting(), now);
        self.deadlines.take_sooner()
    }

    #[inline]
    fn awaiting(&self) -> Option<Awaiting> {
        match (self.phase(), self.outbound.stage()) {
            (Phase::Open | Phase::Closing, _) if self.backlog() > 0 => Some(Awaiting::Room),
            (Phase::Closing, Stage::Held) => Some(Awaiting::Hold),
            (Phase::Open, _) if self.is_holding_last_bytes() => Some(Awaiting::Hold),
            (Phase::Open, Stage::Ended) if self.interest().is_none() => {
                Some(Awaiting::Acknowledgement)
            }
            (Phase::Closing, Stage::Ended) => Some(Awaiting::PeerClose(self.linger())),
            _ => None,
        }
    }

    fn linger(&self) -> Duration {
        if self.facts.contains(Facts::RESETS_AT_END) {
            Duration::ZERO
        } else if self.is_shutting_down() {
            self.limits.linger_timeout.min(SHUTDOWN_LINGER)
        } else {
            self.limits.linger_timeout
        }
    }

    fn idle_due(&self) -> Option<Instant> {
        self.deadlines.idle_due(&self.limits).filter(|_| self.is_open())
    }

    /// Timers wait for `on_open`, and those of a handler that has handed over never fire.
    fn runs_timers(&self) -> bool {
        self.is_open() && !self.is_paused(Pause::HAND_OVER)
    }

    /// The first of the deadlines that [`expired`](Self::expired) judges.
    pub fn next_peer_deadline(&self) -> Option<Instant> {
        let deadlines = &self.deadlines;
        let all = [self.idle_due(), deadlines.first_peer(), deadlines.drain_due(&self.limits)];
        all.into_iter().flatten().min()
    }

    /// The first deadline of any kind.
    pub fn next_deadline(&self) -> Option<Instant> {
        let keyed = self.deadlines.keyed_due().filter(|_| self.runs_timers());
        [self.next_peer_deadline(), self.deadlines.first_own(), keyed].into_iter().flatten().min()
    }
}

/// Acting on deadlines.
impl Connection {
    /// Acts on the connection's own deadlines. Returns whether it is time to trim its buffers.
    pub fn tick(&mut self, now: Instant) -> bool {
        self.deadlines.recompute();
        if self.deadlines.take_own(OwnDeadline::BudgetRetry, now) {
            self.resume(Pause::BUDGET);
        }
        if self.deadlines.take_own(OwnDeadline::ShutdownReview, now) {
            self.review_serving(now);
        }
        self.end_due_waits_for_rate(now);
        if self.deadlines.take_own(OwnDeadline::ShutdownLimit, now) {
            self.cut_short();
        }
        self.deadlines.take_own(OwnDeadline::Trim, now)
    }

    /// Takes the next of the user's timers that is due.
    pub fn take_due_timer(&mut self, now: Instant) -> Option<TimerKey> {
        self.runs_timers().then(|| self.deadlines.take_keyed(now))?
    }

    /// Judges the deadlines that were due at `now`. Call it until it gives `None`, having read the
    /// socket and measured `kernel` no earlier than `now`.
    pub fn expired(&mut self, now: Instant, kernel: KernelQueues) -> Option<Expiry> {
        self.deadlines.recompute();
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|due| due <= now);
        if is_due(self.deadlines.drain_due(&self.limits)) {
            self.judge_drain(now, kernel);
        }
        if self.is_input_waiting_for_share(kernel) {
            self.deadlines.stop_peers(now);
        }
        if is_due(self.deadlines.peer_due(PeerDeadline::Grace)) {
            self.end_grace();
        }
        if is_due(self.deadlines.peer_due(PeerDeadline::Setup)) && self.judge_setup() {
            Some(Expiry::Connect)
        } else if is_due(self.deadlines.peer_due(PeerDeadline::Protocol))
            && self.judge_protocol(kernel)
        {
            Some(Expiry::Protocol)
        } else if is_due(self.idle_due()) && self.judge_idle(kernel) {
            Some(Expiry::Idle)
        } else {
            None
        }
    }

    /// Whether the peer's own bytes wait for the handshake queue or for a throttle.
    fn is_input_waiting_for_share(&self, kernel: KernelQueues) -> bool {
        let is_read_slowly = self.is_throttled(Direction::Read) && self.wants_read();
        self.is_paused(Pause::SOCKET_ONLY) || (is_read_slowly && kernel.unread > 0)
    }

    fn judge_drain(&mut self, now: Instant, kernel: KernelQueues) {
        // What it waited for may have come since the last flush.
        let has_moved_on = match self.awaiting() {
            Some(Awaiting::Hold) => self.output().is_some(),
            Some(Awaiting::PeerClose(linger)) => self.has_peer_ended() && !linger.is_zero(),
            Some(Awaiting::Room | Awaiting::Acknowledgement) => false,
            None => true,
        };
        if has_moved_on {
            return self.deadlines.set_drain(None, now);
        }
        match self.deadlines.probe_drain(now, kernel.unsent, &self.limits) {
            Some(kind @ CloseKind::LingerExpired) => {
                self.end(Exit::Orderly, CloseReason::new(kind))
            }
            Some(kind) => self.fail(CloseReason::new(kind)),
            // The next flush tries to write, and `advance` acts on the outcome.
            None if self.deadlines.is_drain_overdue() => self.outbound.writable(),
            None => {}
        }
    }

    /// Returns whether an attempt to connect has timed out.
    fn judge_setup(&mut self) -> bool {
        if self.is_handshake_waiting_to_write() {
            self.deadlines.restart_peer(PeerDeadline::Setup);
            return false;
        }
        self.deadlines.clear_peer(PeerDeadline::Setup);
        if self.is_handshaking() {
            self.fail(CloseReason::new(CloseKind::HandshakeTimeout));
        }
        self.phase() == Phase::Connecting
    }

    fn judge_protocol(&mut self, kernel: KernelQueues) -> bool {
        let slot = PeerDeadline::Protocol;
        let draining = self.deadlines.is_kernel_draining(Some(slot), kernel.unsent)
            && !self.deadlines.is_only_in_flight(kernel.unsent);
        let is_delay_ours = if self.facts.contains(Facts::AWAITS_OUTPUT) {
            self.output().is_some()
        } else {
            // What this turn has queued is no backlog yet.
            self.backlog() > 0 || !self.wants_read()
        };
        if draining || is_delay_ours || self.is_holding_last_bytes() {
            self.deadlines.restart_peer(slot);
            return false;
        }
        self.deadlines.clear_peer(slot);
        true
    }

    /// Whatever this returns, the idle deadline starts again.
    fn judge_idle(&mut self, kernel: KernelQueues) -> bool {
        self.deadlines.note_activity();
        let draining = self.deadlines.is_kernel_draining(None, kernel.unsent);
        !(self.has_input_waiting(kernel) || draining || self.output().is_some())
    }

    /// Whether the peer has sent bytes that the handler has yet to be given.
    pub(super) fn has_input_waiting(&self, kernel: KernelQueues) -> bool {
        let held_back = !self.inbound.pauses().is_empty() && self.inbound.unread().is_some();
        kernel.unread > 0 || held_back || self.inbound.owes_input()
    }
}
