//! After the flush: delivers what it caused, and makes true what the callbacks asked for.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{io, mem};

use handbell_core::Context;
use handbell_core::driver::{self, Key};

use super::call::{call, greet, say_goodbye};
use super::state::{Conn, Exit, Flags, Inbound, Outbound, Phase, Redeliver};
use super::table::Table;
use super::{TcpConnection, budget, deadlines, read};
use crate::{CloseKind, CloseReason};

pub(super) fn settle(cx: &mut Context, key: Key) {
    let now = cx.now();
    let Some(entry) = Table::of(cx).conns.get_mut(key) else { return };
    entry.flags.set(Flags::LISTED, false);
    if entry.flags.set(Flags::WROTE, false) {
        entry.note_progress(now);
    }
    let switching = entry.flags.has(Flags::SWITCHING);

    let conn = &mut TcpConnection { cx, key };
    if switching {
        switch(conn);
    }
    report_output(conn);
    read::deliver_unread(conn);
    if conn.view().inbound == Inbound::Ending {
        read::deliver_end(conn);
    }

    let (table, io) = driver::get_mut::<Table>(cx);
    let entry = table.conns.get_mut(key).expect("only `finish` removes a connection");
    advance(entry, now);
    if let Some(socket) = &entry.socket
        && let interest = entry.interest()
        && interest != entry.watched
        && !entry.is_closed()
    {
        match io.watch(socket.as_fd(), key, entry.watched, interest) {
            Ok(()) => entry.watched = interest,
            Err(error) => entry.fail(CloseReason::because(CloseKind::Io, error)),
        }
    }
    if entry.is_closed() {
        return finish(cx, key);
    }

    // Most turns of most connections leave nothing to wait for.
    let plain =
        entry.extra.is_none() && entry.secure.is_none() && entry.limits.idle_timeout.is_none();
    // Output, not backlog: a connection that was settled before this one may have sent to it.
    if !plain || entry.has_output() || entry.backlog + entry.charged + entry.unread_len() > 0 {
        if has_more_to_write(entry) {
            table.touch(key);
        }
        let conn = &mut TcpConnection { cx, key };
        conn.entry_untouched().publish();
        deadlines::arm(conn);
        budget::charge(conn);
    }
}

/// Runs `on_high_water` and `on_write_complete`.
#[inline]
fn report_output(conn: &mut TcpConnection) {
    let entry = conn.entry_untouched();
    let was_above = entry.flags.has(Flags::ABOVE_MARK);
    let above = entry.backlog > entry.limits.high_water / if was_above { 2 } else { 1 };
    if entry.phase == Phase::Open {
        entry.flags.set(Flags::ABOVE_MARK, above);
    }
    // First, or a producer that refills from `on_write_complete` would keep this input waiting.
    if entry.redeliver == Redeliver::AfterDrain {
        read::deliver_unread(conn);
    }
    let entry = conn.entry_untouched();
    if above && !was_above {
        call(conn.cx, conn.key, |handler, conn| handler.on_high_water(conn, &mut ()));
    } else if !entry.has_output()
        && entry.flags.set(Flags::DRAINING, false)
        && entry.outbound != Outbound::Broken
    {
        call(conn.cx, conn.key, |handler, conn| handler.on_write_complete(conn, &mut ()));
    }
}

/// Lets a new handler, or TLS, take over from the input that is unread.
#[cold]
fn switch(conn: &mut TcpConnection) {
    let entry = conn.entry_untouched();
    entry.flags.set(Flags::SWITCHING, false);
    if entry.secure.as_mut().is_some_and(|secure| secure.take_start()) {
        let early = entry.input.take().unwrap_or_default();
        // The old handler must not see what this decrypts, if there is a new one.
        let handing_over = !entry.extra().successors.is_empty();
        entry.flags.set(Flags::SWITCHING, handing_over);
        read::take_in_secure(conn, &early.bytes);
        conn.entry();
        return;
    }
    if entry.phase > Phase::Open || entry.extra().successors.is_empty() {
        return;
    }
    let successor = entry.extra().successors.remove(0);
    let old = entry.handler.replace(successor);
    say_goodbye(conn, old, &CloseReason::new(CloseKind::HandedOver));

    let entry = conn.entry();
    let more = !entry.extra().successors.is_empty();
    entry.flags.set(Flags::SWITCHING, more);
    entry.flags.set(Flags::PAUSED, false);
    entry.extra().deadlines.cancel_keyed();
    entry.redeliver = Redeliver::Now;
    if entry.inbound == Inbound::Ended {
        entry.inbound = Inbound::Ending;
    }
    greet(conn.cx, conn.key);
}

