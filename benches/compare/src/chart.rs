//! Draws handbell's ratio to the best peer of a few workloads, as an SVG bar chart.

use crate::outcome::{Outcome, Sample};
use crate::stats::Estimate;

/// The workloads that the chart shows, one for each kind of job, and how their peer's label starts.
/// Where a peer has two configurations, the chart has the better one.
const SHOWN: [(&str, &str); 10] = [
    ("echo-1", "tokio"),
    ("echo", "tokio"),
    ("connect", "tokio"),
    ("two", "tokio"),
    ("two-connect", "tokio"),
    ("http", "hyper"),
    ("ws", "fastwebsockets"),
    ("get", "redis-server"),
    ("file-1k", "nginx"),
    ("proxy-16k", "HAProxy"),
];

// Mid-tones, which show on white and on near-black alike.
const INK: &str = "#768390";
const AHEAD: &str = "#3b8eda";
const BEHIND: &str = "#d9822b";

const WIDTH: f64 = 760.0;
const MARGIN: f64 = 12.0;
const TOP: f64 = 88.0;
const ROW: f64 = 28.0;
/// Where the bars start, and how far the longest may reach.
const LEFT: f64 = 360.0;
const SPAN: f64 = 340.0;

struct Bar {
    title: &'static str,
    peer: &'static str,
    ratio: Estimate,
}

/// `note` goes under the heading.
pub fn draw(outcomes: &[Outcome], note: &str) -> String {
    let bars: Vec<_> = SHOWN.iter().filter_map(|&shown| Bar::find(outcomes, shown)).collect();
    let most = bars.iter().map(|bar| bar.ratio.high).fold(1.0, f64::max);
    let step = (most / 4.0).ceil() / 2.0;
    let steps = (most / step).ceil();
    let x = |ratio: f64| LEFT + SPAN * ratio / (steps * step);

    let mut body = String::new();
    let mut y = TOP;
    for bar in &bars {
        body += &bar.draw(x, y);
        y += ROW;
    }

    let mut frame = text(
        MARGIN,
        20.0,
        "font-weight='bold' font-size='15'",
        "handbell's messages per second of server CPU, as a multiple of each peer's",
    );
    frame += &text(
        MARGIN,
        40.0,
        "",
        &format!("Above 1, handbell is ahead. Whiskers are 95% intervals. {note}"),
    );
    for ratio in (0..=steps as u32).map(|tick| f64::from(tick) * step) {
        frame += &line((x(ratio), TOP - 14.0), (x(ratio), y - 14.0), "stroke-opacity='0.25'");
        frame += &text(x(ratio), TOP - 24.0, "text-anchor='middle'", &format!("{ratio} ×"));
    }
    let parity = line((x(1.0), TOP - 14.0), (x(1.0), y - 14.0), "stroke-dasharray='3 3'");
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{y}' viewBox='0 0 {WIDTH} {y}' \
         font-family='sans-serif' font-size='13' fill='{INK}'>\n{frame}{body}{parity}</svg>\n"
    )
}

impl Bar {
    /// The bar of this workload and peer, if both were measured.
    fn find(outcomes: &[Outcome], (name, peer): (&str, &'static str)) -> Option<Self> {
        let outcome = outcomes.iter().find(|outcome| outcome.workload.name == name)?;
        let ratio = (outcome.entrants())
            .filter(|(entrant, _)| entrant.label.starts_with(peer))
            .filter_map(|(_, figures)| outcome.ratio(figures, Sample::efficiency))
            .min_by(|a, b| a.median.total_cmp(&b.median))?;
        Some(Self { title: outcome.workload.title, peer, ratio })
    }

    fn draw(&self, x: impl Fn(f64) -> f64, y: f64) -> String {
        let Estimate { median, low, high } = self.ratio;
        let colour = if median >= 1.0 { AHEAD } else { BEHIND };
        let mut svg = text(MARGIN, y, "font-weight='bold'", self.title);
        svg += &text(LEFT - 8.0, y, "text-anchor='end'", self.peer);
        let (top, width) = (y - 9.0, x(median) - LEFT);
        svg += &format!(
            "<rect x='{LEFT}' y='{top}' width='{width:.1}' height='18' fill='{colour}' fill-opacity='0.6'/>\n"
        );
        svg += &line((x(low), y), (x(high), y), "stroke-width='2'");
        for end in [low, high] {
            svg += &line((x(end), y - 4.0), (x(end), y + 4.0), "");
        }
        svg + &text(
            WIDTH - MARGIN,
            y,
            "text-anchor='end' font-weight='bold'",
            &format!("{median:.2}"),
        )
    }
}

/// Text whose middle is at height `y`.
fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x='{x:.1}' y='{:.1}' {attributes}>{content}</text>\n", y + 4.0)
}

fn line((x1, y1): (f64, f64), (x2, y2): (f64, f64), attributes: &str) -> String {
    format!(
        "<line x1='{x1:.1}' y1='{y1:.1}' x2='{x2:.1}' y2='{y2:.1}' stroke='{INK}' {attributes}/>\n"
    )
}
