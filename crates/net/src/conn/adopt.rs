//! Turns an accepted socket into a connection.

use std::os::fd::AsFd;
use std::sync::Arc;

use handbell_core::{Context, Interest, driver};
use socket2::Socket;

use super::call::open;
use super::state::Conn;
use super::table::Table;
use super::{ConnId, Handler, Seat, Security, TcpConnection};
use crate::{Address, CloseKind, CloseReason, Limits};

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
    let key = table.insert(Conn { peer, ..Conn::new(handler, limits, now) });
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
    conn.take_seat(seat);
    match (watched, security) {
        (Err(error), _) => conn.fail(CloseReason::because(CloseKind::Io, error)),
        (Ok(()), Some(security)) => TcpConnection { cx, key }.begin_handshake(&security),
        (Ok(()), None) => open(cx, key),
    }
    TcpConnection { cx, key }.id()
}
