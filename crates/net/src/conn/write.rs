//! The flush: one write for each connection that has output.

use std::os::fd::AsFd;
use std::{io, iter, mem};

use handbell_core::driver::{self, Io, Key};

use super::state::{Conn, Flags, Outbound, Phase};
use super::table::Table;
use crate::buffer::Fifo;
use crate::{CloseKind, CloseReason};

/// The most of a file that one connection is sent in one turn.
const FILE_CHUNK: usize = 1 << 20;
/// The largest empty buffer that a TLS connection keeps.
const IDLE_WIRE: usize = 4 << 10;

pub(super) fn write_all(table: &mut Table, io: &mut Io, keys: &[Key]) {
    let mut scratch = mem::take(&mut table.scratch);
    for &key in keys {
        let Some(conn) = table.conns.get_mut(key).filter(|conn| can_write(conn)) else { continue };
        if conn.secure.is_some() {
            conn.encrypt(&table.arena);
        }
        let has_bytes = match &conn.secure {
            Some(secure) => !secure.wire.is_empty(),
            None => conn.output.as_ref().is_some_and(|output| output.file().is_none()),
        };
        if has_bytes {
            scratch.keys.push(key);
        }
    }

    let mut sends = io.batch.sends();
    for conn in scratch.keys.iter().filter_map(|&key| table.conns.get(key)) {
        let socket = conn.socket.as_ref().expect("it is connected").as_fd();
        scratch.offered.push(match (&conn.secure, &conn.output) {
            (Some(secure), _) => sends.push(socket, iter::once(&*secure.wire)),
            (None, output) => {
                sends.push(socket, output.as_ref().expect("seen").slices(&table.arena))
            }
        });
    }
    sends.submit(&mut scratch.outcomes);

    let outcomes = scratch.offered.drain(..).zip(scratch.outcomes.drain(..));
    for (key, (offered, outcome)) in scratch.keys.drain(..).zip(outcomes) {
        let conn = table.conns.get_mut(key).expect("seen above");
        table.counters.sent.add(note_written(conn, offered, outcome));
    }
    for &key in keys {
        finish(table, key);
    }
    table.scratch = scratch;
}

#[inline]
fn can_write(conn: &Conn) -> bool {
    matches!(conn.phase, Phase::Handshaking | Phase::Open | Phase::Closing)
        && conn.outbound <= Outbound::Ending
        && !conn.flags.has(Flags::KERNEL_FULL)
}

/// Returns how many bytes were written.
#[inline]
fn note_written(conn: &mut Conn, offered: usize, outcome: io::Result<usize>) -> u64 {
    let written = match outcome {
        Ok(written) => written,
        Err(error) if driver::is_transient(&error) => 0,
        Err(error) => {
            match CloseReason::of_socket(error) {
                reset if reset.kind() == CloseKind::Reset => conn.break_output(reset),
                other => conn.fail(other),
            }
            return 0;
        }
    };
    // After a short write, another could only fail.
    conn.flags.set(Flags::KERNEL_FULL, written < offered);
    conn.flags.set(Flags::WROTE, written > 0 || conn.flags.has(Flags::WROTE));
    match (&mut conn.secure, &mut conn.output) {
        (Some(secure), _) => secure.wire.consume(written),
        (None, output) => output.as_mut().expect("it was written from").advance(written),
    }
    written as u64
}

/// Sends a file if that is next, and leaves the connection owning whatever is still queued.
#[inline]
fn finish(table: &mut Table, key: Key) {
    let Some(conn) = table.conns.get_mut(key) else { return };
    if let Some(file) = conn.output.as_ref().and_then(|output| output.file())
        && let Some(socket) =
            conn.socket.as_ref().filter(|_| conn.secure.is_none() && can_write(conn))
    {
        let len = file.next_len(FILE_CHUNK);
        let sent = driver::send_file(socket.as_fd(), &file.file, file.range.start, len);
        let sent = sent.and_then(|sent| file.check(sent));
        table.counters.sent.add(note_written(conn, len, sent));
    }
    if let Some(output) = conn.output.take_if(|output| output.len() == 0) {
        table.outputs.give(output);
        conn.flags.set(Flags::DRAINING, true);
    } else if let Some(output) = &mut conn.output {
        output.take_back_lent(&table.arena);
    }
    if let Some(secure) = &mut conn.secure
        && secure.wire.is_empty()
        && secure.wire.capacity() > IDLE_WIRE
    {
        secure.wire = Fifo::default();
    }
    let backlog = conn.output_weight();
    if backlog != conn.backlog {
        let queued = &table.counters.queued;
        queued.set(queued.get() + backlog as u64 - conn.backlog as u64);
        conn.backlog = backlog;
    }
}
