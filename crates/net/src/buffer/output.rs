//! `Output`: the pieces that a connection has yet to write, in order.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;

use super::pool::Reusable;
use super::{Fifo, Payload};

/// What the limits charge for a piece beyond its bytes, so that tiny pieces cannot escape them.
pub(crate) const PIECE_OVERHEAD: usize = 64;
/// What they charge for a file, whose bytes are not in memory but whose descriptor is scarce.
const FILE_WEIGHT: usize = 64 << 10;
/// Copying this much is cheaper than counting references to it and gathering it.
const WORTH_SHARING: usize = 128;

pub(crate) struct FileRange {
    pub file: File,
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
    Shared(Payload),
    File(FileRange),
}

#[derive(Default)]
pub(crate) struct Output {
    pieces: VecDeque<Piece>,
    copied: Fifo,
    len: u64,
    /// The memory that the limits count.
    weight: usize,
    has_lent: bool,
}

impl Output {
    #[inline]
    pub fn len(&self) -> u64 {
        self.len
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.weight
    }

    #[inline]
    fn count(&mut self, bytes: usize) {
        self.len += bytes as u64;
        self.weight += bytes;
    }

    #[inline]
    fn push(&mut self, piece: Piece) {
        self.weight += PIECE_OVERHEAD;
        self.pieces.push_back(piece);
    }

    /// Like the other `push` methods, this must not be given nothing.
    #[inline]
    pub fn push_copy(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.copied.append(bytes);
        match self.pieces.back_mut() {
            Some(Piece::Copied(len)) => *len += bytes.len(),
            _ => self.push(Piece::Copied(bytes.len())),
        }
    }

    #[inline]
    pub fn push_lent(&mut self, range: Range<usize>) {
        self.count(range.len());
        self.has_lent = true;
        self.push(Piece::Lent(range));
    }

    #[inline]
    pub fn push_shared(&mut self, payload: &Payload) {
        if payload.len() <= WORTH_SHARING {
            return self.push_copy(payload);
        }
        self.count(payload.len());
        self.push(Piece::Shared(payload.clone()));
    }

    pub fn push_file(&mut self, file: FileRange) {
        self.len += file.range.end - file.range.start;
        self.weight += FILE_WEIGHT;
        self.push(Piece::File(file));
    }

    /// The bytes up to the first file.
    #[inline]
    pub fn slices<'a>(&'a self, arena: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let mut copied = &*self.copied;
        self.pieces.iter().map_while(move |piece| match piece {
            Piece::Copied(len) => copied.split_off(..*len),
            Piece::Lent(range) => Some(&arena[range.clone()]),
            Piece::Shared(payload) => Some(payload),
            Piece::File(_) => None,
        })
    }

    /// The file, if one is next.
    #[inline]
    pub fn file(&self) -> Option<&FileRange> {
        if let Piece::File(file) = self.pieces.front()? { Some(file) } else { None }
    }

    /// Drops the first `bytes`, which have been written.
    #[inline]
    pub fn advance(&mut self, mut bytes: usize) {
        self.len -= bytes as u64;
        while bytes > 0 {
            let piece = self.pieces.front_mut().expect("no more is written than was queued");
            let (taken, freed, finished) = match piece {
                Piece::Copied(len) => {
                    let taken = bytes.min(*len);
                    *len -= taken;
                    self.copied.consume(taken);
                    (taken, taken, *len == 0)
                }
                Piece::Lent(range) => {
                    let taken = bytes.min(range.len());
                    range.start += taken;
                    (taken, taken, range.start == range.end)
                }
                Piece::Shared(payload) => {
                    let taken = bytes.min(payload.len());
                    payload.advance(taken);
                    (taken, taken, payload.is_empty())
                }
                Piece::File(file) => {
                    let taken = file.next_len(bytes);
                    file.range.start += taken as u64;
                    let finished = file.range.is_empty();
                    (taken, if finished { FILE_WEIGHT } else { 0 }, finished)
                }
            };
            bytes -= taken;
            self.weight -= freed;
            if finished {
                self.weight -= PIECE_OVERHEAD;
                self.pieces.pop_front();
            }
        }
    }

    /// Copies what is left in the arena, which is about to be used again.
    pub fn take_back_lent(&mut self, arena: &[u8]) {
        if std::mem::take(&mut self.has_lent) {
            for piece in &mut self.pieces {
                if let Piece::Lent(range) = piece {
                    *piece = Piece::Shared(Payload::copy_from(&arena[range.clone()]));
                }
            }
        }
    }
}

impl Reusable for Output {
    #[inline]
    fn reset(&mut self) -> usize {
        self.pieces.clear();
        self.copied.clear();
        (self.len, self.weight, self.has_lent) = (0, 0, false);
        self.copied.capacity() + self.pieces.capacity() * size_of::<Piece>()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Copy,
        Lend,
        Share,
        Write,
        Receive,
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn any_mix_of_pieces_and_short_writes_gives_the_same_stream(
            steps in prop::collection::vec(
                (prop::sample::select(&[Step::Copy, Step::Lend, Step::Share, Step::Write, Step::Receive]), 1..400usize),
                1..60,
            ),
        ) {
            let mut arena: Vec<u8> = (0..800u32).map(|n| (n % 251) as u8).collect();
            let (mut output, mut model) = (Output::default(), Vec::new());
            for (step, len) in steps {
                let before = output.len();
                match step {
                    Step::Copy => output.push_copy(&arena[len..len * 2]),
                    Step::Lend => output.push_lent(len..len * 2),
                    Step::Share => output.push_shared(&Payload::copy_from(&arena[len..len * 2])),
                    Step::Write => output.advance(model.drain(..len.min(model.len())).len()),
                    Step::Receive => {
                        output.take_back_lent(&arena);
                        arena.rotate_left(len);
                    }
                }
                if output.len() > before {
                    model.extend_from_slice(&arena[len..len * 2]);
                }
                prop_assert_eq!(&output.slices(&arena).collect::<Vec<_>>().concat(), &model);
                prop_assert_eq!(output.len(), model.len() as u64);
                prop_assert_eq!(output.weight(), model.len() + output.pieces.len() * PIECE_OVERHEAD);
            }
        }
    }
}
