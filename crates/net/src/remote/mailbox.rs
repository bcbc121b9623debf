//! `Mailbox`: the commands that wait for a connection, and what its loop last reported of it.
//!
//! A command stays in the mailbox, and the post to the loop only says that it is there. So commands
//! keep their order even when the connection moves to another loop. Each has a post of its own, so
//! they also keep their place among a thread's other posts.

use std::sync::Arc;
use std::task::Waker;

use handbell_core::driver::Key;
use handbell_core::{Context, LoopHandle};
use parking_lot::{Condvar, Mutex};
use slab::Slab;

use super::queue::CommandQueue;
use super::{Budget, Command, Threshold, Ticket};
use crate::buffer::{MessageFormat, QueuedPayload, Usage};
use crate::conn::Sender;
use crate::{CloseKind, CloseReason, Payload};

/// What the budget asks of a connection.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Demand {
    Trim,
    Evict,
}

/// Carries out any demand on a connection, and its commands up to a ticket.
pub(crate) type Deliver = fn(&mut Context, Key, Ticket);

/// Where a connection is, and how to have its loop look in the mailbox.
pub(crate) struct Route {
    pub home: LoopHandle,
    /// `None` while the connection is on its way to `home`. It looks in the mailbox on arrival.
    pub key: Option<Key>,
    pub deliver: Deliver,
}

/// A connection's output and memory, as of its last flush.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Report {
    pub backlog: usize,
    pub max_output: usize,
    pub high_water: usize,
    /// The output has passed the high-water mark, and has not drained to half of it.
    pub is_full: bool,
    /// The kernel has taken all the output.
    pub drained: bool,
    pub usage: Usage,
    /// How much of that memory a trim would give back.
    pub slack: usize,
}

pub(super) struct Mailbox {
    pub(super) state: Mutex<MailboxState>,
    /// Signalled when the output has drained or the connection has ended.
    pub(super) changed: Condvar,
    pub(super) budget: Option<Arc<Budget>>,
}

pub(super) struct MailboxState {
    pub route: Route,
    pub commands: CommandQueue,
    pub report: Report,
    pub format: MessageFormat,
    /// What the budget has asked for, and how much it expects that to give back.
    pub demand: Option<(Demand, usize)>,
    /// Why sends are being dropped, if they are. A hold can send for longer than a plain handle, so
    /// each [`Sender`] has its own reason. After one dropped send every later one must be dropped
    /// too, or the stream would have a hole.
    pub refusals: [Option<CloseReason>; 2],
    /// Why the connection ended.
    pub reason: Option<CloseReason>,
    /// A restart is about to commit, so nothing more may be accepted.
    pub suspended: bool,
    /// The tasks to wake when the connection ends. Few connections have any.
    pub end_wakers: Option<Box<Slab<Waker>>>,
}

impl MailboxState {
    fn check(&mut self, sender: Option<Sender>) -> Result<(), CloseReason> {
        if self.suspended && self.reason.is_none() {
            // This refusal outlasts a restart that fails, or the stream would have a hole.
            let moved = CloseReason::new(CloseKind::Moved);
            sender
                .into_iter()
                .for_each(|it| _ = self.refusals[it as usize].get_or_insert(moved.clone()));
            return Err(moved);
        }
        let refusal = sender.and_then(|sender| self.refusals[sender as usize].as_ref());
        self.reason.as_ref().or(refusal).cloned().map_or(Ok(()), Err)
    }

    /// Has the loop look in the mailbox, as far as `ticket`.
    fn wake(&self, ticket: Ticket) {
        let Route { ref home, key: Some(key), deliver } = self.route else { return };
        // A loop that has quit either closes the mailbox, or moves the connection to a loop that
        // looks in it. Refusing a command here would leave a hole in the stream of one that moves.
        let _ = home.queue_in_loop(move |cx| deliver(cx, key, ticket));
    }

    pub fn usage(&self) -> Usage {
        self.report.usage + self.commands.usage()
    }
}

