//! Opens a connection: waits for its connect, starts its transport, and runs `on_open`. Whom to dial
//! is for the caller to decide.

use std::io;
use std::time::Duration;

use handbell_core::Context;
use handbell_core::driver::{self, Key};
use socket2::Socket;

use super::entry::{Attempt, Setup};
use super::notices;
use super::table::{ConnId, ConnRef, PRESENT, Reactor, entry};
use crate::conn::{Pause, Phase};
use crate::transport::{CodecFactory, Transport};
use crate::{Address, CloseKind, CloseReason};

impl ConnId {
    /// The connection, unless it has been established or closed, or has timed out.
    pub(crate) fn find_connecting(self, cx: &mut Context) -> Option<ConnRef<'_>> {
        self.find(cx).filter(ConnRef::is_connecting)
    }
}

impl ConnRef<'_> {
    pub fn is_connecting(&self) -> bool {
        self.state().phase() == Phase::Connecting
    }

    /// Closes the socket of the last attempt, and watches `socket`, if any, in its place.
    pub fn set_socket(&mut self, socket: Option<Socket>, peer: Address) -> io::Result<()> {
        let (reactor, io) = Reactor::with_io(self.cx);
        let entry = reactor.table.mark_dirty(self.key).expect(PRESENT);
        entry.peer = peer;
        let new = socket.map(|socket| io.add_socket(socket, self.key));
        if let Some(old) = std::mem::replace(&mut entry.socket, new) {
            io.remove_socket(old);
        }
        new.map_or(Ok(()), |socket| io.watch(socket, entry.state.interest()))
    }

    /// Runs `then` when the socket has connected or failed. A `timeout` starts the deadline again.
    pub fn await_attempt(
        &mut self,
        timeout: Option<Duration>,
        then: impl FnOnce(&mut ConnRef, Attempt) + 'static,
    ) {
        let entry = self.entry_mut();
        entry.set_setup(Setup::Attempt(Box::new(|cx, key, attempt| {
            then(&mut ConnRef { cx, key }, attempt)
        })));
        if let Some(timeout) = timeout {
            entry.state.set_connect_timeout(timeout);
        }
    }

    /// Undoes [`await_attempt`](Self::await_attempt), because the outcome has come another way.
    pub fn forget_attempt(&mut self) {
        self.entry_mut().take_setup();
    }

    /// Queues `preamble`, before anything else is sent. The handler is not told when it is written.
    pub fn send_preamble(&mut self, preamble: &[u8]) {
        self.send(preamble);
        self.state_mut().forget_write_complete();
    }

    /// Opens a connection whose socket is connected, after the handshake of `codec` if it has one.
    /// The first `preamble` bytes of the output go ahead of that handshake, as they are.
    ///
    /// This runs `on_open`, so no call that a user makes may lead straight here.
    pub fn connected(&mut self, codec: Option<&CodecFactory>, preamble: usize) {
        match codec {
            Some(factory) => self.start_transport(factory, preamble as u64),
            None => establish(self.cx, self.key),
        }
    }

    /// Puts a codec under the connection. The first `clear_output` bytes of the output still go
    /// out as they are, and input that is unread belongs to the codec.
    fn start_transport(&mut self, factory: &CodecFactory, clear_output: u64) {
        // A codec can call into users' code, such as a rustls configuration.
        let made = driver::contain(self.cx, "a TLS callback", |_| (factory.make)());
        let entry = self.entry_mut();
        match made.unwrap_or_else(|| Err(CloseReason::new(CloseKind::Panicked))) {
            _ if entry.state.is_closed() => {}
            Ok(codec) => {
                entry.transport = Transport::new(codec, clear_output);
                // The input may be out with the handler, so it is taken after the callback.
                if entry.state.is_open() || entry.state.holds_buffers() {
                    entry.state.pause(Pause::NEW_TRANSPORT);
                }
                entry.state.start_handshake(factory.handshake_timeout);
            }
            Err(reason) => entry.state.fail(reason),
        }
    }

    /// [`start_transport`](Self::start_transport), as a handler asks for it.
    #[cfg(feature = "tls")]
    pub fn start_tls(&mut self, factory: &CodecFactory) -> io::Result<()> {
        let entry = self.entry();
        let cause = if !entry.state.is_open() {
            "the connection is not open"
        } else if !entry.transport.is_plain() {
            "the connection has it already"
        } else if entry.handlers().is_some_and(|handlers| handlers.is_releasing()) {
            "the connection has been handed over"
        } else {
            self.withhold_input();
            self.start_transport(factory, self.queued_bytes());
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::InvalidInput, format!("cannot start TLS: {cause}")))
    }

    /// Hides the rest of the input from this connection's callback, if one is running.
    pub(super) fn withhold_input(&self) {
        if self.entry().handler().is_none() {
            crate::Input::withhold_lent();
        }
    }
}

pub(super) fn end_attempt(cx: &mut Context, key: Key, attempt: Attempt) {
    if let Setup::Attempt(then) = entry(cx, key).take_setup() {
        then(cx, key, attempt);
    }
}

/// Acts on the end of the connect and of any handshake.
pub(super) fn establish(cx: &mut Context, key: Key) {
    let now = cx.now();
    let entry = entry(cx, key);
    if entry.is_reading_preamble() {
        // The next flush takes it off this loop.
        return entry.state.pause(Pause::NEW_TRANSPORT);
    }
    if entry.state.established() {
        if let Some(owner) = entry.owner() {
            owner.opened(now);
        }
        notices::run_on_open(cx, key);
    }
}
