//! `Notices`: the values from `notify` that wait for their connections' handlers.
//!
//! A deferred task delivers each one. They are kept here and not in that task, so that a handler
//! can be given its values before it is replaced, and so that they can wait for `on_open`.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use handbell_core::Context;
use handbell_core::driver::{self, Key};

use super::{Reactor, TcpConnection, call};
use crate::conn::Phase;
use crate::remote::boxed;

/// A handler that is about to be replaced gets at most this many values beyond those that were
/// waiting. One that notifies itself from every `on_notify` would otherwise never let go.
const MOST_FOLLOW_UPS: usize = 64;

/// Numbers a loop's values in the order in which they were given.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Serial(u64);

impl Serial {
    const LAST: Self = Self(u64::MAX);
}

#[derive(Default)]
pub(super) struct Notices {
    waiting: BTreeMap<(Key, Serial), Box<dyn Any>>,
    latest: Serial,
}

fn up_to(key: Key, last: Serial) -> RangeInclusive<(Key, Serial)> {
    (key, Serial::default())..=(key, last)
}

impl Notices {
    /// The number of the latest value, unless none is waiting for any connection.
    #[inline]
    pub fn latest(&self) -> Option<Serial> {
        (!self.waiting.is_empty()).then_some(self.latest)
    }

    /// How many values wait for a connection.
    pub fn count(&self, key: Key) -> usize {
        self.waiting.range(up_to(key, Serial::LAST)).count()
    }

    /// Takes a connection's first value, unless that came after `last`.
    fn take(&mut self, key: Key, last: Serial) -> Option<Box<dyn Any>> {
        let (&first, _) = self.waiting.range(up_to(key, last)).next()?;
        self.waiting.remove(&first)
    }
}

impl TcpConnection<'_> {
    /// Passes `value` to [`on_notify`](crate::Handler::on_notify) later in this turn or the next.
    /// A `Box<dyn Any>` arrives as it is, so `on_notify` can pass its own value on.
    ///
    /// The present handler gets it, even if it then hands the connection over or moves it. If the
    /// connection has yet to open, the value waits for `on_open`. A handler whose connection has
    /// begun to close gets no more values.
    pub fn notify(&mut self, value: impl Any) {
        let (key, notices) = (self.key, &mut Reactor::of(self.cx).notices);
        notices.latest.0 += 1;
        let serial = notices.latest;
        notices.waiting.insert((key, serial), boxed::local(value));
        self.cx.defer(move |cx| deliver(cx, key, serial));
    }
}

/// Gives the handler its values up to `last`, unless it has yet to get `on_open`.
pub(super) fn deliver(cx: &mut Context, key: Key, last: Serial) {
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

/// Drops the values of a connection that has closed.
#[inline]
pub(super) fn discard(cx: &mut Context, key: Key) {
    if let Some(latest) = Reactor::of(cx).notices.latest() {
        deliver(cx, key, latest);
    }
}

/// Returns whether there was a value. If the connection is not open, that value is dropped.
fn deliver_next(cx: &mut Context, key: Key, last: Serial) -> bool {
    let Some(value) = Reactor::of(cx).notices.take(key, last) else { return false };
    driver::contain(cx, "a handler", |cx| call::run_on_notify(cx, key, value));
    true
}
