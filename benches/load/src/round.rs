//! One round of load: when its requests are due, and what it counted.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;

/// How long a server may keep the client waiting before the run fails.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// When requests are sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// As soon as a connection has all its replies.
    FlatOut,
    /// On a schedule of this many messages a second. Latency counts from the intended time, however late the send.
    PerSecond(f64),
}

/// The messages that a round completed, and their latency.
pub struct Tally {
    pub messages: u64,
    pub elapsed: Duration,
    /// How long the busiest client thread had nothing to do. Near zero, the client limits the rate.
    pub slack: Duration,
    nanoseconds: Histogram<u64>,
}

impl Default for Tally {
    fn default() -> Self {
        let nanoseconds = Histogram::new(3).expect("three significant figures are within range");
        Self { messages: 0, elapsed: Duration::ZERO, slack: Duration::ZERO, nanoseconds }
    }
}

impl Tally {
    /// The latency that this share of the messages stayed within.
    pub fn latency(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.nanoseconds.value_at_quantile(quantile))
    }

    /// Adds what another thread counted over the same time.
    pub(crate) fn merge(&mut self, other: Tally) {
        self.slack = self.slack.min(other.slack);
        self.messages += other.messages;
        self.elapsed = self.elapsed.max(other.elapsed);
        self.nanoseconds += other.nanoseconds;
    }
}

/// A kind of traffic, run by one thread.
pub(crate) trait Driver {
    /// How many messages one batch yields, which turns a rate into a schedule.
    fn batch(&self) -> usize;

    /// Sends the batches that `round` grants, and returns once all are answered.
    fn drive(&mut self, round: &mut Round) -> Result<()>;
}

pub(crate) struct Round {
    start: Instant,
    end: Instant,
    now: Instant,
    /// The time between batches, when they follow a schedule.
    interval: Option<Duration>,
    next: Instant,
    tally: Tally,
}

impl Round {
    pub fn new(length: Duration, pace: Pace, batch: usize) -> Self {
        let interval = match pace {
            Pace::FlatOut => None,
            Pace::PerSecond(rate) => Some(Duration::from_secs_f64(batch as f64 / rate)),
        };
        let tally = Tally::default();
        let start = Instant::now();
        Self { start, end: start + length, now: start, interval, next: start, tally }
    }

    /// Reads the clock, and fails if replies are still owed long after the end.
    pub fn tick(&mut self) -> Result<()> {
        self.now = Instant::now();
        ensure!(
            self.now < self.end + PATIENCE,
            "the server left requests unanswered for {PATIENCE:?}"
        );
        Ok(())
    }

    /// Like `tick`, after a time in which the client only waited.
    pub fn tick_idle(&mut self) -> Result<()> {
        let before = self.now;
        self.tick()?;
        self.tally.slack += self.now - before;
        Ok(())
    }

    /// Whether more batches may come due.
    pub fn is_open(&self) -> bool {
        self.now < self.end
    }

    /// Grants one batch, if one is due, and gives the time from which its latency counts.
    pub fn due(&mut self) -> Option<Instant> {
        if !self.is_open() || self.now < self.next {
            return None;
        }
        let Some(interval) = self.interval else { return Some(self.now) };
        let intended = self.next;
        self.next += interval;
        Some(intended)
    }

    pub fn record(&mut self, intended: Instant, messages: usize) -> Result<()> {
        self.tally.messages += messages as u64;
        Ok(self
            .tally
            .nanoseconds
            .record_n((self.now - intended).as_nanos() as u64, messages as u64)?)
    }

    pub fn finish(self) -> Tally {
        Tally { elapsed: self.start.elapsed(), ..self.tally }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_send_counts_from_its_intended_time() {
        let mut round = Round::new(Duration::from_secs(1), Pace::PerSecond(1600.0), 16);
        round.now = round.start + Duration::from_millis(25);
        while let Some(intended) = round.due() {
            round.record(intended, 16).unwrap();
        }
        let tally = round.finish();
        assert_eq!(tally.messages, 3 * 16);
        assert_eq!(
            [0.0, 1.0].map(|quantile| (tally.latency(quantile).as_secs_f64() * 1e3).round()),
            [5.0, 25.0]
        );
    }
}
