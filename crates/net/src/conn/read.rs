//! From the poller's events to `on_message` and `on_eof`.

use std::os::fd::AsFd;
use std::{io, mem};

use handbell_core::Context;
use handbell_core::driver::{self, Key, Ready};

use super::call::{call, open};
use super::state::{Conn, Flags, Inbound, Outbound, Phase, READ_SIZE, Redeliver};
use super::table::{STRIDE, Table};
use super::{TcpConnection, dial};
use crate::{CloseKind, CloseReason, Input};

/// Receives from every readable connection in one batch, and then runs their handlers.
pub(super) fn handle_events(cx: &mut Context, events: &[(Key, Ready)]) {
    let table = Table::of(cx);
    let mut scratch = mem::take(&mut table.scratch);
    // An earlier batch of this turn may have lent out the arena.
    for &key in &table.listed {
        if let Some(output) = table.conns.get_mut(key).and_then(|conn| conn.output.as_mut()) {
            output.take_back_lent(&table.arena);
        }
    }
    for &(key, ready) in events {
        let Some(conn) = Table::of(cx).touch(key) else { continue };
        if conn.phase == Phase::Connecting {
            dial::finish_attempt(cx, key);
        } else if note_event(conn, ready) {
            scratch.keys.push(key);
        }
    }

    let (table, io) = driver::get_mut::<Table>(cx);
    let mut arena = table.arena.pages.take().expect("batches do not nest");
    let sockets = scratch.keys.iter().map(|&key| {
        table.conns.get(key).and_then(|conn| conn.socket.as_ref()).expect("it had an event").as_fd()
    });
    let slots = arena.chunks_mut(STRIDE).map(|slot| &mut slot[..READ_SIZE]);
    io.batch.receive(sockets.zip(slots), &mut scratch.outcomes);

    let received = scratch.keys.drain(..).zip(scratch.outcomes.drain(..));
    for ((key, outcome), slot) in received.zip(arena.chunks(STRIDE)) {
        let conn = &mut TcpConnection { cx, key };
        match outcome {
            Ok(0) => note_end(conn.entry()),
            Ok(len) => take_in(conn, &slot[..len]),
            Err(error) if driver::is_transient(&error) => {}
            Err(error) => note_failure(conn.entry(), error),
        }
    }
    let table = Table::of(cx);
    table.arena.pages = Some(arena);
    table.scratch = scratch;
}

/// Returns whether to read.
#[inline]
fn note_event(conn: &mut Conn, ready: Ready) -> bool {
    let trouble = ready.has(Ready::HANG_UP) || ready.has(Ready::ERROR);
    if trouble || ready.has(Ready::WRITE) {
        conn.flags.set(Flags::KERNEL_FULL, false);
    }
    if conn.wants_read() {
        return trouble || ready.has(Ready::READ);
    }
    if trouble {
        conn.flags.set(Flags::HUNG_UP, true);
        if let Some(Ok(Some(error))) = conn.socket.as_ref().map(|socket| socket.take_error()) {
            conn.break_output(CloseReason::of_socket(error));
        }
    }
    false
}

fn note_end(conn: &mut Conn) {
    conn.inbound = Inbound::Ending;
    if conn.secure.as_ref().is_some_and(|secure| secure.is_handshaking()) {
        let error = io::Error::new(io::ErrorKind::UnexpectedEof, "the peer left in the handshake");
        conn.fail(CloseReason::because(CloseKind::Tls, error));
    }
}

fn note_failure(conn: &mut Conn, error: io::Error) {
    conn.break_output(CloseReason::of_socket(error));
    conn.inbound = Inbound::Ending;
}

