//! Runs handlers, which nothing else does.

use std::any::Any;
use std::io;

use handbell_core::Context;
use handbell_core::driver::{self, DropGuard, Key, PostMeter};

use super::{Entry, Handler, Reactor, TcpConnection, entry, mark_dirty, notices};
use crate::conn::Pause;
use crate::{CloseKind, CloseReason};

/// A connection is not read while this many of its posts have yet to run.
pub(crate) const MAX_POSTS: usize = 64;

/// A handler that is out of its entry, so that a callback can be lent the whole `Context`.
pub(super) struct Call {
    handler: Box<dyn Handler>,
    meter: Option<PostMeter>,
}

impl Call {
    /// `None` if the connection has no ordinary callbacks, because it is not open or its client has
    /// been dropped and is about to close it.
    #[inline(always)]
    pub fn begin(entry: &mut Entry) -> Option<Self> {
        let is_wanted = entry.owner().is_none_or(|owner| !owner.is_gone());
        if is_wanted && entry.state.is_open() { Self::begin_in_any_phase(entry) } else { None }
    }

    #[inline]
    fn begin_in_any_phase(entry: &mut Entry) -> Option<Self> {
        Some(Self { handler: entry.handler.take()?, meter: entry.meter.take() })
    }

    /// Runs `callback`, puts the handler back, and acts on how the callback ended.
    #[inline(always)]
    pub fn run(
        self,
        cx: &mut Context,
        key: Key,
        callback: impl FnOnce(&mut dyn Handler, &mut TcpConnection) -> io::Result<()>,
    ) {
        let Self { mut handler, mut meter } = self;
        let outcome = PostMeter::measure(&mut meter, || {
            driver::contain(cx, "a handler", |cx| {
                callback(&mut *handler, &mut TcpConnection { cx, key })
            })
        });
        if meter.is_some() || !matches!(outcome, Some(Ok(()))) {
            after_unusual_call(cx, key, meter, outcome);
        }
        entry(cx, key).handler.get_or_insert(handler);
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
    let conn = &mut TcpConnection { cx, key };
    match meter {
        Some(meter) if meter.outstanding() >= MAX_POSTS => {
            conn.state_mut().pause(Pause::POSTS);
            let resume = DropGuard::new(conn.cx, move |cx| {
                mark_dirty(cx, key).into_iter().for_each(|entry| entry.state.resume(Pause::POSTS));
            });
            entry(conn.cx, key).meter = Some(meter.drop_when_done(resume));
        }
        meter => entry(conn.cx, key).meter = meter,
    }
    match outcome {
        Some(Ok(())) => {}
        Some(Err(error)) => conn.state_to_end().close(CloseReason::of_callback(error)),
        None => conn.state_mut().fail(CloseReason::new(CloseKind::Panicked)),
    }
}

/// Runs a callback, if the connection is there and open.
pub(super) fn call(
    cx: &mut Context,
    key: Key,
    callback: impl FnOnce(&mut dyn Handler, &mut TcpConnection) -> io::Result<()>,
) {
    if let Some(call) = mark_dirty(cx, key).and_then(Call::begin) {
        call.run(cx, key, callback);
    }
}

/// Runs `work` as if it were one of the connection's callbacks, in any phase. Returns false, and
/// runs nothing, if the connection has no handler.
pub(super) fn run_as_callback(
    conn: &mut TcpConnection,
    work: impl FnOnce(&mut Context) -> io::Result<()>,
) -> bool {
    let call = Call::begin_in_any_phase(entry(conn.cx, conn.key));
    call.map(|call| call.run(conn.cx, conn.key, |_, conn| work(conn.cx))).is_some()
}

pub(super) fn run_on_open(cx: &mut Context, key: Key) {
    let earlier = Reactor::of(cx).notices.latest();
    call(cx, key, |handler, conn| handler.on_open(conn, &mut ()));
    if let Some(earlier) = earlier {
        notices::deliver(cx, key, earlier);
    }
}

pub(super) fn run_on_notify(cx: &mut Context, key: Key, value: Box<dyn Any>) {
    call(cx, key, |handler, conn| handler.on_notify(conn, &mut (), value));
}

pub(super) fn run_on_closing(cx: &mut Context, key: Key) {
    let entry = entry(cx, key);
    let is_wanted = entry.owner().is_none_or(|owner| !owner.is_gone());
    let Some(reason) = entry.state.reason().filter(|_| is_wanted).cloned() else { return };
    if let Some(call) = Call::begin_in_any_phase(entry) {
        call.run(cx, key, |handler, conn| {
            handler.on_closing(conn, &mut (), &reason);
            Ok(())
        });
    }
}

/// Runs `on_close`, and drops the handler.
pub(super) fn run_on_close(
    cx: &mut Context,
    key: Key,
    mut handler: Box<dyn Handler>,
    reason: &CloseReason,
) {
    let ran = driver::contain(cx, "a handler", |cx| {
        handler.on_close(&mut TcpConnection { cx, key }, &mut (), reason);
    });
    // This is apart, because a drop that panics while another panic unwinds aborts the process.
    let dropped = driver::contain(cx, "a handler", |_| drop(handler));
    if ran.and(dropped).is_none() {
        TcpConnection { cx, key }.state_mut().fail(CloseReason::new(CloseKind::Panicked));
    }
}
