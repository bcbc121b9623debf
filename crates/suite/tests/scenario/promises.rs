//! What must be true of a connection once it is over, however its steps fell.

use handbell::{CloseKind, CloseReason};

use crate::journal::Journal;
use crate::peer::{End, Peer};
use crate::plan::Settings;

pub fn check(settings: &Settings, journal: &Journal, peer: &Peer) {
    let reason = journal.final_reason().expect("it is over");
    let story = format!("{reason:?}, the peer saw {:?}, {journal:?}", peer.end);
    assert!(journal.broken.is_empty(), "{:?}: {story}", journal.broken);

    for closes in &journal.closes {
        let [given] = &closes[..] else { panic!("not exactly one on_close: {story}") };
        let goes_on = matches!(given.kind(), CloseKind::HandedOver | CloseKind::Moved);
        let agrees = if goes_on { given.is_clean() } else { given.kind() == reason.kind() };
        assert!(agrees && is_true(given, settings, journal), "{given:?} is untrue: {story}");
    }
    assert!(is_true(&reason, settings, journal), "the handle's reason is untrue: {story}");

    let arrived = &peer.reader.counts;
    for (lane, count) in arrived {
        assert!(journal.sent.get(lane) >= Some(count), "lane {lane} has too much: {story}");
    }
    if peer.end == Some(End::Orderly) {
        let is_whole = |(lane, owed): (_, &u32)| arrived.get(lane).unwrap_or(&0) >= owed;
        let is_complete = peer.reader.is_between_records() && journal.owed.iter().all(is_whole);
        assert!(is_complete, "an orderly end after only {arrived:?}: {story}");
    }
    // A shutdown's deadline can close the socket over unread input, and the kernel then resets.
    let both_ended = matches!(reason.kind(), CloseKind::PeerClosed | CloseKind::Closed);
    if both_ended && !journal.has_cause(CloseKind::Shutdown) {
        assert!(peer.end != Some(End::Broken), "a clean close broke the stream: {story}");
    }
}

/// Whether something in the scenario explains `reason`.
fn is_true(reason: &CloseReason, settings: &Settings, journal: &Journal) -> bool {
    match reason.kind() {
        CloseKind::Idle => settings.idle.is_some(),
        CloseKind::WriteStalled => settings.write_stall.is_some(),
        CloseKind::HoldExpired => settings.hold.is_some() && journal.holds_taken > 0,
        CloseKind::LingerExpired => {
            journal.has_cause(CloseKind::Closed)
                && (settings.linger.is_some() || journal.has_cause(CloseKind::Shutdown))
        }
        CloseKind::OutputLimit => settings.max_output.is_some_and(|most| journal.weight > most),
        CloseKind::InputLimit => settings.max_input.is_some_and(|most| journal.peer_sent > most),
        CloseKind::BufferBudget => settings.budget.is_some(),
        kind => journal.has_cause(kind),
    }
}
