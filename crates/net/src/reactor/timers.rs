//! Runs all of a connection's deadlines and keyed timers on one loop timer.
//!
//! That timer is set again only when a deadline comes sooner than it. When it fires early, it finds
//! nothing due and is set for the rest, so activity costs no timer operation.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use handbell_core::Context;
use handbell_core::driver::{self, Key};

use super::call::run_event;
use super::callbacks::ConnEvent;
use super::entry::{Attempt, Timer};
use super::table::{ConnRef, Reactor, entry, mark_dirty};
use super::{open, receive};
use crate::conn::{Expiry, Phase};

/// The most keyed timers that one connection runs in one turn.
const KEYED_PER_TURN: usize = 256;

/// Starts the deadlines that were waiting for the flush, and makes sure that the timer fires no
/// later than the first.
pub(super) fn arm(cx: &mut Context, key: Key, flushed_at: &mut Option<Instant>) {
    let turn_began = cx.now();
    let state = &entry(cx, key).state;
    let is_timed = state.has_deadlines() || state.backlog() > 0 || !state.is_open();
    let now = if is_timed { *flushed_at.get_or_insert_with(|| cx.clock()) } else { turn_began };
    let entry = entry(cx, key);
    if !entry.state.start_deadlines(now) {
        return;
    }
    let Some(due) = entry.state.next_deadline() else { return };
    match entry.timer() {
        Timer::Judging => return,
        Timer::Set(set, _) if set <= due => return,
        Timer::Set(_, old) => cx.cancel(old),
        Timer::Unset => {}
    }
    // It is strictly later, so that a timeout of zero cannot keep a frozen clock's loop busy.
    let id = cx.run_at(due.max(turn_began + Duration::from_nanos(1)), move |cx| fire(cx, key));
    super::table::entry(cx, key).set_timer(Timer::Set(due, id));
}

fn fire(cx: &mut Context, key: Key) {
    let now = cx.now();
    let Some(fired) = mark_dirty(cx, key) else { return };
    fired.set_timer(Timer::Unset);
    if fired.state.tick(now) {
        fired.state.trim();
    }
    for _ in 0..KEYED_PER_TURN {
        let Some(timer) = entry(cx, key).state.take_due_timer(now) else { break };
        run_event(cx, key, ConnEvent::Timer(timer));
    }
    // The post goes behind all that other threads have sent, such as a hold's reply or the result
    // of a look-up, so that none of it is taken for missing.
    if entry(cx, key).state.next_peer_deadline().is_some_and(|due| due <= now)
        && cx.handle().queue_in_loop(move |cx| judge(cx, key, now)).is_ok()
    {
        entry(cx, key).set_timer(Timer::Judging);
    }
}

/// Acts on the deadlines that were due at `now`, after a look at what the peer has done meanwhile.
fn judge(cx: &mut Context, key: Key, now: Instant) {
    let Some(judged) = mark_dirty(cx, key) else { return };
    judged.set_timer(Timer::Unset);
    look_at_socket(cx, key);
    // The message that meets a protocol's deadline can lie behind more input than one read takes.
    receive::receive_waiting(cx, key, |state| state.is_input_overdue(now));
    // What a side of a relay has to send comes from the other side's socket.
    if entry(cx, key).state.is_relayed()
        && let Some(other) = (Reactor::of(cx).relay_hooks().other_side)(cx, key)
    {
        look_at_socket(cx, other);
    }
    let kernel = ConnRef { cx, key }.kernel_queues();
    while let Some(expiry) = entry(cx, key).state.expired(now, kernel) {
        match expiry {
            Expiry::Connect => open::end_attempt(cx, key, Attempt::TimedOut),
            Expiry::Protocol => run_event(cx, key, ConnEvent::Deadline),
            Expiry::Idle => run_event(cx, key, ConnEvent::Idle),
        }
    }
}

/// Does what an event would, since a busy loop may not have come to this socket's yet.
fn look_at_socket(cx: &mut Context, key: Key) {
    let conn = ConnRef { cx, key };
    let Some(socket) = conn.raw_socket() else { return };
    if conn.state().phase() == Phase::Connecting {
        if socket.peer_addr().is_ok() {
            open::end_attempt(cx, key, Attempt::Ended);
        }
    } else if !conn.state().is_handshaking() && !conn.state().wants_read() {
        // After both FINs the poller is silent, even about a reset.
        receive::check_for_error(cx, key);
    } else if !conn.state().is_handshaking() {
        receive::receive_now(cx, key);
    } else if driver::unread_bytes(socket.as_fd()).is_ok_and(|unread| unread > 0) {
        Reactor::of(cx).queue_handshake(key);
    }
}
