//! Joins two connections of one loop, so that each sends what the other receives.
//!
//! This file makes and ends the link. `forward` is the handler that copies the bytes and passes on
//! pauses and ends. `splice` moves large transfers without a copy, through the pipe of `pipe`.

mod forward;
mod pipe;
mod splice;

use std::io;

use handbell_core::Context;
use handbell_core::driver::Key;
use slotmap::SecondaryMap;

use crate::reactor::{ConnRef, Entry, NextHandler, Reactor, RelayHooks, Table, entry, mark_dirty};
use crate::{CloseKind, CloseReason, ConnId, TcpConnection};
use forward::Forward;
use pipe::SharedPipe;
pub(crate) use pipe::{release_pipe, release_pipes};

const HOOKS: RelayHooks = RelayHooks {
    start,
    end,
    splice: splice::enqueue,
    other_side: |cx, key| Relays::of(cx).other(key),
};

/// A loop's relays.
#[derive(Default)]
struct Relays {
    sides: SecondaryMap<Key, Side>,
    /// The sides that are readable, and wait for this turn's run of splices.
    readable: Vec<Key>,
    pipe: SharedPipe,
}

/// One of the two connections of a relay.
struct Side {
    other: Key,
    /// The end of its input has been passed on.
    has_passed_end: bool,
    /// What the other side had yet to deliver when this one was last idle.
    undelivered: u64,
    splicing: splice::History,
}

impl Relays {
    #[inline]
    fn of(cx: &mut Context) -> &mut Self {
        Self::with_table(Reactor::of(cx)).0
    }

    #[inline]
    fn with_table(reactor: &mut Reactor) -> (&mut Self, &mut Table) {
        let (_, relays) = reactor.relays.get_or_insert_with(|| (&HOOKS, Box::<Self>::default()));
        (relays.downcast_mut().expect("only this folder fills the slot"), &mut reactor.table)
    }

    /// The other side of `key`, unless that has left or has been joined to a third.
    #[inline]
    fn other(&self, key: Key) -> Option<Key> {
        let other = self.sides.get(key)?.other;
        (self.sides.get(other)?.other == key).then_some(other)
    }
}

/// The connection that `conn` is joined to, if there is one.
#[cfg(feature = "restart")]
pub(crate) fn other_side(conn: &mut ConnRef) -> Option<ConnId> {
    let key = conn.state().is_relayed().then(|| Relays::of(conn.cx).other(conn.key))??;
    Some(ConnRef { cx: conn.cx, key }.id())
}

/// Whether [`Forward`] has taken the place of a side's handler.
#[inline]
fn is_started(side: &Entry) -> bool {
    side.handlers().is_none_or(|handlers| !handlers.awaits_relay())
}

impl TcpConnection<'_> {
    /// Joins this connection to `other`, so that each sends what the other receives. Input that a
    /// handler has left unread is relayed too, after whatever the other side has already queued.
    /// Either side may still be connecting. The bytes for that side then wait until its `on_open`
    /// has run.
    ///
    /// - Each side is read only as fast as the other takes its bytes.
    /// - A half-close is passed on, and both sides close when both peers have ended their output.
    /// - Any other end is passed on as a reset, behind the bytes that came before it. To prevent
    ///   that, close the other side, hand it over or join it to a third, at the latest in the
    ///   `on_close` of the side that ends. That is how to answer a client when a dial has failed.
    /// - When either side's [idle deadline](crate::Limits::idle_timeout) passes and no bytes are on
    ///   their way, both are reset. In a shutdown, that deadline is at most one second.
    ///
    /// The handlers stay, and from now on get only `on_timer`, `on_notify`, `on_closing` and
    /// `on_close`. A hand-over or a move of either side ends the relay, and a restart takes both
    /// sides to the new process together. On Linux, large transfers between plain TCP sockets use `splice`.
    ///
    /// ```
    /// use handbell::prelude::*;
    ///
    /// enum Proxy {
    ///     Client,
    ///     Upstream,
    /// }
    ///
    /// impl Handler for Proxy {
    ///     fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
    ///         if let Self::Client = self {
    ///             let upstream = conn.connect("127.0.0.1:2007", Self::Upstream);
    ///             conn.relay(upstream)?;
    ///         }
    ///         Ok(())
    ///     }
    ///
    ///     fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
    ///         Ok(())
    ///     }
    /// }
    /// ```
    ///
    /// # Errors
    /// If `other` is this connection or is not on this loop, or if either is in a relay already, is
    /// being handed over or moved, or is read by a task. Both then stay as they were.
    pub fn relay(&mut self, other: ConnId) -> io::Result<()> {
        let (own, theirs, cx) = (self.id().key, other.key, self.context());
        let refusal = if other.find(cx).is_none() {
            "the other connection is gone, or is on another loop".to_owned()
        } else if own == theirs {
            "a connection cannot be joined to itself".to_owned()
        } else if let Some(why) = obstacle(Reactor::of(cx), own) {
            format!("this connection {why}")
        } else if let Some(why) = obstacle(Reactor::of(cx), theirs) {
            format!("the other connection {why}")
        } else {
            link(cx, own, theirs);
            link(cx, theirs, own);
            // Two sides that are left from earlier relays have no start to wait for.
            offer_input_if_started(cx, own);
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::InvalidInput, format!("cannot relay: {refusal}")))
    }
}

