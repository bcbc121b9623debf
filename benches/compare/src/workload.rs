//! `Workload`: the servers that are compared under one kind of traffic, and their goals.

use load::Traffic;

use crate::goal::Goal;
use crate::program::{Build, Example, Program, Setting};

/// What a workload measures.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    /// CPU time, rate and latency, in shuffled rounds, of different servers under one traffic.
    Speed,
    /// The same, of one server under growing traffic.
    Growth,
    /// Resident bytes per idle connection.
    Memory,
    /// System calls per message.
    Syscalls,
    /// User-space instructions for a turn that echoes one message.
    Instructions,
    /// The longest pause that a client sees in a restart, in milliseconds.
    Pause,
}

impl Measure {
    /// Whether it gives each entrant one count, rather than a sample in each round.
    pub fn is_count(self) -> bool {
        !matches!(self, Measure::Speed | Measure::Growth)
    }
}

pub struct Entrant {
    pub label: String,
    pub program: Program,
    pub build: Build,
    pub traffic: Traffic,
    pub goals: Vec<Goal>,
}

impl Entrant {
    fn new(label: String, program: Program, traffic: Traffic) -> Self {
        Self { label, program, build: Build::This, traffic, goals: Vec::new() }
    }
}

/// The first entrant is the subject, to which the others are compared.
pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub measure: Measure,
    pub entrants: Vec<Entrant>,
}

impl Workload {
    pub fn new(
        name: &'static str,
        title: &'static str,
        subject: Program,
        traffic: Traffic,
    ) -> Self {
        let entrants = vec![Entrant::new(subject.label(), subject, traffic)];
        Self { name, title, measure: Measure::Speed, entrants }
    }

    pub fn growth(
        name: &'static str,
        title: &'static str,
        example: Example,
        steps: &[(&str, Traffic)],
    ) -> Self {
        let program = Program::Handbell(example, Setting::Default);
        let entrant =
            |&(label, traffic): &(&str, _)| Entrant::new(label.to_owned(), program, traffic);
        Self {
            name,
            title,
            measure: Measure::Growth,
            entrants: steps.iter().map(entrant).collect(),
        }
    }

    pub fn beside(mut self, program: Program, goals: &[Goal]) -> Self {
        let traffic = self.entrants[0].traffic;
        let entrant = Entrant::new(program.label(), program, traffic);
        self.entrants.push(Entrant { goals: goals.to_vec(), ..entrant });
        self
    }

    /// Renames the entrant that was added last.
    pub fn labelled(mut self, label: &str) -> Self {
        self.entrants.last_mut().expect("there is a subject").label = label.to_owned();
        self
    }

    /// Measures something other than speed, and holds the subject to `goals`.
    pub fn measuring(mut self, measure: Measure, goals: &[Goal]) -> Self {
        self.entrants[0].goals = goals.to_vec();
        Self { measure, ..self }
    }

    /// Enters each of handbell's examples a second time, from `build`, after the other entrants.
    pub fn add_build(&mut self, build: &Build) {
        let examples = self.entrants.iter().filter(|entrant| entrant.program.is_example());
        let counterpart = |ours: &Entrant| Entrant {
            build: build.clone(),
            ..Entrant::new(format!("{}, other build", ours.label), ours.program, ours.traffic)
        };
        let counterparts: Vec<_> = examples.map(counterpart).collect();
        self.entrants.extend(counterparts);
    }

    pub fn remove_peers(&mut self) {
        self.entrants.retain(|entrant| !entrant.program.is_peer());
    }
}
