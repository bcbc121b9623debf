//! `Drain`: watches output that is on its way out, for a peer that has stopped taking it.
//!
//! The kernel reports room only when a third of its buffer is free, so a slow reader makes progress
//! long before our next write. To see that progress, we probe how much the kernel still holds.

use std::time::{Duration, Instant};

use crate::{CloseKind, Limits};

/// A stall is looked for this many times within its timeout.
const PROBES: u32 = 4;
/// The first probe comes this soon. It only takes the figure that later ones are compared with.
const FIRST_PROBE: Duration = Duration::from_millis(100);
/// However short the linger is, the kernel is not probed more often than this.
const SHORTEST_LINGER_PROBE: Duration = Duration::from_millis(10);
/// How often a socket is probed for a reset that the poller cannot report.
const RESET_PROBE: Duration = Duration::from_secs(1);

/// What keeps a connection's output from being finished.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::conn) enum Awaiting {
    /// Output waits for room in the kernel.
    Room,
    /// The connection is closing, and a hold has yet to be dropped.
    Hold,
    /// The kernel has all the output. Once the peer has it too, it gets this long to close.
    PeerClose(Duration),
    /// Both sides have sent FIN, so the poller is silent. The peer can still reset until it has
    /// acknowledged all the output, and only a probe would find that.
    Acknowledgement,
}

#[derive(Clone, Copy)]
pub(super) struct Drain {
    awaiting: Awaiting,
    last_progress: Instant,
    /// When the kernel was last probed, and how much it held.
    last_probe: Option<(Instant, usize)>,
    is_overdue: bool,
}

impl Drain {
    pub fn new(awaiting: Awaiting, now: Instant) -> Self {
        Self { awaiting, last_progress: now, last_probe: None, is_overdue: false }
    }

    pub fn awaiting(&self) -> Awaiting {
        self.awaiting
    }

    /// Whether no write has gone through for the whole timeout, although the kernel says that it
    /// holds nothing. macOS and FreeBSD always say that of a Unix socket. So the peer has stalled if
    /// the kernel refuses the next write, and otherwise the delay was ours.
    pub fn is_overdue(&self) -> bool {
        self.is_overdue
    }

    pub fn next_probe(&self, limits: &Limits) -> Option<Instant> {
        let mut interval = limits.write_stall_timeout / PROBES;
        match (self.awaiting, self.last_probe) {
            (Awaiting::Hold, _) => return self.last_progress.checked_add(limits.hold_timeout),
            (Awaiting::PeerClose(linger), Some((_, 0))) => {
                return self.last_progress.checked_add(linger);
            }
            (Awaiting::PeerClose(linger), _) => {
                interval = interval.min(SHORTEST_LINGER_PROBE.max(linger / PROBES));
            }
            (Awaiting::Acknowledgement, None) => return Some(self.last_progress + FIRST_PROBE),
            (Awaiting::Acknowledgement, Some((probed, unsent))) => {
                return (unsent > 0).then(|| probed + RESET_PROBE);
            }
            (Awaiting::Room, _) => {}
        }
        let Some((probed, _)) = self.last_probe else {
            return Some(self.last_progress + interval.min(FIRST_PROBE));
        };
        let stalled = self.last_progress.checked_add(limits.write_stall_timeout);
        [probed.checked_add(interval), stalled].into_iter().flatten().min()
    }

    /// Takes what the kernel holds now, and returns why the connection must end, if it must.
    pub fn probe(&mut self, now: Instant, unsent: usize, limits: &Limits) -> Option<CloseKind> {
        if self.awaiting == Awaiting::Hold {
            return Some(CloseKind::HoldExpired);
        }
        match self.last_probe.replace((now, unsent)) {
            // If this first probe is late, the peer may have been reading all the while.
            None => {
                let on_time = now.checked_sub(FIRST_PROBE).unwrap_or(now);
                self.last_progress = self.last_progress.max(on_time);
            }
            Some((_, before)) if unsent < before => self.last_progress = now,
            Some(_) => {}
        }
        let waited = now.saturating_duration_since(self.last_progress);
        match self.awaiting {
            Awaiting::PeerClose(linger) if unsent == 0 => {
                (waited >= linger).then_some(CloseKind::LingerExpired)
            }
            Awaiting::Acknowledgement => None,
            _ if waited < limits.write_stall_timeout => None,
            _ if unsent == 0 => {
                (self.last_progress, self.is_overdue) = (now, true);
                None
            }
            _ => Some(CloseKind::WriteStalled),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Probes on time, and returns how many seconds passed until the end, and its cause.
    fn outcome(awaiting: Awaiting, unsent_at: impl Fn(u64) -> usize) -> (u64, CloseKind) {
        let (start, limits) = (Instant::now(), Limits::new());
        let mut drain = Drain::new(awaiting, start);
        loop {
            let now = drain.next_probe(&limits).unwrap();
            let seconds = (now - start).as_secs();
            if let Some(kind) = drain.probe(now, unsent_at(seconds), &limits) {
                return (seconds, kind);
            }
        }
    }

    #[test]
    fn a_stall_counts_from_the_last_progress_that_a_probe_saw() {
        assert_eq!(outcome(Awaiting::Room, |_| 9), (60, CloseKind::WriteStalled));
        let one_early_read = |seconds| if seconds < 10 { 9 } else { 8 };
        assert_eq!(outcome(Awaiting::Room, one_early_read), (75, CloseKind::WriteStalled));
    }

    #[test]
    fn the_linger_begins_when_the_peer_has_everything() {
        let linger = Awaiting::PeerClose(Duration::from_secs(4));
        assert_eq!(outcome(linger, |_| 0), (4, CloseKind::LingerExpired));
        let slow_reader = |seconds| 100usize.saturating_sub(seconds as usize);
        assert_eq!(outcome(linger, slow_reader), (104, CloseKind::LingerExpired));
    }

    #[test]
    fn a_first_probe_that_comes_late_convicts_nobody() {
        let (start, limits) = (Instant::now(), Limits::new());
        let late = start + Duration::from_secs(600);
        assert_eq!(Drain::new(Awaiting::Room, start).probe(late, 9, &limits), None);
    }
}
