//! Puts a connection on a loop, and takes it off again: to close it, or to send it elsewhere.

use std::sync::Arc;
use std::time::{Duration, Instant};

use handbell_core::driver::{self, Key};
use handbell_core::{Context, LoopHandle};
use socket2::Socket;

use super::entry::{Carried, Extra};
use super::hand_over::Successor;
use super::{ConnId, Entry, Follower, Handler, Membership, PRESENT, Reactor, TcpConnection};
use super::{call, commands, entry, follower, notices, relay, timers};
use crate::conn::{Connection, Direction, Exit, Pause, Phase, Role};
use crate::rate::SetBy;
use crate::remote::{MailboxReceiver, Ticket};
use crate::transport::{CodecFactory, Transport};
use crate::{Address, CloseKind, CloseReason, Limits, ProxyHeader, Throttle};

/// A connection that is on no loop and has no handler. It is `Send`.
pub(crate) struct Detached {
    pub(super) state: Connection,
    pub(super) transport: Transport,
    pub(super) socket: Option<Socket>,
    pub(super) peer: Address,
    pub(super) membership: Option<Membership>,
    pub(super) mailbox: Option<MailboxReceiver>,
    carried: Option<Box<Carried>>,
    pub(super) follower: Option<Box<dyn Follower>>,
}

impl Detached {
    /// A socket that has just been accepted.
    pub fn accepted(
        socket: Socket,
        peer: Address,
        limits: Arc<Limits>,
        membership: Option<Membership>,
        now: Instant,
    ) -> Self {
        let unconnected = Self::without_socket(Role::Accepted, limits, membership, now);
        Self { socket: Some(socket), peer, ..unconnected }
    }

    pub(super) fn without_socket(
        role: Role,
        limits: Arc<Limits>,
        membership: Option<Membership>,
        now: Instant,
    ) -> Self {
        Self {
            state: Connection::new(role, limits, now),
            transport: Transport::default(),
            socket: None,
            peer: Address::UNNAMED,
            membership,
            mailbox: None,
            carried: None,
            follower: None,
        }
    }

    pub fn peer(&self) -> &Address {
        &self.peer
    }

    pub fn proxy_header(&self) -> Option<&ProxyHeader> {
        self.carried.as_ref()?.proxy_header.as_ref()
    }

    /// Makes the client that `header` names the peer.
    pub fn set_proxy_header(&mut self, header: ProxyHeader) {
        self.peer = header.source().clone();
        self.carried.get_or_insert_default().proxy_header = Some(header);
    }

    /// Keeps `slot` for as long as the connection lives, and applies its peer's read and write rates.
    pub fn set_peer_limits(&mut self, slot: Box<dyn Send>, throttles: [Option<Throttle>; 2]) {
        let carried = self.carried.get_or_insert_default();
        carried.peer_slot = Some(slot);
        for (direction, throttle) in [Direction::Read, Direction::Write].into_iter().zip(throttles)
        {
            self.state.set_throttled(direction, throttle.is_some());
            carried.throttles[direction as usize].set(SetBy::PeerLimits, throttle);
        }
    }

    /// Counts the connection in the load of its server's `index`th loop.
    pub fn assign(&mut self, index: usize) {
        self.membership.iter_mut().for_each(|membership| membership.assign(Some(index)));
    }

    /// Resets the connection, because it can get no loop or no handler.
    pub fn abort(mut self, reason: &CloseReason) {
        self.socket.inspect(reset_on_close);
        self.mailbox.iter_mut().for_each(|mailbox| _ = mailbox.close(reason));
    }
}

fn reset_on_close(socket: &Socket) {
    let _ = socket.set_linger(Some(Duration::ZERO));
}

/// Adds a connection to the table, and runs nothing.
pub(super) fn insert(
    cx: &mut Context,
    detached: Detached,
    handler: Option<Box<dyn Handler>>,
) -> Key {
    let Detached { state, transport, socket, peer, membership, mailbox, carried, follower } =
        detached;
    let (reactor, io) = Reactor::with_io(cx);
    reactor.counters.open.add(1);
    reactor.counters.change_queued(0, state.backlog());
    let plan = membership.as_ref().and_then(|membership| membership.group().shutdown_plan());
    let key = reactor.table.entries.insert_with_key(|key| Entry {
        state,
        transport,
        socket: socket.map(|socket| io.add_socket(socket, key)),
        handler,
        peer,
        membership,
        meter: None,
        extra: carried.map(|it| Box::new(Extra { carried: Some(it), ..Extra::default() })),
        dirty: false,
    });
    reactor.table.mark_dirty(key);
    if let Some(mut mailbox) = mailbox {
        mailbox.set_route(commands::route(cx.handle(), Some(key)));
        entry(cx, key).extra().mailbox = Some(mailbox);
    }
    if let Some(follower) = follower {
        follower::arrive(cx, key, follower);
    }
    if let Some(plan) = plan {
        TcpConnection { cx, key }.begin_shutdown(plan);
    }
    key
}

