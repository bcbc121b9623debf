//! What a loop counts and logs about itself.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use crate::sys::ticks;

/// How many buckets the histogram of turns has. Each bound is twice the one before it, and the last bucket
/// has none.
pub const TURN_BUCKETS: usize = 21;
/// The first bucket's bound is two to this power, in nanoseconds.
const FIRST_BOUND: u32 = 13;
const SLOW_TURNS_KEPT: usize = 16;

/// A number that one thread writes and any thread reads, so it needs no locked instruction.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// The current value.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    /// Sets the value. Only the writing thread calls this.
    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    /// Adds to the value. Only the writing thread calls this.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// A turn that took longer than [`LoopBuilder::slow_turn`](crate::LoopBuilder::slow_turn).
#[derive(Clone, Debug)]
pub struct SlowTurn {
    /// When the turn ended.
    pub at: SystemTime,
    /// How long the turn took.
    pub took: Duration,
    /// The turn's longest callback, unless all were short.
    pub culprit: Option<String>,
}

/// A loop's own counters, on cache lines of their own.
#[derive(Debug)]
#[repr(align(128))]
pub struct Health {
    /// Turns taken.
    pub turns: Counter,
    /// Panics caught.
    pub panics: Counter,
    busy_nanoseconds: Counter,
    turn_times: [Counter; TURN_BUCKETS],
    /// The ticks at which the present turn began, or zero while the loop waits.
    pub(crate) turn_began: Counter,
    /// One moment on both clocks, from which the rate of the ticks follows.
    made: (Instant, u64),
    slow_turns: Mutex<VecDeque<SlowTurn>>,
}

impl Health {
    pub(crate) fn new() -> Self {
        let (turns, panics, busy_nanoseconds, turn_times, turn_began, slow_turns) =
            Default::default();
        let made = (Instant::now(), ticks());
        Self { turns, panics, busy_nanoseconds, turn_times, turn_began, made, slow_turns }
    }

    #[inline(always)]
    pub(crate) fn add_busy_turn(&self, nanoseconds: u64) {
        self.busy_nanoseconds.add(nanoseconds);
        let bucket = (nanoseconds >> (FIRST_BOUND - 1) | 1).ilog2() as usize;
        self.turn_times[bucket.min(TURN_BUCKETS - 1)].add(1);
    }

    /// The time of all the turns that did some work, without their waits.
    pub fn busy_time(&self) -> Duration {
        Duration::from_nanos(self.busy_nanoseconds.get())
    }

    /// How many of those turns each bucket has.
    pub fn turn_times(&self) -> [u64; TURN_BUCKETS] {
        self.turn_times.each_ref().map(Counter::get)
    }

    /// The time below which the turns of a bucket have stayed.
    pub fn bound_of(bucket: usize) -> Duration {
        let is_last = bucket == TURN_BUCKETS - 1;
        if is_last { Duration::MAX } else { Duration::from_nanos(1 << FIRST_BOUND << bucket) }
    }

    /// For how long the present turn has run. It is `None` while the loop waits.
    pub fn time_in_turn(&self) -> Option<Duration> {
        let began = Some(self.turn_began.get()).filter(|&began| began != 0)?;
        Some(Duration::from_nanos(
            (ticks().saturating_sub(began) as f64 * self.tick_length()) as u64,
        ))
    }

    /// The nanoseconds of one tick, as an average over the loop's life.
    pub(crate) fn tick_length(&self) -> f64 {
        self.made.0.elapsed().as_nanos() as f64 / ticks().saturating_sub(self.made.1).max(1) as f64
    }

    fn lock_slow_turns(&self) -> MutexGuard<'_, VecDeque<SlowTurn>> {
        self.slow_turns.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn add_slow_turn(&self, turn: SlowTurn) {
        let mut recent = self.lock_slow_turns();
        recent.truncate(SLOW_TURNS_KEPT - 1);
        recent.push_front(turn);
    }

    /// The latest slow turns, the newest first.
    pub fn slow_turns(&self) -> Vec<SlowTurn> {
        self.lock_slow_turns().iter().cloned().collect()
    }
}

#[test]
fn a_turn_counts_in_the_first_bucket_whose_bound_is_above_it() {
    for nanoseconds in [0, 8191, 8192, 16_383, 16_384, 250_000_000, u64::MAX / 2] {
        let health = Health::new();
        health.add_busy_turn(nanoseconds);
        let took = Duration::from_nanos(nanoseconds);
        let expected = (0..TURN_BUCKETS).find(|&bucket| took < Health::bound_of(bucket));
        assert_eq!(health.turn_times().iter().position(|&count| count == 1), expected);
    }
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
