//! Checks the stream that an `Output` gives, and the memory that it reports.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Copy,
    Lend,
    Share,
    Write,
    Receive,
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

    #[test]
    fn any_mix_of_pieces_and_short_writes_gives_the_same_stream(
        steps in prop::collection::vec(
            (prop::sample::select(&[Step::Copy, Step::Lend, Step::Share, Step::Write, Step::Receive]), 1..400usize),
            1..60,
        ),
    ) {
        let mut arena: Vec<u8> = (0..800u32).map(|n| (n % 251) as u8).collect();
        let (mut output, mut model) = (Output::default(), Vec::new());
        for (step, len) in steps {
            let before = output.len();
            match step {
                Step::Copy => output.push_copy(&arena[len..len * 2]),
                Step::Lend => output.push_lent(len..len * 2),
                Step::Share => output.push_shared(&Payload::copy_from(&arena[len..len * 2]), None),
                Step::Write => output.advance(model.drain(..len.min(model.len())).len()),
                Step::Receive => {
                    output.take_back_lent(&arena);
                    output.trim();
                    arena.rotate_left(len);
                }
            }
            if output.len() > before {
                model.extend_from_slice(&arena[len..len * 2]);
            }
            prop_assert_eq!(&output.slices(&arena).collect::<Vec<_>>().concat(), &model);
            prop_assert!(output.totals_are_right());
            prop_assert_eq!(output.len(), model.len() as u64);
            prop_assert_eq!(output.weight(), model.len() + (output.pieces.len() + usize::from(output.tail > 0)) * PIECE_OVERHEAD);
        }
    }
}

#[test]
fn a_payload_counts_in_full_until_its_unsent_part_is_copied() {
    let mut output = Output::default();
    output.push_payload(QueuedPayload::new(vec![7; 1_000_000].into(), None));
    output.advance(400_000);
    assert!(output.usage().own >= 1_000_000 && output.slack() == 0);
    output.advance(300_000);
    assert_eq!(output.slack(), 700_000);
    output.trim();
    assert!(output.usage().own < 301_000 && output.totals_are_right());
    assert_eq!(output.as_one_slice(&[]), Some(&[7; 300_000][..]));
}

#[test]
fn a_large_shared_payload_counts_once_and_only_while_it_is_queued() {
    let (ledger, payload) = (Ledger::default(), Payload::from(vec![0; 100_000]));
    let mut outputs = [(); 3].map(|()| Output::default());
    for output in &mut outputs {
        output.push_shared(&payload, Some(&ledger));
        assert_eq!((ledger.total(), output.usage().shared), (100_000, 100_000));
    }
    for (output, left) in outputs.iter_mut().zip([100_000, 100_000, 0]) {
        output.advance(100_000);
        assert_eq!(ledger.total(), left);
    }
}
