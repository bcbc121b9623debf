//! `Output`: the pieces that a connection has yet to write, in order.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::fifo::WORTH_TRIMMING;
use super::pool::Reusable;
use super::{Fifo, Ledger, Payload, QueuedPayload, Usage};

/// What a piece weighs beyond its bytes, so that tiny pieces cannot escape the limits.
pub(crate) const PIECE_OVERHEAD: usize = 64;
/// What a file weighs. Its bytes are not in memory, but its descriptor is scarce.
const FILE_WEIGHT: usize = 64 << 10;
/// Copying this much is cheaper than counting references to it and gathering it.
const WORTH_SHARING: usize = 128;

pub(crate) struct FileRange {
    /// Other connections may be sending it too, so its own offset is never used.
    pub file: Arc<File>,
    pub range: Range<u64>,
}

impl FileRange {
    /// How much is left, up to `most`.
    pub fn next_len(&self, most: usize) -> usize {
        (self.range.end - self.range.start).min(most as u64) as usize
    }

    /// Turns a transfer of nothing into an error, since trying again would spin.
    pub fn check(&self, moved: usize) -> io::Result<usize> {
        if moved > 0 {
            return Ok(moved);
        }
        let message = format!("the file ends before byte {}, which was to be sent", self.range.end);
        Err(io::Error::new(io::ErrorKind::UnexpectedEof, message))
    }
}

enum Piece {
    /// The next so many bytes of `copied`.
    Copied(usize),
    /// A range of the loop's receive arena, which is good until the next receive.
    Lent(Range<usize>),
    Payload(QueuedPayload),
    File(FileRange),
}

/// The one owner of a connection's unsent bytes. It answers three questions about them:
/// [`len`](Self::len) for the user, [`weight`](Self::weight) for the connection's limits, and
/// [`usage`](Self::usage) for the server's budget.
#[derive(Default)]
pub(crate) struct Output {
    /// What a transport has encoded. It is written before any piece.
    wire: Fifo,
    pieces: VecDeque<Piece>,
    copied: Fifo,
    /// The last so many bytes of `copied`, which follow all the pieces. Output that is only ever
    /// copied, as most is, therefore never touches `pieces`.
    tail: usize,
    /// The length, the weight and the memory of the pieces and the tail. `copied` counts its own memory.
    plain_len: u64,
    plain_weight: usize,
    piece_usage: Usage,
    has_lent: bool,
}

impl Output {
    /// The bytes that wait, including those of files.
    #[inline]
    pub fn len(&self) -> u64 {
        self.plain_len + self.wire.len() as u64
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that no transport has encoded.
    #[inline]
    pub fn plain_len(&self) -> u64 {
        self.plain_len
    }

    /// The bytes that wait in memory, and a fixed amount for each piece and file.
    #[inline]
    pub fn weight(&self) -> usize {
        self.plain_weight + self.wire.len()
    }

    /// The memory that stays allocated because of this output.
    pub fn usage(&self) -> Usage {
        self.piece_usage + Usage { own: self.buffer_memory(), shared: 0 }
    }

    #[inline]
    fn buffer_memory(&self) -> usize {
        self.wire.memory() + self.copied.memory() + self.pieces.capacity() * size_of::<Piece>()
    }

    #[inline]
    fn count(&mut self, bytes: usize) {
        self.plain_len += bytes as u64;
        self.plain_weight += bytes;
    }

    #[inline]
    fn push(&mut self, piece: Piece) {
        if self.tail > 0 {
            self.pieces.push_back(Piece::Copied(std::mem::take(&mut self.tail)));
        }
        self.plain_weight += PIECE_OVERHEAD;
        self.pieces.push_back(piece);
    }

    /// Like the other `push` methods, this must be given at least one byte.
    #[inline(always)]
    pub fn push_copy(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.copied.append(bytes);
        if self.tail == 0 {
            self.plain_weight += PIECE_OVERHEAD;
        }
        self.tail += bytes.len();
    }

    #[inline]
    pub fn push_lent(&mut self, range: Range<usize>) {
        self.count(range.len());
        self.has_lent = true;
        self.push(Piece::Lent(range));
    }

    /// Queues a clone of `payload`, or a copy if that is cheaper.
    #[inline]
    pub fn push_shared(&mut self, payload: &Payload, ledger: Option<&Ledger>) {
        if payload.len() <= WORTH_SHARING {
            return self.push_copy(payload);
        }
        self.push_payload(QueuedPayload::new(payload.clone(), ledger));
    }

    #[inline]
    pub fn push_payload(&mut self, payload: QueuedPayload) {
        if payload.unsent().len() <= WORTH_SHARING {
            return self.push_copy(payload.unsent());
        }
        self.count(payload.unsent().len());
        self.piece_usage += payload.usage();
        self.push(Piece::Payload(payload));
    }

    pub fn push_file(&mut self, file: FileRange) {
        self.plain_len += file.range.end - file.range.start;
        self.plain_weight += FILE_WEIGHT;
        self.piece_usage.own += FILE_WEIGHT;
        self.push(Piece::File(file));
    }

    /// The plain bytes, up to the first file.
    #[inline]
    pub fn slices<'a>(&'a self, arena: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let (mut copied, tail) = self.copied.split_at(self.copied.len() - self.tail);
        let pieces = self.pieces.iter().map(move |piece| match piece {
            Piece::Copied(len) => copied.split_off(..*len),
            Piece::Lent(range) => Some(&arena[range.clone()]),
            Piece::Payload(payload) => Some(payload.unsent()),
            Piece::File(_) => None,
        });
        pieces.chain([(!tail.is_empty()).then_some(tail)]).map_while(|slice| slice)
    }

