//! How bytes pass through a `Connection`, and when its socket is read and written.

use std::io;

use handbell_core::driver::{self, Ready};

use super::deadlines::PeerDeadline;
use super::inbound::{InputEnd, Redelivery};
use super::outbound::Stage;
use super::{Connection, Facts, Pause, Phase, Role, Sender};
use crate::buffer::{Fifo, Output, Pool, Unread, Usage};
use crate::{CloseKind, CloseReason};

/// The most that one connection is read in one turn.
pub(crate) const READ_SIZE: usize = 64 << 10;

/// Input.
impl Connection {
    #[inline]
    pub fn is_paused(&self, reason: Pause) -> bool {
        self.inbound.pauses().intersects(reason)
    }

    pub fn pause(&mut self, reason: Pause) {
        self.inbound.pause(reason);
    }

    pub fn resume(&mut self, reason: Pause) {
        if self.is_paused(reason) {
            self.inbound.resume(reason);
            if !Pause::SOCKET_ONLY.contains(reason) {
                // The peer could not be heard during the pause, so that time is not held against it.
                self.restart_input_deadline();
            }
            // Some pauses keep timers or deadlines from running.
            self.deadlines.recompute();
        }
    }

    /// Holds back the input that the handler is leaving, which it is owed again after the pause.
    pub fn yield_turn(&mut self) {
        self.inbound.pause(Pause::WORK_QUEUE);
        self.inbound.deliver_again();
    }

    /// Ends the user's pause, if there is one, and has any unread input shown again.
    pub fn resume_for_user(&mut self) {
        self.resume(Pause::USER);
        self.inbound.request_delivery();
    }

    /// Whether a read needs no permission from the handshake queue or a throttle, and is no splice.
    #[inline(always)]
    pub fn reads_freely(&self) -> bool {
        !self.facts.intersects(Facts::HANDSHAKING | Facts::READ_THROTTLED | Facts::SPLICES)
    }

    /// Records that `bytes` were read from the socket.
    #[inline]
    pub fn received(&mut self, bytes: usize) {
        self.deadlines.note_activity();
        self.shutdown.note_received(bytes);
    }

    #[inline]
    pub(super) fn can_deliver(&self) -> bool {
        self.is_open() && !self.inbound.blocks_delivery()
    }

    /// Returns whether new plain bytes can be shown to the handler where they are. If not, give
    /// them to [`store_input`](Self::store_input).
    #[inline]
    pub fn deliver_in_place(&mut self) -> bool {
        self.facts |= Facts::HAS_RECEIVED;
        self.can_deliver() && self.inbound.unread().is_none()
    }

    /// Lets `produce` append plain bytes to the unread input. A closing connection discards them.
    pub fn store_input<R>(
        &mut self,
        pool: &mut Pool<Unread>,
        produce: impl FnOnce(&mut Fifo) -> R,
    ) -> R {
        let mut unread = self.inbound.take().unwrap_or_else(|| pool.take());
        let before = unread.bytes().len();
        let result = unread.append_with(produce);
        if unread.bytes().is_empty() {
            pool.give(unread);
        } else if self.phase() > Phase::Open {
            self.note_dropped_input();
            pool.give(unread);
        } else if unread.bytes().len() > before {
            self.facts |= Facts::HAS_RECEIVED;
            self.inbound.store(unread, Redelivery::Now);
        } else {
            self.inbound.store(unread, Redelivery::WithMoreInput);
        }
        result
    }

    /// Whether the handler is to be shown the stored input now.
    #[inline]
    pub fn has_input_to_deliver(&self) -> bool {
        let due = match self.inbound.redelivery() {
            Redelivery::WithMoreInput => false,
            Redelivery::AfterDrain => !self.is_output_full(),
            Redelivery::OnRequest | Redelivery::Now => true,
        };
        due && self.can_deliver()
    }

    /// How many bytes of input are stored.
    pub fn unread_len(&self) -> usize {
        self.inbound.unread_len()
    }

    /// Takes the stored input, to show it to the handler and then [`keep`](Self::keep_input) it.
    pub fn take_input(&mut self) -> Option<Box<Unread>> {
        self.inbound.take_for_delivery()
    }

    /// Takes the stored input, because it is wire bytes for a transport that has just started.
    pub fn take_input_as_wire(&mut self) -> Option<Box<Unread>> {
        self.inbound.take()
    }

