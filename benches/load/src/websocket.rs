//! WebSocket's handshake, and batches of masked frames whose echo is known to the byte.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, ensure};

use crate::connect::{self, excerpt};

const REQUEST: &[u8] =
    b"GET / HTTP/1.1\r\nHost: bench\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\r\n";
const MASK: [u8; 4] = [0x37, 0xfa, 0x21, 0x3d];
/// Each message ends in a serial number of this many hexadecimal digits.
const SERIAL_DIGITS: usize = 16;

/// What the messages hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Binary,
    /// Text with characters of one to four bytes, which the server must validate.
    MixedText,
}

pub(crate) fn upgrade(stream: &mut TcpStream) -> Result<()> {
    stream.write_all(REQUEST)?;
    let (mut answer, mut bytes) = (Vec::new(), [0; 512]);
    while !answer.ends_with(b"\r\n\r\n") {
        let len = stream.read(&mut bytes)?;
        ensure!(len > 0, "the handshake ended after {}", excerpt(&answer));
        answer.extend(&bytes[..len]);
    }
    ensure!(answer.starts_with(b"HTTP/1.1 101"), "the handshake got {}", excerpt(&answer));
    Ok(())
}

/// A client's frame with a payload of `bytes`, and the server's frame that echoes it.
pub(crate) fn frames(content: Content, bytes: usize) -> (Vec<u8>, Vec<u8>) {
    let (first, mut payload) = match content {
        Content::Binary => (0x82, (0..bytes).map(|at| (at % 251) as u8).collect()),
        Content::MixedText => {
            let phrase = "bell, колокол, 鈴, 🔔 ";
            (0x81, phrase.repeat((bytes - SERIAL_DIGITS) / phrase.len()).into_bytes())
        }
    };
    payload.resize(bytes, b' ');
    let header = match u16::try_from(bytes).expect("a message is under 64 KiB") {
        len @ ..126 => vec![first, len as u8],
        len => [[first, 126], len.to_be_bytes()].concat(),
    };
    let mut request = [&header[..], &MASK].concat();
    request[1] |= 0x80;
    request.extend(payload.iter().zip(MASK.iter().cycle()).map(|(byte, key)| byte ^ key));
    (request, [header, payload].concat())
}

/// Puts `serial` at the end of both frames, whose payload's length must be a multiple of four.
pub(crate) fn stamp(request: &mut [u8], reply: &mut [u8], serial: u64) {
    let digits: [u8; SERIAL_DIGITS] =
        std::array::from_fn(|at| b"0123456789abcdef"[(serial >> (4 * at)) as usize % 16]);
    *reply.last_chunk_mut().expect("a message has room for its serial number") = digits;
    *request.last_chunk_mut::<SERIAL_DIGITS>().expect("it is longer than the reply") =
        std::array::from_fn(|at| digits[at] ^ MASK[at % MASK.len()]);
}

/// Opens WebSockets to an echo server, and exchanges one message on each.
pub fn idle_websockets(address: SocketAddr, count: usize) -> Result<Vec<TcpStream>> {
    let (request, reply) = frames(Content::Binary, 64);
    let open_one = |_| {
        let mut stream = connect::open(address)?;
        upgrade(&mut stream)?;
        stream.write_all(&request)?;
        connect::expect(&mut stream, &reply)?;
        Ok(stream)
    };
    (0..count).map(open_one).collect()
}
