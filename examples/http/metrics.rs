//! The loops' statistics, in Prometheus's text format.

use handbell::{LoopHandle, Stats};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Figure = fn(&Stats) -> f64;

/// A name that ends in `_total` is a counter, and any other a gauge.
const METRICS: &[(&str, &str, Figure)] = &[
    ("connections_open", "Connections that are open.", |stats| stats.open() as f64),
    ("connections_accepted_total", "Connections accepted.", |stats| stats.accepted() as f64),
    ("connections_refused_total", "Connections turned away.", |stats| stats.refused() as f64),
    ("received_bytes_total", "Bytes read from sockets.", |stats| stats.bytes_received() as f64),
    ("sent_bytes_total", "Bytes written to sockets.", |stats| stats.bytes_sent() as f64),
    ("queued_output_bytes", "Output that waits for the kernel.", |stats| {
        stats.queued_bytes() as f64
    }),
    ("turns_total", "Turns of the event loop.", |stats| stats.turns() as f64),
    ("panics_total", "Panics caught in callbacks.", |stats| stats.panics() as f64),
    ("longest_turn_seconds", "The longest turn so far.", |stats| {
        stats.longest_turn().as_secs_f64()
    }),
];

fn heading(name: &str, help: &str) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    format!("# HELP handbell_{name} {help}\n# TYPE handbell_{name} {kind}\n")
}

pub fn render(loops: &[LoopHandle]) -> String {
    let all: Vec<_> = loops.iter().map(Stats::of).enumerate().collect();
    let mut text = String::new();
    for (name, help, figure) in METRICS {
        text += &heading(name, help);
        for (number, stats) in &all {
            text += &format!("handbell_{name}{{loop=\"{number}\"}} {}\n", figure(stats));
        }
    }
    text += &heading("closes_total", "Connections that have ended, by reason.");
    for (number, stats) in &all {
        for (kind, count) in stats.closes() {
            text += &format!(
                "handbell_closes_total{{loop=\"{number}\",reason=\"{}\"}} {count}\n",
                kind.name()
            );
        }
    }
    text
}
