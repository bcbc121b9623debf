//! `TcpConnection`: what a callback can ask of a connection. Each method only records the request,
//! and the next flush acts on it. Other files add the methods for sending, socket options, timers,
//! notices, hand-overs and dialling.

pub mod layer;
mod options;
mod pull;
mod send;

use std::fmt;
use std::sync::Arc;

use handbell_core::Context;
use handbell_core::driver::{self, Io, Key, LoopId};

use super::{Before, Entry, Membership, PRESENT, Reactor, commands, mark_dirty, memory};
use crate::conn::{Connection, Pause, Sender};
use crate::{Address, CloseKind, CloseReason, ConnHandle, Hold, Input, Limits};
pub(super) use send::Source;

/// A connection, lent to a callback on its loop. It may run over TCP or a Unix socket, with or
/// without TLS.
///
/// No method here blocks or runs a callback. To reach the connection later, keep its
/// [`id`](Self::id); to reach it from another thread, its [`handle`](Self::handle).
///
/// ```
/// use handbell::TcpConnection;
///
/// fn turn_away(conn: &mut TcpConnection) {
///     conn.send("we are closed\n");
///     conn.close();
/// }
/// ```
///
/// The compiler keeps it on its thread,
///
/// ```compile_fail,E0277
/// fn smuggle(conn: &mut handbell::TcpConnection) {
///     std::thread::scope(|scope| drop(scope.spawn(|| conn.close())));
/// }
/// ```
///
/// and inside its callback.
///
/// ```compile_fail,E0521
/// fn keep(conn: &mut handbell::TcpConnection, cx: &mut handbell::Context) {
///     cx.defer(move |_| conn.close());
/// }
/// ```
pub struct TcpConnection<'a> {
    pub(super) cx: &'a mut Context,
    pub(super) key: Key,
}

/// Identifies a connection on its loop. Looking it up gives `None` on another loop, or once the
/// connection has ended.
///
/// ```
/// use handbell::prelude::*;
///
/// fn tell_all(cx: &mut Context, members: &[ConnId], news: &Payload) {
///     for &id in members {
///         if let Some(mut member) = cx.connection(id) {
///             member.send_shared(news);
///         }
///     }
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConnId {
    owner: LoopId,
    pub(super) key: Key,
}

impl ConnId {
    /// See [`ContextExt::connection`](crate::ContextExt::connection).
    #[inline]
    pub(crate) fn find(self, cx: &mut Context) -> Option<TcpConnection<'_>> {
        let here = self.owner == driver::loop_id(cx)
            && Reactor::of(cx).table.entries.contains_key(self.key);
        here.then_some(TcpConnection { cx, key: self.key })
    }

    /// The socket of a connection on this loop. Unlike `find`, this can lend several at once.
    #[cfg(feature = "restart")]
    pub(crate) fn socket(self, cx: &Context) -> Option<&socket2::Socket> {
        let (reactor, io) = driver::get::<Reactor>(cx)?;
        Some(&io.sockets()[reactor.table.entries.get(self.key)?.socket?])
    }
}

