//! `Protocol`: what the author of a protocol can ask of a connection.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use handbell_core::driver::{self, RequestScope};

use super::{Conn, TcpConnection};
use crate::buffer::MessageFormat;
use crate::conn::{Awaited, Connection, Pause};
use crate::reactor::{Reactor, is_held_back};
use crate::{CloseReason, Saved};

/// What a handler needs in order to give its peers the promises that `Http` gives. It comes from
/// [`TcpConnection::protocol`]. The deadline and the pause here are apart from the timers and
/// `pause_read`, so a protocol and the code that it calls cannot undo each other's. All of it ends
/// with the handler, except reserved output that has a framing.
///
/// ```
/// use std::time::Duration;
///
/// use handbell::prelude::*;
/// use handbell::testing::TestLoop;
///
/// struct Impatient;
///
/// impl Handler for Impatient {
///     fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
///         conn.protocol().set_deadline(Duration::from_secs(5));
///         Ok(())
///     }
///
///     fn on_message(&mut self, conn: &mut TcpConnection, _: &mut (), input: &mut Input) -> io::Result<()> {
///         while input.take_line(80)?.is_some() {
///             conn.protocol().set_deadline(Duration::from_secs(5));
///         }
///         Ok(())
///     }
/// }
///
/// let test = TestLoop::new();
/// let client = test.connect(Impatient);
/// client.send("half a li");
/// test.advance(Duration::from_secs(6));
/// assert!(client.saw_eof());
/// ```
#[derive(Debug)]
pub struct Protocol<'a>(pub(super) TcpConnection<'a>);

