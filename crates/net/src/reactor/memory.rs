//! Reports a connection's output and memory to its mailbox, and meets the budget's demands.

use handbell_core::Context;
use handbell_core::driver::{self, Key};

use super::entry::{Entry, Handlers};
use super::group::Membership;
use super::release;
use super::table::{ConnRef, Reactor, entry, mark_dirty};
use crate::conn::Sender;
use crate::remote::{Demand, MailboxReceiver, Report, Threshold};
use crate::{CloseKind, CloseReason};

/// Until a turn has allocated this much, the budget hears of it only at the flush. Most output is
/// gone by then, so most turns never touch the budget's shared counter.
const HEAVY_TURN: usize = 2 << 20;
/// Under pressure, this much slack is trimmed at once. An allocator keeps freed blocks resident, so
/// blocks that were left to fill the budget would come on top of the copies that replace them.
const LARGE_SLACK: usize = 1 << 20;

fn protocol_bytes(entry: &Entry) -> usize {
    entry.handlers().map_or(0, Handlers::memory)
}

/// Counts `bytes` that are being queued or stored, and returns whether to charge them now.
#[inline]
pub(super) fn is_heavy_turn(reactor: &mut Reactor, bytes: usize) -> bool {
    reactor.allocated = reactor.allocated.saturating_add(bytes);
    reactor.allocated > HEAVY_TURN
}

/// Counts input that has just been stored.
pub(super) fn note_allocated(cx: &mut Context, key: Key, bytes: usize) {
    if is_heavy_turn(Reactor::of(cx), bytes) {
        charge_early(cx, key, 0);
    }
}

impl ConnRef<'_> {
    /// The connection's mailbox, which is made if need be.
    pub fn mailbox(&mut self) -> &mut MailboxReceiver {
        mailbox(self.cx, self.key)
    }

    /// All that the connection holds for input and output.
    pub fn memory(&self) -> usize {
        let entry = self.entry();
        let usage = entry.state.usage();
        usage.own
            + usage.shared
            + entry.transport.memory()
            + protocol_bytes(entry)
            + entry.mailbox_memory()
    }

    /// Records how much the protocol holds in buffers of its own.
    pub fn set_protocol_memory(&mut self, bytes: usize) {
        let before = protocol_bytes(self.entry());
        self.entry_mut().handlers_mut().set_memory(bytes);
        // The flush reports the memory of every connection that has a mailbox.
        self.mailbox();
        note_allocated(self.cx, self.key, bytes.saturating_sub(before));
    }
}

/// Charges a connection before the flush, for what it holds and for `coming` bytes more. This is how
/// a callback that keeps sending meets the budget.
#[inline(never)]
pub(super) fn charge_early(cx: &mut Context, key: Key, coming: usize) {
    let entry = entry(cx, key);
    let has_budget = entry.membership.is_some() && entry.state.accepts(Sender::Hold);
    if !has_budget || (coming == 0 && !has_something_to_report(entry)) {
        return;
    }
    if publish(cx, key, coming, None) {
        // Another thread's scan may have chosen this connection, and its post cannot run yet.
        meet_demand(cx, key);
        enforce(cx, key, Threshold::Unflushed);
    }
}

#[inline(always)]
pub(super) fn has_something_to_report(entry: &Entry) -> bool {
    entry.has_mailbox() || entry.state.holds_buffers() || entry.transport.memory() > 0
}

pub(super) fn charge_after_flush(cx: &mut Context, key: Key) {
    let now = cx.now();
    let entry = entry(cx, key);
    let slack = entry.state.slack();
    let is_pressed = |member: &Membership| member.group().budget().is_under_pressure();
    if slack >= LARGE_SLACK && entry.membership.as_ref().is_some_and(is_pressed) {
        entry.state.trim();
    } else if slack > 0 {
        entry.state.trim_soon(now);
    }
    if entry.membership.is_none() && entry.mailbox().is_none() {
        return;
    }
    // Output that was charged before the flush has not grown, but now meets the lower threshold.
    let holds_memory =
        entry.state.holds_buffers() || entry.transport.memory() > 0 || protocol_bytes(entry) > 0;
    let has_grown = publish(cx, key, 0, None);
    if holds_memory && enforce(cx, key, Threshold::Flushed) && has_grown {
        // Until some other loop has met its demands, more input could only add to the excess.
        ConnRef { cx, key }.state_mut().pause_for_budget(now);
    }
    let entry = super::table::entry(cx, key);
    if entry.state.is_drained()
        && let Some(mailbox) = entry.mailbox()
    {
        // Once the output has ended, posts may still be on their way for commands that have run.
        let is_unused = !holds_memory && mailbox.is_unused();
        let waiters = mailbox.take_drain_waiters();
        if is_unused && entry.state.accepts(Sender::Ordinary) {
            entry.remove_mailbox();
            Reactor::of(cx).release.forget_mailbox();
            note_level(cx, key);
        }
        for resume in waiters {
            cx.defer(resume);
        }
    }
}

