//! The format's reader, on seeded changes to a conversation.

use bytes::Bytes;

use super::format::{LateChange, MAX_DESCRIPTORS, Message, OfferedListener, SavedPartition};

fn conversation() -> Vec<Message> {
    let endpoint = Some("127.0.0.1:2007".into());
    let listener = OfferedListener { service: 1, endpoint, shared: false, file: None };
    let partition = SavedPartition { name: "red".into(), state: Bytes::from("score") };
    vec![
        Message::Offer { process: 7, connections: 2, listeners: vec![listener] },
        Message::State("#0".into(), Bytes::from("state")),
        Message::Partitions("rooms".into(), vec![partition]),
        Message::End,
        Message::CommitV1(vec![(0, LateChange::Stays), (1, LateChange::MoreOutput("x".into()))]),
    ]
}

fn frames() -> Vec<u8> {
    conversation().iter().flat_map(|it| it.to_frame(it.descriptors()).unwrap().to_vec()).collect()
}

/// Returns how many messages come before an error. Each must survive being written again.
fn check(mut data: &[u8]) -> usize {
    let mut messages = 0;
    while let Ok((message, descriptors)) = Message::read_frame(&mut data) {
        assert!(descriptors == message.descriptors() && descriptors <= MAX_DESCRIPTORS);
        let frame = message.to_frame(descriptors).unwrap();
        assert_eq!(Message::read_frame(&mut &frame[..]).unwrap(), (message, descriptors));
        messages += 1;
    }
    messages
}

#[test]
fn a_conversation_that_is_cut_short_loses_its_last_message() {
    let (frames, messages) = (frames(), conversation().len());
    assert_eq!(check(&frames), messages);
    (0..frames.len()).for_each(|len| assert!(check(&frames[..len]) < messages));
}

#[test]
fn changed_bytes_give_an_error_or_messages_that_can_be_written_again() {
    let (sample, mut random) = (frames(), fastrand::Rng::with_seed(2007));
    let mut outcomes = vec![0; conversation().len() + 1];
    for _ in 0..5000 {
        let mut frames = sample.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..frames.len());
            match random.u8(..4) {
                0 => frames[at] ^= 1 << random.u8(..8),
                1 => frames[at] = random.u8(..),
                2 => frames[at..].iter_mut().take(9).for_each(|byte| *byte = 0xff),
                _ => _ = frames.remove(at),
            }
        }
        let read = check(&frames).min(outcomes.len() - 1);
        outcomes[read] += 1;
    }
    assert!(!outcomes.contains(&0), "some message was never the one to fail: {outcomes:?}");
}
