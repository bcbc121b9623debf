//! Delivers the values from `notify`, whether they come from this loop or through a mailbox.
//!
//! A value waits in the loop's `Notices`, and not in the task that delivers it. So a handler can be
//! given its values before it is replaced, and they can wait for `on_open`.

use std::any::Any;

use handbell_core::Context;
use handbell_core::driver::{self, Key};

use super::call;
use super::callbacks::ConnEvent;
use super::entry::{Entry, Handlers, NextHandler};
use super::queues::Serial;
use super::table::{ConnRef, Reactor, mark_dirty};
use crate::conn::Phase;
use crate::remote::Ticket;

/// A handler that is about to be replaced gets at most this many values beyond those that were
/// waiting. One that notifies itself from every `on_notify` would otherwise never let go.
const MOST_FOLLOW_UPS: usize = 64;

impl ConnRef<'_> {
    pub fn notify(&mut self, value: Box<dyn Any>) {
        let key = self.key;
        let serial = Reactor::of(self.cx).notices.push(key, value);
        self.cx.defer(move |cx| deliver(cx, key, serial));
    }

    /// Runs `on_notify` at once. No handler may be running.
    pub fn notify_now(self, value: Box<dyn Any>) {
        call::run_event(self.cx, self.key, ConnEvent::Notify(value));
    }
}

/// Runs `on_open`, and then gives the handler the values that have waited for that.
pub(super) fn run_on_open(cx: &mut Context, key: Key) {
    let reactor = Reactor::of(cx);
    let (earlier, choice) = (reactor.notices.latest(), reactor.arrival.take());
    if let Some(before_open) = reactor.before_open.clone() {
        before_open(&mut ConnRef { cx, key }, choice);
    }
    call::run_event(cx, key, ConnEvent::Open);
    if let Some(earlier) = earlier {
        deliver(cx, key, earlier);
    }
}

/// Carries out the commands in the connection's mailbox, up to `last`.
pub(super) fn deliver_mail(cx: &mut Context, key: Key, last: Ticket) {
    deliver_waiting(cx, key);
    // The commands for a connection that is about to move wait for its new loop.
    while mark_dirty(cx, key).is_some_and(|entry| !is_leaving(entry)) {
        let mut conn = ConnRef { cx, key };
        match conn.run_commands(last) {
            Some(value) if conn.state().phase() < Phase::Open => conn.notify(value),
            Some(value) => {
                // If the handler ends the output for this value, the commands behind it come too late.
                conn.mailbox().is_running_command = true;
                conn.reborrow().notify_now(value);
                conn.mailbox().is_running_command = false;
            }
            None => return,
        }
    }
}

/// Whether the next flush takes the connection off this loop.
fn is_leaving(entry: &Entry) -> bool {
    matches!(entry.handlers().and_then(Handlers::first), Some(NextHandler::Elsewhere(..)))
        && entry.state.is_open()
        && !entry.state.is_handshaking()
}

/// Gives the handler its values up to `last`, unless it has yet to get `on_open`.
fn deliver(cx: &mut Context, key: Key, last: Serial) {
    let entry = Reactor::of(cx).table.entries.get(key);
    if entry.is_none_or(|entry| entry.state.phase() >= Phase::Open) {
        while deliver_next(cx, key, last) {}
    }
}

/// Gives a handler that is about to be replaced its values, and those that they lead to.
pub(super) fn deliver_last(cx: &mut Context, key: Key) {
    for _ in 0..Reactor::of(cx).notices.count(key) + MOST_FOLLOW_UPS {
        if !deliver_next(cx, key, Serial::LAST) {
            break;
        }
    }
}

/// Gives the handler the values that are waiting now. If the connection has closed, they are dropped.
#[inline]
pub(super) fn deliver_waiting(cx: &mut Context, key: Key) {
    if let Some(latest) = Reactor::of(cx).notices.latest() {
        deliver(cx, key, latest);
    }
}

/// Returns whether there was a value. If the connection is not open, that value is dropped.
fn deliver_next(cx: &mut Context, key: Key, last: Serial) -> bool {
    let Some(value) = Reactor::of(cx).notices.take(key, last) else { return false };
    driver::contain(cx, "a handler", |cx| call::run_event(cx, key, ConnEvent::Notify(value)));
    true
}
