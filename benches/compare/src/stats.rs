//! The median of a set of rounds, and how far it can be trusted.

use std::fmt;

/// A median, with its distribution-free 95% confidence interval. Under nine rounds, that is their whole range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// Needs at least one value.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = values.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let count = sorted.len();
        let trim = outliers(count);
        let median = sorted[(count - 1) / 2].midpoint(sorted[count / 2]);
        Self { median, low: sorted[trim], high: sorted[count - 1 - trim] }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.2} ({:.2}-{:.2})", self.median, self.low, self.high)
    }
}

/// How many values can be left off each end, with at most a 2.5% chance a side of leaving the true median out.
///
/// The number of values below the true median is binomial. Logarithms keep its terms from underflowing.
fn outliers(count: usize) -> usize {
    let mut log_term = count as f64 * 0.5_f64.ln();
    let mut tail = log_term.exp();
    let unlikely = |&below: &usize| {
        log_term += ((count + 1 - below) as f64 / below as f64).ln();
        tail += log_term.exp();
        tail <= 0.025
    };
    (1..count).take_while(unlikely).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_has_the_ranks_of_the_sign_test() {
        for (count, low, high) in
            [(1, 1.0, 1.0), (8, 1.0, 8.0), (9, 2.0, 8.0), (25, 8.0, 18.0), (100, 40.0, 61.0)]
        {
            let median = f64::from(count + 1) / 2.0;
            assert_eq!(
                Estimate::of((1..=count).rev().map(f64::from)),
                Estimate { median, low, high }
            );
        }
    }
}
