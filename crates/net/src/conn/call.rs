//! Runs handlers, which nothing else does.

use std::io;

use handbell_core::Context;
use handbell_core::driver::{self, Key, PostMeter};

use super::state::{Flags, Outbound, Phase};
use super::table::Table;
use super::{Handler, Seat, TcpConnection};
use crate::{CloseKind, CloseReason};

/// A connection is not read while this many of its posts have yet to run.
const MAX_POSTS: usize = 64;

/// Runs a callback, if the connection is open, and acts on how it ended.
#[inline]
pub(super) fn call(
    cx: &mut Context,
    key: Key,
    callback: impl FnOnce(&mut dyn Handler, &mut TcpConnection) -> io::Result<()>,
) {
    let table = Table::of(cx);
    let Some(conn) = table.conns.get_mut(key).filter(|conn| conn.phase == Phase::Open) else {
        return;
    };
    if conn.extra.as_ref().and_then(|extra| extra.owner.as_ref()).is_some_and(|o| o.is_gone()) {
        return TcpConnection { cx, key }.close();
    }
    let mut handler = conn.handler.take().expect("no callback runs inside another");
    let mut meter = conn.meter.take();

    let outcome = PostMeter::measure(&mut meter, || {
        driver::contain(cx, "a handler", |cx| {
            callback(&mut *handler, &mut TcpConnection { cx, key })
        })
    });

    let mut conn = TcpConnection { cx, key };
    let entry = conn.entry_untouched();
    entry.handler = Some(handler);
    match meter {
        Some(meter) if meter.outstanding() >= MAX_POSTS => hold_for_posts(&mut conn, meter),
        meter => entry.meter = meter,
    }
    match outcome {
        Some(Ok(())) => {}
        Some(Err(error)) => {
            let reason = CloseReason::because(CloseKind::Handler, error);
            conn.entry().blame(reason.clone());
            conn.close_because(reason);
        }
        None => conn.entry().fail(CloseReason::new(CloseKind::Panicked)),
    }
}

#[cold]
fn hold_for_posts(conn: &mut TcpConnection, meter: PostMeter) {
    let key = conn.key;
    conn.entry().flags.set(Flags::POSTS_WAITING, true);
    let (_, release) = driver::continue_with::<()>(conn.cx, move |_, cx| {
        if let Some(conn) = Table::of(cx).touch(key) {
            conn.flags.set(Flags::POSTS_WAITING, false);
        }
    });
    meter.drop_when_done(release);
}

/// Tells the handler that its connection is established.
pub(super) fn open(cx: &mut Context, key: Key) {
    let now = cx.now();
    let Some(conn) = Table::of(cx).touch(key).filter(|conn| conn.phase < Phase::Open) else {
        return;
    };
    // It may have been closed meanwhile, and have come this far only to write its output.
    let closed = conn.reason().is_some() && conn.outbound != Outbound::Broken;
    conn.phase = if closed { Phase::Closing } else { Phase::Open };
    conn.last_active = now;
    if let Some(owner) = conn.extra.as_ref().and_then(|extra| extra.owner.as_ref()) {
        owner.opened(now);
    }
    greet(cx, key);
}

/// Runs `on_open`, and `on_shutdown` for a handler that comes too late to be told with the rest.
pub(super) fn greet(cx: &mut Context, key: Key) {
    call(cx, key, |handler, conn| handler.on_open(conn, &mut ()));
    if (TcpConnection { cx, key }).view().seat.as_ref().is_some_and(Seat::is_shutting_down) {
        call(cx, key, |handler, conn| handler.on_shutdown(conn, &mut ()));
    }
}

/// Runs `on_close`, and drops the handler.
pub(super) fn say_goodbye(
    conn: &mut TcpConnection,
    handler: Option<Box<dyn Handler>>,
    reason: &CloseReason,
) {
    let (key, mut handler) = (conn.key, handler.expect("no callback runs inside another"));
    let said = driver::contain(conn.cx, "a handler", |cx| {
        handler.on_close(&mut TcpConnection { cx, key }, &mut (), reason);
    });
    // Apart, because a drop that panics while another panic unwinds would abort the process.
    if said.and(driver::contain(conn.cx, "a handler", |_| drop(handler))).is_none() {
        conn.entry().fail(CloseReason::new(CloseKind::Panicked));
    }
}
