//! `Stopwatch`: times a turn, and finds its longest callback, so that a slow turn can name its cause.

use std::fmt::{self, Write};

use crate::health::Health;
use crate::sys::ticks;

/// A callback of fewer ticks is never blamed. On any machine, that is at most about a millisecond.
const LEAST_TO_BLAME: u64 = 1 << 20;

pub(crate) struct Stopwatch {
    /// The nanoseconds of one tick, times 2³².
    tick_length: u64,
    /// Counts the turns that were timed. `tick_length` is measured again whenever this is zero.
    turns: u8,
    /// When the last callback ended, or the turn began.
    lap_began: u64,
    /// The ticks that a callback must pass in order to be blamed.
    longest: u64,
    /// The name of the longest callback. Its memory is used again, so that a loop which was merely preempted
    /// allocates nothing.
    culprit: String,
}

impl Default for Stopwatch {
    fn default() -> Self {
        Self {
            tick_length: 0,
            turns: 0,
            lap_began: 0,
            longest: 0,
            culprit: String::with_capacity(256),
        }
    }
}

impl Stopwatch {
    /// Returns the ticks at which the turn begins.
    #[inline(always)]
    pub fn start_turn(&mut self) -> u64 {
        (self.lap_began, self.longest) = (ticks(), LEAST_TO_BLAME);
        self.lap_began
    }

    /// The nanoseconds of the turn that is ending, which costs less than reading the clock. It is `None` for
    /// a long turn, whose time must be exact.
    #[inline(always)]
    pub fn estimate_turn(&mut self, health: &Health) -> Option<u64> {
        let took = ticks().wrapping_sub(health.turn_began.get());
        if self.turns == 0 {
            self.tick_length = (health.tick_length() * (1_u64 << 32) as f64) as u64;
        }
        self.turns = self.turns.wrapping_add(1);
        (took < LEAST_TO_BLAME).then(|| took.wrapping_mul(self.tick_length) >> 32)
    }

    /// Ends a callback, and returns whether it is the longest so far. The caller then gives its name to
    /// [`blame`](Self::blame).
    #[inline(always)]
    pub fn lap(&mut self) -> bool {
        let now = ticks();
        let took = now.wrapping_sub(std::mem::replace(&mut self.lap_began, now));
        // The counters of two cores can differ a little, so the difference can be negative.
        let is_longest = took as i64 > self.longest as i64;
        if is_longest {
            self.longest = took;
        }
        is_longest
    }

    #[cold]
    pub fn blame(&mut self, culprit: fmt::Arguments) {
        self.culprit.clear();
        let _ = self.culprit.write_fmt(culprit);
    }

    /// The longest callback of this turn, unless all were short.
    pub fn culprit(&self) -> Option<String> {
        (self.longest > LEAST_TO_BLAME).then(|| self.culprit.clone())
    }
}
