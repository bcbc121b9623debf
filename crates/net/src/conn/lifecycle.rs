//! `Lifecycle`: how far a connection's life has come, and why it is ending.

use crate::{CloseKind, CloseReason};

/// A connection only moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Connecting,
    /// The socket is connected, and its transport is not yet ready.
    Handshaking,
    Open,
    /// Output is written and ended, and input is discarded, until the peer ends too.
    Closing,
    /// The connection is over. The reactor has yet to close the socket and run `on_close`.
    Closed,
}

/// What the peer sees when the socket is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Orderly,
    Reset,
}

/// Invariant: the phase only advances, and from `Closing` on there is a reason. An earlier phase
/// can have one too, such as when a connection is closed before it is established.
pub(super) struct Lifecycle {
    phase: Phase,
    reason: Option<CloseReason>,
}

impl Lifecycle {
    pub fn new() -> Self {
        Self { phase: Phase::Connecting, reason: None }
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn exit(&self) -> Exit {
        if self.reason().is_some_and(CloseReason::was_reset) { Exit::Reset } else { Exit::Orderly }
    }

    pub fn reason(&self) -> Option<&CloseReason> {
        self.reason.as_ref()
    }

    /// Moves to `phase`, unless the connection is past it already.
    pub fn advance(&mut self, phase: Phase) {
        self.phase = self.phase.max(phase);
        debug_assert!(self.phase < Phase::Closing || self.reason.is_some());
    }

    /// The one rule for which reason wins. The first failure does. Until there is one, the first
    /// reason does, except that an expired linger says more than a plain `close`.
    pub fn record(&mut self, reason: CloseReason) {
        let wins = self.reason.as_ref().is_none_or(|first| {
            let says_more =
                (first.kind(), reason.kind()) == (CloseKind::Closed, CloseKind::LingerExpired);
            first.is_clean() && (!reason.is_clean() || says_more)
        });
        if wins && self.phase < Phase::Closed {
            self.reason = Some(reason.ended_in_reset(false));
        }
    }

    /// Gives the reason whatever came before, unless the connection has ended.
    #[cfg(feature = "restart")]
    pub fn replace_reason(&mut self, reason: CloseReason) {
        if self.phase < Phase::Closed {
            self.reason = Some(reason);
        }
    }

    /// Ends the connection. After this, neither the exit nor the reason changes.
    pub fn end(&mut self, exit: Exit, reason: CloseReason) {
        if self.phase < Phase::Closed {
            self.record(reason);
            self.reason =
                self.reason.take().map(|reason| reason.ended_in_reset(exit == Exit::Reset));
            self.advance(Phase::Closed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use CloseKind::{Aborted, Closed, Idle, LingerExpired, PeerClosed, Reset};

    #[test]
    fn the_first_failure_wins_and_otherwise_the_first_reason() {
        for (kinds, winner) in [
            (&[Closed, PeerClosed][..], Closed),
            (&[Closed, LingerExpired], LingerExpired),
            (&[Idle, LingerExpired], Idle),
            (&[Closed, Reset, Aborted, Closed], Reset),
        ] {
            let mut life = Lifecycle::new();
            kinds.iter().for_each(|&kind| life.record(CloseReason::new(kind)));
            assert_eq!(life.reason().map(CloseReason::kind), Some(winner));
        }
    }

    #[test]
    fn nothing_changes_after_the_end() {
        let mut life = Lifecycle::new();
        life.end(Exit::Orderly, CloseReason::new(Closed));
        life.advance(Phase::Open);
        life.end(Exit::Reset, CloseReason::new(Aborted));
        life.record(CloseReason::new(Reset));
        let found = (life.phase(), life.exit(), life.reason().map(CloseReason::kind));
        assert_eq!(found, (Phase::Closed, Exit::Orderly, Some(Closed)));
    }
}
