//! From the poller's events to `on_message`.

use std::os::fd::AsFd;
use std::{io, mem};

use handbell_core::Context;
use handbell_core::driver::{self, Batch, Key, Ready, SocketId, Token};

use super::call::Call;
use super::callbacks::{Callbacks, ConnEvent};
use super::entry::{Attempt, Entry, Portable};
use super::table::{ConnRef, Reactor, entry, mark_dirty};
use super::{memory, open, preamble, throttle};
use crate::buffer::Unread;
use crate::conn::{Connection, Direction, Exit, Pause, Phase, READ_SIZE};
use crate::stats::Counters;
use crate::{CloseKind, CloseReason, Input};

/// What a step from the work queue counts for, beyond the work that it reports.
const STEP_OVERHEAD: usize = 4 << 10;

/// Reads every connection that is ready, and runs its handler.
#[inline(always)]
pub(super) fn dispatch(cx: &mut Context, events: &[(Token, Ready)]) {
    match *events {
        [(token, ready)] => receive_alone(cx, token.key(), ready, (0, true)),
        _ => dispatch_many(cx, events),
    }
}

#[inline(never)]
fn dispatch_many(cx: &mut Context, events: &[(Token, Ready)]) {
    let mut batches = events.chunks(Batch::SIZE).peekable();
    while let Some(batch) = batches.next() {
        // The next batch would overwrite what output had borrowed from this one.
        let lendable = batches.peek().is_none();
        if Reactor::with_io(cx).1.batch().0.is_worthwhile(batch.len()) {
            receive_together(cx, batch, lendable);
        } else {
            for (index, &(token, ready)) in batch.iter().enumerate() {
                receive_alone(cx, token.key(), ready, (index, lendable));
            }
        }
    }
}

/// Receives with a system call of its own, into the arena's `index`th slot.
#[inline(always)]
fn receive_alone(cx: &mut Context, key: Key, ready: Ready, (index, lendable): (usize, bool)) {
    let (reactor, io) = Reactor::with_io(cx);
    let Some(entry) = reactor.table.mark_dirty(key) else { return };
    let Some(socket) = socket_to_read(entry, ready) else {
        return take_other_event(cx, key, ready);
    };
    let mut slots = reactor.arena.take(lendable);
    let slot = slots.get_mut(index);
    let outcome = driver::receive(io.sockets()[socket].as_fd(), slot);
    take_outcome(entry, &reactor.counters, outcome, slot).run(cx, key);
    Reactor::of(cx).arena.put_back(slots);
}

/// Makes all the receives in one system call, and then runs the handlers.
#[inline(never)]
fn receive_together(cx: &mut Context, events: &[(Token, Ready)], lendable: bool) {
    let scratch = &mut Reactor::of(cx).scratch;
    let (mut keys, mut outcomes) = (mem::take(&mut scratch.keys), mem::take(&mut scratch.outcomes));
    for (key, ready) in events.iter().map(|&(token, ready)| (token.key(), ready)) {
        match mark_dirty(cx, key).map(|entry| socket_to_read(entry, ready)) {
            Some(Some(_)) => keys.push(key),
            Some(None) => take_other_event(cx, key, ready),
            None => {}
        }
    }

    let (reactor, io) = Reactor::with_io(cx);
    let mut slots = reactor.arena.take(lendable);
    let (batch, sockets) = io.batch();
    let socket =
        |&key| sockets[reactor.table.entries[key].socket.expect("it had an event")].as_fd();
    batch.receive(keys.iter().map(socket).zip(slots.iter_mut()), &mut outcomes);
    for ((key, outcome), slot) in keys.drain(..).zip(outcomes.drain(..)).zip(slots.iter_mut()) {
        let reactor = Reactor::of(cx);
        take_outcome(&mut reactor.table.entries[key], &reactor.counters, outcome, slot)
            .run(cx, key);
    }
    let reactor = Reactor::of(cx);
    reactor.arena.put_back(slots);
    (reactor.scratch.keys, reactor.scratch.outcomes) = (keys, outcomes);
}

/// Tells a connection of its event. If it is to be read now, this gives its socket.
#[inline(always)]
fn socket_to_read(entry: &mut Entry, ready: Ready) -> Option<SocketId> {
    if entry.state.ready(ready) && entry.state.reads_freely() { entry.socket } else { None }
}

