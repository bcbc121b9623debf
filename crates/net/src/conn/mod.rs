//! `Connection`: the state machine of one connection. It has no socket, clock, loop or handler.
//!
//! The reactor feeds it what has happened, such as `received`, `written` and `expired`, and what
//! the handler asks for. Then it asks what to do: `poll_event`, `interest`, `next_deadline` and
//! `usage`. Four parts each keep one invariant: `lifecycle`, `inbound`, `outbound` and `deadlines`.
//! The other files hold the rules that span parts. This one has those for opening and closing.

mod deadlines;
mod events;
mod expiry;
mod flow;
mod inbound;
mod lifecycle;
mod not_read;
mod outbound;
mod pull;
mod rates;
mod relay;
mod shutdown;
#[cfg(feature = "restart")]
mod snapshot;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{CloseKind, CloseReason, Limits};
pub use deadlines::TimerKey;
use deadlines::{Deadlines, PeerDeadline};
pub(crate) use events::{Event, Round};
pub(crate) use expiry::{Awaited, Expiry, KernelQueues};
pub(crate) use flow::READ_SIZE;
pub(crate) use inbound::Pause;
use inbound::{Inbound, InputEnd};
use lifecycle::Lifecycle;
pub(crate) use lifecycle::{Exit, Phase};
pub use not_read::NotRead;
pub(crate) use outbound::Sender;
use outbound::{Outbound, Stage};
pub(crate) use rates::Direction;
use shutdown::Shutdown;
pub(crate) use shutdown::ShutdownPlan;

/// Which side made the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Accepted,
    Dialled,
}

bitflags::bitflags! {
    /// Facts that concern several parts.
    #[derive(Clone, Copy)]
    struct Facts: u32 {
        /// A handshake is under way. That can also be so in the `Open` phase, after `start_tls`.
        const HANDSHAKING = 1;
        /// The poller has reported a hang-up, which it would repeat even without any interest.
        const HUNG_UP = 1 << 1;
        /// Plain input has arrived at some time.
        const HAS_RECEIVED = 1 << 2;
        /// The handler has had `on_open`, and has yet to get `on_closing`.
        const OWES_CLOSING = 1 << 3;
        /// The protocol has asked to be told when the peer ends its output.
        const WATCHES_PEER_END = 1 << 4;
        /// The protocol's deadline waits for our output, and not for the peer's.
        const AWAITS_OUTPUT = 1 << 5;
        /// Once the peer has all the output, it is reset and gets no FIN.
        const RESETS_AT_END = 1 << 6;
        /// The input ended in a way that the transport does not take for a proper end.
        const TRUNCATED = 1 << 7;
        /// The present handler was restored from another process.
        const RESTORED = 1 << 8;
        /// The protocol has given its last bytes. The end of the output waits for the close.
        const HAS_LAST_BYTES = 1 << 10;
        /// The connection has a throttle, which says how much each read may take.
        const READ_THROTTLED = 1 << 9;
        /// The handler leaves its input stored, for a task to take between callbacks.
        const PULLED = 1 << 11;
        /// The handler has joined the connection to another, to which its input goes.
        const RELAYED = 1 << 12;
        /// The relay wants its next read to be a splice.
        const SPLICES = 1 << 13;
        /// Only the handler's protocol may send raw bytes, or end the output.
        const OUTPUT_RESERVED = 1 << 14;
        /// Someone else has asked for a close, and the handler's protocol has yet to hear of it.
        const CLOSE_REQUESTED = 1 << 15;
        /// The present handler is not the one that the server's factory made.
        const HANDED_OVER = 1 << 16;
        /// The socket was sent to another process, which may still have its copy.
        const SOCKET_SHARED = 1 << 17;
    }
}

/// The state of one connection. It is kept small, since every idle connection costs one. It is `Send`, so that
/// it can move.
pub(crate) struct Connection {
    lifecycle: Lifecycle,
    inbound: Inbound,
    outbound: Outbound,
    deadlines: Deadlines,
    limits: Arc<Limits>,
    shutdown: Shutdown,
    role: Role,
    facts: Facts,
}

impl Connection {
    pub fn new(role: Role, limits: Arc<Limits>, now: Instant) -> Self {
        Self {
            lifecycle: Lifecycle::new(),
            inbound: Inbound::new(),
            outbound: Outbound::new(),
            deadlines: Deadlines::new(now),
            limits,
            shutdown: Shutdown::NotBegun,
            role,
            facts: Facts::empty(),
        }
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        self.lifecycle.phase()
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.phase() == Phase::Open
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.phase() == Phase::Closed
    }

    #[inline]
    pub fn is_handshaking(&self) -> bool {
        self.facts.contains(Facts::HANDSHAKING)
    }

    /// Why the connection is ending. There is always a reason once it is closing.
    pub fn reason(&self) -> Option<&CloseReason> {
        self.lifecycle.reason()
    }

