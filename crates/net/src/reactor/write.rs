//! The first half of the flush: one write for each connection that has output.

use std::os::fd::{AsFd, BorrowedFd};
use std::{io, iter};

use handbell_core::driver::{self, Io, Key, SigpipeGuard};

use super::entry::{Entry, Portable};
use super::table::Reactor;
use crate::buffer::{FileRange, Output, Pool};
use crate::stats::Counters;

/// The most that one connection is sent in one turn from a file, or under a throttle.
pub(super) const MOST_PER_TURN: usize = 1 << 20;

#[inline(always)]
pub(super) fn write_all(reactor: &mut Reactor, io: &mut Io) {
    let Reactor { table, arena, outputs, scratch, counters, .. } = reactor;
    let together = io.batch().0.is_worthwhile(table.dirty.len());
    for &key in &table.dirty {
        let Some(entry) = table.entries.get_mut(key) else { continue };
        if !entry.transport.is_plain() && entry.state.can_write() {
            scratch.encoder.encode(entry, (io, arena), outputs, counters);
        }
        match (next_write(entry, arena), entry.socket) {
            (Write::One(bytes), Some(socket)) if !together => {
                let (offered, outcome) =
                    (bytes.len(), driver::send(io.sockets()[socket].as_fd(), bytes));
                let written = entry.state.written(offered, outcome, outputs);
                entry.count_sent(counters, written);
            }
            (Write::One(_) | Write::Many, Some(_)) => {
                scratch.keys.push(key);
                continue;
            }
            _ => {}
        }
        finish(entry, io, arena, outputs, counters);
    }
    if !scratch.keys.is_empty() {
        write_together(reactor, io);
    }
}

/// What a connection has to write from memory.
enum Write<'a> {
    Nothing,
    One(&'a [u8]),
    Many,
}

#[inline(always)]
fn next_write<'a>(entry: &'a Entry, arena: &'a [u8]) -> Write<'a> {
    match entry.state.output().filter(|_| entry.state.can_write_freely()) {
        None => Write::Nothing,
        Some(output) if entry.transport.is_plain() => match output.as_one_slice(arena) {
            Some(bytes) => Write::One(bytes),
            None if output.file().is_some() => Write::Nothing,
            None => Write::Many,
        },
        Some(output) if output.wire().is_empty() => Write::Nothing,
        Some(output) => Write::One(output.wire()),
    }
}

/// Makes the writes of `scratch.keys` as one batch.
#[inline(never)]
fn write_together(reactor: &mut Reactor, io: &mut Io) {
    let Reactor { table, arena, outputs, scratch, counters, .. } = reactor;
    let (batch, sockets) = io.batch();
    let mut sends = batch.sends();
    let mut sends_files = false;
    for entry in scratch.keys.iter().map(|&key| &table.entries[key]) {
        let socket = sockets[entry.socket.expect("it is connected")].as_fd();
        let output = entry.state.output().expect("it has output");
        let offered = match output.wire() {
            [] => sends.push(socket, output.slices(arena)),
            wire => sends.push(socket, iter::once(wire)),
        };
        // What is left is nearly always a file, which `finish` sends.
        if (offered as u64) < output.len() && entry.transport.is_plain() {
            sends.expect_more();
            sends_files = true;
        }
        scratch.offered.push(offered);
    }
    sends.submit(&mut scratch.outcomes);

    // One guard for all the files saves two system calls for each.
    let _guard = sends_files.then(SigpipeGuard::block);
    let outcomes = scratch.offered.drain(..).zip(scratch.outcomes.drain(..));
    for (key, (offered, outcome)) in scratch.keys.drain(..).zip(outcomes) {
        let entry = &mut table.entries[key];
        let written = entry.state.written(offered, outcome, outputs);
        entry.count_sent(counters, written);
        finish(entry, io, arena, outputs, counters);
    }
}

/// Makes one write of up to `most` bytes for a connection that has some, and returns their number.
pub(super) fn write_at_most(reactor: &mut Reactor, io: &mut Io, key: Key, most: usize) -> usize {
    let Reactor { table, arena, outputs, scratch, counters, .. } = reactor;
    let entry = &mut table.entries[key];
    let (batch, sockets) = io.batch();
    let socket = sockets[entry.socket.expect("it is connected")].as_fd();
    let output = entry.state.output().expect("it has output");
    let (offered, outcome) = match (output.wire(), output.file()) {
        ([], Some(file)) => send_file(socket, file, most),
        ([], None) => {
            let (mut sends, mut left) = (batch.sends(), most);
            let slices = output.slices(arena).map_while(|slice| {
                let part = &slice[..slice.len().min(left)];
                left -= part.len();
                (!part.is_empty()).then_some(part)
            });
            let offered = sends.push(socket, slices);
            sends.submit(&mut scratch.outcomes);
            (offered, scratch.outcomes.pop().expect("one send was made"))
        }
        (wire, _) => (wire.len().min(most), driver::send(socket, &wire[..wire.len().min(most)])),
    };
    let written = entry.state.written(offered, outcome, outputs);
    entry.count_sent(counters, written);
    finish(entry, io, arena, outputs, counters);
    written
}

/// Offers the kernel up to `most` bytes of a file. Returns how many that was, and the outcome.
fn send_file(socket: BorrowedFd<'_>, file: &FileRange, most: usize) -> (usize, io::Result<usize>) {
    let len = file.next_len(most);
    (
        len,
        driver::send_file(socket, &file.file, file.range.start, len)
            .and_then(|sent| file.check(sent)),
    )
}

/// Whether the flush stopped short of a full kernel, at a file or at its own limit.
pub(super) fn has_more_to_write(entry: &Entry) -> bool {
    let Portable { state, transport, .. } = &**entry;
    let is_sendable = |output: &Output| transport.is_plain() || !output.wire().is_empty();
    state.can_write()
        && (state.output().is_some_and(is_sendable) || transport.can_encode(state.output()))
}

#[inline(always)]
fn finish(
    entry: &mut Entry,
    io: &Io,
    arena: &[u8],
    outputs: &mut Pool<Output>,
    counters: &Counters,
) {
    if entry.state.output().is_some() || entry.state.backlog() > 0 {
        finish_with_backlog(entry, io, arena, outputs, counters);
    }
}

/// Sends a file if that is next, and leaves the connection owning whatever is still queued.
#[inline(never)]
fn finish_with_backlog(
    entry: &mut Entry,
    io: &Io,
    arena: &[u8],
    outputs: &mut Pool<Output>,
    counters: &Counters,
) {
    let (socket, Portable { state, transport, .. }) = (entry.socket, &mut **entry);
    if let Some(file) = state.output().and_then(Output::file)
        && let Some(socket) = socket.filter(|_| transport.is_plain() && state.can_write_freely())
    {
        let (len, sent) = send_file(io.sockets()[socket].as_fd(), file, MOST_PER_TURN);
        let written = state.written(len, sent, outputs);
        entry.count_sent(counters, written);
    }
    let state = &mut entry.state;
    let before = state.backlog();
    state.flushed(arena);
    counters.change_queued(before, state.backlog());
}