/// Acts on an event that does not lead straight to a receive.
#[inline(never)]
fn take_other_event(cx: &mut Context, key: Key, ready: Ready) {
    let reactor = Reactor::of(cx);
    let entry = &mut reactor.table.entries[key];
    if entry.state.phase() == Phase::Connecting {
        open::end_attempt(cx, key, Attempt::Ended);
    } else if entry.state.wants_read() {
        match (ready == Ready::WRITE, entry.state.is_handshaking()) {
            (true, _) => {}
            (false, true) => reactor.queue_handshake(key),
            (false, false) if entry.state.splices() => (reactor.relay_hooks().splice)(cx, key),
            (false, false) => receive_now(cx, key),
        }
    } else if ready.intersects(Ready::HANG_UP | Ready::ERROR) {
        check_for_error(cx, key);
    }
}

/// Looks for the failure of a socket that is not being read, which no receive would report.
pub(super) fn check_for_error(cx: &mut Context, key: Key) {
    let (reactor, io) = Reactor::with_io(cx);
    if let Some(entry) = reactor.table.mark_dirty(key)
        && let Some(Ok(Some(error))) = entry.socket.map(|socket| io.sockets()[socket].take_error())
    {
        entry.state.socket_failed(error);
    }
}

/// Reads a connection outside any batch, if it wants to be read and its throttles allow it.
pub(crate) fn receive_now(cx: &mut Context, key: Key) {
    let wanted = mark_dirty(cx, key).filter(|entry| entry.state.wants_read());
    let Some(socket) = wanted.and_then(|entry| entry.socket) else { return };
    let most = preamble::read_limit(cx, key).or_else(|| throttle::read_allowance(cx, key));
    let Some(most) = most else { return };
    let (reactor, io) = Reactor::with_io(cx);
    let entry = &mut reactor.table.entries[key];
    let mut slots = reactor.arena.take(false);
    let outcome = driver::receive(io.sockets()[socket].as_fd(), &mut slots.spare()[..most]);
    throttle::spend(entry, Direction::Read, *outcome.as_ref().unwrap_or(&0));
    take_outcome(entry, &reactor.counters, outcome, slots.spare()).run(cx, key);
    Reactor::of(cx).arena.put_back(slots);
}

/// Reads all that the kernel holds now, which can take several receives, for as long as `is_wanted` holds.
pub(crate) fn receive_waiting(cx: &mut Context, key: Key, is_wanted: impl Fn(&Connection) -> bool) {
    if !is_wanted(&entry(cx, key).state) {
        return;
    }
    for _ in 0..(ConnRef { cx, key }).kernel_queues().unread.div_ceil(READ_SIZE) {
        if is_wanted(&entry(cx, key).state) {
            receive_now(cx, key);
        }
    }
}

/// What is to be done with the bytes of one receive. That needs the whole `Context`.
enum Delivery<'a> {
    Nothing,
    /// The handler sees the bytes where they are.
    InPlace(Call, &'a [u8]),
    /// The bytes go through the transport, or behind earlier input.
    Stored(&'a [u8]),
}

#[inline(always)]
fn take_outcome<'a>(
    entry: &mut Entry,
    counters: &Counters,
    outcome: io::Result<usize>,
    slot: &'a [u8],
) -> Delivery<'a> {
    let Ok(len @ 1..) = outcome else {
        take_end(entry, outcome.err());
        return Delivery::Nothing;
    };
    entry.count_received(counters, len);
    entry.state.received(len);
    if !(entry.transport.is_plain() && entry.state.deliver_in_place()) {
        return Delivery::Stored(&slot[..len]);
    }
    match Call::begin(entry) {
        Some(call) => Delivery::InPlace(call, &slot[..len]),
        None => Delivery::Nothing,
    }
}

impl Delivery<'_> {
    #[inline(always)]
    fn run(self, cx: &mut Context, key: Key) {
        match self {
            Self::Nothing => {}
            Self::Stored(wire) => store_and_deliver(cx, key, wire),
            Self::InPlace(call, bytes) => {
                let mut input = Input::lent(bytes);
                call.run(cx, (key, "on_message"), |handler, cx| {
                    handler.on_message(cx, key, &mut input)
                });
                if input.unconsumed() > 0 {
                    keep_tail(cx, key, &input);
                }
            }
        }
    }
}

/// Acts on a receive that gave no bytes: it failed with `error`, or met the end of input.
#[inline(never)]
fn take_end(entry: &mut Portable, error: Option<io::Error>) {
    match (error, entry.transport.codec()) {
        (Some(error), _) if driver::is_transient(&error) => return,
        (Some(error), _) => entry.state.socket_failed(error),
        (None, Some(codec)) if entry.state.is_handshaking() => {
            let cause = "the peer left in the handshake";
            entry.state.fail(codec.failure(io::Error::new(io::ErrorKind::UnexpectedEof, cause)));
        }
        (None, _) => {}
    }
    entry.state.input_ended(entry.transport.may_end());
}

