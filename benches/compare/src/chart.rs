//! Draws handbell's ratio to each peer as an SVG bar chart.

use crate::goal::Goal;
use crate::outcome::{Outcome, Sample};
use crate::stats::Estimate;
use crate::workloads::Measure;

// Mid-tones, which show on white and on near-black alike.
const INK: &str = "#768390";
const AHEAD: &str = "#3b8eda";
const BEHIND: &str = "#d9822b";

const WIDTH: f64 = 920.0;
const MARGIN: f64 = 12.0;
const TOP: f64 = 84.0;
const ROW: f64 = 20.0;
const GROUP_GAP: f64 = 10.0;
/// Where the bars start, and how far the longest may reach.
const LEFT: f64 = 460.0;
const SPAN: f64 = 400.0;

struct Bar<'a> {
    /// The workload's title, on its first bar.
    title: Option<&'a str>,
    peer: String,
    ratio: Estimate,
    goal: Option<f64>,
}

/// `note` goes under the heading.
pub fn draw(outcomes: &[Outcome], note: &str) -> String {
    let bars: Vec<_> = outcomes
        .iter()
        .filter(|outcome| outcome.workload.measure == Measure::Speed)
        .flat_map(bars)
        .collect();
    let most =
        bars.iter().map(|bar| bar.ratio.high.max(bar.goal.unwrap_or(0.0))).fold(1.0, f64::max);
    let step = (most / 4.0).ceil() / 2.0;
    let steps = (most / step).ceil();
    let x = |ratio: f64| LEFT + SPAN * ratio / (steps * step);

    let mut body = String::new();
    let mut y = TOP;
    for bar in &bars {
        if let Some(title) = bar.title {
            y += GROUP_GAP;
            body += &text(MARGIN, y, "font-weight='bold'", title);
        }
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
        &format!(
            "Above 1, handbell is ahead. Whiskers are 95% intervals, and diamonds are goals. {note}"
        ),
    );
    for ratio in (0..=steps as u32).map(|tick| f64::from(tick) * step) {
        frame += &line((x(ratio), TOP - 4.0), (x(ratio), y - GROUP_GAP), "stroke-opacity='0.25'");
        frame += &text(x(ratio), TOP - 14.0, "text-anchor='middle'", &format!("{ratio} ×"));
    }
    let parity = line((x(1.0), TOP - 4.0), (x(1.0), y - GROUP_GAP), "stroke-dasharray='3 3'");
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{y}' viewBox='0 0 {WIDTH} {y}' \
         font-family='sans-serif' font-size='12' fill='{INK}'>\n{frame}{body}{parity}</svg>\n"
    )
}

/// A bar for each peer that was measured. A peer with a goal for the rate is drawn by rate.
fn bars<'a>(outcome: &'a Outcome) -> Vec<Bar<'a>> {
    let mut title = Some(outcome.workload.title);
    let peers = outcome.entrants().filter(|(entrant, _)| entrant.program.is_peer());
    peers
        .filter_map(|(entrant, figures)| {
            let (figure, suffix, goal): (fn(&Sample) -> f64, _, _) = match entrant.goals.first() {
                Some(&Goal::Rate(least)) => (Sample::rate, ", by rate; busy-polling", Some(least)),
                Some(&Goal::Efficiency(least)) => (Sample::efficiency, "", Some(least)),
                _ => (Sample::efficiency, "", None),
            };
            let ratio = outcome.ratio(figures, figure)?;
            Some(Bar {
                title: title.take(),
                peer: format!("{}{suffix}", entrant.label),
                ratio,
                goal,
            })
        })
        .collect()
}

impl Bar<'_> {
    fn draw(&self, x: impl Fn(f64) -> f64, y: f64) -> String {
        let Estimate { median, low, high } = self.ratio;
        let colour = if median >= 1.0 { AHEAD } else { BEHIND };
        let mut svg = text(LEFT - 8.0, y, "text-anchor='end'", &self.peer);
        let (top, width) = (y - 7.0, x(median) - LEFT);
        svg += &format!(
            "<rect x='{LEFT}' y='{top}' width='{width:.1}' height='14' fill='{colour}' fill-opacity='0.6'/>\n"
        );
        svg += &line((x(low), y), (x(high), y), "stroke-width='2'");
        for end in [low, high] {
            svg += &line((x(end), y - 4.0), (x(end), y + 4.0), "");
        }
        if let Some(goal) = self.goal {
            svg += &format!(
                "<path d='M{:.1} {} l4 4 l-4 4 l-4 -4 z' fill='white' stroke='black'/>\n",
                x(goal),
                y - 4.0
            );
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