    pub fn exit(&self) -> Exit {
        self.lifecycle.exit()
    }

    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    #[cfg(feature = "restart")]
    pub fn shared_limits(&self) -> &Arc<Limits> {
        &self.limits
    }

    /// Whether closing the socket might leave the connection open in another process.
    pub fn is_socket_shared(&self) -> bool {
        self.facts.contains(Facts::SOCKET_SHARED)
    }

    pub fn is_restored(&self) -> bool {
        self.facts.contains(Facts::RESTORED)
    }

    pub fn set_limits(&mut self, limits: Arc<Limits>) {
        self.limits = limits;
        self.deadlines.recompute();
    }

    /// Gives a look-up, or an attempt to connect, this long.
    pub fn set_connect_timeout(&mut self, timeout: Duration) {
        self.deadlines.set_peer(PeerDeadline::Setup, timeout);
    }

    /// Records that a transport has begun its handshake. The peer has `timeout` for each step.
    pub fn start_handshake(&mut self, timeout: Duration) {
        self.facts |= Facts::HANDSHAKING;
        self.lifecycle.advance(Phase::Handshaking);
        self.deadlines.set_peer(PeerDeadline::Setup, timeout);
    }

    /// Records that the socket is connected and any handshake is done. Returns whether this has
    /// opened the connection, so that the handler is owed `on_open`.
    pub fn established(&mut self) -> bool {
        self.facts -= Facts::HANDSHAKING;
        self.deadlines.clear_peer(PeerDeadline::Setup);
        self.deadlines.restart_peer(PeerDeadline::Grace);
        self.deadlines.note_activity();
        self.deadlines.recompute();
        if self.phase() >= Phase::Open {
            return false;
        }
        // It may have been closed meanwhile, and have come this far only to write its output.
        let closed = self.reason().is_some() && self.outbound.stage() != Stage::Broken;
        self.lifecycle.advance(if closed { Phase::Closing } else { Phase::Open });
        self.facts.set(Facts::OWES_CLOSING, !closed);
        !closed
    }

    /// Records that a preamble has been read. The connection is then as it was when accepted.
    pub fn end_preamble(&mut self) {
        self.facts -= Facts::HANDSHAKING;
        self.inbound.resume(Pause::NEW_TRANSPORT | Pause::HANDSHAKE_QUEUE);
        self.deadlines.clear_peer(PeerDeadline::Setup);
    }

    /// Forgets what belonged to the old handler: its pauses, its timers and what it has been told.
    pub fn change_handler(&mut self) {
        self.inbound.change_handler();
        self.deadlines.clear_handler();
        self.shutdown.repeat_notice();
        self.facts -= Facts::WATCHES_PEER_END | Facts::RESTORED | Facts::PULLED;
        self.facts -= Facts::RELAYED | Facts::SPLICES;
        self.facts |= Facts::HANDED_OVER;
        self.facts.set(Facts::OWES_CLOSING, self.is_open());
    }

    /// Ends the output after what is queued or held for, and goes on reading.
    pub fn end_output(&mut self) {
        self.outbound.begin_ending();
    }

    /// As [`end_output`](Self::end_output), but the end waits until the connection closes.
    pub fn end_sends(&mut self) {
        self.facts |= Facts::HAS_LAST_BYTES;
        // The peer's part of a closing handshake must be heard.
        self.resume(Pause::STATE_MOVED);
        self.outbound.begin_ending();
    }

    /// Whether the protocol has given its last bytes.
    pub fn has_last_bytes(&self) -> bool {
        self.facts.contains(Facts::HAS_LAST_BYTES)
    }

    #[inline]
    pub fn is_output_reserved(&self) -> bool {
        self.facts.contains(Facts::OUTPUT_RESERVED)
    }

    pub fn set_output_reserved(&mut self, is_reserved: bool) {
        self.facts.set(Facts::OUTPUT_RESERVED, is_reserved);
    }

    #[inline]
    pub fn is_close_requested(&self) -> bool {
        self.facts.contains(Facts::CLOSE_REQUESTED)
    }

    /// Asks for one [`Event::CloseRequest`].
    pub fn request_close(&mut self) {
        self.facts |= Facts::CLOSE_REQUESTED;
    }

    /// How many holds have yet to be released.
    pub fn holds(&self) -> u32 {
        self.outbound.holds()
    }

    /// Whether the protocol's last bytes wait for a hold.
    fn is_holding_last_bytes(&self) -> bool {
        self.outbound.stage() == Stage::Held && self.facts.contains(Facts::HAS_LAST_BYTES)
    }

    /// [`close`](Self::close), for the reason that best explains why a handler would do so now.
    pub fn close_normally(&mut self) {
        self.close(CloseReason::new(if self.inbound.end() == InputEnd::Delivered {
            CloseKind::PeerClosed
        } else if self.is_shutting_down() {
            CloseKind::Shutdown
        } else {
            CloseKind::Closed
        }));
    }

