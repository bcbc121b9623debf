//! What one connection asks, and the check of what it gets back.

use std::io::Write;
use std::net::TcpStream;

use anyhow::{Context, Result};

use crate::connect::{excerpt, expect, same};
use crate::websocket::{self, Content};
use crate::{file, http};

const VALUE_BYTES: usize = 64;
pub(crate) const STORED: &[u8] = b"+OK\r\n";

/// A kind of request and its reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    /// This many bytes, at least 8, sent back as they are.
    Echo { bytes: usize },
    /// Like `Echo`, behind a 4-byte big-endian length.
    Frames { bytes: usize },
    /// WebSocket messages of this many bytes: at least 16, a multiple of 4, and under 64 KiB.
    WebSocket { bytes: usize, content: Content },
    /// `GET /plaintext`.
    Http,
    /// The same, with a browser's headers.
    BrowserHttp,
    /// `GET` of the static file that has this many bytes.
    File { bytes: usize },
    /// Redis's `GET` of a 64-byte value.
    Get,
    /// Redis's `SET` of a 64-byte value.
    Set,
}

impl Protocol {
    /// Room for one reply.
    pub(crate) fn reply_bytes(self) -> usize {
        match self {
            Protocol::Echo { bytes } => bytes,
            Protocol::Frames { bytes } | Protocol::WebSocket { bytes, .. } => 4 + bytes,
            Protocol::File { bytes } => 320 + bytes,
            Protocol::Http | Protocol::BrowserHttp | Protocol::Get | Protocol::Set => 192,
        }
    }
}

/// One connection's batch of requests, and how far their replies have come.
pub(crate) enum Script {
    /// The reply is the request. Each message ends in a serial number, so that a stale or misrouted one fails.
    Mirror {
        batch: Expected,
        serial: u64,
    },
    /// As `Mirror`, but the requests are masked.
    WebSocket {
        requests: Vec<u8>,
        replies: Expected,
        serial: u64,
    },
    Fixed {
        requests: Vec<u8>,
        replies: Expected,
    },
    Http {
        requests: Vec<u8>,
        replies: http::Replies,
    },
    File {
        requests: Vec<u8>,
        replies: file::Replies,
    },
}

impl Script {
    /// Prepares the batch of connection `id`, and stores through `stream` the keys that it will read.
    pub fn new(
        protocol: Protocol,
        id: usize,
        depth: usize,
        stream: &mut TcpStream,
    ) -> Result<Self> {
        let filler = |bytes| (0..bytes).map(move |at| ((at + id) % 251) as u8);
        let mirror = |message: Vec<u8>| Script::Mirror {
            batch: Expected::new(message.repeat(depth), depth),
            serial: (id as u64) << 40,
        };
        let hello = |request: &[u8]| Script::Http {
            requests: request.repeat(depth),
            replies: http::Replies::default(),
        };
        let pairs = || {
            (id * depth..(id + 1) * depth)
                .map(|n| (format!("key:{n:08}"), format!("{n:0VALUE_BYTES$}")))
        };
        let sets =
            || pairs().flat_map(|(key, value)| command(&["SET", &key, &value])).collect::<Vec<_>>();
        Ok(match protocol {
            Protocol::Echo { bytes } => mirror(filler(bytes).collect()),
            Protocol::Frames { bytes } => {
                mirror((bytes as u32).to_be_bytes().into_iter().chain(filler(bytes)).collect())
            }
            Protocol::WebSocket { bytes, content } => {
                websocket::upgrade(stream)?;
                let (request, reply) = websocket::frames(content, bytes);
                Script::WebSocket {
                    requests: request.repeat(depth),
                    replies: Expected::new(reply.repeat(depth), depth),
                    serial: (id as u64) << 40,
                }
            }
            Protocol::Http => hello(http::REQUEST),
            Protocol::BrowserHttp => hello(http::BROWSER_REQUEST),
            Protocol::File { bytes } => Script::File {
                requests: file::request(bytes).repeat(depth),
                replies: file::Replies::new(bytes),
            },
            Protocol::Set => Script::Fixed {
                requests: sets(),
                replies: Expected::new(STORED.repeat(depth), depth),
            },
            Protocol::Get => {
                stream.write_all(&sets())?;
                expect(stream, &STORED.repeat(depth))?;
                let requests = pairs().flat_map(|(key, _)| command(&["GET", &key])).collect();
                let values = pairs().flat_map(|(_, value)| bulk(&value).into_bytes()).collect();
                Script::Fixed { requests, replies: Expected::new(values, depth) }
            }
        })
    }

    /// Writes the next batch.
    pub fn request(&mut self, output: &mut Vec<u8>) {
        match self {
            Script::Mirror { batch, serial } => {
                for message in batch.bytes.chunks_exact_mut(batch.each) {
                    *serial += 1;
                    *message.last_chunk_mut().expect("a message has at least 8 bytes") =
                        serial.to_be_bytes();
                }
                batch.matched = 0;
                output.extend_from_slice(&batch.bytes);
            }
            Script::WebSocket { requests, replies, serial } => {
                let each = requests.len() / (replies.bytes.len() / replies.each);
                for (request, reply) in requests
                    .chunks_exact_mut(each)
                    .zip(replies.bytes.chunks_exact_mut(replies.each))
                {
                    *serial += 1;
                    websocket::stamp(request, reply, *serial);
                }
                replies.matched = 0;
                output.extend_from_slice(requests);
            }
            Script::Fixed { requests, replies } => {
                replies.matched = 0;
                output.extend_from_slice(requests);
            }
            Script::Http { requests, .. } | Script::File { requests, .. } => {
                output.extend_from_slice(requests);
            }
        }
    }

    /// Checks `bytes`, and returns how many replies they complete.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<usize> {
        match self {
            Script::Mirror { batch: replies, .. }
            | Script::WebSocket { replies, .. }
            | Script::Fixed { replies, .. } => replies.receive(bytes),
            Script::Http { replies, .. } => replies.receive(bytes),
            Script::File { replies, .. } => replies.receive(bytes),
        }
    }
}

/// Replies of equal length that are known to the byte.
pub(crate) struct Expected {
    bytes: Vec<u8>,
    each: usize,
    matched: usize,
}

impl Expected {
    fn new(bytes: Vec<u8>, count: usize) -> Self {
        Self { each: bytes.len() / count, matched: bytes.len(), bytes }
    }

    fn receive(&mut self, bytes: &[u8]) -> Result<usize> {
        let (before, after) = (self.matched, self.matched + bytes.len());
        same(
            bytes,
            self.bytes
                .get(before..after)
                .with_context(|| format!("too many bytes in {}", excerpt(bytes)))?,
        )?;
        self.matched = after;
        Ok(after / self.each - before / self.each)
    }
}

/// A command in Redis's protocol.
pub(crate) fn command(words: &[&str]) -> Vec<u8> {
    words.iter().fold(format!("*{}\r\n", words.len()), |text, word| text + &bulk(word)).into_bytes()
}

fn bulk(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echo_must_be_of_the_latest_batch_and_no_longer() {
        let mut script = Script::Mirror { batch: Expected::new(vec![7; 32], 2), serial: 0 };
        let (mut first, mut second) = (Vec::new(), Vec::new());
        script.request(&mut first);
        assert_eq!(
            first.chunks(12).map(|piece| script.receive(piece).unwrap()).collect::<Vec<_>>(),
            [0, 1, 1]
        );
        assert!(script.receive(&[7]).is_err());
        script.request(&mut second);
        assert!(script.receive(&first).is_err());
    }
}
