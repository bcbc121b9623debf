//! Reads the command line, runs the chosen workloads, and prints and saves their figures.

mod callgrind;
mod chart;
mod goal;
mod installed;
mod local;
mod measure;
mod moves;
mod outcome;
mod page;
mod process;
mod program;
mod publish;
mod report;
mod restart;
mod stage;
mod stats;
mod syscalls;
mod workload;
mod workloads;

use std::fs;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use load::Pace;

use measure::Method;
use outcome::Figures;
use program::Build;
use stage::Stage;
use workload::Workload;

#[derive(Parser)]
#[command(about, bin_name = "benches/run")]
struct Options {
    /// Run only these
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<String>,
    /// List the workloads, and stop
    #[arg(long)]
    list: bool,
    /// Write results.md and chart.svg here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The servers' loop threads, each with a core; 0 is one loop on the main thread
    #[arg(long, value_name = "N", default_value_t = 0)]
    threads: usize,
    /// How many shuffled rounds
    #[arg(long, value_name = "N", default_value = "25")]
    rounds: NonZeroUsize,
    /// How long each server runs in a round
    #[arg(long, value_name = "MILLISECONDS", default_value = "100")]
    round_time: NonZeroU32,
    /// Send this many messages a second, and count latency from the intended send time
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    /// Put a peer in the place of each of handbell's examples, to check the harness and see its noise
    #[arg(long)]
    stand_in: bool,
    /// Also run the release examples in this directory, and give the ratio of this build to that one
    #[arg(long, value_name = "DIR", conflicts_with = "stand_in")]
    against: Option<PathBuf>,
    /// Leave the peers out, which shortens a run with --against
    #[arg(long)]
    no_peers: bool,
}

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(options: &Options) -> Result<()> {
    let mut workloads = workloads::all();
    if let Some(name) =
        options.workloads.iter().find(|&name| workloads.iter().all(|known| known.name != name))
    {
        bail!("no workload is named {name:?}; --list shows them");
    }
    workloads.retain(|workload| {
        options.workloads.is_empty() || options.workloads.iter().any(|name| name == workload.name)
    });
    if options.list {
        workloads.iter().for_each(|workload| println!("{:12} {}", workload.name, workload.title));
        return Ok(());
    }
    if options.no_peers {
        workloads.iter_mut().for_each(Workload::remove_peers);
    }
    if let Some(examples) = &options.against {
        let build = Build::other(examples)?;
        workloads.iter_mut().for_each(|workload| workload.add_build(&build));
    }
    if let Some(directory) = &options.out {
        fs::create_dir_all(directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
    }

    process::allow_all_descriptors()?;
    let stage = Stage::new(options.threads, options.stand_in)?;
    let method = Method {
        rounds: options.rounds.get(),
        length: Duration::from_millis(options.round_time.get().into()),
        pace: options.rate.map_or(Pace::FlatOut, |rate| Pace::PerSecond(rate.get().into())),
    };
    let preamble = report::preamble(&stage, method);
    print!("{preamble}");
    let mut outcomes = Vec::new();
    for (index, workload) in workloads.iter().enumerate() {
        eprintln!("\n[{}/{}] {}", index + 1, workloads.len(), workload.name);
        let outcome = measure::run(&stage, method, workload);
        print!("{}", report::details(&outcome));
        outcomes.push(outcome);
    }
    let mut summary = report::goals(&outcomes);
    if let Some(examples) = &options.against {
        summary += &report::against(&outcomes, examples);
    }
    print!("{summary}");

    if let Some(directory) = &options.out {
        let results =
            preamble + &summary + &outcomes.iter().map(report::details).collect::<String>();
        let chart = chart::draw(
            &outcomes,
            if stage.stand_in { "Peers stand in for handbell here." } else { "" },
        );
        for (name, content) in [("results.md", results), ("chart.svg", chart)] {
            let path = directory.join(name);
            fs::write(&path, content)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    let figures = outcomes.iter().flat_map(|outcome| &outcome.figures);
    let failures = figures.filter(|figures| matches!(figures, Figures::Failed(_))).count();
    ensure!(failures == 0, "{failures} of the measurements failed");
    Ok(())
}
