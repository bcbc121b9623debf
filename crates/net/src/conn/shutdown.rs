//! When a `Connection` tells its handler of a server's shutdown, and when it stops waiting.

use std::io;
use std::time::{Duration, Instant};

use super::deadlines::{OwnDeadline, PeerDeadline};
use super::inbound::InputEnd;
use super::outbound::Stage;
use super::{Connection, Event, Exit, Facts, Pause, Phase, Role};
use crate::{CloseKind, CloseReason};

/// In a shutdown that has no deadline, how long input may stand still before the handler is told.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(60);

/// The times of a server's shutdown.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShutdownPlan {
    /// When the connections that are left are reset. `None` is never.
    pub deadline: Option<Instant>,
    /// How long a peer gets to send its first request, or the rest of one that it has begun.
    pub grace: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shutdown {
    NotBegun,
    /// The handler is first given the input that had arrived.
    Serving {
        /// How much of that input has yet to be read.
        in_kernel: u32,
        /// Some of it has been read since the last review.
        has_moved: bool,
    },
    /// The handler is to be told, whatever input is waiting.
    Due,
    Told,
}

impl Shutdown {
    #[inline]
    pub fn note_received(&mut self, bytes: usize) {
        if let Self::Serving { in_kernel, has_moved } = self {
            (*in_kernel, *has_moved) = (in_kernel.saturating_sub(bytes as u32), true);
        }
    }

    /// A new handler must be told too, after it has seen the unread input.
    pub fn repeat_notice(&mut self) {
        if *self == Self::Told {
            *self = Self::Due;
        }
    }
}

impl Connection {
    #[inline]
    pub fn is_shutting_down(&self) -> bool {
        self.shutdown != Shutdown::NotBegun
    }

    /// Begins the shutdown, or brings it nearer. The kernel holds `unread` bytes of input.
    pub fn begin_shutdown(&mut self, plan: ShutdownPlan, unread: usize, now: Instant) {
        let left = plan.deadline.map(|deadline| deadline.saturating_duration_since(now));
        self.resume(Pause::RESTART);
        if left == Some(Duration::ZERO) && self.phase() < Phase::Open {
            self.cut_short();
        }
        if self.shutdown == Shutdown::NotBegun {
            let in_kernel = unread.try_into().unwrap_or(u32::MAX);
            self.shutdown = Shutdown::Serving { in_kernel, has_moved: false };
            if self.role == Role::Accepted && !plan.grace.is_zero() {
                self.deadlines.set_peer(PeerDeadline::Grace, plan.grace);
            }
        }
        if let Some(left) = left {
            self.deadlines.set_own(OwnDeadline::ShutdownLimit, now + left);
            if left.is_zero() {
                self.stop_serving();
            }
        }
        self.schedule_review(now);
    }

    /// If the input stands still until then, the handler keeps half of the time to finish.
    fn schedule_review(&mut self, now: Instant) {
        let limit = self.deadlines.own_due(OwnDeadline::ShutdownLimit);
        let wait = limit.map_or(LONGEST_STANDSTILL, |it| it.saturating_duration_since(now) / 2);
        self.deadlines.set_own(OwnDeadline::ShutdownReview, now + wait);
    }

    /// Goes on serving the input that had arrived only if that is moving, or waits for its rate.
    pub(super) fn review_serving(&mut self, now: Instant) {
        if let Shutdown::Serving { in_kernel: in_kernel @ 1.., has_moved } = self.shutdown
            && (has_moved || self.is_paused(Pause::RATE))
        {
            self.shutdown = Shutdown::Serving { in_kernel, has_moved: false };
            self.schedule_review(now);
        } else {
            self.stop_serving();
        }
    }

    /// Stops waiting for input. An accepted connection that is still in its handshake is closed.
    fn stop_serving(&mut self) {
        self.deadlines.clear_peer(PeerDeadline::Grace);
        if matches!(self.shutdown, Shutdown::Serving { .. }) {
            self.shutdown = Shutdown::Due;
        }
        if self.phase() == Phase::Handshaking && self.role == Role::Accepted {
            self.close_normally();
        }
    }

    pub(super) fn end_grace(&mut self) {
        if self.is_handshake_waiting_to_write() {
            self.deadlines.restart_peer(PeerDeadline::Grace);
        } else if self.phase() == Phase::Handshaking {
            self.stop_serving();
        } else {
            self.deadlines.clear_peer(PeerDeadline::Grace);
        }
    }

    pub(super) fn poll_shutdown(&mut self) -> Option<Event> {
        let due = match self.shutdown {
            Shutdown::NotBegun | Shutdown::Told => false,
            Shutdown::Serving { in_kernel, .. } => !self.expects_input(in_kernel),
            Shutdown::Due => true,
        };
        if !due || !self.is_open() || self.is_paused(Pause::HAND_OVER) {
            return None;
        }
        self.shutdown = Shutdown::Told;
        self.deadlines.clear_peer(PeerDeadline::Grace);
        Some(Event::Shutdown)
    }

    /// Whether there is input that the handler should see before it hears of the shutdown.
    fn expects_input(&self, in_kernel: u32) -> bool {
        // A protocol pauses behind a reply that may end only once it has heard. A task that pulls
        // its input ends that pause by reading on.
        if (self.is_paused(Pause::PROTOCOL) && !self.is_pulled())
            || self.is_paused(Pause::STATE_MOVED)
        {
            return false;
        }
        if self.is_paused(Pause::USER) {
            return in_kernel > 0 || self.inbound.unread().is_some();
        }
        let is_partial =
            !self.facts.contains(Facts::HAS_RECEIVED) || self.inbound.unread().is_some();
        let in_grace = is_partial && self.deadlines.peer_timeout(PeerDeadline::Grace).is_some();
        self.inbound.owes_input()
            || (self.inbound.end() < InputEnd::Read && (in_kernel > 0 || in_grace))
    }

    /// Whether the connection is closing for a shutdown, and its peer would take a FIN to mean that all of its
    /// input was served. A protocol's last bytes tell the peer where the service ended.
    fn would_hide_dropped_input(&self) -> bool {
        self.phase() == Phase::Closing
            && self.reason().is_some_and(|it| it.kind() == CloseKind::Shutdown && it.is_clean())
            && self.outbound.stage() < Stage::Sealed
            && !self.facts.contains(Facts::HAS_LAST_BYTES)
    }

    /// Whether the socket is to be read once more before the output ends, to find input that the
    /// shutdown has cut off.
    #[inline]
    pub fn wants_last_read(&self) -> bool {
        self.would_hide_dropped_input() && self.is_ready_to_seal()
    }

    /// Records that input was discarded. If a shutdown is the cause, the output ends in a reset.
    pub(super) fn note_dropped_input(&mut self) {
        if self.would_hide_dropped_input() {
            let cause = io::Error::other("input was dropped");
            self.lifecycle.record(CloseReason::because(CloseKind::Shutdown, cause));
            self.facts |= Facts::RESETS_AT_END;
        }
    }

    /// Ends the connection because its server or its loop can wait no longer.
    pub fn cut_short(&mut self) {
        let has_output = self.output().is_some();
        if self.phase() == Phase::Closing && !has_output && !self.outbound.is_unfinished() {
            return self.end(Exit::Orderly, CloseReason::new(CloseKind::Shutdown));
        }
        // An open stream may be in the middle of a reply, and must not look complete.
        let cause = if has_output { "output was dropped" } else { "it was still open" };
        self.fail(CloseReason::because(CloseKind::Shutdown, io::Error::other(cause)));
    }
}
