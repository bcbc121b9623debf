//! Has the allocator give memory back to the system once a burst is over.
//!
//! Small buffers and the state of connections come from the allocator, which keeps them resident
//! after they are freed. Asking it to let go takes time, and so does getting the pages back. So a
//! loop asks only when its server has held much less than before, for a whole second.

use std::time::Duration;

use handbell_core::Context;
use handbell_core::driver::{self, Key};

use super::Reactor;

/// How long the level must stay low.
const DELAY: Duration = Duration::from_secs(1);
/// A smaller fall, or one of less than a quarter, is not worth a release.
const LEAST_FALL: usize = 4 << 20;
/// An estimate of what a connection holds outside the budget: its handler, and any TLS session.
const PER_CONNECTION: usize = 4 << 10;

/// Follows the level, which is about how many bytes the connections hold.
#[derive(Default)]
pub(super) struct Release {
    level: usize,
    /// The highest level since the last release.
    peak: usize,
    /// While the timer is set, the highest level since then. An idle loop has no timer.
    recent_peak: Option<usize>,
}

impl Release {
    fn set_level(&mut self, level: usize) {
        (self.level, self.peak) = (level, self.peak.max(level));
        self.recent_peak = self.recent_peak.map(|recent| recent.max(level));
    }

    fn is_far_below_peak(&self, level: usize) -> bool {
        self.peak - level >= LEAST_FALL.max(self.peak / 4)
    }

    /// Returns whether to set the timer.
    fn begin_wait(&mut self) -> bool {
        let begins = self.recent_peak.is_none() && self.is_far_below_peak(self.level);
        if begins {
            self.recent_peak = Some(self.level);
        }
        begins
    }

    /// Returns whether to release, now that the timer has fired.
    fn end_wait(&mut self) -> bool {
        let recent = self.recent_peak.take();
        let is_over = recent.is_some_and(|recent| self.is_far_below_peak(recent));
        if is_over {
            self.peak = self.level;
        }
        is_over
    }
}

/// Takes the level after the memory of the connection `key` has changed, or it has closed.
pub(super) fn note_level(cx: &mut Context, key: Key) {
    let Reactor { table, counters, release, .. } = Reactor::of(cx);
    let Some(membership) = &table.entries[key].membership else { return };
    release.set_level(membership.ledger().total() + counters.open.get() as usize * PER_CONNECTION);
    wait_if_low(cx);
}

fn wait_if_low(cx: &mut Context) {
    if Reactor::of(cx).release.begin_wait() {
        cx.run_after(DELAY, |cx| {
            if Reactor::of(cx).release.end_wait() {
                driver::release_freed_memory();
            }
            wait_if_low(cx);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the levels, in MiB, of each second. Returns the seconds that end in a release, and
    /// whether the timer is still set.
    fn run(seconds: &[&[usize]]) -> (Vec<usize>, bool) {
        let (mut release, mut releases) = (Release::default(), Vec::new());
        for (second, levels) in seconds.iter().enumerate() {
            for level in *levels {
                release.set_level(level << 20);
                release.begin_wait();
            }
            releases.extend(release.end_wait().then_some(second));
            release.begin_wait();
        }
        (releases, release.recent_peak.is_some())
    }

    #[test]
    fn a_burst_gets_one_release_and_leaves_no_timer() {
        assert_eq!(run(&[&[100], &[70, 0], &[], &[]]), (vec![1], false));
        assert_eq!(run(&[&[100], &[60], &[30], &[0], &[]]), (vec![1, 2, 3], false));
    }

    #[test]
    fn a_small_fall_gets_none() {
        assert_eq!(run(&[&[3, 0], &[100, 80], &[]]), (vec![], false));
    }

    #[test]
    fn memory_that_is_soon_used_again_is_kept_until_the_load_ends() {
        let swings = &[100, 0, 100, 0][..];
        assert_eq!(run(&[swings, swings, swings, &[], &[]]), (vec![3], false));
    }
}