/// Why `key` cannot join a relay, if it cannot.
fn obstacle(reactor: &mut Reactor, key: Key) -> Option<&'static str> {
    let (relays, Table { entries, .. }) = Relays::with_table(reactor);
    if is_changing_handler(&entries[key]) {
        Some("is being handed over or moved")
    } else if entries[key].state.is_pulled() {
        Some("is read by a task")
    } else if relays.other(key).is_some_and(|other| !entries[other].state.is_closed()) {
        Some("is in a relay already")
    } else {
        None
    }
}

fn is_changing_handler(entry: &Entry) -> bool {
    entry.handlers().is_some_and(|handlers| handlers.is_changing())
}

fn link(cx: &mut Context, key: Key, other: Key) {
    let side =
        Side { other, has_passed_end: false, undelivered: 0, splicing: splice::History::default() };
    if Relays::of(cx).sides.insert(key, side).is_none() {
        // Its handler may be running, so the relay takes over as a new handler would.
        let mut conn = ConnRef { cx, key };
        conn.state_mut().join_relay();
        conn.hand_over(NextHandler::Relay);
    }
}

/// Puts the relay in front of the handler of a side that is open.
fn start(cx: &mut Context, key: Key) {
    let started = entry(cx, key);
    let user = started.take_handler();
    started.put_handler(Box::new(Forward::new(user)));
    started.state.start_relay();
    offer_input_if_started(cx, key);
}

/// Lets the input of both sides flow, if both have started.
fn offer_input_if_started(cx: &mut Context, key: Key) {
    let Some(other) = Relays::of(cx).other(key) else { return };
    if is_started(entry(cx, key)) && is_started(entry(cx, other)) {
        for key in [key, other] {
            ConnRef { cx, key }.state_mut().offer_input_again();
        }
    }
}

/// Takes a side out of its relay, after its handler's `on_close`. Unless both streams are complete,
/// or the user has made other plans for it, the other side is reset.
fn end(cx: &mut Context, key: Key, reason: &CloseReason) {
    let relays = Relays::of(cx);
    let other = relays.other(key).map(|other| (other, relays.sides[other].has_passed_end));
    let (Some(side), Some((other, other_passed_end))) = (relays.sides.remove(key), other) else {
        return;
    };
    let is_complete =
        reason.kind() == CloseKind::PeerClosed && side.has_passed_end && other_passed_end;
    let has_plans =
        |entry: &mut Entry| entry.state.reason().is_some() || is_changing_handler(entry);
    if !is_complete && !mark_dirty(cx, other).is_none_or(has_plans) {
        let cause = io::Error::other(format!("the other side of its relay ended: {reason}"));
        let reason = CloseReason::because(CloseKind::Aborted, cause);
        ConnRef { cx, key: other }.state_mut().close_with_reset(reason);
    }
}

/// Whether the other side of the connection's relay has passed the end of its input on to this one.
#[cfg(feature = "restart")]
pub(crate) fn has_been_passed_end(conn: &mut ConnRef) -> bool {
    other_side(conn).is_some_and(|other| Relays::of(conn.cx).sides[other.key].has_passed_end)
}

/// Records that in the new process. This side could otherwise close before the other has read its end again,
/// which would look like a broken transfer.
#[cfg(feature = "restart")]
pub(crate) fn note_passed_end(cx: &mut Context, id: ConnId) {
    let relays = Relays::of(cx);
    if let Some(other) = relays.other(id.key) {
        relays.sides[other].has_passed_end = true;
    }
}
