//! `TcpConnection`: a connection as a stream of bytes.

use std::any::Any;
use std::fs::File;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::{fmt, io};

use handbell_core::driver::{self, Key};
use handbell_core::{Context, LoopHandle, LoopState};

use super::{Conn, Handler, Protocol, TaskOwner};
use crate::buffer::{MessageFormat, frame_length};
use crate::reactor::{ConnRef, NextHandler, Source};
use crate::remote::Access;
use crate::{CloseKind, CloseReason, ConnHandle, ConnId, Framing, Hold, Limits, Payload};

/// A connection, lent to a callback on its loop. It may run over TCP or a Unix socket, with or
/// without TLS. It has all the methods of [`Conn`], and adds the stream of bytes.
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
    pub(crate) conn: Conn<'a>,
    /// This is `Guest` only for a connection whose protocol has reserved the output.
    access: Access,
}

impl<'a> TcpConnection<'a> {
    /// The view that the connection's own handler gets.
    #[inline(always)]
    pub(crate) fn of_handler(cx: &'a mut Context, key: Key) -> Self {
        Self { conn: Conn(ConnRef { cx, key }), access: Access::Handler }
    }

    /// The view that anyone gets who looks the connection up.
    #[inline]
    pub(crate) fn found(conn: ConnRef<'a>) -> Self {
        let access =
            if conn.state().is_output_reserved() { Access::Guest } else { Access::Handler };
        Self { conn: Conn(conn), access }
    }