impl TcpConnection<'_> {
    #[inline]
    pub(super) fn entry_with_io(&self) -> (&Entry, &Io) {
        let (reactor, io) = driver::get::<Reactor>(self.cx).expect(PRESENT);
        (reactor.table.entries.get(self.key).expect(PRESENT), io)
    }

    #[inline]
    pub(super) fn entry(&self) -> &Entry {
        self.entry_with_io().0
    }

    /// The entry, to make a change that the next flush acts on.
    #[inline]
    pub(super) fn entry_mut(&mut self) -> &mut Entry {
        mark_dirty(self.cx, self.key).expect(PRESENT)
    }

    #[inline]
    pub(crate) fn state(&self) -> &Connection {
        &self.entry().state
    }

    /// The state machine, to make a change that the next flush acts on.
    #[inline]
    pub(crate) fn state_mut(&mut self) -> &mut Connection {
        &mut self.entry_mut().state
    }

    /// The state machine, to end the output in order. What its handles have sent, and what was
    /// published to it, is queued first.
    pub(super) fn state_to_end(&mut self) -> &mut Connection {
        let entry = self.entry();
        if entry.extra.is_some() && entry.state.accepts(Sender::Ordinary) {
            commands::run_before_end(self);
            self.catch_up(Before::End);
        }
        self.state_mut()
    }

    /// Hides the rest of the input from this connection's callback, if one is running.
    pub(super) fn withhold_input(&self) {
        if self.entry().handler.is_none() {
            Input::withhold_lent();
        }
    }

    pub(crate) fn membership(&self) -> Option<&Membership> {
        self.entry().membership.as_ref()
    }

    /// The connection's loop: its timers, its other connections, and the time.
    #[inline]
    pub fn context(&mut self) -> &mut Context {
        self.cx
    }

    /// The id by which [`ContextExt::connection`](crate::ContextExt::connection) finds it.
    #[inline]
    #[must_use]
    pub fn id(&self) -> ConnId {
        ConnId { owner: driver::loop_id(self.cx), key: self.key }
    }

    /// The other end. While dialling, this is the address being tried, if one is known yet.
    /// Behind a PROXY header, it is the client that the header names.
    #[must_use]
    pub fn peer_addr(&self) -> &Address {
        &self.entry().peer
    }

    /// The PROXY header that the connection began with, if its acceptor
    /// [requires one](crate::Acceptor::proxy_protocol).
    #[cfg(feature = "proxy-protocol")]
    #[must_use]
    pub fn proxy_header(&self) -> Option<&crate::ProxyHeader> {
        self.carried_header()
    }

    #[cfg(any(feature = "proxy-protocol", feature = "restart"))]
    pub(crate) fn carried_header(&self) -> Option<&crate::ProxyHeader> {
        self.entry().extra.as_ref()?.carried.as_ref()?.proxy_header.as_ref()
    }

    /// Whether it is established, and neither closing nor closed.
    #[inline]
    #[must_use]
    pub fn is_open(&self) -> bool {
        self.state().is_open()
    }

    /// Whether the connection came from the old process in a restart, and its handler was
    /// [restored](crate::Handler::restore). Check it in `on_open`, so as not to greet the peer
    /// twice.
    #[must_use]
    pub fn is_restored(&self) -> bool {
        self.state().is_restored()
    }

    /// Stops reading, so that TCP's flow control slows the peer down. Neither `on_message` nor
    /// `on_eof` runs until you resume. A reset still closes the connection.
    pub fn pause_read(&mut self) {
        self.state_mut().pause(Pause::USER);
    }

    /// Whether [`pause_read`](Self::pause_read) is in force.
    #[inline]
    #[must_use]
    pub fn is_read_paused(&self) -> bool {
        self.state().is_paused(Pause::USER)
    }

    /// Undoes any [`pause_read`](Self::pause_read), and has unread input go to `on_message` again,
    /// even if no more arrives. Without a pause, that happens only once until some input is consumed
    /// or more arrives, so you can call this from every callback.
    pub fn resume_read(&mut self) {
        self.state_mut().resume_for_user();
    }

    /// Half-closes the connection: writes what is queued, ends the output, and goes on reading.
    /// When the peer has ended its output too, the connection closes. Like `close`, this waits for
    /// any [`Hold`].
    pub fn shutdown(&mut self) {
        self.state_to_end().end_output();
    }

    /// Closes the connection in order: writes what is queued, ends the output, and discards input
    /// until the peer closes too. A slow reader gets everything, for as long as it makes progress.
    ///
    /// That includes what its handles have sent so far, and what has been published to it. The end
    /// also waits for any [`Hold`].
    pub fn close(&mut self) {
        self.state_to_end().close_normally();
    }

    /// [`close`](Self::close), with [`CloseKind::Idle`] as the reason.
    pub fn close_as_idle(&mut self) {
        self.state_to_end().close(CloseReason::new(CloseKind::Idle));
    }

    /// Drops what is queued, and resets the connection.
    pub fn abort(&mut self) {
        self.state_mut().fail(CloseReason::new(CloseKind::Aborted));
    }

    /// As [`close`](Self::close), but once the peer has all the output, it gets a reset in place
    /// of an orderly end. A relay passes on a broken stream this way.
    pub fn abort_after_drain(&mut self) {
        self.state_to_end().close_with_reset(CloseReason::new(CloseKind::Aborted));
    }

    /// A handle that reaches this connection from any thread.
    #[must_use]
    pub fn handle(&mut self) -> ConnHandle {
        memory::mailbox(self.cx, self.key).handle()
    }

    /// Returns a [`Hold`], through which any thread can send a later reply. A close waits until the
    /// hold is dropped. Take one hold for each reply.
    pub fn hold(&mut self) -> Hold {
        self.state_mut().add_hold();
        Hold::new(self.handle())
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        self.state().limits().clone()
    }

    /// Changes the limits of this connection alone.
    pub fn set_limits(&mut self, limits: Limits) {
        self.state_mut().set_limits(Arc::new(limits));
    }
}

impl fmt::Debug for TcpConnection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpConnection")
            .field("id", &self.id())
            .field("peer", self.peer_addr())
            .field("phase", &self.state().phase())
            .field("queued_bytes", &self.queued_bytes())
            .finish()
    }
}
