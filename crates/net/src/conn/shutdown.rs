//! What a server's shutdown does to one loop's connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use handbell_core::Context;
use handbell_core::driver::Key;

use super::call::call;
use super::state::{Conn, Exit, Flags, Phase};
use super::table::Table;
use super::{Group, Seat, TcpConnection};
use crate::{CloseKind, CloseReason};

fn members(cx: &mut Context, group: &Group) -> Vec<Key> {
    Table::of(cx).keys_where(|conn| conn.seat.as_ref().is_some_and(|seat| seat.is_in(group)))
}

/// Tells this loop's connections of `group` to finish, and ends those that outlast `deadline`.
pub(crate) fn shut_down(cx: &mut Context, group: &Arc<Group>, deadline: Duration) {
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
        let Some(group) = group.upgrade() else { return };
        group.expire_on(&cx.handle());
        for key in members(cx, &group) {
            TcpConnection { cx, key }.entry().cut_short();
        }
    });
}

impl Conn {
    /// Joins a server, which ends the connection if its deadline has passed.
    pub(super) fn take_seat(&mut self, seat: Option<Seat>) {
        self.seat = seat;
        if self.seat.as_ref().is_some_and(Seat::has_expired) {
            self.cut_short();
        }
    }

    /// Ends the connection because its server or loop can wait no longer.
    pub(super) fn cut_short(&mut self) {
        if self.phase == Phase::Closing && !self.has_output() && !self.owes_output() {
            self.phase = Phase::Closed(Exit::Orderly);
        } else {
            // An open stream may be in the middle of a reply, and must not look complete.
            let cause = if self.has_output() { "output was dropped" } else { "it was still open" };
            self.fail(CloseReason::because(CloseKind::Shutdown, io::Error::other(cause)));
        }
    }
}
