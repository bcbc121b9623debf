//! What a loop counts and logs about itself.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// A number that one thread writes and any thread reads, so it needs no locked instruction.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// The current value.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    /// For the writing thread only.
    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    /// For the writing thread only.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// A loop's own counters, on a cache line of their own.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Health {
    /// Turns taken.
    pub turns: Counter,
    /// Panics caught.
    pub panics: Counter,
    /// The longest turn in nanoseconds, without its wait.
    pub longest_turn: Counter,
}

/// Lets a recurring message into the log once in ten seconds.
#[derive(Debug, Default)]
pub struct LogLimit(Option<Instant>);

impl LogLimit {
    /// Whether to log the message now.
    pub fn allows(&mut self, now: Instant) -> bool {
        let allowed = self.0.is_none_or(|last| now - last >= Duration::from_secs(10));
        if allowed {
            self.0 = Some(now);
        }
        allowed
    }
}
