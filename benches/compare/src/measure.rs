//! Runs a workload: starts its entrants, and takes their figures.

use std::any::Any;
use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use load::{Client, Pace, Protocol, Traffic};

use crate::callgrind::{self, Profile};
use crate::local::Local;
use crate::outcome::{Figures, Outcome, Sample, Unit};
use crate::program::Program;
use crate::restart;
use crate::stage::{Server, Stage};
use crate::syscalls::Counter;
use crate::workload::{Entrant, Measure, Workload};

/// Before the first round, for buffers to grow and pages to be touched.
const WARM_UP: Duration = Duration::from_millis(100);
/// Before each round, to refill the caches that the entrant before has used.
const RUN_UP: Duration = Duration::from_millis(10);
/// A server gives the memory of a burst back to the system after one to two quiet seconds.
const AFTER_BURST: Duration = Duration::from_secs(3);
const COUNTING_TIME: Duration = Duration::from_secs(1);
/// The round trips of the two runs under callgrind. Starting and stopping cost the same in both.
const SHORT_RUN: usize = 1000;
const LONG_RUN: usize = 3000;

#[derive(Clone, Copy)]
pub struct Method {
    pub rounds: usize,
    pub length: Duration,
    pub pace: Pace,
}

/// A server with a warm client. The server is dropped first, so that it does not report the client's leaving.
struct Pair {
    server: Server,
    client: Client,
}

impl Pair {
    fn open(stage: &Stage, entrant: &Entrant) -> Result<Option<Self>> {
        let Some(server) = stage.start(entrant)? else { return Ok(None) };
        let mut client = Client::open(&server.target, entrant.traffic, &stage.client_cores)?;
        client.round(WARM_UP, Pace::FlatOut)?;
        Ok(Some(Self { server, client }))
    }

    fn sample(&mut self, method: Method) -> Result<Sample> {
        self.client.round(RUN_UP, method.pace)?;
        let before = self.server.process.cpu_time()?;
        let tally = self.client.round(method.length, method.pace)?;
        let cpu = self.server.process.cpu_time()? - before;
        ensure!(tally.messages > 0, "a round completed no message");
        Ok(Sample {
            messages: tally.messages as f64,
            cpu,
            elapsed: tally.elapsed,
            slack: tally.slack,
            p99: tally.latency(0.99),
        })
    }
}

type Sampler<'a> = Box<dyn FnMut(Method) -> Result<Sample> + 'a>;

fn sampler<'a>(stage: &'a Stage, entrant: &Entrant) -> Result<Option<Sampler<'a>>> {
    if let Program::Local(library, job) = entrant.program {
        let mut local = Local::open(stage, library, job)?;
        return Ok(Some(Box::new(move |method| local.sample(stage, method.length))));
    }
    Ok(Pair::open(stage, entrant)?.map(|mut pair| Box::new(move |method| pair.sample(method)) as _))
}

pub fn run<'a>(stage: &Stage, method: Method, workload: &'a Workload) -> Outcome<'a> {
    let each = |count: fn(&Stage, &Entrant) -> Result<Figures>| {
        workload
            .entrants
            .iter()
            .map(|entrant| count(stage, entrant).unwrap_or_else(Figures::Failed))
            .collect()
    };
    let figures = match workload.measure {
        Measure::Speed | Measure::Growth => shuffled_rounds(stage, method, &workload.entrants),
        Measure::Memory => each(resident_bytes),
        Measure::Syscalls => each(syscalls),
        Measure::Instructions => each(instructions),
        Measure::Pause => each(restart::longest_pause),
    };
    Outcome { workload, figures }
}

/// Gives every entrant one turn a round, in a fresh order, so that the machine's drift falls on all alike.
fn shuffled_rounds(stage: &Stage, method: Method, entrants: &[Entrant]) -> Vec<Figures> {
    let mut pairs = Vec::new();
    let mut figures = Vec::new();
    for (index, entrant) in entrants.iter().enumerate() {
        figures.push(match sampler(stage, entrant) {
            Ok(Some(pair)) => {
                pairs.push((index, pair));
                Figures::Rounds(Vec::new())
            }
            Ok(None) => Figures::Missing,
            Err(error) => Figures::Failed(error),
        });
    }
    for round in 1..=method.rounds {
        progress(&format!("round {round} of {}", method.rounds));
        fastrand::shuffle(&mut pairs);
        pairs.retain_mut(|(index, sample)| figures[*index].add(sample(method)));
    }
    progress("");
    figures
}

fn progress(text: &str) {
    if io::stderr().is_terminal() {
        eprint!("\r\x1b[K{text}");
    }
}

/// The growth of resident memory from one idle connection to many, per connection. Socket buffers are not part of it.
fn resident_bytes(stage: &Stage, entrant: &Entrant) -> Result<Figures> {
    let Traffic::Exchange { idle, protocol, .. } = entrant.traffic else {
        bail!("this traffic has no idle connections")
    };
    let Some(server) = stage.start(entrant)? else {
        return Ok(Figures::Missing);
    };
    let open = |count| -> Result<Box<dyn Any>> {
        Ok(match protocol {
            Protocol::WebSocket { .. } => {
                Box::new(load::idle_websockets(server.target.address, count)?)
            }
            Protocol::Frames { .. } => {
                Box::new(load::split_connections(server.target.address, count)?)
            }
            _ => Box::new(load::used_connections(&server.target, count)?),
        })
    };
    let _first = open(1)?;
    let before = server.process.resident_bytes()?;
    let _rest = open(idle)?;
    if let Protocol::Frames { .. } = protocol {
        thread::sleep(AFTER_BURST);
    }
    let growth = server.process.resident_bytes()? - before;
    drop(server);
    Ok(Figures::Count(growth / idle as f64, Unit::ResidentBytes))
}

fn syscalls(stage: &Stage, entrant: &Entrant) -> Result<Figures> {
    let Some(mut pair) = Pair::open(stage, entrant)? else { return Ok(Figures::Missing) };
    let Some(counter) = Counter::attach(pair.server.process.id()) else {
        return Ok(Figures::Missing);
    };
    let tool = counter.tool;
    let tally = pair.client.round(COUNTING_TIME, Pace::FlatOut);
    let calls = counter.finish().context("cannot count system calls")?;
    Ok(Figures::Count(calls as f64 / tally?.messages as f64, Unit::Syscalls(tool)))
}

/// The instructions that a long run takes beyond a short one, per round trip.
fn instructions(stage: &Stage, entrant: &Entrant) -> Result<Figures> {
    if !callgrind::is_installed() {
        return Ok(Figures::NoValgrind);
    }
    let total = |round_trips| {
        let profile = Profile::new()?;
        let Some(server) = stage.start_profiled(entrant, &profile)? else {
            return Ok(None);
        };
        load::round_trips(server.target.address, round_trips)?;
        server.process.terminate()?;
        profile.instructions().map(Some)
    };
    let (Some(short), Some(long)) = (total(SHORT_RUN)?, total(LONG_RUN)?) else {
        return Ok(Figures::Missing);
    };
    Ok(Figures::Count((long - short) / (LONG_RUN - SHORT_RUN) as f64, Unit::Instructions))
}
