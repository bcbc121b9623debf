//! Has a connection's transport turn its output into wire bytes, for the flush to write.

use std::os::fd::{AsFd, BorrowedFd};

use handbell_core::driver::{self, Io};

use super::entry::{Entry, Portable};
use crate::buffer::{Fifo, Output, Pool};
use crate::stats::Counters;
use crate::transport::{RECORD, Sources};

/// The buffers that all the connections of a loop use in turn. They hold nothing between uses.
#[derive(Default)]
pub(super) struct Encoder {
    gathered: Vec<u8>,
    wire: Fifo,
}

impl Encoder {
    /// Makes wire bytes, and ends the transport's stream if the output is complete.
    #[inline(never)]
    pub fn encode(
        &mut self,
        entry: &mut Entry,
        (io, arena): (&Io, &[u8]),
        outputs: &mut Pool<Output>,
        counters: &Counters,
    ) {
        let (socket, Portable { state, transport, .. }) = (entry.socket, &mut **entry);
        let is_large = |output: &Output| output.wire().is_empty() && output.len() > RECORD as u64;
        if !transport.can_encode(state.output()) {
            return seal_if_ready(entry, outputs);
        }
        match socket.filter(|_| state.can_write_freely() && state.output().is_some_and(is_large)) {
            Some(socket) => {
                let socket = io.sockets()[socket].as_fd();
                let written = self.encode_and_write(entry, socket, arena, outputs);
                entry.count_sent(counters, written);
            }
            None => {
                let sources = Sources { arena, gathered: &mut self.gathered };
                let encode = |output: &mut Output| {
                    output.append_wire(|output, wire| transport.encode(output, sources, wire))
                };
                if let Some(Err(reason)) = state.encode(outputs, encode) {
                    state.fail(reason);
                }
            }
        }
        seal_if_ready(entry, outputs);
    }

    /// Writes a large output straight from the loop's buffer, while that is in the CPU's cache. The
    /// connection stores only what the kernel does not take. Returns how much it did take.
    fn encode_and_write(
        &mut self,
        entry: &mut Entry,
        socket: BorrowedFd<'_>,
        arena: &[u8],
        outputs: &mut Pool<Output>,
    ) -> usize {
        let (Portable { state, transport, .. }, Self { gathered, wire }) = (&mut **entry, self);
        wire.clear();
        let outcome = state.encode(outputs, |output| {
            transport.encode(output, Sources { arena, gathered }, wire)?;
            let outcome = driver::send(socket, wire);
            let unsent = &wire[*outcome.as_ref().unwrap_or(&0)..];
            output.append_wire(|_, own| own.append(unsent));
            Ok(outcome)
        });
        match outcome.expect("it can write") {
            Ok(outcome) => state.written_unqueued(wire.len(), outcome),
            Err(reason) => {
                state.fail(reason);
                0
            }
        }
    }
}

#[inline]
pub(super) fn seal_if_ready(entry: &mut Entry, outputs: &mut Pool<Output>) {
    if entry.state.is_ready_to_seal() && entry.state.seal() {
        entry.finish_transport(outputs);
    }
}
