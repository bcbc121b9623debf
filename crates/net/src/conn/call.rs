//! Runs handlers, which nothing else does, and takes new connections in.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use handbell_core::driver::{self, Key, PostMeter};
use handbell_core::{Context, Interest};
use socket2::Socket;

use super::state::{Conn, Flags, Outbound, Phase};
use super::table::Table;
use super::{ConnId, Group, Handler, Seat, Security, TcpConnection};
use crate::{Address, CloseKind, CloseReason, Limits};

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
        Some(Err(error)) => conn.close_because(CloseReason::because(CloseKind::Handler, error)),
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

/// A socket that a server has accepted, with what it needs to become a connection.
pub(crate) struct Accepted {
    pub socket: Socket,
    pub peer: Address,
    pub limits: Arc<Limits>,
    pub seat: Option<Seat>,
    pub security: Option<Security>,
}

/// Puts a connection on this loop, and opens it unless it has a handshake to make.
pub(crate) fn adopt(cx: &mut Context, accepted: Accepted, handler: Box<dyn Handler>) -> ConnId {
    let Accepted { socket, peer, limits, seat, security } = accepted;
    let now = cx.now();
    let (table, io) = driver::get_mut::<Table>(cx);
    let key = table.insert(Conn { peer, seat, ..Conn::new(handler, limits, now) });
    let watched = io.watch(socket.as_fd(), key, None, Some(Interest::Read));
    match &watched {
        Ok(()) => table.counters.accepted.add(1),
        Err(error) => {
            table.counters.refused.add(1);
            if table.refusals.allows(now) {
                log::warn!("refusing connections that cannot be watched: {error}");
            }
        }
    }

    let conn = table.touch(key).expect("just inserted");
    conn.socket = Some(socket);
    conn.watched = watched.is_ok().then_some(Interest::Read);
    match (watched, security) {
        (Err(error), _) => conn.fail(CloseReason::because(CloseKind::Io, error)),
        (Ok(()), Some(security)) => conn.begin_handshake(&security, now),
        (Ok(()), None) => open(cx, key),
    }
    TcpConnection { cx, key }.id()
}

/// Tells this loop's connections of `group` to finish, and ends those that outlast `deadline`.
pub(crate) fn shut_down(cx: &mut Context, group: &Arc<Group>, deadline: Duration) {
    let members = |cx: &mut Context, group: &Group| {
        Table::of(cx).keys_where(|conn| conn.seat.as_ref().is_some_and(|seat| seat.is_in(group)))
    };
    if group.shut_down_on(&cx.handle()) {
        for key in members(cx, group) {
            let mut conn = TcpConnection { cx, key };
            let entry = conn.entry();
            if entry.phase == Phase::Handshaking && !entry.flags.has(Flags::DIALLED) {
                conn.close();
            }
            call(cx, key, |handler, conn| handler.on_shutdown(conn, &mut ()));
        }
    }
    let group = Arc::downgrade(group);
    cx.run_after(deadline, move |cx| {
        for key in group.upgrade().map(|group| members(cx, &group)).unwrap_or_default() {
            Table::of(cx).cut_short(key);
        }
    });
}
