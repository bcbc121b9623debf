//! The bytes that two processes exchange in a restart. FORMAT.md, beside this file, describes them.
//!
//! A later release must take over from this one, so these types are fixed, and a change needs a new version.
//! This file uses nothing else of the crate, so that the fuzz target can include it.

use std::io::{self, Read};
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use zeroize::Zeroizing;

const MAGIC: &[u8; 8] = b"handbell";

/// Room for this much of a body is made at once, so that secrets in it are never copied by growth.
const FIRST_CAPACITY: usize = 16 << 20;

/// A process hands over in the latest version, and takes over in any.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    One = 1,
    Two = 2,
}

/// Bytes that hold keys. They are zeroed when they are dropped, and never printed.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Secret(pub Zeroizing<Vec<u8>>);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}
/// The most bytes in one message.
pub const MAX_BODY: usize = 1 << 30;
/// The most descriptors with one message.
pub const MAX_DESCRIPTORS: usize = 1 << 16;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// From either side, at any time: the restart is off, for this reason.
    Refuse(String),
    /// The descriptors are the restart socket, and then one for each of `listeners`.
    Offer {
        process: u32,
        connections: u32,
        listeners: Vec<OfferedListener>,
    },
    /// The successor takes the listeners with these indices, and the connections of these services.
    Accept {
        process: u32,
        listeners: Vec<u32>,
        services: Vec<u16>,
    },
    StateV1(Bytes),
    ConnectionsV1(Vec<ConnectionV1>),
    /// All the connections of this round have been sent.
    End,
    ReadyV1,
    CommitV1(Vec<(u32, LateChange)>),
    Done,
    PartitionsV1(Vec<SavedPartition>),
    /// In place of `Offer`: the old process is still taking over from the one before it.
    Wait,
    /// A value that belongs to the whole process, under the name of its part.
    State(String, Bytes),
    /// Parts of one loop's state, under the name of that state. Partitions are numbered from 0, across
    /// these messages.
    Partitions(String, Vec<SavedPartition>),
    TicketKeys(Secret),
    /// Output that connections may share. Payloads are numbered from 0, across the messages of a round.
    Payloads(Vec<Bytes>),
    /// The descriptors are each one's socket, and then its files. Connections are numbered from 0, across
    /// the messages of a round.
    Connections(Vec<SavedConnection>),
    /// The successor has restored all the connections but these, for these reasons.
    Ready(Vec<(u32, String)>),
    /// The descriptor is a socket with one byte in it. The process that reads that byte has won.
    Commit(Commit),
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub changes: Vec<(u32, LateChange)>,
    /// For each member that stays behind, its partition and anything that its handler has saved.
    pub absent: Vec<(u32, Option<Bytes>)>,
    /// For how long further rounds may bring connections that were busy.
    pub follow_for: Duration,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedConnection {
    /// For a dialled side of a relay, this is the service of the other side.
    pub service: u16,
    pub origin: Origin,
    /// The socket's own peer.
    pub peer: SavedAddress,
    /// The PROXY header that the connection began with, as it was sent.
    pub proxy_header: Option<Bytes>,
    /// `None` unless the connection has limits of its own.
    pub limits: Option<SavedLimits>,
    pub tls: Option<Secret>,
    /// Plain input that the handler has not consumed.
    pub input: Bytes,
    /// Output that is encrypted already. It goes first, as it is.
    pub wire: Bytes,
    pub output: Vec<SavedPiece>,
    pub output_end: OutputEnd,
    pub handler: SavedHandler,
    /// The name of the connection's own framing.
    pub framing: Option<String>,
    /// Each subscription, with the name of its set of topics.
    pub subscriptions: Vec<(String, SavedSubscription)>,
    /// Each key, and the time that is left.
    pub timers: Vec<(u32, Duration)>,
    /// The timeout of the protocol's deadline, which starts again.
    pub deadline: Option<Duration>,
    /// For reads and for writes: a number that names the throttle, its bytes for each second, and its burst.
    pub throttles: [Option<[u64; 3]>; 2],
    /// The number of the partition whose loop it must go to.
    pub partition: Option<u32>,
    /// Connections with the same number were on the same loop.
    pub old_loop: u32,
    /// The number of the other side of its relay, which is next to it in the same message.
    pub relay: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    PlainListener,
    TlsListener,
    Dialled,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum SavedPiece {
    Bytes(Bytes),
    /// A payload's number, and how much of it has been sent.
    Payload(u32, u64),
    /// A range of the connection's next file.
    File(u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum OutputEnd {
    Open,
    /// The output ends behind what is queued, or has ended, and reading goes on.
    HalfClose,
    /// The connection closes behind what is queued.
    Close,
    /// As `HalfClose`, because the input of the other side of its relay has ended.
    RelayedEnd,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum SavedHandler {
    /// The connection needs none, since it is closing or is a side of a relay.
    None,
    /// The connection has finished its handshake, and has had no callback.
    Unopened,
    Saved {
        /// `None` in version 1.
        kind: Option<String>,
        was_handed_over: bool,
        state: Bytes,
    },
    /// A handler that uses kept loop state, and was made after the commit. It has yet to get `on_open`.
    Entering {
        kind: String,
        state: Bytes,
        /// The name of that loop state's part, and the name whose loop the connection was moving to.
        home: Option<(String, String)>,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedPartition {
    pub name: String,
    pub state: Bytes,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct OfferedListener {
    /// Which of the old server's `listen` calls it belongs to.
    pub service: u16,
    /// What that call was given, unless it was a descriptor.
    pub endpoint: Option<String>,
    /// Other processes may be accepting from it too.
    pub shared: bool,
    /// The absolute path of a socket file that is to be removed at the end.
    pub file: Option<Bytes>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectionV1 {
    pub service: u16,
    pub peer: SavedAddress,
    pub proxy_header: Option<Bytes>,
    pub limits: Option<SavedLimits>,
    pub input: Bytes,
    pub output: Bytes,
    pub handler: Bytes,
    pub subscriptions: Vec<SavedSubscription>,
    pub partition: Option<u32>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedSubscription {
    pub topic: String,
    /// The name of its framing, unless messages are sent as they were published.
    pub framing: Option<String>,
    pub when_slow: SavedWhenSlow,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum SavedWhenSlow {
    Drop,
    Skip,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum SavedAddress {
    /// As text, such as `[fe80::1%2]:80`.
    Inet(String),
    Unix(Bytes),
    Unnamed,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedLimits {
    pub high_water: u64,
    pub pause_at_high_water: Option<bool>,
    pub max_output: u64,
    pub max_input: u64,
    pub idle_timeout: Option<Duration>,
    pub write_stall_timeout: Duration,
    pub linger_timeout: Duration,
    pub hold_timeout: Duration,
}

/// What other threads have done to a connection since its snapshot.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum LateChange {
    MoreOutput(Bytes),
    /// The connection stays with the old process after all.
    Stays,
}

pub fn invalid(message: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.to_string())
}

/// The first bytes that each side sends, in every version.
pub fn greeting(version: Version) -> Vec<u8> {
    [&MAGIC[..], &(version as u32).to_be_bytes()].concat()
}

pub fn read_greeting(from: &mut impl Read) -> io::Result<Version> {
    let mut magic = [0; MAGIC.len()];
    from.read_exact(&mut magic)?;
    if magic != *MAGIC {
        return Err(invalid("the other process does not speak handbell's restart format"));
    }
    match read_u32(from)? {
        1 => Ok(Version::One),
        2 => Ok(Version::Two),
        other => Err(invalid(format!(
            "the other process has version {other} of the restart format, and this one 2"
        ))),
    }
}

fn read_u32(from: &mut impl Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    from.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes))
}

fn check_size(body: usize, descriptors: usize) -> io::Result<()> {
    if body > MAX_BODY || descriptors > MAX_DESCRIPTORS {
        return Err(invalid(format!(
            "a message of {body} bytes and {descriptors} descriptors is past the limit of \
             {MAX_BODY} and {MAX_DESCRIPTORS}"
        )));
    }
    Ok(())
}

impl Message {
    /// The frame: the body's length, the number of descriptors that follow the frame, and the body.
    pub fn to_frame(&self, descriptors: usize) -> io::Result<Zeroizing<Vec<u8>>> {
        let body = postcard::serialize_with_flavor(self, postcard::ser_flavors::Size::default())
            .map_err(invalid)?;
        check_size(body, descriptors)?;
        let mut frame = Zeroizing::new(vec![0; 8 + body]);
        postcard::to_slice(self, &mut frame[8..]).map_err(invalid)?;
        frame[..4].copy_from_slice(&(body as u32).to_be_bytes());
        frame[4..8].copy_from_slice(&(descriptors as u32).to_be_bytes());
        Ok(frame)
    }

    /// Reads one frame, and returns its message and how many descriptors follow.
    pub fn read_frame(from: &mut impl Read) -> io::Result<(Self, usize)> {
        let (len, descriptors) = (read_u32(from)? as usize, read_u32(from)? as usize);
        check_size(len, descriptors)?;
        let mut body = Zeroizing::new(Vec::with_capacity(len.min(FIRST_CAPACITY)));
        if from.take(len as u64).read_to_end(&mut body)? < len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (message, rest) = postcard::take_from_bytes::<Self>(&body)
            .map_err(|error| invalid(format!("a message is malformed: {error}")))?;
        if !rest.is_empty() || descriptors != message.descriptors() {
            return Err(invalid("a message has the wrong length, or the wrong descriptors"));
        }
        Ok((message, descriptors))
    }

    /// How many descriptors go with it.
    pub fn descriptors(&self) -> usize {
        match self {
            Self::Offer { listeners, .. } => 1 + listeners.len(),
            Self::ConnectionsV1(connections) => connections.len(),
            Self::Connections(connections) => {
                connections.iter().map(SavedConnection::descriptors).sum()
            }
            Self::CommitV1(_) | Self::Commit(_) => 1,
            _ => 0,
        }
    }
}

impl SavedConnection {
    pub fn descriptors(&self) -> usize {
        1 + self.output.iter().filter(|piece| matches!(piece, SavedPiece::File(..))).count()
    }
}
