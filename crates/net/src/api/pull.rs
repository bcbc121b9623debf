//! `Pulled`: how an async connection takes input between callbacks. `handbell` does not export it.

use std::io;
use std::time::Instant;

use handbell_core::Context;

use super::Conn;
use crate::conn::{Pause, Sender};
use crate::reactor::{ConnRef, PRESENT, Reactor};
use crate::{CloseReason, Input};

/// A connection whose handler leaves its input stored, for a task to take.
#[expect(missing_debug_implementations, reason = "users never see it")]
pub struct Pulled<'a>(ConnRef<'a>);

impl<'a> Pulled<'a> {
    /// Borrows `conn`.
    #[inline]
    pub fn of(conn: &'a mut Conn) -> Self {
        Self(conn.0.reborrow())
    }

    /// Says that the present handler leaves its input for [`take`](Self::take). It must then bound
    /// that input by pausing, and must close the connection itself.
    pub fn begin(&mut self) {
        self.0.state_mut().begin_pulling();
    }

    /// Shows `read` the stored input, unless there is none or it is [withheld](Self::is_withheld).
    #[inline]
    pub fn take(&mut self, read: impl FnOnce(&mut Input)) {
        if self.stored() > 0 {
            let reactor = Reactor::of(self.0.cx);
            let entry = reactor.table.mark_dirty(self.0.key).expect(PRESENT);
            entry.state.pull_input(&mut reactor.inputs, read);
        }
    }

    /// Undoes the protocol's pause, because the stored input is not enough for its reader. If that
    /// input is past its cap, this closes the connection.
    pub fn ask_for_more(&mut self) {
        if self.stored() > 0 || self.0.state().is_paused(Pause::PROTOCOL) {
            self.0.state_mut().pull_more();
        }
    }

    /// How many bytes of input are stored.
    #[must_use]
    pub fn stored(&self) -> usize {
        self.0.state().unread_len()
    }

    /// Whether stored input waits behind the user's pause, or is for another handler or transport.
    #[must_use]
    pub fn is_withheld(&self) -> bool {
        self.0.state().withholds_input()
    }

    /// Whether a hand-over or a move has been asked for.
    #[must_use]
    pub fn is_handing_over(&self) -> bool {
        self.0.state().is_paused(Pause::HAND_OVER)
    }

    /// Whether a send would be queued, and not dropped.
    #[must_use]
    pub fn can_send(&self) -> bool {
        self.0.state().accepts(Sender::Ordinary)
    }

    /// Whether this side made the connection.
    #[must_use]
    pub fn is_dialled(&self) -> bool {
        self.0.state().is_dialled()
    }

    /// When the server's shutdown resets the connection, if one has begun and has a deadline.
    #[must_use]
    pub fn shutdown_deadline(&self) -> Option<Instant> {
        self.0.state().shutdown_deadline()
    }

    /// Why the connection is ending, if it is.
    #[must_use]
    pub fn close_reason(&self) -> Option<CloseReason> {
        self.0.state().reason().cloned()
    }

    /// Runs `work` as if it were one of the connection's callbacks: its posts are counted, its error
    /// closes the connection, and its panic resets it. Returns false, and runs nothing, inside a real
    /// callback.
    pub fn run_as_callback(&mut self, work: impl FnOnce(&mut Context) -> io::Result<()>) -> bool {
        self.0.run_as_callback(work)
    }
}