/// The connection's mailbox, which is made if need be.
pub(super) fn mailbox(cx: &mut Context, key: Key) -> &mut MailboxReceiver {
    if entry(cx, key).mailbox().is_none() {
        publish(cx, key, 0, None);
    }
    entry(cx, key).mailbox().expect("publishing makes one")
}

/// Returns whether the connection's memory has grown.
fn publish(cx: &mut Context, key: Key, coming: usize, answered: Option<Demand>) -> bool {
    if entry(cx, key).mailbox().is_none() {
        let home = cx.handle();
        let route = Reactor::of(cx).route(home, Some(key));
        let entry = entry(cx, key);
        let budget = entry.membership.as_ref().map(|member| member.group().budget().clone());
        let mut mailbox = MailboxReceiver::new(route, budget);
        if let Some(reason) = entry.state.reason().filter(|_| entry.state.is_closed()) {
            mailbox.close(reason);
        }
        entry.set_mailbox(mailbox);
        Reactor::of(cx).release.add_mailbox();
    }
    let entry = entry(cx, key);
    let protocol_memory = protocol_bytes(entry);
    let state = &entry.state;
    let mut report = Report {
        backlog: state.backlog(),
        max_output: state.limits().max_output,
        high_water: state.limits().high_water,
        is_full: state.is_output_full(),
        drained: state.is_drained(),
        usage: state.usage(),
        slack: state.slack(),
    };
    if !state.is_closed() {
        report.usage.own += entry.transport.memory() + protocol_memory + coming;
    }
    let change = entry.mailbox().expect("made above").publish(report, answered);
    if change.is_ne() {
        note_level(cx, key);
    }
    change.is_gt()
}

/// Enforces the budget of `key`, and meets the demands on this loop at once. Returns whether the
/// budget is still overdrawn.
fn enforce(cx: &mut Context, key: Key, threshold: Threshold) -> bool {
    let Some(membership) = &entry(cx, key).membership else { return false };
    let budget = membership.group().budget();
    let demands = budget.enforce(threshold);
    if demands.is_empty() {
        return budget.is_overdrawn();
    }
    let (budget, here) = (budget.clone(), cx.handle());
    for (_, key) in demands.into_iter().filter(|(home, _)| *home == here) {
        meet_demand(cx, key);
    }
    budget.is_overdrawn()
}

/// Frees what the budget has asked this connection for, if anything. This runs no callback.
fn meet_demand(cx: &mut Context, key: Key) {
    let Some(entry) = mark_dirty(cx, key) else { return };
    let Some(demand) = entry.mailbox().and_then(|mailbox| mailbox.demand()) else { return };
    match demand {
        Demand::Trim => entry.state.trim(),
        Demand::Evict => evict(entry),
    }
    publish(cx, key, 0, Some(demand));
}

/// Resets a connection, and frees its buffers now. Its handler lives until the flush, by when the
/// other connections may have filled the budget many times over.
fn evict(entry: &mut Entry) {
    entry.state.fail(CloseReason::new(CloseKind::BufferBudget));
    if entry.handlers().is_some() {
        entry.handlers_mut().evict();
    }
}

/// Meets a demand that came by post. It may free less than the budget expected, as when others
/// hold the same payloads, so the budget is then enforced again.
pub(super) fn answer_demand(cx: &mut Context, key: Key) {
    meet_demand(cx, key);
    enforce(cx, key, Threshold::Flushed);
}

/// Follows the server's memory, after that of the connection `key` has changed or it has closed.
pub(super) fn note_level(cx: &mut Context, key: Key) {
    let Reactor { table, counters, release, .. } = Reactor::of(cx);
    let Some(membership) = &table.entries[key].membership else { return };
    release.set_usage(membership.ledger().total(), counters.open.get() as usize);
    release_if_level_stays_low(cx);
}

fn release_if_level_stays_low(cx: &mut Context) {
    if Reactor::of(cx).release.begin_wait() {
        cx.run_after(release::DELAY, |cx| {
            let reactor = Reactor::of(cx);
            if reactor.release.end_wait() {
                // The spare buffers lie scattered among the freed ones, and would keep their pages resident.
                reactor.inputs.clear();
                reactor.outputs.clear();
                driver::release_freed_memory();
            }
            release_if_level_stays_low(cx);
        });
    }
}
