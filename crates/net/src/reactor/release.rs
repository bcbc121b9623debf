//! Has the allocator give memory back to the system once a burst is over.
//!
//! Small buffers and the state of connections come from the allocator, which keeps them resident
//! after they are freed. Asking it to let go takes time, and so does getting the pages back. So a
//! loop asks only when its server has held much less than before, for a whole second.

use std::time::Duration;

/// How long the level must stay low.
pub(super) const DELAY: Duration = Duration::from_secs(1);
/// A smaller fall, or one of less than a quarter, is not worth a release.
const LEAST_FALL: usize = 4 << 20;
/// An estimate of what a mailbox and its connection's smallest buffer take, on the same generous scale as
/// [`PER_CONNECTION`].
const PER_MAILBOX: usize = 4 << 10;
/// An estimate of what a connection holds outside the budget: its handler, and any TLS session.
const PER_CONNECTION: usize = 4 << 10;

/// Follows the level, which is about how many bytes the connections hold.
#[derive(Default)]
pub(super) struct Release {
    level: usize,
    /// About how many of the loop's connections have a mailbox.
    mailboxes: usize,
    /// The highest level since the last release.
    peak: usize,
    /// While the timer is set, the highest level since then. An idle loop has no timer.
    recent_peak: Option<usize>,
}

impl Release {
    /// Takes what the budget counts, and how many connections the loop has.
    pub fn set_usage(&mut self, buffered: usize, connections: usize) {
        self.mailboxes = self.mailboxes.min(connections);
        self.set_level(buffered + connections * PER_CONNECTION + self.mailboxes * PER_MAILBOX);
    }

    pub fn add_mailbox(&mut self) {
        self.mailboxes += 1;
    }

    pub fn forget_mailbox(&mut self) {
        self.mailboxes = self.mailboxes.saturating_sub(1);
    }

    fn set_level(&mut self, level: usize) {
        (self.level, self.peak) = (level, self.peak.max(level));
        self.recent_peak = self.recent_peak.map(|recent| recent.max(level));
    }

    fn is_far_below_peak(&self, level: usize) -> bool {
        self.peak - level >= LEAST_FALL.max(self.peak / 4)
    }

    /// Returns whether to set the timer.
    pub fn begin_wait(&mut self) -> bool {
        let begins = self.recent_peak.is_none() && self.is_far_below_peak(self.level);
        if begins {
            self.recent_peak = Some(self.level);
        }
        begins
    }

    /// Returns whether to release, now that the timer has fired.
    pub fn end_wait(&mut self) -> bool {
        let recent = self.recent_peak.take();
        let is_over = recent.is_some_and(|recent| self.is_far_below_peak(recent));
        if is_over {
            self.peak = self.level;
        }
        is_over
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
