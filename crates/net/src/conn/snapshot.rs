//! What a `Connection` gives to another process in a restart, and how it is made again there.

use super::outbound::Stage;
use super::{Connection, Exit, Facts, Pause, Sender};
use crate::buffer::{Pool, QueuedPayload};
use crate::{CloseKind, CloseReason, Payload};

impl Connection {
    /// Whether all that is left of it is its socket, its unread input and its queued bytes.
    pub fn can_restart(&self) -> bool {
        self.is_open()
            && self.outbound.stage() == Stage::Open
            && !self.outbound.has_holds()
            && !self.is_paused(Pause::HAND_OVER)
            && !self.is_shutting_down()
    }

    pub fn unread_input(&self) -> &[u8] {
        self.inbound.unread().map_or(&[], |unread| unread.bytes())
    }

    /// Ends the connection in this process without a word to the peer, since another has it now.
    pub fn let_go(&mut self) {
        self.facts -= Facts::OWES_CLOSING;
        // `end` would choose a reset for the dropped output, and that option is set on the socket
        // that the other process shares.
        self.lifecycle.end(Exit::Orderly, CloseReason::new(CloseKind::Moved));
        self.inbound.discard();
        self.outbound.drop_all();
    }

    /// Gives a new connection the input that the old process had not consumed.
    pub fn restore_input(&mut self, input: &[u8]) {
        self.facts |= Facts::RESTORED | Facts::HAS_RECEIVED;
        self.store_input(&mut Pool::default(), |stored| stored.append(input));
    }

    /// Gives a new connection output that the old process had not written.
    pub fn restore_output(&mut self, output: Payload) {
        if !output.is_empty()
            && let Some(queue) = self.queue(Sender::Ordinary, &mut Pool::default())
        {
            queue.push_payload(QueuedPayload::new(output, None));
        }
    }
}
