//! Moves a relay's large transfers from socket to socket, without a copy.
//!
//! A side begins to splice after a large read, and goes back to copying when its reads become small
//! or anything is in the way. The readable sides of a turn are spliced in one run, with no callback
//! in between, so they share the cost of blocking `SIGPIPE`. What a socket does not take at once is
//! read from the pipe into its ordinary output. So the pipe is empty after each transfer, and the
//! limits, the deadlines and the budget need know nothing of it.
//!
//! | Splicing | Rule |
//! |---|---|
//! | Begins, for each direction | After a read of 8 KiB or more |
//! | Ends | After two smaller reads in a row, or when the receiving socket does not take everything at once |
//! | Is not used | With TLS or a Unix socket on either side, under a throttle, or behind queued output |
//! | Is not available | In the test kit, or on a system other than Linux |
//! | One splice | Up to the receiving side's `high_water`, but at least 64 KiB and at most 512 KiB |
//! | Pipes | One for each loop, with two descriptors. It is empty between transfers, so no stalled reader keeps it. |
//! | An unused pipe | Is closed within 500 ms |
//! | When an accept finds no descriptor | The server's loops close their pipes, and copy for 1 s |
//! | When a dial finds no descriptor | Its loop closes its pipe and copies for 1 s, and the dial tries again |
//! | When there is no pipe, or `splice` is forbidden | The loop copies for 1 s, and then tries again |

use std::os::fd::AsFd;
use std::{io, mem};

use handbell_core::Context;
use handbell_core::driver::{self, Key, Spliced, Splicer};

use super::{Relays, is_started, pipe};
use crate::conn::{Pause, READ_SIZE};
use crate::reactor::{ConnRef, PRESENT, Reactor, Table, entry, mark_dirty, receive_now};
use crate::{CloseKind, CloseReason};

/// From this size on, a read is cheaper to splice than to copy.
pub(super) const LARGE: usize = 8 << 10;
/// This many small reads in a row end the splicing. A single one is often a large message's tail.
const SMALL_READS: u8 = 2;
/// The most that one side is spliced in one turn.
const MOST_PER_TURN: usize = 512 << 10;

/// What decides whether a side splices.
#[derive(Default)]
pub(super) struct History {
    /// Whether both sockets are TCP, once that has been asked.
    is_tcp: Option<bool>,
    small_reads: u8,
    /// The side is in the list for the next run.
    is_queued: bool,
}

/// What became of one side's attempt.
#[derive(Clone, Copy, PartialEq)]
enum Attempt {
    Done,
    /// The side must be read in the ordinary way.
    MustCopy,
    /// The side must be read in the ordinary way, and the pipe cannot be used for any other side.
    Refused,
}

/// The other side of `key`, if nothing but this turn's output keeps bytes from being spliced to it.
fn target(relays: &Relays, table: &Table, key: Key) -> Option<Key> {
    let other = relays.other(key)?;
    let [from, to] = [key, other].map(|key| &table.entries[key]);
    let are_plain = from.transport.is_plain() && to.transport.is_plain();
    (is_started(to) && are_plain && from.state.can_splice_from() && to.state.can_splice_to())
        .then_some(other)
}

/// Has the next reads of `key` spliced, after one that was large.
pub(super) fn begin_if_possible(cx: &mut Context, key: Key) {
    let now = cx.now();
    let (reactor, io) = Reactor::with_io(cx);
    let (relays, table) = Relays::with_table(reactor);
    let Some(other) = target(relays, table, key).filter(|_| relays.pipe.may_open(now)) else {
        return;
    };
    let is_tcp = |key: Key| {
        let address = table.entries[key].socket.map(|id| io.sockets()[id].local_addr());
        matches!(address, Some(Ok(address)) if !address.is_unix())
    };
    let history = &mut relays.sides[key].splicing;
    history.small_reads = 0;
    let splices = *history.is_tcp.get_or_insert_with(|| is_tcp(key) && is_tcp(other));
    table.entries[key].state.set_splicing(splices);
}

