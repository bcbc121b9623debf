//! What a `Connection` gives to another process in a restart, and how it is made again there.

use std::time::Instant;

use super::outbound::Stage;
use super::{Connection, Exit, Facts, Pause, Phase, TimerKey};
use crate::buffer::Pool;
use crate::{CloseKind, CloseReason};

impl Connection {
    /// Whether the connection is closing in order, and only has output left to write.
    pub fn is_only_draining(&self) -> bool {
        self.phase() == Phase::Closing
            && self.output().is_some()
            && self.reason().is_some_and(CloseReason::is_clean)
            && !self.facts.contains(Facts::RESETS_AT_END)
    }

    pub fn has_ended_output(&self) -> bool {
        self.outbound.stage() > Stage::Open
    }

    pub fn was_handed_over(&self) -> bool {
        self.facts.contains(Facts::HANDED_OVER)
    }

    pub fn unread_input(&self) -> &[u8] {
        self.inbound.unread().map_or(&[], |unread| unread.bytes())
    }

    /// The user's timers, in the order in which they are due.
    pub fn timers(&self) -> impl Iterator<Item = (TimerKey, Instant)> {
        self.deadlines.keyed()
    }

    pub fn note_socket_shared(&mut self) {
        self.facts |= Facts::SOCKET_SHARED;
    }

    /// Ends the connection in this process without a word to the peer, since another has it now.
    pub fn let_go(&mut self) {
        self.facts -= Facts::OWES_CLOSING | Facts::SOCKET_SHARED;
        // `end` would choose a reset for the dropped output, and that option is set on the socket
        // that the other process shares.
        self.lifecycle.replace_reason(CloseReason::new(CloseKind::Moved));
        self.lifecycle.end(Exit::Orderly, CloseReason::new(CloseKind::Moved));
        self.inbound.discard();
        self.outbound.drop_all();
    }

    /// Gives the handler no more input or timers, because its loop state has gone to another process.
    pub fn cut_off_from_state(&mut self) {
        if !self.has_last_bytes() {
            self.pause(Pause::STATE_MOVED);
        }
        for (key, _) in self.timers().collect::<Vec<_>>() {
            self.set_timer(key, None);
        }
    }

    /// Gives a new connection the input that the old process had not consumed.
    pub fn restore_input(&mut self, input: &[u8]) {
        self.store_input(&mut Pool::default(), |stored| stored.append(input));
    }

    /// Records that a new connection's handler has taken over from one in another process.
    pub fn note_restored(&mut self, was_handed_over: bool) {
        self.facts |= Facts::RESTORED | Facts::HAS_RECEIVED;
        self.facts.set(Facts::HANDED_OVER, was_handed_over);
    }

    /// Ends the output of a new connection that the old process had half-closed. If no plain bytes are left, the
    /// peer may have seen the end, so not even a hold can send. Returns whether the transport must now finish.
    pub fn restore_end(&mut self) -> bool {
        self.end_output();
        !self.outbound.is_unfinished() && self.seal()
    }

    /// Has the handler's `on_open` see a new connection, since the old process never ran it.
    pub fn forget_restored(&mut self) {
        self.facts -= Facts::RESTORED;
    }
}