#[inline]
fn take_in(conn: &mut TcpConnection, bytes: &[u8]) {
    let (key, now) = (conn.key, conn.cx.now());
    let table = Table::of(conn.cx);
    table.counters.received.add(bytes.len() as u64);
    let entry = table.conns.get_mut(key).expect("only `settle` removes a connection");
    entry.last_active = now;
    if entry.secure.as_ref().is_some_and(|secure| secure.has_started()) {
        return take_in_secure(conn, bytes);
    }
    if entry.phase != Phase::Open {
        return;
    }
    if entry.input.is_some() || !entry.takes_input() {
        entry.input.get_or_insert_with(|| table.inputs.take()).bytes.append(bytes);
        entry.redeliver = Redeliver::Now;
        return deliver_unread(conn);
    }

    let mut input = Input::new(bytes);
    call(conn.cx, key, |handler, conn| handler.on_message(conn, &mut (), &mut input));
    if !input.is_empty() {
        let mut unread = Table::of(conn.cx).inputs.take();
        unread.keep(&input);
        conn.entry().input = Some(unread);
        judge_unread(conn.entry());
    }
}

/// Decrypts `wire`, and delivers what comes of it.
pub(super) fn take_in_secure(conn: &mut TcpConnection, wire: &[u8]) {
    let table = Table::of(conn.cx);
    let entry = table.conns.get_mut(conn.key).expect("only `settle` removes a connection");
    let mut unread = entry.input.take().unwrap_or_else(|| table.inputs.take());
    let before = unread.bytes.len();
    let established = conn.with_cipher(|entry| entry.decrypt(wire, &mut unread.bytes));
    let entry = conn.entry_untouched();
    if unread.bytes.len() > before {
        entry.redeliver = Redeliver::Now;
    }
    if unread.bytes.is_empty() || entry.phase > Phase::Open {
        Table::of(conn.cx).inputs.give(unread);
    } else {
        entry.input = Some(unread);
    }
    if established == Some(true) {
        open(conn.cx, conn.key);
    }
    deliver_unread(conn);
}

/// Runs `on_message` on the stored input, if the handler is owed that and can take it.
#[inline]
pub(super) fn deliver_unread(conn: &mut TcpConnection) {
    let entry = conn.entry_untouched();
    let owed = match entry.redeliver {
        Redeliver::No => false,
        Redeliver::AfterDrain => !entry.is_output_full(),
        Redeliver::Now => true,
    };
    if !owed || !entry.takes_input() {
        return;
    }
    entry.redeliver = Redeliver::No;
    let Some(mut unread) = entry.input.take() else { return };
    unread.lend(|input| {
        call(conn.cx, conn.key, |handler, conn| handler.on_message(conn, &mut (), input));
    });
    if unread.bytes.is_empty() {
        return Table::of(conn.cx).inputs.give(unread);
    }
    conn.entry().input = Some(unread);
    judge_unread(conn.entry());
}

/// Decides what becomes of input that a handler has just left.
fn judge_unread(conn: &mut Conn) {
    if conn.unread_len() > conn.limits.max_input {
        conn.close(CloseReason::new(CloseKind::InputLimit));
    } else if conn.is_output_full() && conn.redeliver == Redeliver::No {
        conn.redeliver = Redeliver::AfterDrain;
    }
}

/// Delivers the end of input, once no undelivered input is ahead of it.
pub(super) fn deliver_end(conn: &mut TcpConnection) {
    let entry = conn.entry_untouched();
    let behind_input = entry.input.is_some() && entry.redeliver != Redeliver::No;
    if entry.phase == Phase::Open && (behind_input || !entry.takes_input()) {
        return;
    }
    entry.inbound = Inbound::Ended;
    if entry.phase != Phase::Open || entry.outbound == Outbound::Broken {
        return;
    }
    if entry.secure.as_ref().is_some_and(|secure| !secure.peer_has_finished()) {
        return conn.close_because(CloseReason::new(CloseKind::Truncated));
    }
    let mut unread = entry.input.take().unwrap_or_default();
    unread.lend(|input| {
        call(conn.cx, conn.key, |handler, conn| handler.on_eof(conn, &mut (), input))
    });
    conn.entry_untouched().input = Some(unread).filter(|unread| !unread.bytes.is_empty());
}
