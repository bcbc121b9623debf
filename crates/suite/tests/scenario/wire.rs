//! The bytes of a scenario, in which anything lost, repeated or out of order shows.
//!
//! A peer sends one endless pattern. The server sends records, each of which is a header and a piece
//! of that pattern. Every sender has a lane of its own, and numbers its records.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use handbell::proxy_protocol::ProxyVersion;

const PERIOD: usize = 65_521;
const HEADER: usize = 16;
/// The longest piece of the pattern.
pub const LONGEST: usize = 300_000;

pub static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| suite::pattern(1, PERIOD + LONGEST));

/// The client that every PROXY header names.
pub const CLIENT: &str = "192.0.2.1:1";

pub fn proxy_header(version: ProxyVersion) -> &'static [u8] {
    match version {
        ProxyVersion::V1 => b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n",
        _ => b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\xc0\0\x02\x02\0\x01\0\x02",
    }
}

pub type Lane = u32;
pub const LOOP_LANE: Lane = 0;
pub const HANDLE_LANE: Lane = 1;
pub const TOPIC_LANE: Lane = 2;
/// Each hold has the next lane from here on.
pub const FIRST_HOLD_LANE: Lane = 3;

/// How many records each lane has.
pub type Counts = BTreeMap<Lane, u32>;

pub fn piece(from: usize, len: usize) -> &'static [u8] {
    &PATTERN[from % PERIOD..][..len]
}

/// Whether `bytes` are the pattern from `from` on.
pub fn is_pattern(from: usize, bytes: &[u8]) -> bool {
    bytes.chunks(PERIOD).all(|chunk| chunk == piece(from, chunk.len()))
}

/// A header without its last field, the length, which `send_frame` adds itself.
pub fn label(lane: Lane, number: u32, from: usize) -> Vec<u8> {
    [lane, number, from as u32].map(u32::to_be_bytes).concat()
}

pub fn header(lane: Lane, number: u32, from: usize, len: usize) -> Vec<u8> {
    [&label(lane, number, from)[..], &(len as u32).to_be_bytes()].concat()
}

pub fn record(lane: Lane, number: u32, len: usize) -> Vec<u8> {
    [&header(lane, number, len, len), piece(len, len)].concat()
}

/// Checks the server's output as it arrives.
#[derive(Default)]
pub struct Reader {
    partial: Vec<u8>,
    pub counts: Counts,
}

impl Reader {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.partial.extend_from_slice(bytes);
        let mut rest = &self.partial[..];
        while let Some((header, after)) = rest.split_at_checked(HEADER) {
            let field = |at: usize| u32::from_be_bytes(header[4 * at..][..4].try_into().unwrap());
            let [lane, number, from, len] = [0, 1, 2, 3].map(field);
            let count = self.counts.entry(lane).or_default();
            assert_eq!(number, *count, "a record of lane {lane} is out of order");
            let Some((body, after)) = after.split_at_checked(len as usize) else { break };
            assert!(is_pattern(from as usize, body), "record {number} of lane {lane} is damaged");
            *count += 1;
            rest = after;
        }
        self.partial.drain(..self.partial.len() - rest.len());
    }

    pub fn is_between_records(&self) -> bool {
        self.partial.is_empty()
    }
}
