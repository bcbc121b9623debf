//! From the poller's events to `on_message`.

use std::os::fd::AsFd;
use std::{io, mem};

use handbell_core::Context;
use handbell_core::driver::{self, Batch, Io, Key, Ready, SocketId};

use super::arena::Slots;
use super::call::Call;
use super::{Attempt, Handler, PRESENT, Reactor, TcpConnection, connect, entry, handshake, memory};
use crate::buffer::Unread;
use crate::conn::{Pause, Phase};
use crate::{CloseKind, CloseReason, Input};

/// Reads every connection that is ready, and runs its handler.
pub(super) fn dispatch(cx: &mut Context, mut events: &[(Key, Ready)]) {
    while !events.is_empty() {
        let batch;
        (batch, events) = events.split_at(events.len().min(Batch::SIZE));
        let (reactor, io) = Reactor::with_io(cx);
        let mut slots = reactor.arena.take(events.is_empty());
        if io.batch().0.is_worthwhile(batch.len()) {
            receive_together(cx, batch, &mut slots);
        } else {
            for (index, &(key, ready)) in batch.iter().enumerate() {
                receive_alone(cx, key, ready, slots.get_mut(index));
            }
        }
        Reactor::of(cx).arena.put_back(slots);
    }
}

#[inline]
fn receive_alone(cx: &mut Context, key: Key, ready: Ready, slot: &mut [u8]) {
    let (reactor, io) = Reactor::with_io(cx);
    match take_event(reactor, io, key, ready) {
        Next::Read(socket) => {
            let outcome = driver::receive(io.sockets()[socket].as_fd(), slot);
            take_outcome(cx, key, outcome, slot);
        }
        Next::EndAttempt => connect::end_attempt(cx, key, Attempt::Ended),
        Next::Nothing => {}
    }
}

/// Makes all the receives in one system call, and then runs the handlers.
fn receive_together(cx: &mut Context, events: &[(Key, Ready)], slots: &mut Slots) {
    let scratch = &mut Reactor::of(cx).scratch;
    let (mut keys, mut outcomes) = (mem::take(&mut scratch.keys), mem::take(&mut scratch.outcomes));
    for &(key, ready) in events {
        let (reactor, io) = Reactor::with_io(cx);
        match take_event(reactor, io, key, ready) {
            Next::Read(_) => keys.push(key),
            Next::EndAttempt => connect::end_attempt(cx, key, Attempt::Ended),
            Next::Nothing => {}
        }
    }

    let (reactor, io) = Reactor::with_io(cx);
    let (batch, sockets) = io.batch();
    let socket =
        |&key| sockets[reactor.table.entries[key].socket.expect("it had an event")].as_fd();
    batch.receive(keys.iter().map(socket).zip(slots.iter_mut()), &mut outcomes);
    for ((key, outcome), slot) in keys.drain(..).zip(outcomes.drain(..)).zip(slots.iter_mut()) {
        take_outcome(cx, key, outcome, slot);
    }
    let scratch = &mut Reactor::of(cx).scratch;
    (scratch.keys, scratch.outcomes) = (keys, outcomes);
}

/// What is to follow a connection's event.
enum Next {
    Read(SocketId),
    EndAttempt,
    Nothing,
}

#[inline]
fn take_event(reactor: &mut Reactor, io: &Io, key: Key, ready: Ready) -> Next {
    let Some(entry) = reactor.table.mark_dirty(key) else { return Next::Nothing };
    let Some(socket) = entry.socket else { return Next::Nothing };
    if entry.state.phase() == Phase::Connecting {
        return Next::EndAttempt;
    }
    if entry.state.ready(ready) {
        if !entry.state.is_handshaking() {
            return Next::Read(socket);
        }
        handshake::enqueue(reactor, key);
    } else if ready.intersects(Ready::HANG_UP | Ready::ERROR)
        && let Ok(Some(error)) = io.sockets()[socket].take_error()
    {
        // It is not being read, so no receive would report this.
        entry.state.socket_failed(error);
    }
    Next::Nothing
}

