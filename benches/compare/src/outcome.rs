//! What a workload measured, and the ratios that follow from it.

use std::time::Duration;

use anyhow::{Error, Result};

use crate::goal::Goal;
use crate::program::Build;
use crate::stats::Estimate;
use crate::syscalls::Tool;
use crate::workload::{Entrant, Workload};

/// One entrant's turn in one round.
pub struct Sample {
    pub messages: f64,
    pub cpu: Duration,
    pub elapsed: Duration,
    pub slack: Duration,
    pub p99: Duration,
}

impl Sample {
    /// Messages per second of server CPU.
    pub fn efficiency(&self) -> f64 {
        self.messages / self.cpu.as_secs_f64()
    }

    pub fn rate(&self) -> f64 {
        self.messages / self.elapsed.as_secs_f64()
    }

    pub fn tail(&self) -> f64 {
        self.p99.as_secs_f64()
    }

    /// The share of the time in which the client had nothing to do.
    pub fn client_idle(&self) -> f64 {
        self.slack.div_duration_f64(self.elapsed)
    }

    /// The cores that the server kept busy.
    pub fn load(&self) -> f64 {
        self.cpu.div_duration_f64(self.elapsed)
    }
}

#[derive(Clone, Copy)]
pub enum Unit {
    ResidentBytes,
    Syscalls(Tool),
    Instructions,
    PauseMilliseconds,
}

/// What came of one entrant.
pub enum Figures {
    Rounds(Vec<Sample>),
    Count(f64, Unit),
    Missing,
    NoValgrind,
    Failed(Error),
}

impl Figures {
    /// Takes in a round, and returns whether the entrant is still in the running.
    pub fn add(&mut self, sample: Result<Sample>) -> bool {
        match (sample, &mut *self) {
            (Ok(sample), Figures::Rounds(samples)) => samples.push(sample),
            (Ok(_), _) => {}
            (Err(error), _) => *self = Figures::Failed(error),
        }
        matches!(self, Figures::Rounds(_))
    }

    /// This entrant's `figure` over another's, round by round.
    pub fn over(&self, other: &Figures, figure: fn(&Sample) -> f64) -> Option<Estimate> {
        match (self, other) {
            (Figures::Rounds(ours), Figures::Rounds(theirs)) if !std::ptr::eq(ours, theirs) => {
                Some(Estimate::of(
                    ours.iter().zip(theirs).map(|(ours, theirs)| figure(ours) / figure(theirs)),
                ))
            }
            _ => None,
        }
    }
}

pub struct Outcome<'a> {
    pub workload: &'a Workload,
    /// One for each entrant.
    pub figures: Vec<Figures>,
}

impl Outcome<'_> {
    pub fn entrants(&self) -> impl Iterator<Item = (&Entrant, &Figures)> {
        self.workload.entrants.iter().zip(&self.figures)
    }

    /// Each of this build's examples, with its figures and those of its counterpart in the other build.
    pub fn counterparts(&self) -> impl Iterator<Item = (&Entrant, &Figures, &Figures)> {
        let examples = self.entrants().filter(|(entrant, _)| entrant.program.is_example());
        let (ours, theirs): (Vec<_>, Vec<_>) =
            examples.partition(|(entrant, _)| entrant.build == Build::This);
        ours.into_iter().zip(theirs).map(|((entrant, ours), (_, theirs))| (entrant, ours, theirs))
    }

    /// The subject's `figure` over another entrant's, round by round.
    pub fn ratio(&self, other: &Figures, figure: fn(&Sample) -> f64) -> Option<Estimate> {
        self.figures[0].over(other, figure)
    }

    /// The measurement that `goal` is about.
    pub fn measured(&self, goal: Goal, figures: &Figures) -> Option<Estimate> {
        match (goal, figures) {
            (Goal::Efficiency(_), _) => self.ratio(figures, Sample::efficiency),
            (Goal::Rate(_), _) => self.ratio(figures, Sample::rate),
            (Goal::Tail, _) => self.ratio(figures, Sample::tail),
            (Goal::AtMost(_), Figures::Count(count, _)) => Some(Estimate::of([*count])),
            (Goal::AtMost(_), _) => None,
        }
    }
}
