//! `/status`: the last minutes of a server's figures, and what its loops are doing now. Only the page reads it.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use handbell_core::{Context, LoopHandle, LoopState};
use handbell_net::{Activity, CloseKind, CloseReason, Stats, TcpServer};
use serde_json::{Value, json};

const INTERVAL: Duration = Duration::from_secs(1);
const SAMPLES_KEPT: usize = 300;
/// A turn that has run for this long is shown as blocking its loop.
const BLOCKED: Duration = Duration::from_millis(100);

struct Sample {
    at: SystemTime,
    buffered: usize,
    /// Each loop's number, its figures, and the time in its present turn, which those do not have yet.
    loops: Vec<(u32, Stats, Duration)>,
}

pub(crate) struct History {
    server: TcpServer,
    samples: VecDeque<Sample>,
}

fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

impl History {
    pub fn start(cx: &mut Context, key: &LoopState<Self>, server: &TcpServer) -> Self {
        let key = key.clone();
        cx.run_every(INTERVAL, move |cx| key.with(cx, |history, _| history.take_sample()));
        let mut history = Self { server: server.clone(), samples: VecDeque::new() };
        history.take_sample();
        history
    }

    fn take_sample(&mut self) {
        let read = |it: &LoopHandle| {
            (it.number(), Stats::of(it), Activity::of(it).time_in_turn.unwrap_or_default())
        };
        let loops = self.server.all_loops().iter().map(read).collect();
        if self.samples.len() == SAMPLES_KEPT {
            self.samples.pop_front();
        }
        self.samples.push_back(Sample {
            at: SystemTime::now(),
            buffered: self.server.buffered_bytes(),
            loops,
        });
    }

    /// `query` may have `since=`, with the time of the last point that the page has.
    pub fn status(&self, query: &str) -> Value {
        let since = query.strip_prefix("since=").and_then(|it| it.parse().ok()).unwrap_or(0);
        let pairs = self.samples.iter().zip(self.samples.iter().skip(1));
        let points: Vec<_> = pairs
            .filter(|(_, after)| milliseconds(after.at) > since)
            .map(|(a, b)| point(a, b))
            .collect();

        let (mut loops, mut slow_turns, mut closes) = (Vec::new(), Vec::new(), Vec::new());
        for (number, activity) in
            self.server.all_loops().iter().map(|it| (it.number(), Activity::of(it)))
        {
            let blocked = activity.time_in_turn.filter(|&time| time >= BLOCKED).map(|time| {
                let callback = activity.callback.map(|it| format!("{} of {}", it.name, it.handler));
                json!({ "seconds": time.as_secs_f64(), "callback": callback })
            });
            loops.push(json!({ "loop": number, "blocked": blocked }));
            slow_turns.extend(activity.slow_turns.into_iter().map(|turn| {
                let (at, seconds) = (milliseconds(turn.at), turn.took.as_secs_f64());
                json!({ "at": at, "loop": number, "seconds": seconds, "callback": turn.culprit })
            }));
            closes.extend(activity.closes.into_iter().map(|close| {
                json!({
                    "at": milliseconds(close.at),
                    "loop": number,
                    "peer": close.peer.to_string(),
                    "handler": close.handler,
                    "reason": describe(&close.reason),
                    "clean": close.reason.is_clean(),
                })
            }));
        }
        for list in [&mut slow_turns, &mut closes] {
            list.sort_by_key(|item| Reverse(item["at"].as_u64()));
        }

        json!({
            "process": std::process::id(),
            "addresses": Vec::from_iter(self.server.local_addrs().iter().map(ToString::to_string)),
            "shutting_down": self.server.is_shutting_down(),
            "budget": self.server.buffer_budget(),
            "points": points,
            "loops": loops,
            "slow_turns": slow_turns,
            "closes": closes,
        })
    }
}

/// The error of a handler or a protocol may quote what the client sent, so it is left out.
fn describe(reason: &CloseReason) -> String {
    match reason.kind() {
        CloseKind::Io | CloseKind::Tls => reason.to_string(),
        kind => CloseReason::new(kind).to_string(),
    }
}

/// What happened between two samples.
fn point(before: &Sample, after: &Sample) -> Value {
    let seconds = after.at.duration_since(before.at).unwrap_or(INTERVAL).as_secs_f64().max(1e-3);
    let loops = after.loops.iter().filter_map(|(number, now, in_turn)| {
        let (_, then, was_in_turn) = before.loops.iter().find(|it| it.0 == *number)?;
        let busy = (now.busy_time() + *in_turn).saturating_sub(then.busy_time() + *was_in_turn);
        let rate =
            |figure: fn(&Stats) -> u64| ((figure(now) - figure(then)) as f64 / seconds).round();
        Some(json!({
            "loop": number,
            "load": (busy.as_secs_f64() / seconds).min(1.0),
            "open": now.open(),
            "accepted": rate(Stats::accepted),
            "received": rate(Stats::bytes_received),
            "sent": rate(Stats::bytes_sent),
            "turn": slowest_percent(then, now).max(*in_turn).as_secs_f64(),
        }))
    });
    json!({ "at": milliseconds(after.at), "buffered": after.buffered, "loops": Vec::from_iter(loops) })
}

/// The bound that 99% of the turns between `then` and `now` stayed below.
fn slowest_percent(then: &Stats, now: &Stats) -> Duration {
    let buckets: Vec<_> = now
        .turn_times()
        .zip(then.turn_times())
        .map(|((bound, now), (_, then))| (bound, now - then))
        .collect();
    let total: u64 = buckets.iter().map(|(_, count)| count).sum();
    let (mut left, mut reached) = (total - total / 100, Duration::ZERO);
    for (bound, count) in buckets {
        if left == 0 {
            break;
        }
        left = left.saturating_sub(count);
        reached = if bound == Duration::MAX { 2 * reached } else { bound };
    }
    reached
}
