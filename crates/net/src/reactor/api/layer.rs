//! What a protocol that runs as a handler, such as HTTP, can ask beyond the public API. It has a
//! pause reason and a deadline of its own, so it and the user cannot undo each other's.
//!
//! None of this is stable. These are functions so that they do not show on `TcpConnection`.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use handbell_core::Context;

use super::TcpConnection;
pub use super::pull::*;
pub use crate::conn::Awaited;
use crate::conn::{Exit, Pause, Sender};
pub use crate::reactor::memory::Buffers;
use crate::reactor::{Reactor, call, memory, work};
pub use crate::reason::PeerFault;
pub use crate::remote::EndWatch;
use crate::{CloseKind, CloseReason};

/// What a protocol is told through `on_notify`. It comes that way so that it passes through every
/// wrapper around the protocol's handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The deadline from [`set_deadline`] has passed.
    Deadline,
    /// See [`watch_peer_end`].
    PeerEnded,
}

/// A connection that a task can belong to: a `TcpConnection` or a `WsConnection`. Users cannot name
/// this trait, so it can change.
pub trait TaskOwner {
    /// What the task sends through, and what makes an orderly close wait for it.
    type Hold: Clone + 'static;

    /// Takes a hold.
    fn hold_for_task(&mut self) -> Self::Hold;

    /// Lends the connection under any protocol.
    fn with_connection<R>(&mut self, work: impl FnOnce(&mut TcpConnection) -> R) -> R;
}

impl TaskOwner for TcpConnection<'_> {
    type Hold = crate::Hold;

    fn hold_for_task(&mut self) -> Self::Hold {
        self.hold()
    }

    fn with_connection<R>(&mut self, work: impl FnOnce(&mut TcpConnection) -> R) -> R {
        work(self)
    }
}

/// As [`TcpConnection::pause_read`], apart from the user's pause.
pub fn pause_read(conn: &mut TcpConnection) {
    conn.state_mut().pause(Pause::PROTOCOL);
}

/// Undoes [`pause_read`].
pub fn resume_read(conn: &mut TcpConnection) {
    conn.state_mut().resume(Pause::PROTOCOL);
}

/// Asks for [`Notice::Deadline`] if `awaited` does not come within `timeout`, in place of any
/// earlier deadline. The time counts from the next flush. This is cheap enough for every message.
#[inline]
pub fn set_deadline(conn: &mut TcpConnection, awaited: Awaited, timeout: Duration) {
    conn.state_mut().set_protocol_deadline(awaited, timeout);
}

/// Undoes [`set_deadline`].
pub fn clear_deadline(conn: &mut TcpConnection) {
    conn.state_mut().clear_protocol_deadline();
}

/// Asks for one [`Notice::PeerEnded`] as soon as the peer has ended its output, even if that end
/// waits behind a pause.
pub fn watch_peer_end(conn: &mut TcpConnection) {
    conn.state_mut().watch_peer_end();
}

/// Whether the server is shutting down, although `on_shutdown` may have yet to run.
#[inline]
#[must_use]
pub fn is_shutting_down(conn: &TcpConnection) -> bool {
    conn.state().is_shutting_down()
}

/// How many bytes have arrived and wait in the connection or the kernel, apart from any that the
/// running callback has been lent. Under TLS, the kernel's are still encrypted. This makes a system
/// call.
#[must_use]
pub fn waiting_input(conn: &TcpConnection) -> usize {
    conn.state().unread_len() + conn.kernel_queues().unread
}

/// The connection's cap on unread input.
#[must_use]
pub fn max_input(conn: &TcpConnection) -> usize {
    conn.state().limits().max_input
}

/// The connection's idle timeout.
#[must_use]
pub fn idle_timeout(conn: &TcpConnection) -> Option<Duration> {
    conn.state().limits().idle_timeout
}

