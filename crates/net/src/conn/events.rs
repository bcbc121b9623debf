//! What a `Connection` has to tell its handler after a flush, and in which order.

use std::io;

use super::inbound::{InputEnd, Redelivery};
use super::outbound::Stage;
use super::{Connection, Facts, Pause, Phase, Sender};
use crate::{CloseKind, CloseReason};

/// Something for the reactor to do. Most are a callback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// Give the unread input to the transport that has just started.
    NewTransport,
    /// Give the connection to its next handler.
    HandOver,
    /// `on_message`, with the stored input.
    Input,
    HighWater,
    WriteComplete,
    /// Tell the protocol that the peer has ended its output, which may be ahead of `Eof`.
    PeerEnded,
    Eof,
    CloseRequest,
    Shutdown,
    Closing,
}

/// The steps of one round, in order. A turn takes one round, so a handler that sends from
/// `on_write_complete` cannot keep the loop to itself.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) enum Round {
    #[default]
    Switch,
    /// This comes before `Output`, or a handler that refills from `on_write_complete` would keep
    /// the input waiting for ever.
    InputAfterDrain,
    Output,
    Input,
    PeerEnded,
    Eof,
    CloseRequest,
    Shutdown,
    Closing,
    Over,
}

impl Connection {
    /// The next event of this round. Each is given once, so the reactor must act on it.
    pub fn poll_event(&mut self, round: &mut Round) -> Option<Event> {
        loop {
            let (next, event) = match *round {
                Round::Switch => (Round::InputAfterDrain, self.poll_switch()),
                Round::InputAfterDrain => (Round::Output, self.poll_input_after_drain()),
                Round::Output => (Round::Input, self.poll_output()),
                Round::Input => {
                    (Round::PeerEnded, self.has_input_to_deliver().then_some(Event::Input))
                }
                Round::PeerEnded => (Round::Eof, self.poll_peer_ended()),
                Round::Eof => (Round::CloseRequest, self.poll_eof()),
                Round::CloseRequest => (Round::Shutdown, self.poll_close_request()),
                Round::Shutdown => (Round::Closing, self.poll_shutdown()),
                Round::Closing => (Round::Over, self.poll_closing()),
                Round::Over => return None,
            };
            *round = next;
            if event.is_some() {
                return event;
            }
        }
    }

    /// Whether the connection is open and being read, with no backlog and nothing else waiting. Most turns of
    /// most connections end this way. A round would then have at most one event, which
    /// [`take_write_complete`](Self::take_write_complete) gives for less.
    #[inline(always)]
    pub fn is_steady(&self) -> bool {
        self.is_open()
            && self.inbound.is_steady()
            && self.outbound.is_steady()
            && !self.is_shutting_down()
            && !self.facts.contains(Facts::CLOSE_REQUESTED)
    }

    #[inline]
    pub fn take_write_complete(&mut self) -> bool {
        self.outbound.take_write_complete()
    }

    /// Makes what has been queued so far count as the connection's own, and not the handler's.
    pub fn forget_write_complete(&mut self) {
        self.outbound.forget_write_complete();
    }

    fn poll_switch(&mut self) -> Option<Event> {
        if self.is_paused(Pause::NEW_TRANSPORT) && !self.is_closed() {
            return Some(Event::NewTransport);
        }
        self.is_ready_for_hand_over().then_some(Event::HandOver)
    }

    /// The new handler's `on_open` promises that any handshake is done.
    pub fn is_ready_for_hand_over(&self) -> bool {
        let is_in_handshake = self.is_paused(Pause::NEW_TRANSPORT) || self.is_handshaking();
        self.is_paused(Pause::HAND_OVER) && self.is_open() && !is_in_handshake
    }

    fn poll_input_after_drain(&mut self) -> Option<Event> {
        if self.outbound.is_above_mark() {
            self.outbound.update_mark(self.limits.high_water);
        }
        let waited = self.inbound.redelivery() == Redelivery::AfterDrain;
        (waited && self.has_input_to_deliver()).then_some(Event::Input)
    }

    fn poll_output(&mut self) -> Option<Event> {
        if !self.is_open() {
            None
        } else if self.outbound.update_mark(self.limits.high_water) {
            Some(Event::HighWater)
        } else {
            self.outbound.take_write_complete().then_some(Event::WriteComplete)
        }
    }

    fn poll_peer_ended(&mut self) -> Option<Event> {
        if !(self.facts.contains(Facts::WATCHES_PEER_END)
            && self.has_peer_ended()
            && self.is_open())
        {
            return None;
        }
        self.facts -= Facts::WATCHES_PEER_END;
        Some(Event::PeerEnded)
    }

    fn poll_eof(&mut self) -> Option<Event> {
        let must_wait = self.inbound.owes_input() || self.inbound.blocks_delivery();
        if self.inbound.end() != InputEnd::Read || (self.is_open() && must_wait) {
            return None;
        }
        if self.phase() < Phase::Open {
            self.inbound.discard();
        }
        self.inbound.advance_end(InputEnd::Delivered);
        if !self.is_open() || self.outbound.stage() == Stage::Broken {
            return None;
        }
        if self.facts.contains(Facts::TRUNCATED) {
            let cause = "the TLS stream ended without close_notify";
            let cause = io::Error::new(io::ErrorKind::UnexpectedEof, cause);
            let reason = CloseReason::because(CloseKind::Truncated, cause);
            if self.is_relayed() && self.accepts(Sender::Ordinary) {
                // The other side's stream is cut short too, so it must not look complete.
                self.close_with_reset(reason);
            } else {
                self.close(reason);
            }
            return None;
        }
        Some(Event::Eof)
    }

    /// During a hand-over, the request waits for the next handler.
    fn poll_close_request(&mut self) -> Option<Event> {
        if !self.facts.contains(Facts::CLOSE_REQUESTED)
            || !self.is_open()
            || self.is_paused(Pause::HAND_OVER)
        {
            return None;
        }
        self.facts -= Facts::CLOSE_REQUESTED;
        Some(Event::CloseRequest)
    }

    fn poll_closing(&mut self) -> Option<Event> {
        let closing = self.phase() > Phase::Open || self.outbound.stage() == Stage::Broken;
        if !(closing && self.facts.contains(Facts::OWES_CLOSING)) {
            return None;
        }
        self.facts -= Facts::OWES_CLOSING;
        Some(Event::Closing)
    }

    /// Whether the handler is still owed `on_closing`, for a connection that ended after its round.
    pub fn take_closing(&mut self) -> bool {
        self.poll_closing().is_some()
    }
}
