//! Adds bytes to a connection's output.

use std::any::Any;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::{io, mem};

use super::callbacks::{Before, SubscriberHooks};
use super::entry::Portable;
use super::group::Membership;
use super::memory;
use super::table::{ConnRef, PRESENT, Reactor, entry};
use crate::buffer::{FileRange, Ledger, MessageFormat, Output, QueuedPayload};
use crate::conn::Sender;
use crate::{CloseKind, CloseReason, Payload};

/// Input that is sent on is copied if it is smaller than this, and else written from where it is.
const WORTH_LENDING: usize = 1024;

/// A framed message up to this size is copied out of the loop's buffer. A larger one takes that buffer.
const LARGEST_COPY: usize = 16 << 10;

/// Where a send comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    /// A call on the connection, which comes after what its thread has published to it.
    Direct,
    /// A handle or a topic. The send was made earlier, and has waited for its turn already.
    Posted(Sender),
}

impl Source {
    pub const PUBLISHED: Self = Self::Posted(Sender::Ordinary);
}

impl ConnRef<'_> {
    /// Runs `push`, which must add something, unless the send is dropped. `bytes` is how much
    /// memory that may take, which the budget is told first if this turn has taken much already.
    #[inline]
    pub(super) fn queue(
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
        if source == Source::Direct && entry.subscriptions().is_some() {
            self.catch_up(Before::Send);
            reactor = Reactor::of(self.cx);
            entry = &mut reactor.table.entries[self.key];
        }
        let sender = if let Source::Posted(sender) = source { sender } else { Sender::Ordinary };
        let Portable { state, membership, .. } = &mut **entry;
        if let Some(output) = state.queue(sender, &mut reactor.outputs) {
            push(output, membership.as_ref().map(Membership::ledger));
            if let Some(mailbox) = entry.mailbox() {
                mailbox.note_send();
            }
        }
    }

    pub fn send(&mut self, bytes: &[u8]) {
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
        } else {
            self.send_copy(Source::Direct, bytes);
        }
    }

    pub fn send_copy(&mut self, source: Source, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.queue(source, bytes.len(), |output, _| output.push_copy(bytes));
        }
    }

    pub fn send_owned(&mut self, payload: Payload) {
        if !payload.is_empty() {
            self.queue(Source::Direct, payload.cost_to_queue(), |output, ledger| {
                output.push_payload(QueuedPayload::new(payload, ledger));
            });
        }
    }

    #[inline]
    pub fn send_shared(&mut self, source: Source, payload: &Payload) {
        if !payload.is_empty() {
            self.queue(source, payload.cost_to_queue(), |output, ledger| {
                output.push_shared(payload, ledger)
            });
        }
    }

    /// Queues `head` and then `body`, at the cost of one send.
    #[inline(always)]
    pub fn send_parts(&mut self, head: &[u8], body: &[u8]) {
        if body.len() >= WORTH_LENDING || head.is_empty() {
            self.send(head);
            return self.send(body);
        }
        self.queue(Source::Direct, head.len() + body.len(), |output, _| {
            output.push_copy(head);
            output.push_copy(body);
        });
    }

    pub fn send_file(&mut self, file: Arc<File>, range: Range<u64>) {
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

    /// Queues `message` in the connection's framing.
    pub fn send_message(&mut self, message: &[u8]) {
        let format = self.entry().format();
        let Some(framing) = format.framing else {
            return if format.is_reserved { self.log_refused_send() } else { self.send(message) };
        };
        let mut wire = mem::take(&mut Reactor::of(self.cx).scratch.message);
        framing.encode(message, &mut wire);
        if wire.len() > LARGEST_COPY {
            return self.send_owned(wire.into());
        }
        self.send(&wire);
        wire.clear();
        Reactor::of(self.cx).scratch.message = wire;
    }

    #[cold]
    pub fn log_refused_send(&mut self) {
        let now = self.cx.now();
        if Reactor::of(self.cx).refusals.allows(now) {
            log::error!("cannot send to {}: {}", self.entry().peer, MessageFormat::NO_MESSAGES);
        }
    }

    /// Changes how messages are framed. Those that were published before keep the old framing.
    pub fn set_format(&mut self, format: MessageFormat) {
        self.catch_up(Before::End);
        entry(self.cx, self.key).set_format(format);
        self.with_subscriptions(|subscriptions, conn| subscriptions.reframe(conn.cx, conn.key));
    }

    /// See [`SubscriberHooks::catch_up`].
    #[inline(never)]
    pub fn catch_up(&mut self, before: Before) {
        self.with_subscriptions(|subscriptions, conn| {
            subscriptions.catch_up(conn.cx, conn.key, before)
        });
    }

    /// Lends the subscriptions, if there are any. Meanwhile the connection has none.
    pub(super) fn with_subscriptions(
        &mut self,
        work: impl FnOnce(&mut dyn SubscriberHooks, &mut Self),
    ) {
        if let Some(mut subscriptions) = entry(self.cx, self.key).take_subscriptions() {
            work(&mut *subscriptions, self);
            *entry(self.cx, self.key).subscriptions_slot() = Some(subscriptions);
        }
    }

    pub fn subscriptions<F: SubscriberHooks>(&self) -> Option<&F> {
        let subscriptions: &dyn Any = self.entry().subscriptions()?;
        subscriptions.downcast_ref()
    }

    /// The connection's subscriptions, which are made if need be.
    pub fn subscriptions_mut<F: SubscriberHooks + Default>(&mut self) -> &mut F {
        let slot = entry(self.cx, self.key).subscriptions_slot();
        let subscriptions: &mut dyn Any = &mut **slot.get_or_insert_with(|| Box::new(F::default()));
        subscriptions.downcast_mut().expect("only one type implements the trait")
    }
}