impl Protocol<'_> {
    #[inline]
    fn state(&self) -> &Connection {
        self.0.conn.0.state()
    }

    #[inline]
    fn state_mut(&mut self) -> &mut Connection {
        self.0.conn.0.state_mut()
    }

    /// Calls [`on_deadline`](crate::Handler::on_deadline) after `timeout`, in place of any earlier
    /// deadline. `None` clears it. This is cheap enough for every message.
    ///
    /// Only the peer's own delay counts against the deadline. The time runs from when the queued output has
    /// been written, and stands still for a throttle. It starts again after a pause, a backlog or a restart.
    /// Input that has arrived is delivered first, however long the loop was blocked. For a fixed deadline,
    /// use a [timer](crate::Conn::set_timer).
    #[inline]
    pub fn set_deadline(&mut self, timeout: impl Into<Option<Duration>>) {
        match timeout.into() {
            Some(timeout) => self.state_mut().set_protocol_deadline(Awaited::Input, timeout),
            None => self.state_mut().clear_protocol_deadline(),
        }
    }

    /// As [`set_deadline`](Self::set_deadline), and in its place, for a reply that may never come.
    /// It passes when nothing has been written for `timeout`, or for the connection's
    /// [idle timeout](crate::Limits::idle_timeout) if that is shorter.
    pub fn set_output_deadline(&mut self, timeout: Duration) {
        let idle = self.state().limits().idle_timeout.unwrap_or(Duration::MAX);
        self.state_mut().set_protocol_deadline(Awaited::Output, timeout.min(idle));
    }

    /// Stops reading, as [`pause_read`](crate::Conn::pause_read) does. A shutdown does not wait for the
    /// input behind this pause, so that it can reach the reply that the protocol waits for.
    pub fn pause(&mut self) {
        self.state_mut().pause(Pause::PROTOCOL);
    }

    /// Undoes [`pause`](Self::pause), and has unread input go to `on_message` again.
    pub fn resume(&mut self) {
        self.state_mut().resume(Pause::PROTOCOL);
    }

    /// Whether to stop parsing and return: the connection is closing, paused or handed over, its
    /// output is full and it stops reading for that, or it has published to a loop that is behind. Unless
    /// it is closing, the input that is left comes again.
    #[inline]
    #[must_use]
    pub fn should_stop(&mut self) -> bool {
        if is_held_back() {
            self.yield_turn();
            return true;
        }
        let state = self.state();
        !state.is_open()
            || state.is_close_requested()
            || state.is_paused(Pause::OF_HANDLER | Pause::HAND_OVER)
            || (state.is_output_full() && state.pauses_at_high_water())
    }

    /// Calls [`on_peer_end`](crate::Handler::on_peer_end) once, as soon as the peer has ended its
    /// output, even if that end waits behind a pause.
    pub fn watch_peer_end(&mut self) {
        self.state_mut().watch_peer_end();
    }

    /// How many bytes have arrived and wait in the connection or the kernel, apart from any that the
    /// running callback has been lent. Under TLS, the kernel's are still encrypted. This makes a system
    /// call.
    #[must_use]
    pub fn waiting_input(&self) -> usize {
        self.state().unread_len() + self.0.conn.0.kernel_queues().unread
    }

    /// The connection's [cap on unread input](crate::Limits::max_input).
    #[must_use]
    pub fn max_input(&self) -> usize {
        self.state().limits().max_input
    }

    /// The connection's [deadline for a stalled write](crate::Limits::write_stall_timeout), for a protocol that
    /// has flow control of its own.
    #[must_use]
    pub fn write_stall_timeout(&self) -> Duration {
        self.state().limits().write_stall_timeout
    }

    /// Whether the kernel has taken everything that was sent, with nothing dropped.
    #[must_use]
    pub fn is_drained(&self) -> bool {
        self.state().is_drained()
    }

    /// Counts `bytes` that the handler holds in buffers of its own against the server's budget, in
    /// place of any earlier figure. Input that it leaves unread counts already. A handler that has been
    /// restored has new buffers, and reports them in `on_open`.
    pub fn set_memory(&mut self, bytes: usize) {
        self.0.conn.0.set_protocol_memory(bytes);
    }

    /// Has `free` called if the budget resets the connection, in place of any earlier function.
    /// Otherwise the handler's buffers last until the end of that turn, which matters if a little
    /// input can fill them, as with compression. `free` can run inside any call on any connection of
    /// the loop.
    pub fn on_eviction(&mut self, free: impl FnOnce() + 'static) {
        self.0.conn.0.entry_mut().handlers_mut().set_eviction(Box::new(free));
    }

    /// Charges `bytes` of extra work, such as decompression, to this turn. Returns whether the turn has done
    /// enough, so that more should [wait](Self::yield_turn).
    pub fn count_work(&mut self, bytes: usize) -> bool {
        let work = &mut Reactor::of(self.0.context()).work;
        work.add_work(bytes);
        work.is_spent()
    }

    /// Has the input that this callback leaves come again once the connections that yielded earlier
    /// have had their share of the loop. The socket is not read meanwhile.
    pub fn yield_turn(&mut self) {
        let key = self.0.conn.0.key;
        Reactor::of(self.0.context()).queue_work(key);
    }

    /// Keeps everyone but the handler from writing raw bytes. What others send, through an id, a
    /// handle or a topic, goes out as messages in the connection's
    /// [framing](TcpConnection::set_framing), and is refused while there is none. Their `close` comes to
    /// [`on_close_request`](crate::Handler::on_close_request). If there is a framing, this lasts
    /// through a hand-over and a move.
    pub fn reserve_output(&mut self) {
        let conn = &mut self.0.conn.0;
        conn.set_format(MessageFormat { is_reserved: true, ..conn.entry().format() });
    }

    /// The connection's [framing](TcpConnection::set_framing), which may come from an earlier handler or
    /// process.
    #[must_use]
    pub fn framing(&self) -> Option<crate::Framing> {
        self.0.conn.0.entry().format().framing.copied()
    }

    /// Begins a closing handshake. It sends `bytes` once every existing `Hold` has been dropped, and drops
    /// every other send from now on. The output ends only when the connection closes, and the deadline
    /// waits for the holds.
    ///
    /// The peer then knows where the service ended, so input that a shutdown drops causes no reset.
    /// `bytes` is empty if the protocol shows that already.
    pub fn send_last(&mut self, bytes: &[u8]) {
        self.0.conn.0.send_last(bytes);
    }

    /// As [`TcpConnection::close`], with this reason.
    pub fn close_with(&mut self, reason: CloseReason) {
        self.0.conn.0.state_to_end().close(reason);
    }

    /// As [`abort`](crate::Conn::abort), with this reason.
    pub fn abort_with(&mut self, reason: CloseReason) {
        self.state_mut().fail(reason);
    }

    /// Runs the application's code for one request. If that panics, the panic is logged and counted,
    /// and this returns `None`, so that the protocol can still answer. A shutdown waits for any task
    /// that the code spawns.
    #[inline]
    pub fn run_request<R>(&mut self, work: impl FnOnce(&mut TcpConnection) -> R) -> Option<R> {
        let _request = RequestScope::enter();
        match catch_unwind(AssertUnwindSafe(|| work(&mut self.0))) {
            Ok(result) => Some(result),
            Err(panic) => {
                driver::contain(self.0.context(), "a request's callback", |_| resume_unwind(panic))
            }
        }
    }
}

impl Saved {
    /// For a protocol that has a handler of its user's inside it. If that handler can move now, `wrap` adds
    /// the protocol's own state to its bytes. `Restart::on_absent` still gets them as they were.
    #[must_use]
    pub fn wrapped(self, conn: &mut Conn, wrap: impl FnOnce(&[u8]) -> Self) -> Self {
        let Self::Now(inner) = self else { return self };
        let outer = wrap(&inner);
        Reactor::of(conn.context()).wrapped_state.get_or_insert(inner);
        outer
    }
}
