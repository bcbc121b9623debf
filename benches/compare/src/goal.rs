//! Goals, and whether a measurement meets one.

use std::fmt;

use crate::stats::Estimate;

#[derive(Clone, Copy)]
pub enum Goal {
    /// The subject has at least this many times the entrant's messages per second of server CPU.
    Efficiency(f64),
    /// The subject has at least this many times the entrant's messages per second.
    Rate(f64),
    /// The subject's p99 is no worse than the entrant's, within noise.
    Tail,
    /// The entrant's own count is at most this.
    AtMost(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Met,
    /// The median meets the goal, but the goal lies within the spread.
    BarelyMet,
    /// The median misses the goal, but the goal lies within the spread.
    BarelyMissed,
    Missed,
}

impl Goal {
    pub fn judge(self, measured: Estimate) -> Verdict {
        let plain = |met| if met { Verdict::Met } else { Verdict::Missed };
        match self {
            Goal::Efficiency(least) | Goal::Rate(least)
                if (measured.low..measured.high).contains(&least) =>
            {
                if measured.median >= least {
                    Verdict::BarelyMet
                } else {
                    Verdict::BarelyMissed
                }
            }
            Goal::Efficiency(least) | Goal::Rate(least) => plain(measured.median >= least),
            Goal::Tail if measured.median > 1.0 && measured.low <= 1.0 => Verdict::BarelyMet,
            Goal::Tail => plain(measured.median <= 1.0),
            Goal::AtMost(most) => plain(measured.median <= most),
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Goal::Efficiency(least) => write!(formatter, "messages per CPU second ≥ {least:.2} ×"),
            Goal::Rate(least) => write!(formatter, "messages per second ≥ {least:.2} ×"),
            Goal::Tail => write!(formatter, "p99 ≤ 1.00 ×"),
            Goal::AtMost(most) => write!(formatter, "≤ {most}"),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Verdict::Met => "met",
            Verdict::BarelyMet => "met, within noise",
            Verdict::BarelyMissed => "missed, within noise",
            Verdict::Missed => "missed",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_decides_and_the_spread_qualifies() {
        let judge = |goal: Goal, median| {
            goal.judge(Estimate { median, low: median - 0.05, high: median + 0.05 })
        };
        let verdicts = [Verdict::Met, Verdict::BarelyMet, Verdict::BarelyMissed, Verdict::Missed];
        assert_eq!(
            [1.2, 1.12, 1.08, 1.0].map(|median| judge(Goal::Efficiency(1.1), median)),
            verdicts
        );
        let verdicts = [Verdict::Met, Verdict::BarelyMet, Verdict::Missed];
        assert_eq!([0.9, 1.02, 1.1].map(|median| judge(Goal::Tail, median)), verdicts);
    }
}
