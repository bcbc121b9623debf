//! Starts a connection's transport, and shares out the loop's time among handshakes.
//!
//! One step of a handshake can take milliseconds. So a handshake with input joins a queue, and each
//! turn serves that queue for a short time only. Open connections never wait behind all of it.

use std::time::Duration;

use handbell_core::Context;
use handbell_core::driver::{self, Key};

use super::{PRESENT, Reactor, TcpConnection, entry, mark_dirty, preamble, receive};
use crate::conn::Pause;
use crate::transport::{CodecFactory, Transport};
use crate::{CloseKind, CloseReason};

/// A turn begins no further step of a handshake after this long.
const TIME_PER_TURN: Duration = Duration::from_millis(2);

impl TcpConnection<'_> {
    /// Puts a codec under the connection. The first `clear_output` bytes of the output still go
    /// out as they are, and input that is unread belongs to the codec.
    pub(super) fn start_transport(&mut self, factory: &CodecFactory, clear_output: u64) {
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

    #[cfg(feature = "tls")]
    pub(crate) fn codec(&self) -> Option<&dyn crate::transport::Codec> {
        self.entry().transport.codec()
    }

    /// [`start_transport`](Self::start_transport), as a handler asks for it.
    #[cfg(feature = "tls")]
    pub(crate) fn start_tls(&mut self, factory: &CodecFactory) -> std::io::Result<()> {
        let cause = if !self.is_open() {
            "the connection is not open"
        } else if self.codec().is_some() {
            "the connection has it already"
        } else if self.entry().extra.as_ref().is_some_and(|extra| extra.is_changing_handler) {
            "the connection has been handed over"
        } else {
            self.withhold_input();
            self.start_transport(factory, self.queued_bytes());
            return Ok(());
        };
        Err(std::io::Error::new(
            std::io::ErrorKind::InvalidInput,
            format!("cannot start TLS: {cause}"),
        ))
    }
}

/// Acts on a change of transport: a preamble has ended, or a codec has started.
pub(super) fn change_transport(cx: &mut Context, key: Key) {
    if preamble::finish(cx, key) {
        return;
    }
    let state = &mut entry(cx, key).state;
    if state.unread_len() > 0 {
        // That input may be the costly first step of a handshake.
        enqueue(Reactor::of(cx), key);
    } else {
        state.resume(Pause::NEW_TRANSPORT);
    }
}

/// Gives a new transport the input that arrived before it started.
fn take_early_input(cx: &mut Context, key: Key) {
    let state = &mut mark_dirty(cx, key).expect(PRESENT).state;
    state.resume(Pause::NEW_TRANSPORT);
    if let Some(early) = state.take_input_as_wire() {
        receive::store_and_deliver(cx, key, early.bytes());
    }
}

/// Has the connection read when its turn comes. Until then, the poller does not report its input.
pub(super) fn enqueue(reactor: &mut Reactor, key: Key) {
    let state = &mut reactor.table.entries[key].state;
    if !state.is_paused(Pause::HANDSHAKE_QUEUE) {
        state.pause(Pause::HANDSHAKE_QUEUE);
        reactor.handshakes.push_back(key);
    }
}

pub(super) fn serve_queue(cx: &mut Context) {
    let until = driver::clock(cx) + TIME_PER_TURN;
    while let Some(key) = Reactor::of(cx).handshakes.pop_front() {
        let Some(entry) = mark_dirty(cx, key) else { continue };
        entry.state.resume(Pause::HANDSHAKE_QUEUE);
        if !entry.state.is_paused(Pause::NEW_TRANSPORT) {
            receive::receive_now(cx, key);
        } else if entry.handler.is_some() {
            take_early_input(cx, key);
        }
        if driver::clock(cx) >= until {
            break;
        }
    }
}
