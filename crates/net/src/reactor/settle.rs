//! The second half of the flush: runs the callbacks that a connection is owed, and then makes its
//! socket, its timer and its share of the budget agree with its state.

use std::net::Shutdown;
use std::time::Instant;

use handbell_core::Context;
use handbell_core::driver::{self, Key};

use super::call::{self, Call};
use super::layer::Notice;
use super::{Entry, PRESENT, Reactor, attach, entry, hand_over, handshake};
use super::{memory, receive, timers, write};
use crate::conn::{Event, Round};
use crate::{CloseKind, CloseReason};

/// `flushed_at` is the time at which this turn's writes were done, once any connection has asked.
#[inline]
pub(super) fn settle(cx: &mut Context, key: Key, flushed_at: &mut Option<Instant>) {
    let Some(mut entry) = Reactor::of(cx).table.entries.get_mut(key) else { return };
    entry.dirty = false;
    let mut round = Round::default();
    while let Some(event) = entry.state.poll_event(&mut round) {
        let next = match event {
            Event::WriteComplete => match Call::begin(entry) {
                Some(call) => {
                    Some(call.run(cx, key, |it, conn| it.on_write_complete(conn, &mut ())))
                }
                None => continue,
            },
            other => run_event(cx, key, other),
        };
        // The connection may have left for another loop.
        let Some(next) = next else { return };
        entry = next;
    }

    let now = cx.now();
    let (reactor, io) = Reactor::with_io(cx);
    let entry = reactor.table.entries.get_mut(key).expect(PRESENT);
    write::seal_if_ready(entry, &mut reactor.outputs);
    let send_fin = entry.state.advance();
    if let Some(socket) = entry.socket.filter(|_| !entry.state.is_closed()) {
        if send_fin {
            // After a reset this fails, and the next read says so.
            let _ = io.sockets()[socket].shutdown(Shutdown::Write);
        }
        if let Err(error) = io.watch(socket, entry.state.interest()) {
            entry.state.fail(CloseReason::because(CloseKind::Io, error));
        }
    }
    if is_simple(entry) {
        entry.state.start_deadlines(now);
    } else if entry.state.is_closed() {
        attach::close(cx, key);
    } else {
        settle_the_rest(cx, key, flushed_at);
    }
}

/// Whether it holds no memory, has no deadline, and is watched by no other thread.
#[inline]
fn is_simple(entry: &Entry) -> bool {
    entry.extra.is_none()
        && entry.transport.is_plain()
        && entry.state.is_open()
        && !entry.state.holds_buffers()
        && !entry.state.has_deadlines()
}

fn settle_the_rest(cx: &mut Context, key: Key, flushed_at: &mut Option<Instant>) {
    let table = &mut Reactor::of(cx).table;
    let entry = &table.entries[key];
    let uses_memory = memory::has_something_to_report(entry);
    if write::has_more_to_write(entry) {
        table.mark_dirty(key);
    }
    if uses_memory {
        memory::charge_after_flush(cx, key);
    }
    timers::arm(cx, key, flushed_at);
}

/// Returns the entry, unless the event took the connection off this loop.
fn run_event(cx: &mut Context, key: Key, event: Event) -> Option<&mut Entry> {
    let mut run = |callback: Callback| {
        if let Some(call) = Call::begin(entry(cx, key)) {
            call.run(cx, key, callback);
        }
    };
    match event {
        Event::HighWater => run(|handler, conn| handler.on_high_water(conn, &mut ())),
        Event::WriteComplete => run(|handler, conn| handler.on_write_complete(conn, &mut ())),
        Event::Shutdown => run(|handler, conn| handler.on_shutdown(conn, &mut ())),
        Event::PeerEnded => call::run_on_notify(cx, key, Box::new(Notice::PeerEnded)),
        Event::NewTransport => handshake::take_early_input(cx, key),
        Event::HandOver => hand_over::run(cx, key),
        Event::Input => receive::deliver_stored(cx, key),
        Event::Eof => receive::deliver_eof(cx, key),
        Event::Closing => call::run_on_closing(cx, key),
    }
    driver::get_mut::<Reactor>(cx).0.table.entries.get_mut(key)
}

type Callback = fn(&mut dyn super::Handler, &mut super::TcpConnection) -> std::io::Result<()>;