    /// A second view with a shorter life, for a type of yours that keeps one by value.
    #[inline]
    pub fn reborrow(&mut self) -> TcpConnection<'_> {
        TcpConnection { conn: Conn(self.conn.0.reborrow()), access: self.access }
    }

    /// What the author of a protocol needs: deadlines, a pause of its own, and a share of the budget.
    #[inline]
    pub fn protocol(&mut self) -> Protocol<'_> {
        Protocol(self.reborrow())
    }

    /// Lends this loop's value of `state` beside the connection.
    ///
    /// # Panics
    /// As [`LoopState::with`] does.
    #[inline]
    pub fn with_state<S: 'static, R>(
        &mut self,
        state: &LoopState<S>,
        work: impl FnOnce(&mut TcpConnection, &mut S) -> R,
    ) -> R {
        let (conn, access) = (&mut self.conn.0, self.access);
        if !driver::is_bound(state) {
            let loops = conn.membership().map(|membership| membership.group().own_loops());
            driver::bind(state, &loops.unwrap_or_else(|| vec![conn.cx.handle()]));
        }
        let key = conn.key;
        state.with(conn.cx, |state, cx| {
            work(&mut TcpConnection { conn: Conn(ConnRef { cx, key }), access }, state)
        })
    }

    /// Queues a copy of `bytes`. All that one turn queues goes out in one write.
    ///
    /// Sends cannot fail: after `shutdown`, `close` or a failure they are dropped, and `on_close`
    /// gives the reason.
    #[inline]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        match self.access {
            Access::Handler => self.conn.0.send(bytes.as_ref()),
            Access::Guest => self.conn.send_message(bytes),
        }
    }

    /// Queues a `Vec`, a `String` or static bytes without a copy.
    pub fn send_owned(&mut self, bytes: impl Into<Payload>) {
        match self.access {
            Access::Handler => self.conn.0.send_owned(bytes.into()),
            Access::Guest => self.conn.send_message(&*bytes.into()),
        }
    }

    /// Queues bytes that other connections may be queueing too, without a copy.
    pub fn send_shared(&mut self, payload: &Payload) {
        match self.access {
            Access::Handler => self.conn.0.send_shared(Source::Direct, payload),
            Access::Guest => self.conn.send_message(&**payload),
        }
    }

    /// Queues `head` and then `body`, for less than two sends would cost.
    #[inline(always)]
    pub fn send_parts(&mut self, head: &[u8], body: &[u8]) {
        match self.access {
            Access::Handler => self.conn.0.send_parts(head, body),
            Access::Guest => self.send_joined_message(head, body),
        }
    }

    #[cold]
    fn send_joined_message(&mut self, head: &[u8], body: &[u8]) {
        self.conn.send_message([head, body].concat());
    }

    /// Queues a 4-byte big-endian length and then `body`, for
    /// [`Input::take_frame`](crate::Input::take_frame).
    ///
    /// # Panics
    /// If `body` is 4 GiB or more.
    #[inline]
    pub fn send_frame(&mut self, body: impl AsRef<[u8]>) {
        let body = body.as_ref();
        self.send_parts(&frame_length(body), body);
    }

    /// Queues a range of a `File`, or of an `Arc<File>`: for `sendfile` on a plain socket, and for
    /// small reads under TLS. The loop waits for the disk if the range is not cached. If the file
    /// turns out shorter, the connection is reset.
    pub fn send_file(&mut self, file: impl Into<Arc<File>>, range: Range<u64>) {
        match self.access {
            Access::Handler => self.conn.0.send_file(file.into(), range),
            Access::Guest => self.conn.0.log_refused_send(),
        }
    }

    /// Says how this connection frames a message, for [`send_message`](Conn::send_message) and for
    /// its subscriptions. The framing stays through a hand-over and a move.
    pub fn set_framing(&mut self, framing: Framing) {
        let format = self.conn.0.entry().format();
        if self.access == Access::Handler && format.framing != Some(&framing) {
            self.conn.0.set_format(MessageFormat { framing: Some(framing.intern()), ..format });
        }
    }

    /// Half-closes the connection: writes what is queued, ends the output, and goes on reading.
    /// When the peer has ended its output too, the connection closes. Like `close`, this waits for
    /// any [`Hold`].
    pub fn shutdown(&mut self) {
        match self.access {
            Access::Handler => self.conn.0.state_to_end().end_output(),
            Access::Guest => self.conn.close(),
        }
    }

    /// Closes the connection in order: writes what is queued, ends the output, and discards input
    /// until the peer closes too. A slow reader gets everything, for as long as it makes progress.
    ///
    /// That includes what its handles have sent so far, and what has been published to it. The end
    /// also waits for any [`Hold`].
    pub fn close(&mut self) {
        match self.access {
            Access::Handler => self.conn.0.state_to_end().close_normally(),
            Access::Guest => self.conn.close(),
        }
    }

    /// [`close`](Self::close), with [`CloseKind::Idle`] as the reason.
    pub fn close_as_idle(&mut self) {
        self.protocol().close_with(CloseReason::new(CloseKind::Idle));
    }

    /// As [`close`](Self::close), but once the peer has all the output, it gets a reset in place
    /// of an orderly end. A relay passes on a broken stream this way.
    pub fn abort_after_drain(&mut self) {
        self.conn.0.state_to_end().close_with_reset(CloseReason::new(CloseKind::Aborted));
    }

    /// A handle that reaches this connection from any thread.
    #[must_use]
    pub fn handle(&mut self) -> ConnHandle {
        self.conn.0.mailbox().handle(self.access)
    }

    /// Returns a [`Hold`], through which any thread can send a later reply. A close waits until the
    /// hold is dropped. Take one hold for each reply.
    pub fn hold(&mut self) -> Hold {
        self.conn.hold_with(self.access)
    }

    /// Replaces the connection's handler with `next`. Unread input, queued output and handles are
    /// kept, timers are cancelled, and any pause ends. The present handler gets no more input, not
    /// even the rest of what its running callback was given, and its `on_close` runs. The new one
    /// gets `on_open`, before the peer sees what this turn has sent. If TLS has just been started, both
    /// wait for the handshake.
    pub fn hand_over(&mut self, next: impl Handler + 'static) {
        self.conn.0.hand_over(NextHandler::Here(Box::new(next)));
    }

    /// Moves the connection to the loop `target`, where `make` creates its next handler. The
    /// present handler's `on_close` gets [`CloseKind::Moved`]. To change the handler without
    /// changing loops, use [`hand_over`](Self::hand_over).
    ///
    /// The socket, any TLS session, unread input, queued output, limits and subscriptions all move,
    /// and the connection stays part of its server. Handles and holds go on working, and what they
    /// send stays in order. Its timers are cancelled, any pause ends, and it gets a new [`ConnId`].
    ///
    /// ```
    /// use handbell::LoopHandle;
    /// use handbell::prelude::*;
    /// # struct Player(String);
    /// # impl Handler for Player {
    /// #     fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> { Ok(()) }
    /// # }
    ///
    /// fn join(conn: &mut TcpConnection, table: &LoopHandle, name: String) -> io::Result<()> {
    ///     conn.move_to(table, move |_| Player(name))
    /// }
    /// ```
    ///
    /// # Errors
    /// If `target` has quit, or the connection is not open, is moving already, or belongs to a
    /// [`TcpClient`](crate::TcpClient). It then stays as it was. If `target` quits after this call,
    /// the connection is closed with [`CloseKind::Shutdown`] and an error.
    pub fn move_to<H: Handler + 'static>(
        &mut self,
        target: &LoopHandle,
        make: impl FnOnce(&mut Context) -> H + Send + 'static,
    ) -> io::Result<()> {
        self.conn.0.move_to(target, Box::new(|cx| Box::new(make(cx))))
    }
}

/// These repeat methods of `Conn`. The compiler lets a call's arguments read from the connection, as
/// in `conn.notify(conn.id())`, only if the call does not go through `DerefMut`.
#[doc(hidden)]
impl TcpConnection<'_> {
    pub fn send_message(&mut self, message: impl AsRef<[u8]>) {
        self.conn.send_message(message);
    }

    pub fn notify(&mut self, value: impl Any) {
        self.conn.notify(value);
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.conn.set_limits(limits);
    }
}

impl<'a> Deref for TcpConnection<'a> {
    type Target = Conn<'a>;

    #[inline(always)]
    fn deref(&self) -> &Conn<'a> {
        &self.conn
    }
}

impl DerefMut for TcpConnection<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.conn
    }
}

impl TaskOwner for TcpConnection<'_> {
    type Hold = Hold;

    fn hold_for_task(&mut self) -> (Hold, ConnId, &mut Context) {
        (self.hold(), self.id(), self.context())
    }
}

/// Writes are [`send`](TcpConnection::send)s, so they take everything and never fail.
impl io::Write for TcpConnection<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(bytes);
        Ok(bytes.len())
    }

    /// Does nothing: the loop flushes at the end of every turn.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for TcpConnection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TcpConnection").field(&self.conn).finish()
    }
}