/// Reads a connection without an event, if it wants to be read.
pub(super) fn receive_now(cx: &mut Context, key: Key) {
    let (reactor, io) = Reactor::with_io(cx);
    let entry = reactor.table.mark_dirty(key).filter(|entry| entry.state.wants_read());
    let Some(socket) = entry.and_then(|entry| entry.socket) else { return };
    let mut slots = reactor.arena.take(false);
    let outcome = driver::receive(io.sockets()[socket].as_fd(), slots.spare());
    take_outcome(cx, key, outcome, slots.spare());
    Reactor::of(cx).arena.put_back(slots);
}

#[inline]
fn take_outcome(cx: &mut Context, key: Key, outcome: io::Result<usize>, slot: &[u8]) {
    match outcome {
        Ok(0) => take_end(cx, key, None),
        Ok(len) => take_bytes(cx, key, &slot[..len]),
        Err(error) if driver::is_transient(&error) => {}
        Err(error) => take_end(cx, key, Some(error)),
    }
}

fn take_end(cx: &mut Context, key: Key, error: Option<io::Error>) {
    let entry = entry(cx, key);
    if let Some(error) = error {
        entry.state.socket_failed(error);
    } else if let Some(codec) = entry.transport.codec().filter(|_| entry.state.is_handshaking()) {
        let error = io::Error::new(io::ErrorKind::UnexpectedEof, "the peer left in the handshake");
        entry.state.fail(codec.failure(error));
    }
    entry.state.input_ended(entry.transport.may_end());
}

#[inline]
fn take_bytes(cx: &mut Context, key: Key, bytes: &[u8]) {
    let reactor = Reactor::of(cx);
    reactor.counters.received.add(bytes.len() as u64);
    let entry = reactor.table.entries.get_mut(key).expect(PRESENT);
    entry.state.received(bytes.len());
    if !(entry.transport.is_plain() && entry.state.deliver_in_place()) {
        return store_and_deliver(cx, key, bytes);
    }
    let Some(call) = Call::begin(entry) else { return };
    let mut input = Input::new(bytes);
    call.run(cx, key, |handler, conn| handler.on_message(conn, &mut (), &mut input));
    if !input.is_empty() {
        let reactor = Reactor::of(cx);
        let mut unread = reactor.inputs.take();
        unread.keep(&input);
        reactor.table.entries[key].state.keep_input(unread, &mut reactor.inputs);
        memory::note_allocated(cx, key, input.len());
    }
}

/// Passes `wire` through the transport into the stored input, and delivers that.
pub(super) fn store_and_deliver(cx: &mut Context, key: Key, wire: &[u8]) {
    // A codec can call into users' code, such as a rustls configuration.
    let decoded = driver::contain(cx, "a TLS callback", |cx| {
        let reactor = Reactor::of(cx);
        let entry = &mut reactor.table.entries[key];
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
                connect::establish(cx, key);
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
    entry.state.transport_failed(reason);
    entry.state.encode(&mut reactor.outputs, |output| entry.transport.drain(output));
}

/// Runs `on_message` with the stored input, if there is any.
pub(super) fn deliver_stored(cx: &mut Context, key: Key) {
    if let Some(unread) = entry(cx, key).state.take_input() {
        lend(cx, key, unread, |handler, conn, input| handler.on_message(conn, &mut (), input));
    }
}

/// Runs `on_eof`, with whatever input is left.
pub(super) fn deliver_eof(cx: &mut Context, key: Key) {
    let reactor = Reactor::of(cx);
    let unread = reactor.table.entries[key].state.take_input();
    let unread = unread.unwrap_or_else(|| reactor.inputs.take());
    lend(cx, key, unread, |handler, conn, input| handler.on_eof(conn, &mut (), input));
}

type InputCallback = fn(&mut dyn Handler, &mut TcpConnection, &mut Input) -> io::Result<()>;

/// Shows `unread` to a callback, and keeps what it leaves.
fn lend(cx: &mut Context, key: Key, mut unread: Box<Unread>, callback: InputCallback) {
    if let Some(call) = Call::begin(entry(cx, key)) {
        unread.lend(|input| _ = call.run(cx, key, |handler, conn| callback(handler, conn, input)));
    }
    let reactor = Reactor::of(cx);
    reactor.table.entries[key].state.keep_input(unread, &mut reactor.inputs);
}