/// Puts a connected socket on this loop, and runs `on_open` unless `codec` has a handshake to make.
pub(crate) fn attach(
    cx: &mut Context,
    detached: Detached,
    handler: Option<Box<dyn Handler>>,
    codec: Option<&CodecFactory>,
) -> ConnId {
    let (now, has_handler) = (cx.now(), handler.is_some());
    let key = insert(cx, detached, handler);
    let (reactor, io) = Reactor::with_io(cx);
    let entry = &mut reactor.table.entries[key];
    let socket = entry.socket.expect("it is connected");
    if let Err(error) = io.watch(socket, Some(driver::Ready::READ)) {
        // One that was to send a preamble is counted by whoever waits for that.
        reactor.counters.refused.add(has_handler.into());
        if reactor.refusals.allows(now) {
            log::warn!("refusing connections that cannot be watched: {error}");
        }
        entry.state.fail(CloseReason::because(CloseKind::Io, error));
    } else if entry.state.phase() < Phase::Open {
        reactor.counters.accepted.add(has_handler.into());
        TcpConnection { cx, key }.connected(codec, 0);
    } else {
        call::run_on_open(cx, key);
        commands::deliver(cx, key, Ticket::ALL);
    }
    TcpConnection { cx, key }.id()
}

/// Takes a connection that has no handler off this loop, to send it to `target`.
pub(super) fn detach(cx: &mut Context, key: Key, target: &LoopHandle) -> Detached {
    timers::disarm(cx, key);
    let (reactor, io) = Reactor::with_io(cx);
    let mut entry = reactor.table.entries.remove(key).expect(PRESENT);
    reactor.counters.forget(entry.state.backlog());
    let Extra { mut mailbox, carried, mut follower, .. } =
        entry.extra.take().map(|it| *it).unwrap_or_default();
    follower.iter_mut().for_each(|follower| follower.depart());
    mailbox.iter_mut().for_each(|it| it.set_route(commands::route(target.clone(), None)));
    let Entry { mut state, transport, socket, peer, membership, .. } = entry;
    // The posts that it waits for would resume it on this loop.
    state.resume(Pause::POSTS);
    let socket = socket.map(|socket| io.remove_socket(socket));
    Detached { state, transport, socket, peer, membership, mailbox, carried, follower }
}

/// Closes the socket of a connection that is over, runs `on_close`, and frees its slot.
pub(super) fn close(cx: &mut Context, key: Key) {
    if entry(cx, key).state.take_closing() {
        call::run_on_closing(cx, key);
    }
    let (reactor, io) = Reactor::with_io(cx);
    let closed = &mut reactor.table.entries[key];
    let reason = closed.state.reason().cloned().expect("a closed connection has a reason");
    if let Some(socket) = closed.socket.take().map(|socket| io.remove_socket(socket))
        && closed.state.exit() == Exit::Reset
    {
        reset_on_close(&socket);
    }
    log::debug!("{}: {reason}", closed.peer);
    reactor.counters.forget(closed.state.backlog());
    let after_preamble = closed.extra.as_mut().and_then(|extra| extra.after_preamble.take());
    reactor.counters.closes[reason.kind() as usize].add(after_preamble.is_none().into());
    let undelivered = closed.mailbox().map(|mailbox| mailbox.close(&reason));
    super::release::note_level(cx, key);

    if let Some(handler) = entry(cx, key).handler.take() {
        call::run_on_close(cx, key, handler, &reason);
    }
    while let Some(next) = entry(cx, key).extra.as_mut().and_then(|it| it.successors.pop_front()) {
        match next {
            Successor::Here(handler) => call::run_on_close(cx, key, handler, &reason),
            Successor::Elsewhere(unused) => _ = driver::contain(cx, "a handler", |_| drop(unused)),
            Successor::Relay => relay::end(cx, key, &reason),
        }
    }
    timers::disarm(cx, key);
    notices::discard(cx, key);

    let mut entry = Reactor::of(cx).table.entries.remove(key).expect(PRESENT);
    let owner = entry.extra.as_mut().and_then(|extra| extra.owner.take());
    if let Some(then) = after_preamble {
        driver::contain(cx, "a handler factory", |cx| then(cx, Err((&entry.peer, &reason))));
    }
    // This drops users' values, and perhaps a server's last handler factory.
    driver::contain(cx, "a handler", |_| drop((entry, undelivered)));
    if let Some(owner) = owner {
        owner.closed(cx);
    }
}
