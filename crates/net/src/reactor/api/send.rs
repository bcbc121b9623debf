//! The ways to queue output on a `TcpConnection`.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::TcpConnection;
use crate::buffer::{FileRange, Ledger, Output, QueuedPayload, frame_length};
use crate::conn::Sender;
use crate::reactor::{Before, Membership, PRESENT, Reactor, memory};
use crate::{CloseKind, CloseReason, Payload};

/// Input that is sent on is copied if it is smaller than this, and else written from where it is.
const WORTH_LENDING: usize = 1024;

/// Where a send comes from.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::reactor) enum Source {
    /// A call on the connection, which comes after what its thread has published to it.
    Direct,
    /// A handle or a topic. The send was made earlier, and has waited for its turn already.
    Posted(Sender),
}

impl TcpConnection<'_> {
    /// Runs `push`, which must add something, unless the send is dropped. `bytes` is how much
    /// memory that may take, which the budget is told first if this turn has taken much already.
    #[inline]
    pub(in crate::reactor) fn queue(
        &mut self,
        source: Source,
        bytes: usize,
        push: impl FnOnce(&mut Output, Option<&Ledger>),
    ) {
        let mut reactor = Reactor::of(self.cx);
        if memory::is_heavy_turn(reactor, bytes) {
            memory::charge_early(self.cx, self.key, bytes);
            reactor = Reactor::of(self.cx);
        }
        let mut entry = reactor.table.mark_dirty(self.key).expect(PRESENT);
        if source == Source::Direct && entry.has_follower() {
            self.catch_up(Before::Send);
            reactor = Reactor::of(self.cx);
            entry = &mut reactor.table.entries[self.key];
        }
        let sender = if let Source::Posted(sender) = source { sender } else { Sender::Ordinary };
        if let Some(output) = entry.state.queue(sender, &mut reactor.outputs) {
            push(output, entry.membership.as_ref().map(Membership::ledger));
            entry.mailbox().into_iter().for_each(|mailbox| mailbox.note_send());
        }
    }

    /// Queues a copy of `bytes`. All that one turn queues goes out in one write.
    ///
    /// Sends cannot fail: after `shutdown`, `close` or a failure they are dropped, and `on_close`
    /// gives the reason.
    #[inline]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.send_bytes(bytes.as_ref());
    }

    fn send_bytes(&mut self, bytes: &[u8]) {
        if (1..WORTH_LENDING).contains(&bytes.len()) {
            self.queue(Source::Direct, bytes.len(), |output, _| output.push_copy(bytes));
        } else {
            self.lend_or_copy(bytes);
        }
    }

    #[inline(never)]
    fn lend_or_copy(&mut self, bytes: &[u8]) {
        if !bytes.is_empty()
            && let Some(range) = Reactor::of(self.cx).arena.locate(bytes)
            // Behind a backlog it would have to be copied anyway.
            && self.state().backlog() == 0
        {
            self.queue(Source::Direct, 0, |output, _| output.push_lent(range));
        } else if !bytes.is_empty() {
            self.queue(Source::Direct, bytes.len(), |output, _| output.push_copy(bytes));
        }
    }

    /// Queues a `Vec`, a `String` or static bytes without a copy.
    pub fn send_owned(&mut self, bytes: impl Into<Payload>) {
        let payload = bytes.into();
        if !payload.is_empty() {
            self.queue(Source::Direct, payload.cost_to_queue(), |output, ledger| {
                output.push_payload(QueuedPayload::new(payload, ledger));
            });
        }
    }

    /// Queues bytes that other connections may be queueing too, without a copy.
    pub fn send_shared(&mut self, payload: &Payload) {
        self.queue_shared(Source::Direct, payload);
    }

    /// Queues messages of a topic, without a copy.
    pub(crate) fn send_published(&mut self, payload: &Payload) {
        self.queue_shared(Source::Posted(Sender::Ordinary), payload);
    }

    /// Queues a copy of messages of a topic.
    pub(crate) fn copy_published(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            let source = Source::Posted(Sender::Ordinary);
            self.queue(source, bytes.len(), |output, _| output.push_copy(bytes));
        }
    }

    #[inline(always)]
    fn queue_shared(&mut self, source: Source, payload: &Payload) {
        if !payload.is_empty() {
            self.queue(source, payload.cost_to_queue(), |output, ledger| {
                output.push_shared(payload, ledger);
            });
        }
    }

    /// Queues a 4-byte big-endian length and then `body`, for
    /// [`Input::take_frame`](crate::Input::take_frame).
    ///
    /// # Panics
    /// If `body` is 4 GiB or more.
    #[inline]
    pub fn send_frame(&mut self, body: impl AsRef<[u8]>) {
        let body = body.as_ref();
        self.send_joined(&frame_length(body), body);
    }

    /// Queues `head` and then `body`, which must not both be empty, at the cost of one send.
    #[inline(always)]
    pub(super) fn send_joined(&mut self, head: &[u8], body: &[u8]) {
        if body.len() >= WORTH_LENDING {
            self.send_bytes(head);
            return self.send_bytes(body);
        }
        self.queue(Source::Direct, head.len() + body.len(), |output, _| {
            output.push_copy(head);
            output.push_copy(body);
        });
    }

    /// Queues a range of a file: for `sendfile` on a plain socket, and for small reads under TLS.
    /// The loop waits for the disk if the range is not cached. If the file turns out shorter, the
    /// connection is reset.
    pub fn send_file(&mut self, file: File, range: Range<u64>) {
        self.send_shared_file(Arc::new(file), range);
    }

    pub(super) fn send_shared_file(&mut self, file: Arc<File>, range: Range<u64>) {
        if self.queued_bytes().saturating_add(range.end) > i64::MAX as u64 {
            let error = io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("no file has a range {range:?}"),
            );
            self.state_mut().fail(CloseReason::because(CloseKind::Io, error));
        } else if !range.is_empty() {
            self.queue(Source::Direct, 0, |output, _| output.push_file(FileRange { file, range }));
        }
    }

    /// How many bytes the kernel has yet to take, including files and what TLS has encrypted.
    #[must_use]
    pub fn queued_bytes(&self) -> u64 {
        self.state().output().map_or(0, Output::len)
    }

    /// How many bytes have yet to reach the peer: [`queued_bytes`](Self::queued_bytes), and those
    /// that the kernel has taken but the peer has not acknowledged. This makes a system call.
    #[must_use]
    pub fn unacknowledged_bytes(&self) -> u64 {
        self.queued_bytes() + self.kernel_queues().unsent as u64
    }

    /// Whether output is past the high-water mark. A handler whose replies can be much larger than
    /// its requests should then stop parsing: the input that it leaves comes again after the drain.
    #[inline]
    #[must_use]
    pub fn is_output_full(&self) -> bool {
        self.state().is_output_full()
    }
}

/// Writes are [`send`](TcpConnection::send)s, so they take everything and never fail.
impl io::Write for TcpConnection<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(bytes);
        Ok(bytes.len())
    }

    /// Does nothing: the loop flushes at the end of every turn.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