impl Mailbox {
    pub fn new(route: Route, budget: Option<Arc<Budget>>) -> Self {
        let state = MailboxState {
            route,
            commands: CommandQueue::default(),
            report: Report::default(),
            format: MessageFormat::default(),
            demand: None,
            refusals: [None, None],
            reason: None,
            suspended: false,
            end_wakers: None,
        };
        Self { state: Mutex::new(state), changed: Condvar::new(), budget }
    }

    /// Records that the connection's own memory has gone from `before` to `after`.
    pub fn charge(&self, before: usize, after: usize) {
        if let Some(budget) = &self.budget {
            budget.ledger().change(before, after);
        }
    }

    /// Queues a command that is not a send.
    pub fn post(&self, command: Command) -> Result<(), CloseReason> {
        // A refused command is dropped after this guard, since it may hold a handle to this mailbox.
        let mut state = self.state.lock();
        state.check(None)?;
        let ticket = state.commands.push(command);
        state.wake(ticket);
        Ok(())
    }

    pub fn send(&self, sender: Sender, payload: Payload) -> Result<(), CloseReason> {
        let payload = QueuedPayload::new(payload, self.budget.as_deref().map(Budget::ledger));
        self.queue_send(sender, |commands| commands.push(Command::Send(sender, payload)))
    }

    pub fn send_copy(&self, sender: Sender, bytes: &[u8]) -> Result<(), CloseReason> {
        self.queue_send(sender, |commands| commands.push_copy(sender, bytes))
    }

    /// Runs `push`, unless the send is refused.
    fn queue_send(
        &self,
        sender: Sender,
        push: impl FnOnce(&mut CommandQueue) -> Ticket,
    ) -> Result<(), CloseReason> {
        let mut state = self.state.lock();
        state.check(Some(sender))?;
        if state.commands.weight() + state.report.backlog > state.report.max_output {
            let ticket = state.commands.push(Command::OverCap(sender));
            state.wake(ticket);
            state.refusals[sender as usize] = Some(CloseReason::new(CloseKind::OutputLimit));
            return state.check(Some(sender));
        }
        let before = state.usage().own;
        let ticket = push(&mut state.commands);
        self.charge(before, state.usage().own);
        state.wake(ticket);
        drop(state);
        if let Some(budget) = &self.budget {
            budget.enforce(Threshold::Unflushed);
            budget.wait_while_overdrawn();
        }
        Ok(())
    }

    /// Makes a demand for the budget, which expects it to give back `expected` bytes.
    pub fn demand(&self, budget: &Budget, demand: Demand, mut expected: usize) {
        let mut state = self.state.lock();
        if state.reason.is_some() || state.demand.is_some_and(|(made, _)| made >= demand) {
            return;
        }
        if demand == Demand::Evict {
            // The loop may be slow to answer, and this much can be freed without it.
            let (before, queued) = (state.usage().own, state.commands.usage().own);
            state.commands.drop_sends();
            self.charge(before, state.usage().own);
            expected = expected.saturating_sub(queued);
            for refusal in &mut state.refusals {
                refusal.get_or_insert(CloseReason::new(CloseKind::BufferBudget));
            }
        }
        let before = state.demand.replace((demand, expected));
        budget.expected().change(before.map_or(0, |(_, bytes)| bytes), expected);
        state.wake(Ticket::NONE);
    }

    /// Whether the output is full, counting the sends that the loop has yet to take.
    pub fn is_output_full(&self) -> bool {
        let state = self.state.lock();
        state.report.is_full
            || state.commands.weight() + state.report.backlog > state.report.high_water
    }

    pub fn close_reason(&self) -> Option<CloseReason> {
        self.state.lock().reason.clone()
    }

    /// Blocks until there is no output, or no connection. It fails if any send was dropped.
    pub fn wait_until_drained(&self, sender: Sender) -> Result<(), CloseReason> {
        let mut state = self.state.lock();
        assert!(!state.route.home.is_in_loop_thread(), "a loop cannot wait for its own connection");
        while state.reason.is_none() && (state.commands.weight() > 0 || !state.report.drained) {
            self.changed.wait(&mut state);
        }
        state.check(Some(sender))
    }
}
