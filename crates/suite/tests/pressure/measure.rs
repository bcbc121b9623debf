//! The sizes of the tests, and how much this process grows during one.

use suite::MIB;

use suite::child::usage;

/// `quick`, unless the full sizes were asked for.
pub fn size(quick: usize, full: usize) -> usize {
    if std::env::var_os("PRESSURE_FULL").is_some() { full } else { quick }
}

/// The resident bytes at the start of a test.
pub struct Baseline(usize);

impl Baseline {
    pub fn take() -> Self {
        Self(usage().resident)
    }

    pub fn growth(&self) -> usize {
        usage().resident.saturating_sub(self.0)
    }

    /// Fails if the process has ever grown by more than 1.5 times `budget`.
    #[track_caller]
    pub fn assert_within(&self, budget: usize) {
        let peak = usage().peak_resident.saturating_sub(self.0);
        println!("grew by {} MiB, with a budget of {} MiB", peak / MIB, budget / MIB);
        assert!(peak <= budget + budget / 2, "grew by {peak} bytes, with a budget of {budget}");
    }
}
