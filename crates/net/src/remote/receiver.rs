//! `MailboxReceiver`: the connection's own end of its mailbox.

use std::cmp::Ordering;
use std::mem;
use std::sync::Arc;

use super::budget::HolderId;
use super::mailbox::Mailbox;
use super::queue::DrainWaiter;
use super::{Access, Budget, Command, ConnHandle, Demand, Report, Route, Ticket};
use crate::buffer::MessageFormat;
use crate::conn::Sender;
use crate::{CloseKind, CloseReason};

/// A connection gets one with its first handle, or when it first holds memory that a budget counts.
pub(crate) struct MailboxReceiver {
    mailbox: Arc<Mailbox>,
    holder: Option<HolderId>,
    /// What the mailbox has, unless that has changed since. It saves a lock in most turns.
    published: Option<Report>,
    /// What a protocol has asked to send once every hold is released.
    pub last_bytes: Option<Box<[u8]>>,
    /// The loop is carrying out one of the commands.
    pub is_running_command: bool,
    drain_waiters: Vec<DrainWaiter>,
}

impl MailboxReceiver {
    pub fn new(route: Route, budget: Option<Arc<Budget>>) -> Self {
        let loop_number = route.home.number();
        let mailbox = Arc::new(Mailbox::new(route, budget));
        let holder = mailbox.budget.as_ref().map(|budget| budget.add_holder(&mailbox, loop_number));
        Self {
            mailbox,
            holder,
            published: None,
            last_bytes: None,
            is_running_command: false,
            drain_waiters: Vec::new(),
        }
    }

    /// Whether nobody else can reach the mailbox, and nothing waits in it.
    pub fn is_unused(&self) -> bool {
        Arc::strong_count(&self.mailbox) == 1 && self.last_bytes.is_none() && {
            let state = self.mailbox.state.lock();
            state.commands.is_empty() && state.demand.is_none()
        }
    }

    pub fn waiting_memory(&self) -> usize {
        let usage = self.mailbox.state.lock().commands.usage();
        usage.own + usage.shared
    }

    pub fn handle(&self, access: Access) -> ConnHandle {
        ConnHandle::new(self.mailbox.clone(), access)
    }

    pub fn set_format(&mut self, format: MessageFormat) {
        self.mailbox.state.lock().format = format;
    }

    pub fn await_drain(&mut self, waiter: DrainWaiter) {
        self.drain_waiters.push(waiter);
    }

    pub fn take_drain_waiters(&mut self) -> Vec<DrainWaiter> {
        mem::take(&mut self.drain_waiters)
    }

    pub fn set_route(&mut self, route: Route) {
        self.mailbox.state.lock().route = route;
    }

    /// What the budget asks for. It stands until it is [answered](Self::publish).
    pub fn demand(&self) -> Option<Demand> {
        self.mailbox.state.lock().demand.map(|(demand, _)| demand)
    }

    /// The ticket of the latest command.
    pub fn latest(&self) -> Ticket {
        self.mailbox.state.lock().commands.latest()
    }

    /// Takes the next command, unless it is past `last`. A demand comes before any command, since
    /// an eviction has dropped sends, and a later close must not hide that.
    pub fn next(&mut self, last: Ticket) -> Result<Option<Command>, Demand> {
        let mut state = self.mailbox.state.lock();
        if let Some((demand, _)) = state.demand {
            return Err(demand);
        }
        let before = state.usage().own;
        let command = state.commands.pop(last);
        if let Some(send) = command.as_ref().filter(|command| command.weight() > 0) {
            // The send goes on counting, as the connection's own, until the next report.
            state.report.backlog += send.weight();
            state.report.usage += send.usage();
            state.report.drained = false;
            self.published = None;
            self.mailbox.charge(before, state.usage().own);
        }
        Ok(command)
    }

    /// Drops every later send of `sender`, because one has just been dropped.
    pub fn refuse(&mut self, sender: Sender) {
        let refusals = &mut self.mailbox.state.lock().refusals;
        refusals[sender as usize].get_or_insert(CloseReason::new(CloseKind::Closed));
    }

    /// Makes threads that wait for a drain wait for a send that the loop itself has just made.
    #[inline]
    pub fn note_send(&mut self) {
        if self.published.take_if(|report| report.drained).is_some() {
            self.mailbox.state.lock().report.drained = false;
        }
    }

    /// Shows `report` to other threads and the budget, and returns how the memory has changed.
    /// `answered` is the demand, if any, that the report already reflects.
    pub fn publish(&mut self, report: Report, answered: Option<Demand>) -> Ordering {
        if self.published.replace(report) == Some(report) && answered.is_none() {
            return Ordering::Equal;
        }
        let mut state = self.mailbox.state.lock();
        let before = mem::replace(&mut state.report, report).usage;
        self.mailbox.charge(before.own, report.usage.own);
        if let Some((_, expected)) = state.demand.take_if(|(made, _)| Some(*made) <= answered) {
            self.forget_expected(expected);
        }
        drop(state);
        if report.drained {
            self.mailbox.changed.notify_all();
        }
        let changes = [report.usage.own.cmp(&before.own), report.usage.shared.cmp(&before.shared)];
        changes.into_iter().filter(|change| change.is_ne()).max().unwrap_or(Ordering::Equal)
    }

    /// Refuses every later command, and returns the bytes of the sends that are waiting. If
    /// anything else is waiting, this changes nothing and gives `None`.
    #[cfg(feature = "restart")]
    pub fn suspend(&mut self) -> Option<Vec<u8>> {
        let mut state = self.mailbox.state.lock();
        let sent =
            state.commands.bytes_if_only_sends().filter(|_| self.drain_waiters.is_empty())?;
        // An eviction has dropped sends already.
        state.suspended = state.demand.is_none_or(|(demand, _)| demand != Demand::Evict);
        state.suspended.then_some(sent)
    }

    /// Whether a handle waits for anything but to have bytes sent.
    #[cfg(feature = "restart")]
    pub fn is_busy(&self) -> bool {
        !self.drain_waiters.is_empty() || !self.mailbox.state.lock().commands.has_only_sends()
    }

    /// Undoes [`suspend`](Self::suspend).
    #[cfg(feature = "restart")]
    pub fn resume(&mut self) {
        self.mailbox.state.lock().suspended = false;
    }

    fn forget_expected(&self, bytes: usize) {
        if let Some(budget) = &self.mailbox.budget {
            budget.expected().change(bytes, 0);
        }
    }

    /// Tells the handles that the connection has ended, and takes it out of the budget. The result
    /// owns the commands that were waiting, among which are users' values.
    pub fn close(&mut self, reason: &CloseReason) -> impl Sized + use<> {
        let mut state = self.mailbox.state.lock();
        state.reason.get_or_insert_with(|| reason.clone());
        self.mailbox.charge(state.usage().own, 0);
        state.report = Report::default();
        self.forget_expected(state.demand.take().map_or(0, |(_, expected)| expected));
        let commands = mem::take(&mut state.commands);
        let end_wakers = state.end_wakers.take();
        drop(state);
        self.mailbox.changed.notify_all();
        end_wakers.into_iter().flat_map(|wakers| *wakers).for_each(|(_, waker)| waker.wake());
        if let Some((budget, holder)) = self.mailbox.budget.as_ref().zip(self.holder.take()) {
            budget.remove_holder(holder);
        }
        (commands, self.take_drain_waiters())
    }
}

impl Drop for MailboxReceiver {
    /// This matters for a connection that its loop has dropped without `on_close`.
    fn drop(&mut self) {
        self.close(&CloseReason::new(CloseKind::Shutdown));
    }
}
