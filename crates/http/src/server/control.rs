//! The only calls by which HTTP pauses a connection, sets its timer or changes its limits.

use std::time::Duration;

use handbell_net::{TcpConnection, TimerKey};

const DEADLINE: TimerKey = TimerKey(0);

/// Stops reading, because a pipelined request has to wait for the reply before it.
#[inline]
pub(crate) fn pause_for_reply(conn: &mut TcpConnection) {
    conn.pause_read();
}

/// Undoes [`pause_for_reply`]. It is also called when that pause was never made.
#[inline]
pub(crate) fn resume_after_reply(conn: &mut TcpConnection) {
    conn.resume_read();
}

/// Whether reading is paused, by HTTP or by the user's code.
#[inline]
pub(crate) fn is_paused(conn: &TcpConnection) -> bool {
    conn.is_read_paused()
}

/// Asks for the deadlines to be checked after `delay`, in place of any earlier such request.
#[inline]
pub(crate) fn set_deadline(conn: &mut TcpConnection, delay: Duration) {
    conn.set_timer(DEADLINE, delay);
}

/// Sets the connection's cap on unread input, and keeps its other limits.
pub(crate) fn set_max_input(conn: &mut TcpConnection, bytes: usize) {
    conn.set_limits(conn.limits().max_input(bytes));
}