    /// Keeps what the handler has just left unread.
    pub fn keep_input(&mut self, unread: Box<Unread>, pool: &mut Pool<Unread>) {
        // Input that is pulled is judged once its reader has seen it. A relay, or a protocol that
        // has yielded, leaves input only while it is paused.
        if unread.bytes().len() > self.limits.max_input
            && self.is_open()
            && !(self.is_pulled() || self.is_relayed() || self.is_paused(Pause::WORK_QUEUE))
        {
            self.close(CloseReason::new(CloseKind::InputLimit));
        }
        if unread.bytes().is_empty() || !self.is_open() {
            return pool.give(unread);
        }
        let for_output = self.is_output_full() && self.inbound.end() < InputEnd::Delivered;
        let when = if for_output { Redelivery::AfterDrain } else { Redelivery::WithMoreInput };
        self.inbound.store(unread, when);
    }

    /// Records that the end of input has been read. `proper` is whether the transport agrees.
    pub fn input_ended(&mut self, proper: bool) {
        if self.inbound.end() < InputEnd::Read {
            self.facts.set(Facts::TRUNCATED, !proper);
            self.inbound.advance_end(InputEnd::Read);
        }
    }

    /// Whether the peer has ended its output, even if that end waits behind unread input.
    pub fn has_peer_ended(&self) -> bool {
        self.inbound.end() > InputEnd::NotYet
    }

    /// Asks for one [`Event::PeerEnded`](super::Event::PeerEnded).
    pub fn watch_peer_end(&mut self) {
        self.facts |= Facts::WATCHES_PEER_END;
    }
}

/// Output.
impl Connection {
    #[inline]
    pub fn output(&self) -> Option<&Output> {
        self.outbound.queue()
    }

    /// The weight of the output that the last flush could not write.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.outbound.backlog()
    }

    #[inline]
    pub fn is_output_full(&self) -> bool {
        self.outbound.is_above_mark() || self.outbound.weight() > self.limits.high_water
    }

    /// Whether the kernel has taken everything that was sent, with nothing dropped.
    pub fn is_drained(&self) -> bool {
        self.output().is_none() && !self.outbound.is_lost()
    }

    #[inline]
    pub fn accepts(&self, sender: Sender) -> bool {
        self.outbound.accepts(sender)
    }

    /// The queue, to which the caller must add at least one byte. `None` if the send is dropped,
    /// because the output has ended or is past its cap. The latter fails the connection.
    #[inline]
    pub fn queue(&mut self, sender: Sender, pool: &mut Pool<Output>) -> Option<&mut Output> {
        if !self.accepts(sender) {
            return None;
        }
        if self.backlog() > self.limits.max_output {
            self.fail(CloseReason::new(CloseKind::OutputLimit));
            return None;
        }
        Some(self.outbound.queue_for_send(pool))
    }

    /// Lends the queue to the transport, unless nothing more can be written.
    pub fn encode<R>(
        &mut self,
        pool: &mut Pool<Output>,
        work: impl FnOnce(&mut Output) -> R,
    ) -> Option<R> {
        (self.outbound.stage() <= Stage::Sealed).then(|| self.outbound.encode(pool, work))
    }

    #[inline]
    pub fn can_write(&self) -> bool {
        self.phase() > Phase::Connecting && self.outbound.can_write(false)
    }

    /// Whether the connection can write, and has no throttle to ask first.
    #[inline(always)]
    pub fn can_write_freely(&self) -> bool {
        self.phase() > Phase::Connecting && self.outbound.can_write(true)
    }

    /// Takes the outcome of offering the kernel so many bytes, and returns how many it took.
    #[inline(always)]
    pub fn written(
        &mut self,
        offered: usize,
        outcome: io::Result<usize>,
        pool: &mut Pool<Output>,
    ) -> usize {
        let Some(written) = self.bytes_taken(outcome) else { return 0 };
        self.outbound.written(offered, written, pool);
        self.note_progress(written)
    }

    /// As [`written`](Self::written), for bytes that had left the queue before they were offered.
    /// The caller has put back those that the kernel did not take.
    pub fn written_unqueued(&mut self, offered: usize, outcome: io::Result<usize>) -> usize {
        let Some(written) = self.bytes_taken(outcome) else { return 0 };
        self.outbound.note_room(offered, written);
        self.note_progress(written)
    }

    /// `None` if the write has failed, which ends the output.
    #[inline(always)]
    fn bytes_taken(&mut self, outcome: io::Result<usize>) -> Option<usize> {
        match outcome {
            Ok(written) => Some(written),
            Err(error) if driver::is_transient(&error) => Some(0),
            Err(error) => {
                self.write_failed(error);
                None
            }
        }
    }

    /// Tells the deadlines of a write, and returns its length.
    #[inline(always)]
    fn note_progress(&mut self, written: usize) -> usize {
        if written > 0 {
            self.deadlines.note_write(written);
            if self.facts.intersects(Facts::HANDSHAKING | Facts::AWAITS_OUTPUT)
                || self.backlog() > 0
            {
                self.restart_after_write();
            }
        }
        written
    }

    #[cold]
    pub(super) fn write_failed(&mut self, error: io::Error) {
        if CloseReason::is_reset(&error) {
            self.socket_failed(error);
        } else {
            self.fail(CloseReason::of_socket(error));
        }
    }

    /// The peer could not answer before it had what we have just written.
    fn restart_after_write(&mut self) {
        self.deadlines.restart_peer(PeerDeadline::Protocol);
        if self.is_handshaking() {
            self.deadlines.restart_peer(PeerDeadline::Setup);
            self.deadlines.restart_peer(PeerDeadline::Grace);
        }
    }

    /// Ends this turn's writing. `arena` is where lent output lies.
    #[inline]
    pub fn flushed(&mut self, arena: &[u8]) {
        self.outbound.flushed(arena);
    }
}