/// Counts `bytes` that the protocol holds in `buffers` against the server's budget, in place of any
/// earlier figure. It ends with the handler.
pub fn set_memory(conn: &mut TcpConnection, bytes: usize, buffers: Weak<dyn Buffers>) {
    memory::set_protocol_memory(conn.cx, conn.key, bytes, buffers);
}

/// Counts work that is out of proportion to the input of one read, as so many bytes: those that
/// were inflated, or those of a message that took many reads.
pub fn note_work(conn: &mut TcpConnection, bytes: usize) {
    Reactor::of(conn.cx).work.add(bytes);
}

/// Whether this turn has done enough of such work, so that a large piece of it should
/// [wait](yield_turn).
#[must_use]
pub fn is_turn_spent(conn: &mut TcpConnection) -> bool {
    Reactor::of(conn.cx).work.is_spent()
}

/// Has the input that this callback leaves come again once the connections that yielded earlier have
/// had their share of the loop. The socket is not read meanwhile.
pub fn yield_turn(conn: &mut TcpConnection) {
    work::enqueue(Reactor::of(conn.cx), conn.key);
}

/// Whether a protocol should stop parsing: because the connection is closing, is paused or has been
/// handed over, or because its output is full and it stops reading for that. Unless it is closing,
/// the input that is left comes again.
#[inline]
#[must_use]
pub fn should_leave_input(conn: &TcpConnection) -> bool {
    let state = conn.state();
    !state.is_open()
        || state.is_paused(Pause::OF_HANDLER | Pause::HAND_OVER)
        || (state.is_output_full() && state.pauses_at_high_water())
}

/// As [`TcpConnection::send_file`], for a file that stays open for other connections.
pub fn send_shared_file(conn: &mut TcpConnection, file: Arc<File>, range: Range<u64>) {
    conn.send_shared_file(file, range);
}

/// Sends `head` and then `body`, which must not both be empty. This costs less than two sends.
#[inline(always)]
pub fn send_joined(conn: &mut TcpConnection, head: &[u8], body: &[u8]) {
    conn.send_joined(head, body);
}

/// Sends `bytes` behind all that the present holds send, and drops every other send from now on.
/// The output ends only when the connection closes, and the deadline from [`set_deadline`] waits for
/// the holds. The caller must take no more holds.
///
/// The peer then knows where the service ended, so input that a shutdown drops causes no reset.
/// `bytes` is empty if the protocol shows that already.
pub fn send_last(conn: &mut TcpConnection, bytes: &[u8]) {
    if !conn.state_to_end().accepts(Sender::Ordinary) {
        return;
    }
    if conn.state().holds() > 0 && !bytes.is_empty() {
        memory::mailbox(conn.cx, conn.key).last_bytes = Some(bytes.into());
    } else {
        conn.send(bytes);
    }
    conn.state_mut().end_sends();
}

/// As [`TcpConnection::close`], with this kind and cause as the reason.
pub fn close_with(conn: &mut TcpConnection, kind: CloseKind, cause: Option<io::Error>) {
    conn.state_to_end().close(CloseReason::because(kind, cause));
}

/// As [`TcpConnection::abort`], with this kind and cause as the reason.
pub fn abort_with(conn: &mut TcpConnection, kind: CloseKind, cause: Option<io::Error>) {
    conn.state_mut().fail(CloseReason::because(kind, cause));
}

/// Whether the connection has ended in a reset, and so may have dropped output.
#[must_use]
pub fn was_reset(conn: &TcpConnection) -> bool {
    conn.state().exit() == Exit::Reset
}

/// Runs `work` as if it were one of the connection's callbacks: its posts are counted, its error
/// closes the connection, and its panic resets it. Returns false, and runs nothing, inside a real
/// callback.
pub fn run_as_callback(
    conn: &mut TcpConnection,
    work: impl FnOnce(&mut Context) -> io::Result<()>,
) -> bool {
    call::run_as_callback(conn, work)
}
