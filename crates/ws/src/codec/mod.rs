//! Turns bytes into messages and back, with no connection and no I/O.
//!
//! `frame` reads and writes headers, and `mask` the payloads of a client. `decoder` makes events of
//! frames, with `partial` for a message that does not arrive whole. `encoder` makes frames, and
//! `deflate` compresses for both. `work` bounds how much one callback inflates.

mod decoder;
mod deflate;
mod encoder;
mod frame;
mod mask;
mod partial;
mod work;

use std::io;

use handbell_net::{CloseKind, PeerFault};

pub(crate) use decoder::{Decoder, Event, Rules, Scratch};
pub(crate) use deflate::{Context, Deflate, Deflater, WindowBits};
pub(crate) use encoder::{Sink, close_frame, encode, encode_compressed, encode_to_vec};
pub(crate) use frame::{MAX_CONTROL, Opcode};
pub(crate) use partial::Partial;
use work::Work;

use crate::CloseCode;

/// A buffer that belongs to a thread is freed after use if it has grown past this.
const KEPT_CAPACITY: usize = 256 << 10;

/// Which end of the connection this is. Only a client masks what it sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Server,
    Client,
}

/// What the peer did wrong, as the code and reason of the Close frame that tells it so.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Violation(pub CloseCode, pub &'static str);

impl Violation {
    const TOO_BIG: Self = Self(CloseCode::MESSAGE_TOO_BIG, "the message is too large");
    const NOT_UTF8: Self = Self(CloseCode::INVALID_DATA, "the text is not UTF-8");

    const fn protocol(why: &'static str) -> Self {
        Self(CloseCode::PROTOCOL_ERROR, why)
    }
}

impl From<Violation> for io::Error {
    fn from(Violation(code, why): Violation) -> Self {
        let cause = Self::new(io::ErrorKind::InvalidData, format!("{why} (close code {code})"));
        PeerFault::new(CloseKind::Protocol, cause).into()
    }
}
