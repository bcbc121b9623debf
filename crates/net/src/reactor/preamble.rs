//! Reads what a peer sends ahead of its stream, such as a PROXY header. That happens before the
//! connection has a handler or its final loop, since the preamble may decide both.

use std::os::fd::AsFd;

use handbell_core::Context;
use handbell_core::driver::{self, Key};

use super::attach;
use super::entry::{Detached, Setup};
use super::table::{ConnId, Reactor, entry};
use crate::transport::{Codec, CodecFactory};
use crate::{Address, CloseReason};

/// Puts a connection on this loop until `codec` has finished its handshake. Then the connection
/// leaves the loop again, and `then` gets it.
pub(crate) fn read_preamble(
    cx: &mut Context,
    detached: Detached,
    codec: &CodecFactory,
    then: impl FnOnce(&mut Context, Result<(Detached, Box<dyn Codec>), (&Address, &CloseReason)>)
    + 'static,
) {
    let ConnId { key, .. } = attach::attach(cx, detached, None, Some(codec));
    entry(cx, key).set_setup(Setup::Preamble(Box::new(then)));
}

/// The most to receive now, if the connection is reading a preamble. The bytes behind that stay in
/// the kernel, since the rate that applies to them is not yet known.
pub(super) fn read_limit(cx: &mut Context, key: Key) -> Option<usize> {
    let (reactor, io) = Reactor::with_io(cx);
    let entry = Some(&reactor.table.entries[key]).filter(|entry| entry.is_reading_preamble())?;
    let (socket, codec) = (io.sockets()[entry.socket?].as_fd(), entry.transport.codec()?);
    let mut slots = reactor.arena.take(false);
    let buffer = slots.spare();
    let len = driver::peek(socket, buffer).map_or(0, |len| codec.preamble_len(&buffer[..len]));
    reactor.arena.put_back(slots);
    // One byte is enough to learn of the end of input.
    Some(len.max(1))
}

/// Takes the connection off the loop, if it has been reading a preamble. Returns whether it has.
pub(super) fn finish(cx: &mut Context, key: Key) -> bool {
    let entry = entry(cx, key);
    let Setup::Preamble(then) = entry.take_setup() else {
        return false;
    };
    entry.state.end_preamble();
    let codec = entry.transport.take_codec().expect("it has read the preamble");
    let detached = attach::detach(cx, key, &cx.handle());
    then(cx, Ok((detached, codec)));
    true
}
