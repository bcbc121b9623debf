//! Writes outcomes as Markdown, with the columns aligned so that it reads in a terminal too.

use std::path::Path;
use std::{fs, thread};

use load::Pace;

use crate::measure::Method;
use crate::outcome::{Figures, Outcome, Sample, Unit};
use crate::stage::Stage;
use crate::stats::Estimate;
use crate::syscalls::Tool;

/// The machine, the method, and how to read the tables.
pub fn preamble(stage: &Stage, method: Method) -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let processors = read("/proc/cpuinfo");
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let pace = match method.pace {
        Pace::FlatOut => "flat out".to_owned(),
        Pace::PerSecond(rate) => format!("at {rate} messages a second"),
    };
    let warning = if stage.stand_in {
        "**Peers stand in for handbell: no figure here is handbell's.**\n\n"
    } else {
        ""
    };
    format!(
        "{warning}{}, {} cores, Linux {}, loopback. Servers run with `--threads {}`, and the client on other cores.\n\
         {} shuffled rounds of {:?}, {pace}. Figures are medians over the rounds.\n\n\
         A ratio is the median of the per-round ratios, with its 95% confidence interval. It is the first row's messages\n\
         per second of server CPU over this row's, so above 1 the first row is cheaper. Where *Cores busy* is well under\n\
         the server's thread count, the server is not saturated. Where *Client idle* is near 0, the client limits the rate.\n",
        model.map_or("Unknown processor", |(_, name)| name),
        thread::available_parallelism().map_or(0, usize::from),
        read("/proc/sys/kernel/osrelease").trim(),
        stage.threads,
        method.rounds,
        method.length,
    )
}

/// One workload's figures.
pub fn details(outcome: &Outcome) -> String {
    let header: &[_] = if outcome.workload.measure.is_count() {
        &["", "Measured"]
    } else {
        &["", "CPU µs/message", "Messages/s", "p99 µs", "Cores busy", "Client idle", "Ratio"]
    };
    let mut failures = String::new();
    let rows = outcome.entrants().map(|(entrant, figures)| {
        let mut row = vec![entrant.label.clone()];
        match figures {
            Figures::Rounds(samples) => {
                let median =
                    |figure: fn(&Sample) -> f64| Estimate::of(samples.iter().map(figure)).median;
                row.extend([
                    format!("{:.2}", 1e6 / median(Sample::efficiency)),
                    grouped(median(Sample::rate)),
                    grouped(1e6 * median(Sample::tail)),
                    format!("{:.2}", median(Sample::load)),
                    format!("{:.0}%", 100.0 * median(Sample::client_idle)),
                ]);
                row.extend(
                    outcome.ratio(figures, Sample::efficiency).map(|ratio| ratio.to_string()),
                );
            }
            Figures::Count(count, unit) => row.push(counted(*count, *unit)),
            Figures::Missing => row.push("missing".to_owned()),
            Figures::NoValgrind => row.push("not measured: valgrind is not installed".to_owned()),
            Figures::Failed(error) => {
                row.push("failed".to_owned());
                failures += &format!("\n{} failed: {error:#}\n", entrant.label);
            }
        }
        row
    });
    let table = table(header, rows.collect());
    format!("\n### {} (`{}`)\n\n{table}{failures}", outcome.workload.title, outcome.workload.name)
}

/// Every goal beside its measurement.
pub fn goals(outcomes: &[Outcome]) -> String {
    let mut rows = Vec::new();
    for outcome in outcomes {
        for (entrant, figures) in outcome.entrants() {
            for &goal in &entrant.goals {
                let measured = outcome.measured(goal, figures);
                let (goal_text, figure) = match figures {
                    Figures::Count(count, unit) => (goal.to_string(), counted(*count, *unit)),
                    _ if outcome.workload.measure.is_count() => (goal.to_string(), String::new()),
                    _ => (
                        format!("{goal} {}", entrant.label),
                        measured.map_or(String::new(), |ratio| ratio.to_string()),
                    ),
                };
                let verdict = measured
                    .map_or("not measured".to_owned(), |measured| goal.judge(measured).to_string());
                rows.push(vec![outcome.workload.title.to_owned(), goal_text, figure, verdict]);
            }
        }
    }
    if rows.is_empty() {
        return String::new();
    }
    format!("\n### Goals\n\n{}", table(&["Workload", "Goal", "Measured", "Verdict"], rows))
}

/// This build's figures over those of the build whose examples are in `other`.
pub fn against(outcomes: &[Outcome], other: &Path) -> String {
    let mut rows = Vec::new();
    for outcome in outcomes {
        let name = outcome.workload.name;
        let subject = &outcome.workload.entrants[0];
        if !subject.program.is_example() {
            let reason = "not compared: runs inside the harness";
            rows.push(vec![name.to_owned(), subject.label.clone(), reason.to_owned()]);
        }
        for (entrant, ours, theirs) in outcome.counterparts() {
            let mut row = vec![name.to_owned(), entrant.label.clone()];
            let ratios = (ours.over(theirs, Sample::efficiency), ours.over(theirs, Sample::tail));
            match (ours, theirs, ratios) {
                (_, _, (Some(efficiency), Some(tail))) => {
                    row.extend([efficiency.to_string(), tail.to_string()])
                }
                (Figures::Count(ours, _), Figures::Count(theirs, _), _) => {
                    row.extend([String::new(), String::new(), format!("{:.3}", ours / theirs)])
                }
                _ => row.push("not measured".to_owned()),
            }
            rows.push(row);
        }
    }
    format!(
        "\n### This build over the other build\n\n\
         The other build is in {}.\n\
         This build is better where messages per CPU second are above 1, and where p99 or a count is below 1.\n\n{}",
        other.display(),
        table(&["Workload", "Server", "Messages per CPU second", "p99", "Count"], rows),
    )
}

fn counted(count: f64, unit: Unit) -> String {
    match unit {
        Unit::ResidentBytes => format!("{} resident bytes", grouped(count)),
        Unit::Instructions => format!("{} user-space instructions", grouped(count)),
        Unit::PauseMilliseconds => format!("{count:.1} ms at the longest"),
        Unit::Syscalls(Tool::Perf) => format!("{count:.3} system calls per message, by perf"),
        Unit::Syscalls(Tool::Strace) => {
            format!(
                "{count:.3} system calls per message, by strace, which flatters a server that batches"
            )
        }
    }
}

/// A rounded number with its thousands set off.
fn grouped(number: f64) -> String {
    match number.round() as i64 {
        whole @ ..1000 => whole.to_string(),
        whole => format!("{},{:03}", grouped((whole / 1000) as f64), whole % 1000),
    }
}

/// A row that is shorter than the header ends in empty cells.
fn table(header: &[&str], mut rows: Vec<Vec<String>>) -> String {
    rows.insert(0, header.iter().map(|&title| title.to_owned()).collect());
    rows.iter_mut().for_each(|row| row.resize(header.len(), String::new()));
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max);
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let line = |row: &Vec<String>| {
        let cells: Vec<_> =
            row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    rows.iter().map(line).collect()
}
