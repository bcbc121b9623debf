//! Reads and writes a connection that has a `Throttle`, no faster than that allows.

use std::os::fd::AsFd;
use std::time::Instant;

use handbell_core::Context;
use handbell_core::driver::{self, Key};

use super::entry::Entry;
use super::table::{ConnRef, Reactor, entry};
use super::write;
use crate::conn::{Direction, READ_SIZE};

/// How many of `wanted` bytes may move now. If none may, the connection waits until some may.
fn allowance(
    entry: &mut Entry,
    direction: Direction,
    wanted: usize,
    now: Instant,
) -> Option<usize> {
    let allowed = entry.throttles(direction)?.allowance(wanted, now);
    allowed.map_err(|due| entry.state.wait_for_rate(direction, now, due)).ok()
}

pub(super) fn spend(entry: &mut Entry, direction: Direction, bytes: usize) {
    if let Some(throttles) = entry.throttles(direction) {
        throttles.spend(bytes);
    }
}

/// The most to receive now, or `None` if the connection must wait. [`spend`] must follow.
pub(super) fn read_allowance(cx: &mut Context, key: Key) -> Option<usize> {
    let conn = ConnRef { cx, key };
    if !conn.state().is_throttled(Direction::Read) {
        return Some(READ_SIZE);
    }
    let unread = driver::unread_bytes(conn.raw_socket()?.as_fd()).unwrap_or(1).min(READ_SIZE);
    if unread == 0 {
        // One byte is enough to learn of the end of input, or of an error. A wait for the throttle
        // would excuse a silent peer from its deadlines.
        return Some(1);
    }
    let now = cx.clock();
    allowance(entry(cx, key), Direction::Read, unread, now)
}

/// Makes this turn's write for a throttled connection, which `write_all` has left out.
pub(super) fn write(cx: &mut Context, key: Key) {
    let now = cx.clock();
    let (reactor, io) = Reactor::with_io(cx);
    let entry = &mut reactor.table.entries[key];
    let sendable = entry.state.output().map_or(0, |output| {
        if entry.transport.is_plain() { output.len() } else { output.wire().len() as u64 }
    });
    if sendable == 0 || !entry.state.can_write() {
        return;
    }
    let wanted = sendable.min(write::MOST_PER_TURN as u64) as usize;
    if let Some(most) = allowance(entry, Direction::Write, wanted, now) {
        let written = write::write_at_most(reactor, io, key, most);
        spend(&mut reactor.table.entries[key], Direction::Write, written);
    }
}
