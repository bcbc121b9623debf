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

/// Where the bytes of frames go.
pub(crate) trait Sink {
    /// Takes `head` and then `body`, which are not both empty.
    fn write(&mut self, head: &[u8], body: &[u8]);
}

impl Sink for Vec<u8> {
    fn write(&mut self, head: &[u8], body: &[u8]) {
        self.reserve(head.len() + body.len());
        self.extend_from_slice(head);
        self.extend_from_slice(body);
    }
}

#[inline]
pub(crate) fn encode(role: Role, opcode: Opcode, payload: &[u8], sink: &mut impl Sink) {
    write_frame(header(role, opcode, payload), payload, sink);
}

pub(crate) fn encode_to_vec(role: Role, opcode: Opcode, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(MAX_HEADER + payload.len());
    encode(role, opcode, payload, &mut frame);
    frame
}

/// As [`encode`], and compresses `message`: with the connection's own `context` if it keeps one,
/// and else by itself.
pub(crate) fn encode_compressed(
    (role, window): (Role, WindowBits),
    context: Option<&mut Deflater>,
    opcode: Opcode,
    message: &[u8],
    sink: &mut impl Sink,
) {
    COMPRESSING.with_borrow_mut(|Compressing { payload, deflaters }| {
        payload.clear();
        // The peer's context must get all that ours has, even where that saves nothing.
        let must_compress = context.is_some();
        context.unwrap_or_else(|| shared_deflater(deflaters, window)).compress(message, payload);
        if must_compress || payload.len() < message.len() {
            let header = Header { is_compressed: true, ..header(role, opcode, payload) };
            write_frame(header, payload, sink);
        } else {
            encode(role, opcode, message, sink);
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

#[inline(always)]
fn write_frame(header: Header, payload: &[u8], sink: &mut impl Sink) {
    match header.to_shortest() {
        Some(head) => sink.write(&head, payload),
        None => write_long_or_masked(header, payload, sink),
    }
}

#[inline(never)]
fn write_long_or_masked(header: Header, payload: &[u8], sink: &mut impl Sink) {
    let mut head = [0; MAX_HEADER];
    let len = header.write(&mut head);
    let Some(mask) = header.mask else { return sink.write(&head[..len], payload) };
    sink.write(&head[..len], &[]);
    // The length is a multiple of the mask's, so every chunk has the same mask.
    let mut masked = [0; 512];
    for chunk in payload.chunks(masked.len()) {
        mask.copy(chunk, &mut masked[..chunk.len()]);
        sink.write(&[], &masked[..chunk.len()]);
    }
}
