//! Reads and writes a connection that has a `Throttle`, no faster than that allows.

use std::os::fd::AsFd;
use std::time::Instant;

use handbell_core::Context;
use handbell_core::driver::{self, Key};

use super::{Entry, Reactor, TcpConnection, preamble, write};
use crate::Throttle;
use crate::conn::{Direction, READ_SIZE};
use crate::rate::SetBy;

impl TcpConnection<'_> {
    /// Reads no faster than `throttle` allows, and lets TCP hold the peer back. Nothing is dropped,
    /// and no deadline counts the wait against the peer. `None` undoes this.
    ///
    /// It counts the bytes on the wire, and stays through a hand-over and a move. A rate from
    /// [`PeerLimits`](crate::PeerLimits) applies as well.
    pub fn throttle_reads(&mut self, throttle: impl Into<Option<Throttle>>) {
        self.set_throttle(Direction::Read, throttle.into());
    }

    /// As [`throttle_reads`](Self::throttle_reads), for writes. Output waits in the connection's
    /// queue, where the usual limits apply to it.
    pub fn throttle_writes(&mut self, throttle: impl Into<Option<Throttle>>) {
        self.set_throttle(Direction::Write, throttle.into());
    }

    fn set_throttle(&mut self, direction: Direction, throttle: Option<Throttle>) {
        let entry = self.entry_mut();
        let throttles =
            &mut entry.extra().carried.get_or_insert_default().throttles[direction as usize];
        throttles.set(SetBy::User, throttle);
        let any = !throttles.is_empty();
        entry.state.set_throttled(direction, any);
    }
}

/// How many of `wanted` bytes may move now. If none may, the connection waits until some may.
fn allowance(
    entry: &mut Entry,
    direction: Direction,
    wanted: usize,
    now: Instant,
) -> Option<usize> {
    let throttles = &mut entry.extra().carried.as_mut()?.throttles[direction as usize];
    throttles
        .allowance(wanted, now)
        .map_err(|due| entry.state.wait_for_rate(direction, now, due))
        .ok()
}

pub(super) fn spend(entry: &mut Entry, direction: Direction, bytes: usize) {
    if let Some(carried) = entry.extra.as_mut().and_then(|extra| extra.carried.as_mut()) {
        carried.throttles[direction as usize].spend(bytes);
    }
}

/// The most to receive now, or `None` if the connection must wait. [`spend`] must follow.
pub(super) fn read_allowance(cx: &mut Context, key: Key) -> Option<usize> {
    let conn = TcpConnection { cx, key };
    if !conn.state().is_throttled(Direction::Read) {
        return Some(preamble::read_limit(cx, key).unwrap_or(READ_SIZE));
    }
    let unread = driver::unread_bytes(conn.raw_socket()?.as_fd()).unwrap_or(1).min(READ_SIZE);
    if unread == 0 {
        // One byte is enough to learn of the end of input, or of an error. A wait for the throttle
        // would excuse a silent peer from its deadlines.
        return Some(1);
    }
    let now = driver::clock(cx);
    allowance(super::entry(cx, key), Direction::Read, unread, now)
}

/// Makes this turn's write for a throttled connection, which `write_all` has left out.
pub(super) fn write(cx: &mut Context, key: Key) {
    let now = driver::clock(cx);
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
