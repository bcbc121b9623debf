//! `Relay`: stands between two real servers, so that a test can stop a restart at any message.
//!
//! It knows the framing from the library's restart/FORMAT.md, and none of the library's types.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use handbell_core::driver::{receive_descriptors, send_descriptors};
use suite::wait_until;

use crate::support::{Build, Generation, Site, patient};

pub const GREETING: &[u8; 12] = b"handbell\0\0\0\x02";
const DESCRIPTORS_PER_BYTE: usize = 250;

/// The messages, in the order of their tags.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Refuse,
    Offer,
    Accept,
    StateV1,
    ConnectionsV1,
    End,
    ReadyV1,
    CommitV1,
    Done,
    PartitionsV1,
    Wait,
    State,
    Partitions,
    TicketKeys,
    Payloads,
    Connections,
    Ready,
    Commit,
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
        let first = [
            Refuse,
            Offer,
            Accept,
            StateV1,
            ConnectionsV1,
            End,
            ReadyV1,
            CommitV1,
            Done,
            PartitionsV1,
        ];
        let second = [Wait, State, Partitions, TicketKeys, Payloads, Connections, Ready, Commit];
        first.into_iter().chain(second).nth(self.body[0].into()).unwrap()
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

/// Starts a server named `new` on a thread.
pub fn on_thread(site: &Site, build: impl Build) -> impl FnOnce(PathBuf) -> Starting {
    let backend = site.backend;
    move |path| thread::spawn(move || Generation::start(backend, "new", path, build))
}

/// Starts a server that takes the test for its predecessor. The listener is the one that it has
/// connected to.
pub fn await_successor<S>(
    site: &Site,
    start: impl FnOnce(PathBuf) -> S,
) -> (S, UnixStream, UnixListener) {
    let path = site.file("relay.sock");
    let _ = std::fs::remove_file(&path);
    let listener = UnixListener::bind(&path).unwrap();
    listener.set_nonblocking(true).unwrap();
    let starting = start(path);
    let mut accepted = None;
    wait_until("the successor connects", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    (starting, patient(accepted.unwrap().0), listener)
}

/// Connects to the site's server as a successor would, and reads its greeting.
pub fn connect_to_old(site: &Site) -> UnixStream {
    let stream = patient(UnixStream::connect(site.path()).unwrap());
    expect_greeting(&stream, GREETING);
    stream
}

pub fn expect_greeting(mut from: &UnixStream, expected: &[u8]) {
    let mut greeting = [0; GREETING.len()];
    from.read_exact(&mut greeting).unwrap();
    assert_eq!(greeting, expected);
}

/// Skips to the next `Refuse`, and returns it as text.
pub fn refusal(from: &UnixStream) -> String {
    let mut frames = std::iter::repeat_with(|| Frame::receive(from));
    String::from_utf8_lossy(&frames.find(|frame| frame.kind() == Refuse).unwrap().body).into()
}

pub struct Relay<S = Starting> {
    pub old: UnixStream,
    pub new: UnixStream,
    pub starting: S,
    /// The message that has been received, and not yet passed on.
    pub held: Frame,
    /// All that the old server has sent, but for descriptors and the bytes that carry them.
    pub recording: Vec<u8>,
}

impl<S> Relay<S> {
    /// Starts a successor, and passes messages on until it holds the first of the kind `step`.
    pub fn starting_with(step: Kind, site: &Site, start: impl FnOnce(PathBuf) -> S) -> Self {
        let (starting, mut new, _) = await_successor(site, start);
        let mut old = connect_to_old(site);
        old.write_all(GREETING).unwrap();
        new.write_all(GREETING).unwrap();
        expect_greeting(&new, GREETING);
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
}

impl Relay {
    pub fn until(step: Kind, site: &Site, build: impl Build) -> Self {
        Self::starting_with(step, site, on_thread(site, build))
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
