//! Cuts a connection's plain output into records, and passes them through its codec.

use std::io;
use std::os::unix::fs::FileExt;

use super::Encoded;
use crate::buffer::{Fifo, Output};
use crate::{CloseKind, CloseReason};

/// The most plain bytes that a codec is given at once. It is the size of a TLS record.
pub(crate) const RECORD: usize = 16 << 10;
/// Encoding stops for the turn when another whole record would take the wire bytes past this.
const MOST_WIRE: usize = 120 << 10;

/// Where the plain bytes of a loop's connections are, apart from their own buffers.
pub(crate) struct Sources<'a> {
    pub arena: &'a [u8],
    /// Room for bytes that are in a file or in several pieces. What it holds is overwritten.
    pub gathered: &'a mut Vec<u8>,
}

impl Encoded {
    /// Takes bytes from the front of `output`, and appends their records to `wire`.
    pub(super) fn encode(
        &mut self,
        output: &mut Output,
        mut sources: Sources,
        wire: &mut Fifo,
    ) -> Result<(), CloseReason> {
        while output.plain_len() > 0 && wire.len() + RECORD <= MOST_WIRE {
            let room = (MOST_WIRE - wire.len()) / RECORD * RECORD;
            let most = match self.clear_output {
                0 if self.codec.is_handshaking() => break,
                0 => room,
                clear => clear.min(room as u64) as usize,
            };
            let plain = sources.front(output, most);
            let plain = plain.map_err(|error| CloseReason::because(CloseKind::Io, error))?;
            if self.clear_output > 0 {
                wire.append(plain);
                self.clear_output -= plain.len() as u64;
            } else {
                for record in plain.chunks(RECORD) {
                    self.codec.encode(record, wire).map_err(|error| self.codec.failure(error))?;
                }
            }
            let taken = plain.len();
            output.advance_plain(taken);
        }
        if self.clear_output == 0 && self.codec.has_output() {
            self.codec.drain(wire);
        }
        Ok(())
    }
}

impl Sources<'_> {
    /// Up to `most` bytes from the front of `output`: in place if its first piece holds them all or
    /// some whole records, and otherwise as a copy. It fails if their file cannot be read.
    fn front<'a>(&'a mut self, output: &'a Output, most: usize) -> io::Result<&'a [u8]> {
        if let Some(file) = output.file() {
            let room = self.room(file.next_len(most));
            let len = file.check(file.file.read_at(room, file.range.start)?)?;
            return Ok(&room[..len]);
        }
        let (arena, wanted) = (self.arena, output.plain_len().min(most as u64) as usize);
        let first = output.slices(arena).next().expect("the first piece is in memory");
        if first.len() >= wanted {
            return Ok(&first[..wanted]);
        } else if first.len() >= RECORD {
            return Ok(&first[..first.len() / RECORD * RECORD]);
        }
        let (room, mut len) = (self.room(wanted.min(RECORD)), 0);
        for slice in output.slices(arena) {
            let part = &slice[..slice.len().min(room.len() - len)];
            room[len..][..part.len()].copy_from_slice(part);
            len += part.len();
            if len == room.len() {
                break;
            }
        }
        Ok(&room[..len])
    }

    fn room(&mut self, len: usize) -> &mut [u8] {
        if self.gathered.len() < len {
            self.gathered.resize(len, 0);
        }
        &mut self.gathered[..len]
    }
}
