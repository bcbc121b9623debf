//! The payloads of permessage-deflate, as in section 7.2 of RFC 7692.

use std::collections::VecDeque;

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

use super::{Violation, Work};
use crate::CloseCode;

/// What a flush ends in. The sender leaves it out, and the receiver puts it back.
const FLUSH_MARKER: [u8; 4] = [0, 0, 0xff, 0xff];
/// Higher levels save a few percent more, and keep the loop busy for much longer.
const LEVEL: Compression = Compression::new(3);
/// How much room the output is given at a time.
const STEP: usize = 8 << 10;
/// How far back compressed data can refer.
const WINDOW: usize = 32 << 10;
const CORRUPT: Violation = Violation(CloseCode::INVALID_DATA, "the compressed data is corrupt");

/// Whether one direction's messages may refer to earlier ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Context {
    PerMessage,
    Kept,
}

/// The size of a compressor's window, as a power of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WindowBits(u8);

impl WindowBits {
    pub const MAX: Self = Self(15);

    pub fn new(bits: u8) -> Option<Self> {
        matches!(bits, 8..=15).then_some(Self(bits))
    }

    pub fn get(self) -> u8 {
        self.0
    }

    /// zlib cannot keep to the smallest window. Messages then go uncompressed, as any message may.
    pub fn can_compress(self) -> bool {
        self.0 > 8
    }
}

/// The parameters that the two sides have agreed on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Deflate {
    pub sending: Context,
    pub receiving: Context,
    /// The window for sending. Receiving always uses the largest.
    pub window: WindowBits,
}

pub(crate) struct Deflater {
    stream: Compress,
    window: WindowBits,
}

impl Deflater {
    /// About how much memory one holds.
    pub const MEMORY: usize = 384 << 10;

    pub fn new(window: WindowBits) -> Self {
        Self { stream: Compress::new_with_window_bits(LEVEL, false, window.0), window }
    }

    pub(super) fn window(&self) -> WindowBits {
        self.window
    }

    pub(super) fn reset(&mut self) {
        self.stream.reset();
    }

    /// Appends to `to` the payload for `message`, which must not be empty.
    pub(super) fn compress(&mut self, mut message: &[u8], to: &mut Vec<u8>) {
        loop {
            // This is room for the worst case, so there is hardly ever a second round.
            to.reserve(message.len() + message.len() / 4 + 64);
            let before = self.stream.total_in();
            self.stream.compress_vec(message, to, FlushCompress::Sync).expect("any bytes compress");
            message = &message[(self.stream.total_in() - before) as usize..];
            if message.is_empty() && to.len() < to.capacity() {
                break;
            }
        }
        debug_assert!(to.ends_with(&FLUSH_MARKER));
        to.truncate(to.len() - FLUSH_MARKER.len());
    }
}

pub(super) struct Inflater {
    stream: Decompress,
    /// Bytes have come since the last message or final block, so the flush marker is due.
    is_mid_stream: bool,
    /// A copy of the stream's window, which zlib forgets at a final block.
    window: VecDeque<u8>,
    /// Output passes through here, so that a message's buffer grows only by what it gets.
    output: [u8; STEP],
}

impl Inflater {
    /// About how much memory one holds.
    pub const MEMORY: usize = 88 << 10;

    pub fn new() -> Box<Self> {
        let (stream, window) = (Decompress::new(false), VecDeque::with_capacity(WINDOW));
        Box::new(Self { stream, is_mid_stream: false, window, output: [0; STEP] })
    }

    /// Forgets the context.
    pub fn reset(&mut self) {
        self.window.clear();
        self.begin_stream();
    }

    /// Begins a stream that can refer to what the earlier ones gave.
    fn begin_stream(&mut self) {
        self.stream.reset(false);
        self.is_mid_stream = false;
        if !self.window.is_empty() {
            let window = self.window.make_contiguous();
            self.stream.set_dictionary(window).expect("a raw stream takes any dictionary");
        }
    }

    /// Inflates a piece of a payload, and passes the result to `take` bit by bit. Returns how many
    /// bytes it has read, which is all of them unless it has done enough `work`.
    pub fn inflate(
        &mut self,
        bytes: &[u8],
        work: &mut Work,
        mut take: impl FnMut(&[u8]) -> Result<(), Violation>,
    ) -> Result<usize, Violation> {
        let mut rest = bytes;
        loop {
            let (read, written) = (self.stream.total_in(), self.stream.total_out());
            let status = self.stream.decompress(rest, &mut self.output, FlushDecompress::None);
            let read = (self.stream.total_in() - read) as usize;
            let written = (self.stream.total_out() - written) as usize;
            take(&self.output[..written])?;
            self.window.drain(..(self.window.len() + written).saturating_sub(WINDOW));
            self.window.extend(&self.output[..written]);
            work.add_inflated(written);
            rest = &rest[read..];
            self.is_mid_stream |= read > 0;
            match status.map_err(|_| CORRUPT)? {
                // A sender may flush with a final block, after which a new stream begins.
                Status::StreamEnd => {
                    work.add_inflated(self.window.len());
                    self.begin_stream();
                }
                _ if rest.is_empty() && written < STEP => return Ok(bytes.len()),
                _ if read == 0 && written == 0 => return Err(CORRUPT),
                _ => {}
            }
            // With no input left there would be no next call for the output that zlib still holds.
            if work.is_enough() && !rest.is_empty() {
                return Ok(bytes.len() - rest.len());
            }
        }
    }

    /// Ends a message.
    pub fn finish(
        &mut self,
        mut take: impl FnMut(&[u8]) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        let mut marker = if self.is_mid_stream { &FLUSH_MARKER[..] } else { &[] };
        while !marker.is_empty() {
            marker = &marker[self.inflate(marker, &mut Work::default(), &mut take)?..];
        }
        self.is_mid_stream = false;
        Ok(())
    }
}
