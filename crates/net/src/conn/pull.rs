//! Input that a task takes between callbacks. Until then it stays in the `Connection`, where the
//! limits and the budget count it, and from where it follows a hand-over or a move.

use std::time::Instant;

use super::deadlines::OwnDeadline;
use super::inbound::Redelivery;
use super::outbound::Stage;
use super::{Connection, Facts, Pause, Role};
use crate::buffer::{Pool, Unread};
use crate::{CloseKind, CloseReason, Input};

impl Connection {
    /// Records that the present handler's input is pulled.
    pub fn begin_pulling(&mut self) {
        self.facts |= Facts::PULLED;
    }

    pub fn is_pulled(&self) -> bool {
        self.facts.contains(Facts::PULLED)
    }

    pub fn is_dialled(&self) -> bool {
        self.role == Role::Dialled
    }

    /// When a shutdown resets the connection, if one has begun and has a deadline.
    pub fn shutdown_deadline(&self) -> Option<Instant> {
        self.deadlines.own_due(OwnDeadline::ShutdownLimit)
    }

    /// Whether a task may have yet to read the last input and its end. The connection then stays
    /// until it is closed, even if both sides have ended their output.
    pub(super) fn awaits_pull(&self) -> bool {
        self.is_pulled() && self.is_open() && self.outbound.stage() != Stage::Broken
    }

    /// Whether there is stored input that the present handler may not take now.
    pub fn withholds_input(&self) -> bool {
        self.is_paused(Pause::USER | Pause::HAND_OVER | Pause::NEW_TRANSPORT)
            && self.inbound.unread().is_some()
    }

    /// Shows `read` the stored input, unless there is none or it is withheld.
    pub fn pull_input(&mut self, pool: &mut Pool<Unread>, read: impl FnOnce(&mut Input)) {
        if self.withholds_input() {
            return;
        }
        let Some(mut unread) = self.inbound.take() else { return };
        unread.lend(read);
        if unread.bytes().is_empty() {
            pool.give(unread);
        } else {
            self.inbound.store(unread, Redelivery::WithMoreInput);
        }
    }

    /// Reads on, because the stored input is not enough for its reader, unless it is past its cap.
    pub fn pull_more(&mut self) {
        if self.unread_len() > self.limits.max_input {
            self.close(CloseReason::new(CloseKind::InputLimit));
        }
        self.resume(Pause::PROTOCOL);
    }
}
