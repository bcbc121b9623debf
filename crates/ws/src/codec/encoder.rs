//! Makes frames. Every message goes as one frame, so senders never come between each other's
//! fragments.

use std::cell::RefCell;

use super::deflate::{Deflater, WindowBits};
use super::frame::{Header, MAX_CONTROL, MAX_HEADER, Opcode};
use super::mask::Mask;
use super::{KEPT_CAPACITY, Role};
use crate::CloseCode;

/// What all the connections of a thread share for compressing.
#[derive(Default)]
struct Compressing {
    payload: Vec<u8>,
    /// One for each window size that has been used.
    deflaters: Vec<Deflater>,
}

thread_local!(static COMPRESSING: RefCell<Compressing> = RefCell::default());

/// Passes the bytes of a frame to `write`, in one or more pieces.
#[inline]
pub(crate) fn encode(role: Role, opcode: Opcode, payload: &[u8], write: impl FnMut(&[u8])) {
    write_frame(header(role, opcode, payload), payload, write);
}

pub(crate) fn encode_to_vec(role: Role, opcode: Opcode, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(MAX_HEADER + payload.len());
    encode(role, opcode, payload, |bytes| frame.extend_from_slice(bytes));
    frame
}

/// As [`encode`], and compresses `message`: with the connection's own `context` if it keeps one,
/// and else by itself.
pub(crate) fn encode_compressed(
    (role, window): (Role, WindowBits),
    context: Option<&mut Deflater>,
    opcode: Opcode,
    message: &[u8],
    write: impl FnMut(&[u8]),
) {
    COMPRESSING.with_borrow_mut(|Compressing { payload, deflaters }| {
        payload.clear();
        // The peer's context must get all that ours has, even where that saves nothing.
        let must_compress = context.is_some();
        context.unwrap_or_else(|| shared_deflater(deflaters, window)).compress(message, payload);
        if must_compress || payload.len() < message.len() {
            let header = Header { is_compressed: true, ..header(role, opcode, payload) };
            write_frame(header, payload, write);
        } else {
            encode(role, opcode, message, write);
        }
        payload.clear();
        payload.shrink_to(KEPT_CAPACITY);
    });
}

fn shared_deflater(deflaters: &mut Vec<Deflater>, window: WindowBits) -> &mut Deflater {
    let index = deflaters.iter().position(|it| it.window() == window).unwrap_or_else(|| {
        deflaters.push(Deflater::new(window));
        deflaters.len() - 1
    });
    deflaters[index].reset();
    &mut deflaters[index]
}

/// A Close frame. A reason that does not fit is cut between two characters.
pub(crate) fn close_frame(role: Role, code: CloseCode, reason: &str) -> Vec<u8> {
    let mut payload = Vec::new();
    if CloseCode::new(code.code()).is_some() {
        payload.extend(code.code().to_be_bytes());
        let end = (0..=MAX_CONTROL - payload.len()).rfind(|&end| reason.is_char_boundary(end));
        payload.extend(reason[..end.unwrap_or(0)].bytes());
    }
    encode_to_vec(role, Opcode::Close, &payload)
}

#[inline]
fn header(role: Role, opcode: Opcode, payload: &[u8]) -> Header {
    let mask = (role == Role::Client).then(Mask::random);
    Header { opcode, is_final: true, is_compressed: false, mask, len: payload.len() as u64 }
}

#[inline]
fn write_frame(header: Header, payload: &[u8], mut write: impl FnMut(&[u8])) {
    let mut frame = [0; MAX_HEADER + MAX_CONTROL];
    let start = header.write(&mut frame);
    match (frame.get_mut(start..start + payload.len()), header.mask) {
        (Some(room), mask) => {
            match mask {
                Some(mask) => mask.copy(payload, room),
                None => room.copy_from_slice(payload),
            }
            write(&frame[..start + payload.len()]);
        }
        (None, None) => {
            write(&frame[..start]);
            write(payload);
        }
        (None, Some(mask)) => {
            write(&frame[..start]);
            write_masked(payload, mask, &mut write);
        }
    }
}

#[inline(never)]
fn write_masked(payload: &[u8], mask: Mask, write: &mut dyn FnMut(&[u8])) {
    // The length is a multiple of the mask's, so every chunk has the same mask.
    let mut masked = [0; 4096];
    for chunk in payload.chunks(masked.len()) {
        mask.copy(chunk, &mut masked[..chunk.len()]);
        write(&masked[..chunk.len()]);
    }
}
