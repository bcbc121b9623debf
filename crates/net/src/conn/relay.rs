//! What differs for a `Connection` whose input is relayed to another. The link is the reactor's.

use std::io;

use super::inbound::InputEnd;
use super::outbound::Stage;
use super::{Connection, Direction, Facts, KernelQueues, Pause, Sender};

impl Connection {
    /// Records that the present handler's input goes to a relay.
    pub fn join_relay(&mut self) {
        self.facts |= Facts::RELAYED;
    }

    pub fn is_relayed(&self) -> bool {
        self.facts.contains(Facts::RELAYED)
    }

    /// Puts the relay in the place of the handler's protocol. It must hear of a shutdown too.
    pub fn start_relay(&mut self) {
        self.clear_protocol_deadline();
        self.shutdown.repeat_notice();
    }

    /// Ends the relay's pause, and shows it the unread input and any end of input again.
    pub fn offer_input_again(&mut self) {
        self.resume(Pause::PROTOCOL);
        self.inbound.deliver_again();
    }

    /// Whether the peer has sent bytes, or the end of its input, that are still to be passed on.
    pub fn has_input_to_relay(&self, kernel: KernelQueues) -> bool {
        self.has_input_waiting(kernel) || self.inbound.end() == InputEnd::Read
    }

    /// Whether the socket has failed, so that no more input can come than the kernel has already.
    pub fn is_broken(&self) -> bool {
        self.outbound.stage() == Stage::Broken
    }

    /// Whether its next read is to be tried as a splice.
    pub fn splices(&self) -> bool {
        self.facts.contains(Facts::SPLICES)
    }

    pub fn set_splicing(&mut self, splices: bool) {
        self.facts.set(Facts::SPLICES, splices);
    }

    /// Whether input could leave the socket now without being stored or delivered.
    pub fn can_splice_from(&self) -> bool {
        self.is_open()
            && self.wants_read()
            && self.inbound.unread().is_none()
            && !self.is_throttled(Direction::Read)
    }

    /// Whether output could go to the socket without waiting in the queue, once this turn's is
    /// written.
    pub fn can_splice_to(&self) -> bool {
        self.is_open()
            && self.accepts(Sender::Ordinary)
            && self.can_write_freely()
            && self.backlog() == 0
    }

    /// Takes the outcome of a write that has bypassed the queue, and returns how many bytes it was.
    ///
    /// A short one does not show that the kernel is full, since it may hide an error. The ordinary
    /// write of the rest finds out.
    pub fn spliced(&mut self, outcome: io::Result<usize>) -> usize {
        debug_assert!(self.output().is_none());
        let written = outcome.map_err(|error| self.write_failed(error)).unwrap_or(0);
        if written > 0 {
            self.deadlines.note_write(written);
        }
        written
    }
}