/// Puts a readable side in this turn's run.
pub(super) fn enqueue(cx: &mut Context, key: Key) {
    let relays = Relays::of(cx);
    if !mem::replace(&mut relays.sides[key].splicing.is_queued, true) {
        relays.readable.push(key);
        if relays.readable.len() == 1 {
            driver::defer_uncounted(cx, run);
        }
    }
}

/// Splices the sides that are readable, and then reads those for which that was not possible.
fn run(cx: &mut Context) {
    let relays = Relays::of(cx);
    let mut keys = mem::take(&mut relays.readable);
    // A side may have left its relay since its event.
    keys.retain(|&key| relays.sides.get_mut(key).map(|it| it.splicing.is_queued = false).is_some());

    if let Some(mut pipe) = pipe::take(cx) {
        let (mut splicer, mut last) = (pipe.splicer(), Attempt::Done);
        keys.retain(|&key| {
            if last != Attempt::Refused {
                last = splice(cx, key, &mut splicer);
            }
            last != Attempt::Done
        });
        drop(splicer);
        pipe::put_back(cx, (last != Attempt::Refused).then_some(pipe));
    }
    for key in keys.drain(..) {
        entry(cx, key).state.set_splicing(false);
        receive_now(cx, key);
    }
    Relays::of(cx).readable = keys;
}

/// Makes one transfer from `key` to its other side. This runs no callback.
fn splice(cx: &mut Context, key: Key, splicer: &mut Splicer) -> Attempt {
    let (reactor, io) = Reactor::with_io(cx);
    let (relays, table) = Relays::with_table(reactor);
    let entries = &table.entries;
    let is_next = |&other: &Key| entries[other].state.output().is_none();
    let Some(other) = target(relays, table, key).filter(is_next) else { return Attempt::MustCopy };
    let [from, to] =
        [key, other].map(|key| io.sockets()[entries[key].socket.expect("it is open")].as_fd());
    // All of it may have to be queued, so a low mark allows no more than an ordinary read does.
    let most = entries[other].state.limits().high_water.clamp(READ_SIZE, MOST_PER_TURN);
    match splicer.transfer(from, to, most) {
        Ok(Some(spliced)) => record(cx, key, other, spliced),
        Ok(None) => Attempt::MustCopy,
        Err(error) if is_refusal(&error) => Attempt::Refused,
        Err(error) => {
            // The kernel reports an error only once. The ordinary read then meets the end of input.
            mark_dirty(cx, key).expect(PRESENT).state.socket_failed(error);
            Attempt::MustCopy
        }
    }
}

fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::Unsupported
}

/// Tells both sides of a transfer, and queues what `other` has not taken.
fn record(cx: &mut Context, key: Key, other: Key, spliced: Spliced) -> Attempt {
    let Spliced { received, sent, rest } = spliced;
    let is_refused = sent.as_ref().is_err_and(is_refusal) || rest.is_err();
    let sent = sent.or_else(|error| if is_refusal(&error) { Ok(0) } else { Err(error) });

    let mut to = ConnRef { cx, key: other };
    let written = to.state_mut().spliced(sent);
    match rest {
        Ok(rest) if rest.is_empty() => {}
        Ok(rest) => to.send_owned(rest.into()),
        Err(error) => to.state_mut().fail(CloseReason::because(CloseKind::Io, error)),
    }
    let is_full = to.state().is_output_full();
    let reactor = Reactor::of(cx);
    reactor.table.entries[key].count_received(&reactor.counters, received);
    reactor.table.entries[other].count_sent(&reactor.counters, written);
    let (relays, table) = Relays::with_table(reactor);
    let small_reads = &mut relays.sides[key].splicing.small_reads;
    *small_reads = if received < LARGE { small_reads.saturating_add(1) } else { 0 };
    let from = &mut table.mark_dirty(key).expect(PRESENT).state;
    from.received(received);
    from.set_splicing(*small_reads < SMALL_READS && written == received);
    if is_full && !from.is_broken() {
        from.pause(Pause::PROTOCOL);
    }
    if is_refused { Attempt::Refused } else { Attempt::Done }
}
