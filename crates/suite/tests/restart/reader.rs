//! The fuzz target's check of the format's reader, on seeded changes to the recorded sample.

#[path = "../../../fuzz/src/restart.rs"]
mod target;

use crate::relay::GREETING;
use crate::sample::recorded;

/// `Offer`, `State`, `Partitions`, `Connections`, `End` and `Commit`.
const MESSAGES: usize = 6;

#[test]
fn a_conversation_that_is_cut_short_loses_its_last_message() {
    let frames = &recorded()[GREETING.len()..];
    assert_eq!(target::check(frames), MESSAGES);
    (0..frames.len()).for_each(|len| assert!(target::check(&frames[..len]) < MESSAGES));
}

#[test]
fn changed_bytes_give_an_error_or_messages_that_can_be_written_again() {
    let (sample, mut random) = (recorded(), fastrand::Rng::with_seed(2007));
    let mut outcomes = [0; MESSAGES + 1];
    for _ in 0..5000 {
        let mut frames = sample[GREETING.len()..].to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..frames.len());
            match random.u8(..4) {
                0 => frames[at] ^= 1 << random.u8(..8),
                1 => frames[at] = random.u8(..),
                2 => frames[at..].iter_mut().take(9).for_each(|byte| *byte = 0xff),
                _ => _ = frames.remove(at),
            }
        }
        outcomes[target::check(&frames).min(MESSAGES)] += 1;
    }
    assert!(!outcomes.contains(&0), "some message was never the one to fail: {outcomes:?}");
}
