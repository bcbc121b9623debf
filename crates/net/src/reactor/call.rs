//! Runs handlers, which nothing else does.

use std::cell::{Cell, RefCell};
use std::io;

use handbell_core::Context;
use handbell_core::driver::{self, DropGuard, Key, PostMeter};

use super::callbacks::{Callbacks, ConnEvent};
use super::entry::Entry;
use super::table::{ConnRef, Reactor, entry, mark_dirty};
use crate::conn::Pause;
use crate::journal::Callback;
use crate::{CloseKind, CloseReason};

/// A connection is not read while this many of its posts have yet to run.
pub(crate) const MAX_POSTS: usize = 64;

type Urgent = Box<dyn FnOnce(&mut Context)>;

thread_local! {
    /// A publisher has no `Context`, so it leaves its urgent work here.
    static URGENT: RefCell<Vec<Urgent>> = const { RefCell::new(Vec::new()) };
    static IS_HELD_BACK: Cell<bool> = const { Cell::new(false) };
}

/// Asks the running callback to take no more input. It must have taken a [`PostMeter::receipt`].
pub(crate) fn hold_back_this_callback() {
    IS_HELD_BACK.set(true);
}

#[inline]
pub(crate) fn is_held_back() -> bool {
    IS_HELD_BACK.get()
}

/// Runs `work` as soon as the running callback has returned, ahead of the turn's other callbacks. That
/// callback must have taken a [`PostMeter::receipt`], and `work` must run no callback.
pub(crate) fn after_this_callback(work: impl FnOnce(&mut Context) + 'static) {
    // This fails only while the thread ends.
    let _ = URGENT.try_with(|urgent| urgent.borrow_mut().push(Box::new(work)));
}

/// A handler that is out of its entry, so that a callback can be lent the whole `Context`.
pub(super) struct Call {
    handler: Box<dyn Callbacks>,
    meter: Option<PostMeter>,
    is_inspected: bool,
}

impl Call {
    /// `None` if the connection has no ordinary callbacks, because it is not open or its client has
    /// been dropped and is about to close it.
    #[inline(always)]
    pub fn begin(entry: &mut Entry) -> Option<Self> {
        let is_wanted = entry.owner().is_none_or(|owner| !owner.is_gone());
        if is_wanted && entry.state.is_open() { Self::begin_in_any_phase(entry) } else { None }
    }

    #[inline(always)]
    fn begin_in_any_phase(entry: &mut Entry) -> Option<Self> {
        let is_inspected = entry.traffic().is_some();
        Some(Self { handler: entry.take_handler()?, meter: entry.take_meter(), is_inspected })
    }