/// Copies out of the arena what a handler has left unread.
#[inline(never)]
fn keep_tail(cx: &mut Context, key: Key, input: &Input) {
    let reactor = Reactor::of(cx);
    let mut unread = reactor.inputs.take();
    unread.keep(input);
    reactor.table.entries[key].state.keep_input(unread, &mut reactor.inputs);
    memory::note_allocated(cx, key, input.unconsumed());
}

/// Passes `wire` through the transport into the stored input, and delivers that.
#[inline(never)]
pub(super) fn store_and_deliver(cx: &mut Context, key: Key, wire: &[u8]) {
    // A codec can call into users' code, such as a rustls configuration.
    let decoded = driver::contain(cx, "a TLS callback", |cx| {
        let reactor = Reactor::of(cx);
        let entry: &mut Portable = &mut reactor.table.entries[key];
        // Until a new transport has had the older input, newer bytes must line up behind that.
        let is_early = entry.state.is_paused(Pause::NEW_TRANSPORT);
        entry.state.store_input(&mut reactor.inputs, |plain| {
            if is_early {
                plain.append(wire);
                return Ok(Default::default());
            }
            entry.transport.decode(wire, plain)
        })
    });
    let state = &mut entry(cx, key).state;
    match decoded {
        Some(Ok(decoded)) => {
            if decoded.finished {
                state.input_ended(true);
            }
            if decoded.established {
                open::establish(cx, key);
            }
        }
        Some(Err(reason)) => fail_transport(Reactor::of(cx), key, reason),
        None => state.fail(CloseReason::new(CloseKind::Panicked)),
    }
    if entry(cx, key).state.has_input_to_deliver() {
        deliver_stored(cx, key);
    }
    memory::note_allocated(cx, key, wire.len());
}

/// Drops the plain output, and queues what the codec has to say about its failure.
fn fail_transport(reactor: &mut Reactor, key: Key, reason: CloseReason) {
    let entry = &mut reactor.table.entries[key];
    if entry.is_reading_preamble() {
        // A preamble has no answer, so there is nothing to linger for.
        return entry.state.end(Exit::Orderly, reason);
    }
    let Portable { state, transport, .. } = &mut **entry;
    state.transport_failed(reason);
    state.encode(&mut reactor.outputs, |output| transport.drain(output));
}

/// Runs `on_message` with the stored input, if there is any.
pub(super) fn deliver_stored(cx: &mut Context, key: Key) {
    if let Some(unread) = entry(cx, key).state.take_input() {
        lend(cx, (key, "on_message"), unread, |handler, cx, key, input| {
            handler.on_message(cx, key, input)
        });
    }
}

/// Gives the connections that have yielded their input again, until the turn is spent.
#[inline(never)]
pub(super) fn serve_work_queue(cx: &mut Context) {
    Reactor::of(cx).work.restart();
    while let Some(key) = Reactor::of(cx).work.pop() {
        let Some(entry) = mark_dirty(cx, key) else { continue };
        entry.state.resume(Pause::WORK_QUEUE);
        if entry.state.has_input_to_deliver() {
            deliver_stored(cx, key);
        }
        Reactor::of(cx).work.add_work(STEP_OVERHEAD);
    }
}

/// Runs `on_eof`, with whatever input is left.
pub(super) fn deliver_eof(cx: &mut Context, key: Key) {
    let reactor = Reactor::of(cx);
    let unread = reactor.table.entries[key].state.take_input();
    let unread = unread.unwrap_or_else(|| reactor.inputs.take());
    lend(cx, (key, "on_eof"), unread, |handler, cx, key, input| {
        handler.on_event(cx, key, ConnEvent::Eof(input))
    });
}

type InputCallback = fn(&mut dyn Callbacks, &mut Context, Key, &mut Input) -> io::Result<()>;

/// Shows `unread` to a callback, and keeps what it leaves.
fn lend(
    cx: &mut Context,
    (key, name): (Key, &'static str),
    mut unread: Box<Unread>,
    callback: InputCallback,
) {
    if let Some(call) = Call::begin(entry(cx, key)) {
        unread.lend(|input| {
            call.run(cx, (key, name), |handler, cx| callback(handler, cx, key, input))
        });
    }
    let reactor = Reactor::of(cx);
    reactor.table.entries[key].state.keep_input(unread, &mut reactor.inputs);
}
