//! When a `Connection` tells its handler of a server's shutdown, and when it stops waiting.

use std::io;
use std::time::{Duration, Instant};

use super::deadlines::{OwnDeadline, PeerDeadline};
use super::inbound::InputEnd;
use super::{Connection, Event, Exit, Facts, Pause, Phase, Role};
use crate::{CloseKind, CloseReason};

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
    /// The handler is first given the input that had arrived, of which the kernel has this much.
    Serving(u32),
    /// The handler is to be told, whatever input is waiting.
    Due,
    Told,
}

impl Shutdown {
    #[inline]
    pub fn note_received(&mut self, bytes: usize) {
        if let Self::Serving(left) = self {
            *left = left.saturating_sub(bytes as u32);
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
        if left == Some(Duration::ZERO) && self.phase() < Phase::Open {
            self.cut_short();
        }
        if self.shutdown == Shutdown::NotBegun {
            self.shutdown = Shutdown::Serving(unread.try_into().unwrap_or(u32::MAX));
            if self.role == Role::Accepted && !plan.grace.is_zero() {
                self.deadlines.set_peer(PeerDeadline::Grace, plan.grace);
            }
        }
        if let Some(left) = left {
            // The handler keeps at least half of the time, to finish in its own way.
            self.deadlines.set_own(OwnDeadline::ShutdownNotice, now + left / 2);
            self.deadlines.set_own(OwnDeadline::ShutdownLimit, now + left);
            if left.is_zero() {
                self.stop_serving();
            }
        }
    }

    /// Stops waiting for input. An accepted connection that is still in its handshake is closed.
    pub(super) fn stop_serving(&mut self) {
        self.deadlines.clear_peer(PeerDeadline::Grace);
        if matches!(self.shutdown, Shutdown::Serving(_)) {
            self.shutdown = Shutdown::Due;
        }
        if self.phase() == Phase::Handshaking && self.role == Role::Accepted {
            self.close_normally();
        }
    }

    pub(super) fn end_grace(&mut self) {
        if self.is_handshake_held_back() {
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
            Shutdown::Serving(in_kernel) => !self.expects_input(in_kernel),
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
        // A task that pulls its input ends the protocol's pause by reading on.
        if self.is_paused(if self.is_pulled() { Pause::USER } else { Pause::OF_HANDLER }) {
            // Only the handler can end this pause, so it must hear now.
            return false;
        }
        let is_partial =
            !self.facts.contains(Facts::HAS_RECEIVED) || self.inbound.unread().is_some();
        let in_grace = is_partial && self.deadlines.peer_timeout(PeerDeadline::Grace).is_some();
        self.inbound.owes_input()
            || (self.inbound.end() < InputEnd::Read && (in_kernel > 0 || in_grace))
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
