//! What an async connection asks of its connection between callbacks. It is part of `layer`, and so
//! is not stable.

use std::time::Instant;

use super::TcpConnection;
use crate::conn::{Pause, Sender};
use crate::reactor::{PRESENT, Reactor};
use crate::{CloseReason, Input};

/// Says that the present handler leaves its input for [`pull_input`]. It must then bound that input
/// by pausing, and must close the connection itself.
pub fn begin_pulling(conn: &mut TcpConnection) {
    conn.state_mut().begin_pulling();
}

/// Shows `read` the stored input, unless there is none or it is [withheld](withholds_input).
#[inline]
pub fn pull_input(conn: &mut TcpConnection, read: impl FnOnce(&mut Input)) {
    if conn.state().unread_len() > 0 {
        let reactor = Reactor::of(conn.cx);
        let entry = reactor.table.mark_dirty(conn.key).expect(PRESENT);
        entry.state.pull_input(&mut reactor.inputs, read);
    }
}

/// Undoes the protocol's pause, because the stored input is not enough for its reader. If that
/// input is past its cap, this closes the connection.
pub fn pull_more(conn: &mut TcpConnection) {
    let state = conn.state();
    if state.unread_len() > 0 || state.is_paused(Pause::PROTOCOL) {
        conn.state_mut().pull_more();
    }
}

/// How many bytes of input are stored.
#[must_use]
pub fn stored_input(conn: &TcpConnection) -> usize {
    conn.state().unread_len()
}

/// Whether stored input waits behind the user's pause, or is for another handler or transport.
#[must_use]
pub fn withholds_input(conn: &TcpConnection) -> bool {
    conn.state().withholds_input()
}

/// Whether a hand-over or a move has been asked for.
#[must_use]
pub fn is_handing_over(conn: &TcpConnection) -> bool {
    conn.state().is_paused(Pause::HAND_OVER)
}

/// Whether a send would be queued, and not dropped.
#[must_use]
pub fn can_send(conn: &TcpConnection) -> bool {
    conn.state().accepts(Sender::Ordinary)
}

/// Whether the kernel has taken everything that was sent, with nothing dropped.
#[must_use]
pub fn is_drained(conn: &TcpConnection) -> bool {
    conn.state().is_drained()
}

/// Whether this side made the connection.
#[must_use]
pub fn is_dialled(conn: &TcpConnection) -> bool {
    conn.state().is_dialled()
}

/// When the server's shutdown resets the connection, if one has begun and has a deadline.
#[must_use]
pub fn shutdown_deadline(conn: &TcpConnection) -> Option<Instant> {
    conn.state().shutdown_deadline()
}

/// Why the connection is ending, if it is.
#[must_use]
pub fn close_reason<'a>(conn: &'a TcpConnection) -> Option<&'a CloseReason> {
    conn.state().reason()
}
