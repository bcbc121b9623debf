//! Cuts a connection's plain output into records, and passes them through its codec.

use std::io;
use std::os::unix::fs::FileExt;

use super::Encoded;
use crate::buffer::Output;
use crate::{CloseKind, CloseReason};

/// Encoding stops for the turn once this much waits to be written.
const WIRE_TARGET: usize = 96 << 10;
/// The most plain bytes that a codec is given at once. It is the size of a TLS record.
const RECORD: usize = 16 << 10;

impl Encoded {
    pub(super) fn encode(&mut self, output: &mut Output, arena: &[u8]) -> Result<(), CloseReason> {
        while output.plain_len() > 0 && output.wire().len() < WIRE_TARGET {
            if self.clear_output == 0 && self.codec.is_handshaking() {
                break;
            }
            let taken = output.append_wire(|output, wire| {
                let is_clear = self.clear_output > 0;
                let most =
                    if is_clear { self.clear_output.min(RECORD as u64) as usize } else { RECORD };
                let encode = |plain: &[u8]| {
                    if is_clear {
                        wire.append(plain);
                        self.clear_output -= plain.len() as u64;
                    } else {
                        self.codec.encode(plain).map_err(|error| self.codec.failure(error))?;
                        self.codec.drain(wire);
                    }
                    Ok(plain.len())
                };
                with_next_record(output, arena, most, encode)
                    .unwrap_or_else(|error| Err(CloseReason::because(CloseKind::Io, error)))
            })?;
            output.advance_plain(taken);
        }
        if self.clear_output == 0 && self.codec.has_output() {
            output.append_wire(|_, wire| self.codec.drain(wire));
        }
        Ok(())
    }
}

/// Gives `work` up to `most` bytes from the front of `output`: in place if they are one piece, and
/// otherwise as a copy. It fails if they are in a file that cannot be read.
fn with_next_record<R>(
    output: &Output,
    arena: &[u8],
    most: usize,
    work: impl FnOnce(&[u8]) -> R,
) -> io::Result<R> {
    let wanted = output.plain_len().min(most as u64) as usize;
    if let Some(whole) = output.slices(arena).next().and_then(|first| first.get(..wanted)) {
        return Ok(work(whole));
    }
    let (mut record, mut len) = ([0; RECORD], 0);
    if let Some(file) = output.file() {
        let room = &mut record[..file.next_len(most)];
        len = file.check(file.file.read_at(room, file.range.start)?)?;
    }
    for slice in output.slices(arena) {
        let part = &slice[..slice.len().min(wanted - len)];
        record[len..][..part.len()].copy_from_slice(part);
        len += part.len();
        if len == wanted {
            break;
        }
    }
    Ok(work(&record[..len]))
}