    /// Runs `callback`, puts the handler back, and acts on how the callback ended.
    #[inline(always)]
    pub fn run(
        self,
        cx: &mut Context,
        (key, name): (Key, &'static str),
        callback: impl FnOnce(&mut dyn Callbacks, &mut Context) -> io::Result<()>,
    ) {
        let Self { mut handler, mut meter, is_inspected } = self;
        if is_inspected {
            note_entry(cx, &*handler, name);
        }
        let (outcome, is_longest) = PostMeter::measure(&mut meter, || {
            driver::contain_and_time(cx, "a handler", |cx| callback(&mut *handler, cx))
        });
        if is_longest || is_inspected {
            note_exit(cx, key, is_longest.then_some((&*handler, name)));
        }
        if meter.is_some() || !matches!(outcome, Some(Ok(()))) {
            after_unusual_call(cx, key, meter, outcome);
        }
        entry(cx, key).put_handler(handler);
    }

    pub fn run_event(self, cx: &mut Context, key: Key, event: ConnEvent) {
        self.run(cx, (key, event.callback_name()), |handler, cx| handler.on_event(cx, key, event));
    }
}

/// Shows other threads which callback the loop is in.
#[inline(never)]
fn note_entry(cx: &mut Context, handler: &dyn Callbacks, name: &'static str) {
    let Reactor { counters, known_callbacks, .. } = Reactor::of(cx);
    counters.journal.enter(known_callbacks, Callback { handler: handler.handler_kind(), name });
}

/// `longest` is the callback that has ended, if no other of this turn has taken as long.
#[inline(never)]
fn note_exit(cx: &mut Context, key: Key, longest: Option<(&dyn Callbacks, &str)>) {
    Reactor::of(cx).counters.journal.leave();
    if let Some((handler, name)) = longest {
        let (kind, peer) = (handler.handler_kind(), entry(cx, key).peer.clone());
        driver::blame(cx, format_args!("{name} of {kind} for {peer}"));
    }
}

/// `outcome` is `None` after a panic.
#[cold]
fn after_unusual_call(
    cx: &mut Context,
    key: Key,
    meter: Option<PostMeter>,
    outcome: Option<io::Result<()>>,
) {
    IS_HELD_BACK.set(false);
    for work in URGENT.try_with(RefCell::take).unwrap_or_default() {
        work(cx);
    }
    let conn = &mut ConnRef { cx, key };
    if let Some(mut meter) = meter {
        if meter.outstanding() >= MAX_POSTS {
            conn.state_mut().pause(Pause::POSTS);
            meter = meter.drop_when_done(DropGuard::new(conn.cx, move |cx| {
                if let Some(entry) = mark_dirty(cx, key) {
                    entry.state.resume(Pause::POSTS);
                }
            }));
        }
        entry(conn.cx, key).handlers_mut().put_meter(meter);
    }
    match outcome {
        Some(Ok(())) => {}
        Some(Err(error)) => conn.state_to_end().close(CloseReason::of_callback(error)),
        None => conn.state_mut().fail(CloseReason::new(CloseKind::Panicked)),
    }
}

/// Gives the handler an event, if the connection is there and open. The next flush looks at it.
pub(super) fn run_event(cx: &mut Context, key: Key, event: ConnEvent) {
    if let Some(call) = mark_dirty(cx, key).and_then(Call::begin) {
        call.run_event(cx, key, event);
    }
}

impl ConnRef<'_> {
    /// Runs `work` as if it were one of the connection's callbacks, in any phase. Returns false, and
    /// runs nothing, if the connection has no handler.
    pub fn run_as_callback(&mut self, work: impl FnOnce(&mut Context) -> io::Result<()>) -> bool {
        let call = Call::begin_in_any_phase(entry(self.cx, self.key));
        call.map(|call| call.run(self.cx, (self.key, "a task"), |_, cx| work(cx))).is_some()
    }
}

pub(super) fn run_on_closing(cx: &mut Context, key: Key) {
    let entry = entry(cx, key);
    let is_wanted = entry.owner().is_none_or(|owner| !owner.is_gone());
    let Some(reason) = entry.state.reason().filter(|_| is_wanted).cloned() else { return };
    if let Some(call) = Call::begin_in_any_phase(entry) {
        call.run_event(cx, key, ConnEvent::Closing(&reason));
    }
}

/// Runs `on_close`, and drops the handler.
pub(crate) fn run_on_close(
    cx: &mut Context,
    key: Key,
    mut handler: Box<dyn Callbacks>,
    reason: &CloseReason,
) {
    if entry(cx, key).traffic().is_some() {
        note_entry(cx, &*handler, "on_close");
    }
    let (ran, is_longest) = driver::contain_and_time(cx, "a handler", |cx| {
        _ = handler.on_event(cx, key, ConnEvent::Close(reason))
    });
    note_exit(cx, key, is_longest.then_some((&*handler, "on_close")));
    // The drop is contained by itself, because a drop that panics while another panic unwinds aborts the process.
    let dropped = driver::contain(cx, "a handler", |_| drop(handler));
    if ran.and(dropped).is_none() {
        ConnRef { cx, key }.state_mut().fail(CloseReason::new(CloseKind::Panicked));
    }
}
