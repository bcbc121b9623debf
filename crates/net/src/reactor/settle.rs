//! The second half of the flush: runs the callbacks that a connection is owed, and then makes its
//! socket, its timer and its share of the budget agree with its state.

use std::net::Shutdown;
use std::time::Instant;

use handbell_core::Context;
use handbell_core::driver::{Key, Ready};

use super::call::{self, Call};
use super::callbacks::ConnEvent;
use super::table::{PRESENT, Reactor, entry};
use super::{attach, encode, hand_over, handshake, memory, receive, throttle, timers, write};
use crate::conn::{Direction, Event, Round};
use crate::{CloseKind, CloseReason};

/// Settles the `index`th dirty connection. `flushed_at` is the time at which this turn's writes
/// were done, once any connection has asked for it.
#[inline(always)]
pub(super) fn settle(cx: &mut Context, index: usize, flushed_at: &mut Option<Instant>) {
    let now = cx.now();
    let (reactor, io) = Reactor::with_io(cx);
    let key = reactor.table.dirty[index];
    let Some(mut entry) = reactor.table.entries.get_mut(key) else { return };
    entry.set_dirty(false);
    let is_steady = entry.state.is_steady()
        && !memory::has_something_to_report(entry)
        && (entry.transport.is_plain() || !entry.transport.can_encode(None))
        && entry.socket.is_some_and(|socket| io.interest(socket) == Some(Ready::READ));
    if !is_steady {
        return settle_in_full(cx, key, flushed_at);
    }
    if entry.state.has_deadlines() {
        timers::arm(cx, key, flushed_at);
        entry = super::table::entry(cx, key);
    } else {
        entry.state.note_time(now);
    }
    // Whatever this callback changes marks the connection dirty, for the next turn to act on.
    if entry.state.take_write_complete()
        && let Some(call) = Call::begin(entry)
    {
        call.run(cx, (key, "on_write_complete"), |handler, cx| handler.on_write_complete(cx, key));
    }
}

#[inline(never)]
fn settle_in_full(cx: &mut Context, key: Key, flushed_at: &mut Option<Instant>) {
    if entry(cx, key).state.is_throttled(Direction::Write) {
        throttle::write(cx, key);
    }
    let mut round = Round::default();
    loop {
        // An event may have taken the connection to another loop.
        let Some(entry) = Reactor::of(cx).table.entries.get_mut(key) else { return };
        let Some(event) = entry.state.poll_event(&mut round) else { break };
        run_event(cx, key, event);
    }
    if entry(cx, key).state.wants_last_read() {
        receive::receive_now(cx, key);
    }

    let (reactor, io) = Reactor::with_io(cx);
    let entry = reactor.table.entries.get_mut(key).expect(PRESENT);
    encode::seal_if_ready(entry, &mut reactor.outputs);
    let send_fin = entry.state.advance();
    if let Some(socket) = entry.socket.filter(|_| !entry.state.is_closed()) {
        if send_fin {
            // After a reset this fails, and the next read says so.
            let _ = io.sockets()[socket].shutdown(Shutdown::Write);
        }
        if let Err(error) = io.watch(socket, entry.state.interest()) {
            entry.state.fail(CloseReason::because(CloseKind::Io, error));
        }
    }
    if entry.state.is_closed() {
        return attach::close(cx, key);
    }
    let uses_memory = memory::has_something_to_report(entry);
    if write::has_more_to_write(entry) {
        reactor.table.mark_dirty(key);
    }
    if uses_memory {
        memory::charge_after_flush(cx, key);
    }
    timers::arm(cx, key, flushed_at);
}

fn run_event(cx: &mut Context, key: Key, event: Event) {
    // This does not mark the connection dirty, since the rest of `settle_in_full` acts on the outcome.
    let mut run = |event| {
        if let Some(call) = Call::begin(entry(cx, key)) {
            call.run_event(cx, key, event);
        }
    };
    match event {
        Event::HighWater => run(ConnEvent::HighWater),
        Event::WriteComplete => run(ConnEvent::WriteComplete),
        Event::Shutdown => run(ConnEvent::Shutdown),
        Event::PeerEnded => run(ConnEvent::PeerEnd),
        Event::CloseRequest => run(ConnEvent::CloseRequest),
        Event::NewTransport => handshake::change_transport(cx, key),
        Event::HandOver => hand_over::run(cx, key),
        Event::Input => receive::deliver_stored(cx, key),
        Event::Eof => receive::deliver_eof(cx, key),
        Event::Closing => {
            call::run_on_closing(cx, key);
            hand_over::call_off_move(cx, key);
        }
    }
}