/// The socket and the memory.
impl Connection {
    /// Takes what the poller found, and returns whether to read.
    #[inline(always)]
    pub fn ready(&mut self, ready: Ready) -> bool {
        (ready == Ready::READ && self.is_steady()) || self.ready_in_any_state(ready)
    }

    fn ready_in_any_state(&mut self, ready: Ready) -> bool {
        let trouble = ready.intersects(Ready::HANG_UP | Ready::ERROR);
        if trouble || ready.contains(Ready::WRITE) {
            self.outbound.writable();
        }
        if ready.contains(Ready::PEER_CLOSED) {
            self.inbound.advance_end(InputEnd::Reported);
        }
        if trouble && !self.wants_read() {
            self.facts |= Facts::HUNG_UP;
        }
        self.wants_read() && (trouble || ready.contains(Ready::READ))
    }

    #[inline]
    pub fn wants_read(&self) -> bool {
        self.inbound.end() < InputEnd::Read
            && match self.phase() {
                Phase::Connecting | Phase::Closed => false,
                // Nothing can be delivered or written until the handshake has been read.
                _ if self.is_handshaking() => !self.is_paused(Pause::OF_HANDSHAKE),
                Phase::Open => self.inbound.pauses().is_empty() && !self.is_backed_up(),
                // A peer that is stuck in a write would never come to read our last output.
                Phase::Handshaking | Phase::Closing => true,
            }
    }

    /// Whether reading is to wait for the output to drain.
    #[inline]
    fn is_backed_up(&self) -> bool {
        // The handler has stopped for the output's sake, and another read would only pile up.
        let has_input_enough = self.inbound.redelivery() == Redelivery::AfterDrain
            && self.inbound.unread_len() + READ_SIZE > self.limits.max_input.min(2 * READ_SIZE);
        (self.outbound.is_above_mark() || has_input_enough) && self.pauses_at_high_water()
    }

    #[inline]
    pub fn pauses_at_high_water(&self) -> bool {
        // A side of a relay is paused for the other's output. A pause for its own could deadlock.
        self.limits.pause_at_high_water.unwrap_or(self.role == Role::Accepted) && !self.is_relayed()
    }

    /// What the poller should watch the socket for, or `None` if it should not watch it at all.
    #[inline]
    pub fn interest(&self) -> Option<Ready> {
        let write = self.phase() == Phase::Connecting || self.outbound.is_kernel_full();
        let interest = Ready::empty().with(Ready::WRITE, write);
        if self.wants_read() {
            return Some(interest | Ready::READ);
        }
        let watches_end = self.facts.contains(Facts::WATCHES_PEER_END) && !self.has_peer_ended();
        let silent = !write && self.facts.contains(Facts::HUNG_UP);
        (!silent).then_some(interest.with(Ready::PEER_CLOSED, watches_end))
    }

    #[inline]
    pub fn holds_buffers(&self) -> bool {
        self.inbound.unread().is_some() || self.output().is_some()
    }

    /// The memory that its buffers keep allocated.
    pub fn usage(&self) -> Usage {
        let input = self.inbound.unread().map_or(0, |unread| unread.bytes().memory());
        self.output().map_or_else(Usage::default, Output::usage) + Usage { own: input, shared: 0 }
    }

    /// What [`trim`](Self::trim) would give back.
    pub fn slack(&self) -> usize {
        self.inbound.unread().map_or(0, |unread| unread.bytes().slack())
            + self.output().map_or(0, Output::slack)
    }

    /// Gives back the memory of buffers that are mostly empty.
    pub fn trim(&mut self) {
        self.inbound.trim();
        self.outbound.trim();
    }
}
