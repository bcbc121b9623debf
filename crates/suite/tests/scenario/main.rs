//! Mixes the framework's features at random on real sockets, and checks its promises.
//!
//! A seed gives a `plan`, which `run` carries out with a `peer` and a chain of `handler`s for each
//! connection. They write what they do and see in a `journal`, which `promises` then judges.
//!
//! To add a feature, give it a setting or a step in `plan`, carry that out in `run` or `handler`,
//! and say in `promises` which close reasons it explains. A new layer on the wire goes in `peer`.
//!
//! The same seed also runs `protocols`, in which HTTP, WebSocket and STARTTLS clients talk through
//! deploys. No seed may leave a descriptor open, and resident memory must stay level.
//!
//! `SCENARIO_SECONDS=N` runs fresh seeds for that long. `SCENARIO_SEED=N` replays one seed, and with
//! both it is replayed for that long, since a seed fixes the steps but not the threads' timing.

mod handler;
mod journal;
mod peer;
mod plan;
mod promises;
mod protocols;
mod relay;
mod restored;
mod run;
mod tasks;
mod wire;

use std::time::{Duration, Instant};
use std::{env, panic};

use handbell::Backend;
use plan::Plan;
use suite::{MIB, Usage};

/// How many seeds an ordinary run takes.
const SEEDS: u64 = 120;

/// Seeds with rare cases in a restart: a half-closed relay that finishes, a connection that pauses after it
/// has followed, and a send to a half-closed TLS connection.
const FINDINGS: [u64; 3] =
    [17_044_344_631_053_411_757, 10_546_528_522_388_218_239, 2_795_609_363_448_894_401];
/// How much more may be resident after any seed than after the first few.
const MOST_GROWTH: usize = 96 * MIB;

/// Fails if the process holds more than it did at `baseline`, although all its servers have gone.
fn assert_nothing_leaks(baseline: Usage) {
    let usage = suite::child::usage;
    suite::wait_until("the descriptors are closed", || usage().descriptors <= baseline.descriptors);
    let growth = usage().anonymous.saturating_sub(baseline.anonymous);
    assert!(growth < MOST_GROWTH, "resident memory has grown by {} MiB", growth / MIB);
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

fn seeds() -> Box<dyn Iterator<Item = u64>> {
    match (setting("SCENARIO_SEED"), setting("SCENARIO_SECONDS")) {
        (None, None) => Box::new((0..SEEDS).chain(FINDINGS)),
        (Some(seed), None) => Box::new([seed].into_iter()),
        (seed, Some(seconds)) => {
            let end = Instant::now() + Duration::from_secs(seconds);
            let next = move || seed.unwrap_or_else(|| fastrand::u64(..));
            Box::new(std::iter::repeat_with(next).take_while(move |_| Instant::now() < end))
        }
    }
}

#[test]
fn the_promises_hold_when_features_meet() {
    let has_uring = suite::allows(Backend::Uring);
    let (mut passed, mut published) = (0, 0);
    let mut baseline = cfg!(target_os = "linux").then(suite::child::usage);
    for seed in seeds() {
        let plan = Plan::new(seed);
        if plan.settings.backend == Backend::Uring && !has_uring {
            continue;
        }
        let run = || {
            let published = run::run(&plan);
            protocols::run(seed, plan.settings.backend);
            baseline.inspect(|&baseline| assert_nothing_leaks(baseline));
            published
        };
        published += panic::catch_unwind(run).unwrap_or_else(|_| {
            panic!("{plan}\nSCENARIO_SEED={seed} failed, after {passed} seeds had passed")
        });
        passed += 1;
        if let Some(baseline) = baseline.as_mut().filter(|_| passed == 10) {
            baseline.anonymous = suite::child::usage().anonymous;
        }
    }
    assert!(published > 0 || setting("SCENARIO_SEED").is_some(), "no topic delivered anything");
    println!("{passed} seeds passed, and {:?} connections moved in restarts", restored::COUNT);
}