    /// Closes in order: what is queued or held for is still written.
    pub fn close(&mut self, reason: CloseReason) {
        self.outbound.begin_ending();
        if self.phase() < Phase::Open && !self.outbound.is_unfinished() {
            return self.end(Exit::Orderly, reason);
        }
        self.lifecycle.record(reason);
        if self.is_open() {
            self.begin_closing();
        }
    }

    /// As [`close`](Self::close), but the peer gets a reset after the output, in place of a FIN.
    pub fn close_with_reset(&mut self, reason: CloseReason) {
        self.facts |= Facts::RESETS_AT_END;
        self.close(reason);
    }

    fn begin_closing(&mut self) {
        self.lifecycle.advance(Phase::Closing);
        if self.inbound.unread().is_some() {
            self.note_dropped_input();
        }
        self.inbound.discard();
        self.deadlines.clear_handler();
    }

    /// Ends at once, in a way that the peer cannot take for a complete stream.
    pub fn fail(&mut self, reason: CloseReason) {
        self.end(Exit::Reset, reason);
    }

    /// Ends at once, and frees the buffers.
    pub fn end(&mut self, exit: Exit, reason: CloseReason) {
        let drops_output = self.outbound.stage() == Stage::Broken
            || (self.phase() >= Phase::Open && self.outbound.queue().is_some());
        let resets = drops_output || self.facts.contains(Facts::RESETS_AT_END);
        self.lifecycle.end(if resets { Exit::Reset } else { exit }, reason);
        self.inbound.discard();
        self.outbound.drop_all();
    }

    /// Records that the socket has failed. What the peer sent before that is still delivered.
    pub fn socket_failed(&mut self, error: io::Error) {
        self.lifecycle.record(CloseReason::of_socket(error));
        self.facts |= Facts::HUNG_UP;
        self.outbound.drop_all();
    }

    /// Records that the transport has failed. Only its last wire bytes, which say why, are still
    /// written. It does not end the stream properly, so the peer cannot take that for complete.
    pub fn transport_failed(&mut self, reason: CloseReason) {
        self.facts -= Facts::HANDSHAKING;
        self.deadlines.clear_peer(PeerDeadline::Setup);
        self.lifecycle.record(reason);
        self.outbound.drop_plain();
        self.begin_closing();
    }

    /// Ends a handshake that can never finish, because nothing more will be read.
    #[cold]
    fn abandon_handshake(&mut self) {
        let error = io::Error::new(io::ErrorKind::UnexpectedEof, "the peer left in the handshake");
        self.fail(CloseReason::because(CloseKind::Tls, error));
    }

    pub fn add_hold(&mut self) {
        self.outbound.add_hold();
    }

    pub fn release_hold(&mut self) {
        if self.is_holding_last_bytes() {
            self.restart_input_deadline();
        }
        self.outbound.release_hold();
        if let Some(reason) = self.reason().filter(|_| self.outbound.stage() == Stage::Ending) {
            // It may have been waiting to connect for the hold's sake alone.
            self.close(reason.clone());
        }
    }

    /// Whether all the output has reached the transport, which should now end its stream.
    #[inline]
    pub fn is_ready_to_seal(&self) -> bool {
        self.outbound.stage() == Stage::Ending
            && self.phase() >= Phase::Open
            && !self.is_handshaking()
            && !self.outbound.is_unfinished()
            && !(self.is_open() && self.facts.contains(Facts::HAS_LAST_BYTES))
    }

    /// Records that the output is complete. Returns whether the transport is to say so to the peer.
    pub fn seal(&mut self) -> bool {
        self.outbound.seal();
        !self.facts.contains(Facts::RESETS_AT_END)
    }

    /// Ends a connection that has nothing left to do. Returns whether to send FIN now.
    #[inline]
    pub fn advance(&mut self) -> bool {
        if self.outbound.is_kernel_full() && self.deadlines.is_drain_overdue() {
            self.fail(CloseReason::new(CloseKind::WriteStalled));
        }
        if self.is_handshaking() && self.inbound.end() >= InputEnd::Read {
            self.abandon_handshake();
        }
        if self.outbound.stage() < Stage::Sealed {
            return false;
        }
        let input_is_over = self.inbound.end() == InputEnd::Delivered && !self.awaits_pull();
        let orderly = !self.facts.contains(Facts::RESETS_AT_END);
        let just_ended = self.outbound.take_end();
        let undeliverable = !self.is_open()
            || self.inbound.pauses().intersects(Pause::OF_HANDLER | Pause::STATE_MOVED);
        match self.outbound.stage() {
            Stage::Ended if input_is_over && orderly => {
                self.end(Exit::Orderly, CloseReason::new(CloseKind::PeerClosed));
            }
            Stage::Broken
                if input_is_over || (undeliverable && self.phase() > Phase::Handshaking) =>
            {
                self.fail(CloseReason::new(CloseKind::Reset));
            }
            _ => {}
        }
        // If the peer has ended too, closing the socket sends the FIN.
        just_ended && orderly && !input_is_over
    }
}
