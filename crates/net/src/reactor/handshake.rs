//! Shares out the loop's time among handshakes.
//!
//! One step of a handshake can take milliseconds. So a handshake with input joins a queue, and each
//! turn serves that queue for a short time only. Open connections never wait behind all of it.

use std::time::Duration;

use handbell_core::Context;
use handbell_core::driver::Key;

use super::table::{PRESENT, Reactor, entry, mark_dirty};
use super::{preamble, receive};
use crate::conn::Pause;

/// A turn begins no further step of a handshake after this long.
const TIME_PER_TURN: Duration = Duration::from_millis(2);

/// Acts on a change of transport: a preamble has ended, or a codec has started.
pub(super) fn change_transport(cx: &mut Context, key: Key) {
    if preamble::finish(cx, key) {
        return;
    }
    let state = &mut entry(cx, key).state;
    if state.unread_len() > 0 {
        // That input may be the costly first step of a handshake.
        Reactor::of(cx).queue_handshake(key);
    } else {
        state.resume(Pause::NEW_TRANSPORT);
    }
}

/// Gives a new transport the input that arrived before it started.
fn take_early_input(cx: &mut Context, key: Key) {
    let state = &mut mark_dirty(cx, key).expect(PRESENT).state;
    state.resume(Pause::NEW_TRANSPORT);
    if let Some(early) = state.take_input_as_wire() {
        receive::store_and_deliver(cx, key, early.bytes());
    }
}

pub(super) fn serve_queue(cx: &mut Context) {
    let until = cx.clock() + TIME_PER_TURN;
    while let Some(key) = Reactor::of(cx).handshakes.pop_front() {
        let Some(entry) = mark_dirty(cx, key) else { continue };
        entry.state.resume(Pause::HANDSHAKE_QUEUE);
        if !entry.state.is_paused(Pause::NEW_TRANSPORT) {
            receive::receive_now(cx, key);
        } else if !entry.is_reading_preamble() {
            take_early_input(cx, key);
        }
        if cx.clock() >= until {
            break;
        }
    }
}