/// Sends FIN when it is due, and ends a connection that has nothing left to do.
#[inline]
fn advance(conn: &mut Conn, now: Instant) {
    if conn.phase == Phase::Closing {
        conn.input = None;
    }
    if conn.outbound < Outbound::Ending || conn.is_closed() {
        return;
    }
    let flushed = !conn.has_output() && conn.secure.as_ref().is_none_or(|s| s.has_finished());
    if conn.outbound == Outbound::Ending && flushed && conn.phase >= Phase::Open {
        conn.outbound = Outbound::Ended;
        conn.note_progress(now);
        // If the peer has ended too, closing the socket says the same. After a reset this fails,
        // and the next read says so.
        if let Some(socket) = conn.socket.as_ref().filter(|_| conn.inbound != Inbound::Ended) {
            let _ = socket.shutdown(Shutdown::Write);
        }
    }
    let input_is_over = conn.inbound == Inbound::Ended;
    match conn.outbound {
        Outbound::Ended if input_is_over => {
            conn.close(CloseReason::new(CloseKind::PeerClosed));
            conn.phase = Phase::Closed(Exit::Orderly);
        }
        Outbound::Broken
            if input_is_over || conn.phase > Phase::Open || conn.flags.has(Flags::PAUSED) =>
        {
            conn.phase = Phase::Closed(Exit::Reset);
        }
        _ => {}
    }
}

/// Whether the flush stopped short of a full kernel, at a file or at its own limit.
fn has_more_to_write(conn: &Conn) -> bool {
    !conn.flags.has(Flags::KERNEL_FULL)
        && conn.phase >= Phase::Open
        && conn.outbound <= Outbound::Ending
        && conn.secure.as_ref().is_none_or(|secure| !secure.is_waiting_for_peer())
        && (conn.has_output() || conn.outbound == Outbound::Ending)
}

/// Closes the socket, runs `on_close`, and frees the slot.
fn finish(cx: &mut Context, key: Key) {
    let (table, io) = driver::get_mut::<Table>(cx);
    let entry = table.conns.get_mut(key).expect("only this function removes a connection");
    let reason = entry.reason().cloned().expect("a closed connection has a reason");
    if let Some(socket) = entry.socket.take() {
        let _: io::Result<()> = io.watch(socket.as_fd(), key, entry.watched.take(), None);
        if entry.phase == Phase::Closed(Exit::Reset) {
            let _ = socket.set_linger(Some(Duration::ZERO));
        }
    }
    log::debug!("{}: {reason}", entry.peer);
    (entry.input, entry.output) = (None, None);
    let counters = &table.counters;
    counters.queued.set(counters.queued.get() - mem::take(&mut entry.backlog) as u64);
    counters.open.set(counters.open.get() - 1);
    counters.closes[reason.kind() as usize].add(1);
    budget::refund(entry);
    entry.publish_end(&reason);

    let conn = &mut TcpConnection { cx, key };
    let handler = conn.entry_untouched().handler.take();
    say_goodbye(conn, handler, &reason);
    for successor in mem::take(&mut conn.entry_untouched().extra().successors) {
        say_goodbye(conn, Some(successor), &reason);
    }
    deadlines::disarm(conn);

    let mut entry = Table::of(cx).conns.remove(key).expect("found above");
    let owner = entry.extra().owner.take();
    // This may drop a server's last handler factory, which is users' code.
    driver::contain(cx, "a handler", |_| drop(entry));
    if let Some(owner) = owner {
        owner.closed(cx);
    }
}
