//! `TcpConnection`: what a callback can ask of a connection. Each method only records the wish.
//! Sending, socket options, timers and dialling add their methods in their own files.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use handbell_core::Context;
use handbell_core::driver::{self, Key, LoopId};

use super::call::call;
use super::state::{Conn, Flags, Inbound, Phase, Redeliver};
use super::table::Table;
use super::{Connector, Handler, Seat, dial};
use crate::{Address, CloseKind, CloseReason, Limits};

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

/// Names a connection on its loop. It finds nothing on another loop, or once the connection is
/// gone.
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
    key: Key,
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for handbell_core::Context {}
}

/// What [`Context`] can do with connections. The prelude brings it into scope.
pub trait ContextExt: sealed::Sealed {
    /// The connection with this id, if it is on this loop and has not had its `on_close`. That
    /// includes the one whose callback is running.
    fn connection(&mut self, id: ConnId) -> Option<TcpConnection<'_>>;

    /// Dials `target`, which is an address or a [`Connector`], on this loop. The handler gets
    /// `on_open` on success, and only `on_close` on failure. What is sent meanwhile waits.
    fn connect(&mut self, target: impl Into<Connector>, handler: impl Handler + 'static) -> ConnId;
}

impl ContextExt for Context {
    #[inline]
    fn connection(&mut self, id: ConnId) -> Option<TcpConnection<'_>> {
        let here = id.owner == driver::loop_id(self) && Table::of(self).conns.get(id.key).is_some();
        here.then_some(TcpConnection { cx: self, key: id.key })
    }

    fn connect(&mut self, target: impl Into<Connector>, handler: impl Handler + 'static) -> ConnId {
        dial::dial(self, &target.into(), Box::new(handler), None).id()
    }
}

/// Only `settle` removes a connection, and no method of a `Context` runs that.
const PRESENT: &str = "a connection outlives its borrow";

impl TcpConnection<'_> {
    #[inline]
    pub(super) fn view(&self) -> &Conn {
        driver::get::<Table>(self.cx).and_then(|table| table.conns.get(self.key)).expect(PRESENT)
    }

    /// The state, to make a change that the next flush acts on.
    #[inline]
    pub(super) fn entry(&mut self) -> &mut Conn {
        Table::of(self.cx).touch(self.key).expect(PRESENT)
    }

    #[inline]
    pub(super) fn entry_untouched(&mut self) -> &mut Conn {
        Table::of(self.cx).conns.get_mut(self.key).expect(PRESENT)
    }

    /// The connection's loop: its timers, its other connections, and the time.
    #[inline]
    pub fn context(&mut self) -> &mut Context {
        self.cx
    }

    /// The name by which [`ContextExt::connection`] finds it.
    #[inline]
    #[must_use]
    pub fn id(&self) -> ConnId {
        ConnId { owner: driver::loop_id(self.cx), key: self.key }
    }

    /// The other end. While dialling, this is the address being tried, if one is known yet.
    #[must_use]
    pub fn peer_addr(&self) -> &Address {
        &self.view().peer
    }

    /// Whether it is established, and neither closing nor closed.
    #[inline]
    #[must_use]
    pub fn is_open(&self) -> bool {
        self.view().phase == Phase::Open
    }

    /// Stops `on_message` and `on_eof` at once, and lets TCP hold the peer back. A reset still
    /// closes the connection.
    pub fn pause_read(&mut self) {
        self.entry().flags.set(Flags::PAUSED, true);
    }

    /// Whether [`pause_read`](Self::pause_read) is in force.
    #[inline]
    #[must_use]
    pub fn is_read_paused(&self) -> bool {
        self.view().flags.has(Flags::PAUSED)
    }

    /// Undoes [`pause_read`](Self::pause_read). Unread input comes again without waiting for more.
    #[inline]
    pub fn resume_read(&mut self) {
        if self.is_read_paused() {
            let entry = self.entry();
            entry.flags.set(Flags::PAUSED, false);
            entry.redeliver = Redeliver::Now;
        }
    }

    /// Ends the output once what is queued has been written, and goes on reading. When the peer
    /// has ended too, the connection closes. Like `close`, this waits for any [`Hold`](crate::Hold).
    pub fn shutdown(&mut self) {
        self.entry().end_output();
    }

    /// Writes what is queued, ends the output, and discards input until the peer closes too. A
    /// slow reader gets everything, for as long as it makes progress. The end also waits for any
    /// [`Hold`](crate::Hold).
    pub fn close(&mut self) {
        let entry = self.view();
        self.close_because(CloseReason::new(if entry.inbound == Inbound::Ended {
            CloseKind::PeerClosed
        } else if entry.seat.as_ref().is_some_and(Seat::is_shutting_down) {
            CloseKind::Shutdown
        } else {
            CloseKind::Closed
        }));
    }

    /// [`close`](Self::close), with [`CloseKind::Idle`] as the reason.
    pub fn close_as_idle(&mut self) {
        self.close_because(CloseReason::new(CloseKind::Idle));
    }

    pub(super) fn close_because(&mut self, reason: CloseReason) {
        self.entry().close(reason);
    }

    /// Drops what is queued, and resets the connection.
    pub fn abort(&mut self) {
        self.entry().fail(CloseReason::new(CloseKind::Aborted));
    }

    /// Acts as if the kernel had reported a reset, which the test kit's sockets cannot.
    pub(crate) fn note_reset(&mut self) {
        self.entry()
            .break_output(CloseReason::of_socket(std::io::ErrorKind::ConnectionReset.into()));
    }

    /// Passes `value` to [`on_notify`](Handler::on_notify) later in this turn or the next. It is
    /// dropped if the connection is not open then.
    pub fn notify(&mut self, value: impl Any) {
        let key = self.key;
        self.cx.defer(move |cx| {
            call(cx, key, |handler, conn| handler.on_notify(conn, &mut (), Box::new(value)));
        });
    }

    /// Gives the connection to `successor`, with its unread input, queued output and handles, but
    /// not its timers or a pause. The present handler gets no more input, and then `on_close`; the
    /// new one gets `on_open`.
    pub fn hand_over(&mut self, successor: impl Handler + 'static) {
        let entry = self.entry();
        entry.extra().successors.push(Box::new(successor));
        entry.flags.set(Flags::SWITCHING, true);
    }

    /// As [`ContextExt::connect`], and the new connection joins this one's server: it counts in
    /// the buffer budget, gets `on_shutdown`, and is waited for.
    pub fn connect(
        &mut self,
        target: impl Into<Connector>,
        handler: impl Handler + 'static,
    ) -> ConnId {
        let seat = self.view().seat.as_ref().map(Seat::guest);
        let mut dialled = dial::dial(self.cx, &target.into(), Box::new(handler), None);
        dialled.entry().take_seat(seat);
        dialled.id()
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        Limits::clone(&self.view().limits)
    }

    /// Changes the limits of this connection alone.
    pub fn set_limits(&mut self, limits: Limits) {
        self.entry().limits = Arc::new(limits);
    }
}

impl fmt::Debug for TcpConnection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpConnection")
            .field("id", &self.id())
            .field("peer", self.peer_addr())
            .field("phase", &self.view().phase)
            .field("queued_bytes", &self.queued_bytes())
            .finish()
    }
}
