//! `Wait`: a timeout that can stand still, and can start again at no cost.

use std::time::{Duration, Instant};

/// Output that was written at most this long before a deadline may still be on its way.
const LONGEST_FLIGHT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Wait {
    timeout: Duration,
    clock: Clock,
}

/// A clock starts only at a flush. A callback may run for long, and the peer cannot answer until
/// what that callback sent has been written.
#[derive(Clone, Copy)]
enum Clock {
    Unstarted,
    /// The clock has counted the time since this instant.
    Running(Instant),
    /// The clock had counted this much when it was stopped.
    Stopped(Duration),
}

impl Wait {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, clock: Clock::Unstarted }
    }

    #[inline]
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    #[inline]
    pub fn restart(&mut self) {
        self.clock = Clock::Unstarted;
    }

    /// Starts it, or lets it go on from where it was stopped.
    #[inline]
    pub fn start(&mut self, now: Instant) {
        match self.clock {
            Clock::Unstarted => self.clock = Clock::Running(now),
            Clock::Stopped(counted) => self.clock = Clock::Running(now - counted),
            Clock::Running(_) => {}
        }
    }

    /// Stops it until the next [`start`](Self::start).
    pub fn stop(&mut self, now: Instant) {
        if let Clock::Running(since) = self.clock {
            self.clock = Clock::Stopped(now.saturating_duration_since(since));
        }
    }

    pub fn due(&self) -> Option<Instant> {
        let Clock::Running(since) = self.clock else { return None };
        since.checked_add(self.timeout)
    }

    /// Whether the wait is so nearly due that output written `now` may not be acknowledged by then.
    #[inline]
    pub fn is_nearly_due(&self, now: Instant) -> bool {
        let Clock::Running(since) = self.clock else { return false };
        let counted = now.saturating_duration_since(since);
        self.timeout.saturating_sub(counted) < counted.min(LONGEST_FLIGHT)
    }
}
