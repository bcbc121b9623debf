//! `Wait`: a timeout that can start again at no cost.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub(super) struct Wait {
    timeout: Duration,
    /// `None` if it is to start at the next flush. A callback may run for long, and the peer
    /// cannot answer until what that callback sent has been written.
    since: Option<Instant>,
}

impl Wait {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, since: None }
    }

    #[inline]
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    #[inline]
    pub fn restart(&mut self) {
        self.since = None;
    }

    /// Starts it, unless it is running.
    #[inline]
    pub fn start(&mut self, now: Instant) {
        self.since.get_or_insert(now);
    }

    pub fn due(&self) -> Option<Instant> {
        self.since?.checked_add(self.timeout)
    }
}