    /// All the plain bytes, if they are one piece in memory.
    #[inline]
    pub fn as_one_slice<'a>(&'a self, arena: &'a [u8]) -> Option<&'a [u8]> {
        match (self.pieces.len(), self.tail) {
            (0, _) => Some(&self.copied),
            (1, 0) => self.slices(arena).next(),
            _ => None,
        }
    }

    /// The file, if one is the next piece.
    #[inline]
    pub fn file(&self) -> Option<&FileRange> {
        if let Piece::File(file) = self.pieces.front()? { Some(file) } else { None }
    }

    #[inline]
    pub fn wire(&self) -> &[u8] {
        &self.wire
    }

    /// Lets a transport append to the wire bytes, while it takes plain ones.
    pub fn append_wire<R>(&mut self, encode: impl FnOnce(&mut Self, &mut Fifo) -> R) -> R {
        let mut wire = std::mem::take(&mut self.wire);
        let result = encode(self, &mut wire);
        self.wire = wire;
        result
    }

    /// Drops the first `bytes`, which the kernel has taken.
    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        if self.wire.is_empty() { self.advance_plain(bytes) } else { self.wire.consume(bytes) }
    }

    /// Drops the first `bytes` of the pieces.
    #[inline]
    pub fn advance_plain(&mut self, mut bytes: usize) {
        if bytes as u64 == self.plain_len {
            return self.clear_plain();
        }
        self.plain_len -= bytes as u64;
        while bytes > 0 {
            bytes -= self.advance_first(bytes);
        }
    }

    /// Drops up to `most` bytes of the first piece, and returns how many.
    fn advance_first(&mut self, most: usize) -> usize {
        let Some(piece) = self.pieces.front_mut() else {
            // The whole of the tail goes only with the whole of the output.
            (self.tail, self.plain_weight) = (self.tail - most, self.plain_weight - most);
            self.copied.consume(most);
            return most;
        };
        let (len, taken) = match piece {
            Piece::Copied(len) => {
                let before = std::mem::replace(len, len.saturating_sub(most));
                self.copied.consume(before - *len);
                (before, before - *len)
            }
            Piece::Lent(range) => {
                let len = range.len();
                range.start += most.min(len);
                (len, most.min(len))
            }
            Piece::Payload(payload) => {
                let len = payload.unsent().len();
                payload.advance(most.min(len));
                (len, most.min(len))
            }
            Piece::File(file) => {
                let taken = file.next_len(most);
                file.range.start += taken as u64;
                if file.range.is_empty() {
                    self.plain_weight -= FILE_WEIGHT + PIECE_OVERHEAD;
                    self.piece_usage.own -= FILE_WEIGHT;
                    self.pieces.pop_front();
                }
                return taken;
            }
        };
        self.plain_weight -= taken;
        if taken == len {
            self.plain_weight -= PIECE_OVERHEAD;
            if let Some(Piece::Payload(payload)) = self.pieces.pop_front() {
                self.piece_usage -= payload.usage();
            }
        }
        taken
    }

    /// Drops every piece, and keeps the wire bytes.
    #[inline(always)]
    pub fn clear_plain(&mut self) {
        if !self.pieces.is_empty() {
            self.clear_pieces();
        }
        self.copied.clear();
        (self.tail, self.plain_len, self.plain_weight) = (0, 0, 0);
    }

    #[inline(never)]
    fn clear_pieces(&mut self) {
        self.pieces.clear();
        (self.piece_usage, self.has_lent) = (Usage::default(), false);
    }

    /// Copies what is left in the arena, which is about to be used again.
    pub fn take_back_lent(&mut self, arena: &[u8]) {
        if std::mem::take(&mut self.has_lent) {
            for piece in &mut self.pieces {
                if let Piece::Lent(range) = piece {
                    let copy = QueuedPayload::new(Payload::copy_from(&arena[range.clone()]), None);
                    self.piece_usage += copy.usage();
                    *piece = Piece::Payload(copy);
                }
            }
        }
    }

    /// What [`trim`](Self::trim) would give back.
    pub fn slack(&self) -> usize {
        let first = match self.pieces.front() {
            Some(Piece::Payload(payload)) => payload.slack(),
            _ => 0,
        };
        first + self.wire.slack() + self.copied.slack() + self.piece_slack()
    }

    fn piece_slack(&self) -> usize {
        let [used, unused] = [self.pieces.len(), self.pieces.capacity() - self.pieces.len()]
            .map(|pieces| pieces * size_of::<Piece>());
        if unused > used.max(WORTH_TRIMMING) { unused } else { 0 }
    }

    /// Gives back the memory of whatever is mostly empty.
    pub fn trim(&mut self) {
        self.wire.trim();
        self.copied.trim();
        if self.piece_slack() > 0 {
            self.pieces.shrink_to_fit();
        }
        if let Some(Piece::Payload(payload)) = self.pieces.front_mut() {
            self.piece_usage -= payload.usage();
            payload.trim();
            self.piece_usage += payload.usage();
        }
    }

    /// Whether the running totals agree with the pieces. This takes linear time.
    #[cfg(test)]
    pub fn totals_are_right(&self) -> bool {
        let (mut len, mut weight, mut usage) = (0, 0, Usage::default());
        let tail = Piece::Copied(self.tail);
        for piece in self.pieces.iter().chain((self.tail > 0).then_some(&tail)) {
            let (in_memory, in_file) = match piece {
                Piece::Copied(len) => (*len, 0),
                Piece::Lent(range) => (range.len(), 0),
                Piece::Payload(payload) => {
                    usage += payload.usage();
                    (payload.unsent().len(), 0)
                }
                Piece::File(file) => (0, file.range.end - file.range.start),
            };
            let file_weight = if in_file > 0 { FILE_WEIGHT } else { 0 };
            len += in_memory as u64 + in_file;
            weight += in_memory + file_weight + PIECE_OVERHEAD;
            usage.own += file_weight;
        }
        (len, weight, usage) == (self.plain_len, self.plain_weight, self.piece_usage)
    }
}

