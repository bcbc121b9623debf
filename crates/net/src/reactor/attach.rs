//! Puts a connection on a loop, and takes it off again: to close it, or to send it elsewhere.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use handbell_core::driver::{self, Key};
use handbell_core::{Context, LoopHandle};

use super::callbacks::{Callbacks, Owner};
use super::entry::{Detached, Entry, NextHandler, Setup};
use super::group::Membership;
use super::table::{ConnId, ConnRef, PRESENT, Reactor, entry};
use super::{call, memory, notices};
use crate::conn::{Exit, Pause, Phase, Role};
use crate::remote::Ticket;
use crate::transport::CodecFactory;
use crate::{CloseKind, CloseReason, Limits, RecentClose};

/// Adds a connection to the table, and runs nothing.
fn insert(
    cx: &mut Context,
    Detached { mut conn, socket }: Detached,
    handler: Option<Box<dyn Callbacks>>,
) -> ConnRef<'_> {
    if Reactor::of(cx).is_inspected {
        conn.start_counting(cx.clock());
    }
    let (reactor, io) = Reactor::with_io(cx);
    reactor.counters.open.add(1);
    reactor.counters.change_queued(0, conn.state.backlog());
    let plan = conn.membership.as_ref().and_then(|membership| membership.group().shutdown_plan());
    let make = |key| Entry::new(conn, socket.map(|socket| io.add_socket(socket, key)), handler);
    let key = reactor.table.entries.insert_with_key(make);

    let mut conn = ConnRef { cx, key };
    if conn.entry_mut().has_mailbox() {
        set_route(&mut conn, None);
    }
    conn.with_subscriptions(|subscriptions, conn| subscriptions.arrive(conn.cx, key));
    if let Some(plan) = plan {
        conn.begin_shutdown(plan);
    }
    conn
}

/// Tells the connection's mailbox that it is here, or on its way to `target`.
fn set_route(conn: &mut ConnRef, target: Option<&LoopHandle>) {
    let home = target.cloned().unwrap_or_else(|| conn.cx.handle());
    let route = Reactor::of(conn.cx).route(home, target.is_none().then_some(conn.key));
    if let Some(mailbox) = entry(conn.cx, conn.key).mailbox() {
        mailbox.set_route(route);
    }
}

/// Puts a connection that has no socket yet on this loop.
pub(crate) fn start_connecting<'a>(
    cx: &'a mut Context,
    handler: Box<dyn Callbacks>,
    (role, limits): (Role, Arc<Limits>),
    membership: Option<Membership>,
    owner: Option<Rc<dyn Owner>>,
) -> ConnRef<'a> {
    let detached = Detached::without_socket(role, limits, membership, cx.now());
    let mut conn = insert(cx, detached, Some(handler));
    if let Some(owner) = owner {
        conn.entry_mut().handlers_mut().set_owner(owner);
    }
    conn
}

/// Puts a connected socket on this loop, and runs `on_open` unless `codec` has a handshake to make.
pub(crate) fn attach(
    cx: &mut Context,
    detached: Detached,
    handler: Option<Box<dyn Callbacks>>,
    codec: Option<&CodecFactory>,
) -> ConnId {
    let (now, has_handler) = (cx.now(), handler.is_some());
    let id @ ConnId { key, .. } = insert(cx, detached, handler).id();
    let (reactor, io) = Reactor::with_io(cx);
    let entry = &mut reactor.table.entries[key];
    let socket = entry.socket.expect("it is connected");
    if let Err(error) = io.watch(socket, Some(driver::Ready::READ)) {
        // A connection that owes a preamble is counted by the code that waits for that preamble.
        reactor.counters.refused.add(has_handler.into());
        if reactor.refusals.allows(now) {
            log::warn!("refusing connections that cannot be watched: {error}");
        }
        entry.state.fail(CloseReason::because(CloseKind::Io, error));
    } else if entry.state.phase() < Phase::Open {
        reactor.counters.accepted.add(has_handler.into());
        ConnRef { cx, key }.connected(codec, 0);
    } else {
        notices::run_on_open(cx, key);
        notices::deliver_mail(cx, key, Ticket::ALL);
    }
    id
}

/// Takes a connection that has no handler off this loop, to send it to `target`.
pub(super) fn detach(cx: &mut Context, key: Key, target: &LoopHandle) -> Detached {
    let conn = &mut ConnRef { cx, key };
    conn.disarm();
    conn.with_subscriptions(|subscriptions, _| subscriptions.depart());
    set_route(conn, Some(target));

    let (reactor, io) = Reactor::with_io(cx);
    let entry = reactor.table.entries.remove(key).expect(PRESENT);
    reactor.counters.forget(entry.state.backlog());
    let socket = entry.socket.map(|socket| io.remove_socket(socket));
    let mut conn = entry.into_portable();
    // The posts that it waits for would resume it on this loop.
    conn.state.resume(Pause::POSTS);
    Detached { conn, socket }
}

/// Closes the socket of a connection that is over, runs `on_close`, and frees its slot.
pub(super) fn close(cx: &mut Context, key: Key) {
    if entry(cx, key).state.take_closing() {
        call::run_on_closing(cx, key);
    }
    let (reactor, io) = Reactor::with_io(cx);
    let closed = &mut reactor.table.entries[key];
    let reason = closed.state.reason().cloned().expect("a closed connection has a reason");
    if let Some(socket) = closed.socket.take().map(|socket| io.remove_socket(socket)) {
        match (closed.state.exit(), closed.state.is_socket_shared()) {
            (Exit::Orderly, false) => {}
            (Exit::Orderly, true) => _ = socket.shutdown(std::net::Shutdown::Write),
            (Exit::Reset, false) => _ = socket.set_linger(Some(Duration::ZERO)),
            (Exit::Reset, true) => driver::reset_shared(&socket),
        }
    }
    log::debug!("{}: {reason}", closed.peer);
    reactor.counters.forget(closed.state.backlog());
    reactor.counters.closes[reason.kind() as usize].add((!closed.is_reading_preamble()).into());
    if reactor.is_inspected {
        let (peer, handler) = (closed.peer.clone(), closed.handler().map(Callbacks::handler_kind));
        let close = RecentClose { at: SystemTime::now(), peer, handler, reason: reason.clone() };
        reactor.counters.journal.add_close(close);
    }
    let undelivered = closed.mailbox().map(|mailbox| mailbox.close(&reason));
    if undelivered.is_some() {
        reactor.release.forget_mailbox();
    }
    memory::note_level(cx, key);

    if let Some(handler) = entry(cx, key).take_handler() {
        call::run_on_close(cx, key, handler, &reason);
    }
    while let Some(next) = entry(cx, key).take_next_handler() {
        match next {
            NextHandler::Here(handler) => call::run_on_close(cx, key, handler, &reason),
            NextHandler::Elsewhere(_, unused) => {
                _ = driver::contain(cx, "a handler", |_| drop(unused))
            }
            NextHandler::Relay => (Reactor::of(cx).relay_hooks().end)(cx, key, &reason),
        }
    }

    ConnRef { cx, key }.disarm();
    notices::deliver_waiting(cx, key);
    let mut entry = Reactor::of(cx).table.entries.remove(key).expect(PRESENT);
    let owner = entry.owner().cloned();
    if let Setup::Preamble(then) = entry.take_setup() {
        driver::contain(cx, "a handler factory", |cx| then(cx, Err((&entry.peer, &reason))));
    }
    // This drops users' values, and perhaps a server's last handler factory.
    driver::contain(cx, "a handler", |_| drop((entry, undelivered)));
    if let Some(owner) = owner {
        owner.closed(cx);
    }
}
