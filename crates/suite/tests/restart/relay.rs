//! `Relay`: stands between two real servers, so that a test can stop a restart at any message.
//!
//! It knows the framing from docs/restart-format.md, and none of the library's types.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::{self, JoinHandle};

use handbell_core::driver::{receive_descriptors, send_descriptors};
use suite::wait_until;

use crate::support::{Build, Generation, Site, patient};

pub const GREETING: &[u8; 12] = b"handbell\0\0\0\x01";
const DESCRIPTORS_PER_BYTE: usize = 250;

/// The messages, in the order of their tags.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Refuse,
    Offer,
    Accept,
    State,
    Connections,
    End,
    Ready,
    Commit,
    Done,
    Partitions,
}

use Kind::*;

/// The messages that come before the successor has taken over.
pub const STEPS: [Kind; 7] = [Offer, Accept, State, Connections, End, Ready, Commit];

pub struct Frame {
    pub body: Vec<u8>,
    /// How many descriptors the header announces.
    pub count: usize,
    pub descriptors: Vec<OwnedFd>,
}

impl Frame {
    /// Reads the header and the body, but no descriptors.
    pub fn read(from: &mut impl Read) -> Self {
        let [len, count] = [(); 2].map(|()| {
            let mut number = [0; 4];
            from.read_exact(&mut number).unwrap();
            u32::from_be_bytes(number) as usize
        });
        let mut body = vec![0; len];
        from.read_exact(&mut body).unwrap();
        Self { body, count, descriptors: Vec::new() }
    }

    pub fn receive(mut from: &UnixStream) -> Self {
        let mut frame = Self::read(&mut from);
        while frame.descriptors.len() < frame.count {
            frame.descriptors.extend(receive_descriptors(from.as_fd()).unwrap());
        }
        frame
    }

    pub fn kind(&self) -> Kind {
        [Refuse, Offer, Accept, State, Connections, End, Ready, Commit, Done, Partitions]
            [self.body[0] as usize]
    }

    pub fn bytes(&self) -> Vec<u8> {
        let [len, count] = [self.body.len(), self.count].map(|it| (it as u32).to_be_bytes());
        [&len[..], &count, &self.body].concat()
    }

    pub fn send(&self, mut to: &UnixStream) -> io::Result<()> {
        to.write_all(&self.bytes())?;
        let descriptors: Vec<_> = self.descriptors.iter().map(AsFd::as_fd).collect();
        descriptors.chunks(DESCRIPTORS_PER_BYTE).try_for_each(|it| send_descriptors(to.as_fd(), it))
    }
}

pub type Starting = JoinHandle<io::Result<Generation>>;

/// Starts a server named `new` that takes the test for its predecessor, and reads its greeting.
/// The listener is the one that it has connected to.
pub fn await_successor(site: &Site, build: impl Build) -> (Starting, UnixStream, UnixListener) {
    let (backend, path) = (site.backend, site.file("relay.sock"));
    let _ = std::fs::remove_file(&path);
    let listener = UnixListener::bind(&path).unwrap();
    listener.set_nonblocking(true).unwrap();
    let starting = thread::spawn(move || Generation::start(backend, "new", path, build));
    let mut accepted = None;
    wait_until("the successor connects", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    let stream = patient(accepted.unwrap().0);
    expect_greeting(&stream);
    (starting, stream, listener)
}

/// Connects to the site's server as a successor would, and reads its greeting.
pub fn connect_to_old(site: &Site) -> UnixStream {
    let stream = patient(UnixStream::connect(site.path()).unwrap());
    expect_greeting(&stream);
    stream
}

fn expect_greeting(mut from: &UnixStream) {
    let mut greeting = [0; GREETING.len()];
    from.read_exact(&mut greeting).unwrap();
    assert_eq!(&greeting, GREETING);
}

/// Skips to the next `Refuse`, and returns it as text.
pub fn refusal(from: &UnixStream) -> String {
    let mut frames = std::iter::repeat_with(|| Frame::receive(from));
    String::from_utf8_lossy(&frames.find(|frame| frame.kind() == Refuse).unwrap().body).into()
}

pub struct Relay {
    pub old: UnixStream,
    pub new: UnixStream,
    starting: Starting,
    /// The message that has been received, and not yet passed on.
    pub held: Frame,
    /// All that the old server has sent, but for descriptors and the bytes that carry them.
    pub recording: Vec<u8>,
}

impl Relay {
    /// Starts a successor, and passes messages on until it holds the first of the kind `step`.
    pub fn until(step: Kind, site: &Site, build: impl Build) -> Self {
        let (starting, mut new, _) = await_successor(site, build);
        let mut old = connect_to_old(site);
        old.write_all(GREETING).unwrap();
        new.write_all(GREETING).unwrap();
        let held = Frame::receive(&old);
        let recording = [&GREETING[..], &held.bytes()].concat();
        let mut relay = Self { old, new, starting, held, recording };
        relay.advance_to(step);
        relay
    }

    pub fn advance_to(&mut self, step: Kind) {
        while self.held.kind() != step {
            assert_ne!(self.held.kind(), Refuse, "{}", self.held.body.escape_ascii());
            self.pass_on().unwrap();
            if matches!(self.held.kind(), Offer | End | Commit) {
                self.held = Frame::receive(&self.new);
            } else {
                self.held = Frame::receive(&self.old);
                self.recording.extend(self.held.bytes());
            }
        }
    }

    pub fn pass_on(&self) -> io::Result<()> {
        let is_for_old = matches!(self.held.kind(), Accept | Ready | Done);
        self.held.send(if is_for_old { &self.old } else { &self.new })
    }

    /// Lets the restart run to its end.
    pub fn finish(mut self) -> Generation {
        self.advance_to(Done);
        self.pass_on().unwrap();
        self.cut().unwrap()
    }

    /// Closes both links, so that each server sees what it would if the other had been killed.
    /// Returns what has become of the successor.
    pub fn cut(self) -> io::Result<Generation> {
        drop((self.old, self.new, self.held));
        self.starting.join().unwrap()
    }
}
