//! `Metrics`: figures in Prometheus's text format.

use std::fmt::{self, Display, Write};
use std::time::Duration;

use handbell_http::Reply;
use handbell_net::{Activity, Stats, TcpServer};

type Figure = fn(&Stats) -> f64;

const GAUGES: [(&str, &str, Figure); 2] = [
    ("connections_open", "Connections that are open.", |it| it.open() as f64),
    ("queued_output_bytes", "Output that waits for the kernel.", |it| it.queued_bytes() as f64),
];

const COUNTERS: [(&str, &str, Figure); 7] = [
    ("connections_accepted_total", "Connections accepted.", |it| it.accepted() as f64),
    ("connections_refused_total", "Connections turned away.", |it| it.refused() as f64),
    ("received_bytes_total", "Bytes read from sockets.", |it| it.bytes_received() as f64),
    ("sent_bytes_total", "Bytes written to sockets.", |it| it.bytes_sent() as f64),
    ("turns_total", "Turns of the event loop.", |it| it.turns() as f64),
    ("panics_total", "Panics caught in callbacks.", |it| it.panics() as f64),
    ("busy_seconds_total", "Time spent in turns, and not waiting.", |it| {
        it.busy_time().as_secs_f64()
    }),
];

/// A page of metrics, which displays in Prometheus's text format. An [`Inspector`](crate::Inspector) serves
/// one, and so can any route.
///
/// ```
/// use handbell::inspect::Metrics;
///
/// let mut metrics = Metrics::default();
/// metrics.gauge("chat_rooms", "Rooms that have a member.", 3.0);
/// assert!(metrics.to_string().ends_with("chat_rooms 3\n"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Metrics(String);

impl Metrics {
    /// The figures of `server` and of each of its loops. Their names begin with `handbell_`, and the label
    /// `loop` is a loop's [number](handbell_core::LoopHandle::number).
    #[must_use]
    pub fn of(server: &TcpServer) -> Self {
        let (mut page, loops) = (Self::default(), server.all_loops());
        let all: Vec<_> = loops.iter().map(|it| (it.number(), Stats::of(it))).collect();
        for (kind, figures) in [("gauge", &GAUGES[..]), ("counter", &COUNTERS)] {
            for (name, help, figure) in figures {
                page.heading(&format!("handbell_{name}"), help, kind);
                for (number, stats) in &all {
                    page.line(format_args!("handbell_{name}{{loop=\"{number}\"}}"), figure(stats));
                }
            }
        }

        page.heading("handbell_closes_total", "Connections that have ended, by reason.", "counter");
        for (number, stats) in &all {
            for (reason, count) in stats.closes().map(|(kind, count)| (kind.name(), count)) {
                page.line(
                    format_args!("handbell_closes_total{{loop=\"{number}\",reason=\"{reason}\"}}"),
                    count,
                );
            }
        }

        page.heading(
            "handbell_turn_seconds",
            "The time of each turn that did some work.",
            "histogram",
        );
        for (number, stats) in &all {
            page.add_turn_times(*number, stats);
        }

        page.heading(
            "handbell_current_turn_seconds",
            "For how long the present turn has run.",
            "gauge",
        );
        for it in &loops {
            let (number, time) = (it.number(), Activity::of(it).time_in_turn.unwrap_or_default());
            page.line(
                format_args!("handbell_current_turn_seconds{{loop=\"{number}\"}}"),
                time.as_secs_f64(),
            );
        }

        let (buffered, budget) = (server.buffered_bytes() as f64, server.buffer_budget() as f64);
        page.gauge(
            "handbell_buffered_bytes",
            "Memory that counts against the buffer budget.",
            buffered,
        );
        page.gauge("handbell_buffer_budget_bytes", "The buffer budget.", budget);
        page
    }

    fn add_turn_times(&mut self, number: u32, stats: &Stats) {
        let mut total = 0;
        for (bound, count) in stats.turn_times() {
            total += count;
            let bound = if bound == Duration::MAX {
                "+Inf".into()
            } else {
                bound.as_secs_f64().to_string()
            };
            self.line(
                format_args!("handbell_turn_seconds_bucket{{loop=\"{number}\",le=\"{bound}\"}}"),
                total,
            );
        }
        self.line(
            format_args!("handbell_turn_seconds_sum{{loop=\"{number}\"}}"),
            stats.busy_time().as_secs_f64(),
        );
        self.line(format_args!("handbell_turn_seconds_count{{loop=\"{number}\"}}"), total);
    }

    /// Adds a figure that only rises. By convention its name ends in `_total`. A character that a name cannot
    /// have becomes `_`.
    pub fn counter(&mut self, name: &str, help: &str, value: f64) {
        self.add(name, help, "counter", value);
    }

    /// Adds a figure that rises and falls.
    pub fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.add(name, help, "gauge", value);
    }

    /// Adds text that is in Prometheus's format already, as from a metrics library.
    pub fn append(&mut self, text: &str) {
        self.0.extend(text.lines().flat_map(|line| [line, "\n"]));
    }

    /// Answers a request with this page.
    pub fn send(self, reply: Reply) {
        reply.header("Content-Type", "text/plain; version=0.0.4; charset=utf-8").payload(self.0);
    }

    fn add(&mut self, name: &str, help: &str, kind: &str, value: f64) {
        let mut name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if !name.starts_with(|c: char| !c.is_ascii_digit()) {
            name.insert(0, '_');
        }
        self.heading(&name, &help.replace('\\', "\\\\").replace('\n', "\\n"), kind);
        self.line(name, value);
    }

    fn heading(&mut self, name: &str, help: &str, kind: &str) {
        self.line(format_args!("# HELP {name}"), help);
        self.line(format_args!("# TYPE {name}"), kind);
    }

    fn line(&mut self, series: impl Display, value: impl Display) {
        writeln!(self.0, "{series} {value}").expect("a string takes every write");
    }
}

impl Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
