//! A connection before it is established. Whom to dial is for the caller to decide.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use handbell_core::Context;
use handbell_core::driver::Key;
use socket2::Socket;

use super::{ConnId, Detached, Handler, Membership, Owner, Reactor, TcpConnection};
use super::{attach, call, entry};
use crate::conn::{Pause, Phase, Role};
use crate::transport::CodecFactory;
use crate::{Address, Limits};

/// How a wait for a look-up or a connect has ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Attempt {
    /// The socket has connected or failed.
    Ended,
    TimedOut,
}

pub(super) type OnAttempt = Box<dyn FnOnce(&mut TcpConnection, Attempt)>;

/// Puts a connection that has no socket yet on this loop.
pub(crate) fn start_connecting<'a>(
    cx: &'a mut Context,
    handler: Box<dyn Handler>,
    (role, limits): (Role, Arc<Limits>),
    membership: Option<Membership>,
    owner: Option<Rc<dyn Owner>>,
) -> TcpConnection<'a> {
    let detached = Detached::without_socket(role, limits, membership, cx.now());
    let key = attach::insert(cx, detached, Some(handler));
    entry(cx, key).extra().owner = owner;
    TcpConnection { cx, key }
}

impl ConnId {
    /// The connection, unless it has been established or closed, or has timed out.
    pub(crate) fn find_connecting(self, cx: &mut Context) -> Option<TcpConnection<'_>> {
        self.find(cx).filter(TcpConnection::is_connecting)
    }
}

impl Detached {
    /// Gives up all of an accepted connection but its socket, including its place in the server.
    pub fn into_socket(self) -> Socket {
        self.socket.expect("an accepted connection has a socket")
    }
}

impl TcpConnection<'_> {
    pub(crate) fn is_connecting(&self) -> bool {
        self.state().phase() == Phase::Connecting
    }

    /// Closes the socket of the last attempt, and watches `socket`, if any, in its place.
    pub(crate) fn set_socket(&mut self, socket: Option<Socket>, peer: Address) -> io::Result<()> {
        let (reactor, io) = Reactor::with_io(self.cx);
        let entry = reactor.table.mark_dirty(self.key).expect(super::PRESENT);
        entry.peer = peer;
        let new = socket.map(|socket| io.add_socket(socket, self.key));
        if let Some(old) = std::mem::replace(&mut entry.socket, new) {
            io.remove_socket(old);
        }
        new.map_or(Ok(()), |socket| io.watch(socket, entry.state.interest()))
    }

    /// Runs `then` when the socket has connected or failed. A `timeout` starts the deadline again.
    pub(crate) fn await_attempt(
        &mut self,
        timeout: Option<Duration>,
        then: impl FnOnce(&mut TcpConnection, Attempt) + 'static,
    ) {
        let entry = self.entry_mut();
        entry.extra().on_attempt = Some(Box::new(then));
        if let Some(timeout) = timeout {
            entry.state.set_connect_timeout(timeout);
        }
    }

    /// Undoes [`await_attempt`](Self::await_attempt), because the outcome has come another way.
    pub(crate) fn forget_attempt(&mut self) {
        self.entry_mut().extra().on_attempt = None;
    }

    /// Queues `preamble`, before anything else is sent. The handler is not told when it is written.
    pub(crate) fn send_preamble(&mut self, preamble: &[u8]) {
        self.send(preamble);
        self.state_mut().forget_write_complete();
    }

    /// Opens a connection whose socket is connected, after the handshake of `codec` if it has one.
    /// The first `preamble` bytes of the output go ahead of that handshake, as they are.
    ///
    /// This runs `on_open`, so no call that a user makes may lead straight here.
    pub(crate) fn connected(&mut self, codec: Option<&CodecFactory>, preamble: usize) {
        match codec {
            Some(factory) => self.start_transport(factory, preamble as u64),
            None => establish(self.cx, self.key),
        }
    }
}

pub(super) fn end_attempt(cx: &mut Context, key: Key, attempt: Attempt) {
    if let Some(then) = entry(cx, key).extra().on_attempt.take() {
        then(&mut TcpConnection { cx, key }, attempt);
    }
}

/// Acts on the end of the connect and of any handshake.
pub(super) fn establish(cx: &mut Context, key: Key) {
    let now = cx.now();
    let entry = entry(cx, key);
    if entry.handler.is_none() {
        // It has read a preamble. The next flush takes it off this loop.
        return entry.state.pause(Pause::NEW_TRANSPORT);
    }
    if entry.state.established() {
        entry.owner().inspect(|owner| owner.opened(now));
        call::run_on_open(cx, key);
    }
}
