//! The clients. Each begins a message in one step, and finishes it in a later one.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;

use fastrand::Rng;
use suite::http::Response;
use suite::rig::{Client, Transport};

use super::Rooms;
use super::server::FILE_LEN;

fn connect((address, transport): Target) -> Client {
    Client::new(suite::connect(address), transport)
}

pub type Target = (SocketAddr, Transport);

fn text(rng: &mut Rng) -> String {
    let word: String = (0..rng.usize(1..30)).map(|_| rng.alphanumeric()).collect();
    word.repeat(1 << rng.u32(..12))
}

/// Sends the start of `bytes`, and returns the rest, which is not empty.
fn send_part(client: &Client, mut bytes: Vec<u8>, rng: &mut Rng) -> Vec<u8> {
    let rest = bytes.split_off(rng.usize(..bytes.len()));
    client.send(bytes);
    rest
}

/// Pipelines HTTP requests.
pub struct Browser {
    stream: BufReader<Client>,
    unsent: Vec<u8>,
    /// The status and the body of each reply that is owed.
    owed: VecDeque<(u16, Vec<u8>)>,
}

impl Browser {
    pub fn new(address: Target) -> Self {
        Self { stream: BufReader::new(connect(address)), unsent: Vec::new(), owed: VecDeque::new() }
    }

    /// Sends a few requests, of which the last is incomplete, and reads the others' replies.
    pub fn begin(&mut self, rng: &mut Rng) {
        for _ in 0..rng.usize(1..4) {
            self.stream.get_ref().send(std::mem::take(&mut self.unsent));
            let body = text(rng).into_bytes();
            let (target, status, answer) = match rng.u32(..4) {
                0 => ("POST /now", 200, body.clone()),
                1 => ("POST /later", 201, body.clone()),
                2 => ("POST /stream", 200, body.clone()),
                _ => ("GET /file", 200, suite::pattern(1, FILE_LEN)),
            };
            let length = body.len();
            let head = format!("{target} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n");
            self.unsent = send_part(self.stream.get_ref(), [head.into(), body].concat(), rng);
            self.owed.push_back((status, answer));
        }
        self.read_replies(1);
    }

    pub fn finish(&mut self) {
        self.stream.get_ref().send(std::mem::take(&mut self.unsent));
        self.read_replies(0);
    }

    fn read_replies(&mut self, left: usize) {
        for (status, body) in self.owed.drain(..self.owed.len() - left) {
            let reply = Response::read(&mut self.stream);
            assert!(reply.status == status && reply.body == body, "got {}", reply.status);
        }
    }
}

/// A member of a room, who compresses every message.
pub struct Player {
    stream: BufReader<Client>,
    pub room: usize,
    /// The text of the message that has begun, and the rest of its bytes.
    begun: Option<(String, Vec<u8>)>,
}

impl Player {
    pub fn join(address: Target, room: usize, rooms: &Rooms) -> Self {
        let ((name, messages), mut stream) = (rooms[room], BufReader::new(connect(address)));
        stream.get_ref().send(format!(
            "GET /room/{name} HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\
             Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n"
        ));
        let head: Vec<_> =
            (&mut stream).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
        assert!(head.concat().contains("permessage-deflate"), "{head:?}");
        let mut player = Self { stream, room, begun: None };
        player.expect(&format!("joined at {messages}"));
        player
    }

    pub fn begin(&mut self, rng: &mut Rng) {
        if self.begun.is_some() {
            return;
        }
        let (text, mut payload) = (text(rng), Vec::with_capacity(1 << 16));
        let mut deflater = flate2::Compress::new(flate2::Compression::fast(), false);
        deflater.compress_vec(text.as_bytes(), &mut payload, flate2::FlushCompress::Sync).unwrap();
        payload.truncate(payload.len() - 4);
        // The frame is final, compressed text, and its mask is zero.
        let mut frame = vec![0xc1];
        match payload.len() {
            short @ ..126 => frame.push(0x80 | short as u8),
            long => frame.extend([0xfe, (long >> 8) as u8, long as u8]),
        }
        frame.extend([&[0; 4], &payload[..]].concat());
        // A deploy can come anywhere in the frame's header.
        let rest = frame.split_off(rng.usize(..6));
        self.stream.get_ref().send(frame);
        self.begun = Some((text, rest));
    }

    /// Returns the text of the message, if one had begun.
    pub fn finish(&mut self) -> Option<String> {
        let (text, rest) = self.begun.take()?;
        self.stream.get_ref().send(rest);
        Some(text)
    }

    pub fn expect(&mut self, text: &str) {
        let mut read = |len| {
            let mut bytes = vec![0; len];
            self.stream.read_exact(&mut bytes).unwrap();
            bytes
        };
        let number = |bytes: Vec<u8>| bytes.iter().fold(0, |sum, &it| sum << 8 | usize::from(it));
        assert_eq!(read(1), [0x81], "it is not a text frame");
        let len = match number(read(1)) {
            126 => number(read(2)),
            127 => number(read(8)),
            len => len,
        };
        let got = String::from_utf8(read(len)).unwrap();
        assert!(got == text, "got {got:.40} in place of {text:.40}");
    }
}

/// Sends lines, in the clear until it has asked for TLS.
pub struct Mailer {
    client: Client,
    lines: u8,
    is_secure: bool,
}

impl Mailer {
    pub fn new(address: Target) -> Self {
        Self { client: connect(address), lines: 0, is_secure: false }
    }

    fn say(&mut self, line: &str, behind: &str) {
        self.lines += 1;
        self.client.send(format!("{line}\n{behind}"));
        self.client.expect(format!("{} {} {line}", self.lines, self.is_secure));
    }

    pub fn talk(&mut self, rng: &mut Rng) {
        self.say(&text(rng), "");
    }

    pub fn start_tls(&mut self) {
        if !self.is_secure {
            self.say("STARTTLS", "");
            self.client = Client::new(self.client.tcp.try_clone().unwrap(), Transport::Tls);
            self.is_secure = true;
            self.say("secure", "");
        }
    }

    /// A line behind the command must get no answer but an alert.
    pub fn smuggle(mut self) {
        self.client.send("STARTTLS\nsmuggled\n");
        let mut answer = Vec::new();
        self.client.read_to_end(&mut answer).unwrap();
        assert!(!answer.escape_ascii().to_string().contains("smuggled"));
        assert_eq!(answer[answer.len() - 7], 21);
    }
}