/// One piece of an output, as a restart sends it.
#[cfg(feature = "restart")]
pub(crate) enum Queued<'a> {
    Bytes(&'a [u8]),
    /// A payload that others may have too, and how much of it has been sent.
    Payload(&'a Payload, usize),
    File(&'a FileRange),
}

#[cfg(feature = "restart")]
impl Output {
    /// All the plain output, in order.
    pub fn queued<'a>(&'a self, arena: &'a [u8]) -> impl Iterator<Item = Queued<'a>> {
        let (mut copied, tail) = self.copied.split_at(self.copied.len() - self.tail);
        let pieces = self.pieces.iter().map(move |piece| match piece {
            Piece::Copied(len) => {
                Queued::Bytes(copied.split_off(..*len).expect("the bytes are there"))
            }
            Piece::Lent(range) => Queued::Bytes(&arena[range.clone()]),
            Piece::Payload(queued) => {
                Queued::Payload(queued.whole(), queued.whole().len() - queued.unsent().len())
            }
            Piece::File(file) => Queued::File(file),
        });
        pieces.chain((!tail.is_empty()).then_some(Queued::Bytes(tail)))
    }
}

impl Reusable for Output {
    #[inline(always)]
    fn reset(&mut self) -> usize {
        self.clear_plain();
        self.wire.clear();
        self.buffer_memory()
    }
}

#[cfg(test)]
mod tests;
