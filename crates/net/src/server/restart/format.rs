//! The bytes that two processes exchange in a restart. docs/restart-format.md describes them.
//!
//! A later release must take over from this one. So never change these types: add a version.
//! This file uses nothing else of the crate, so that the fuzz target can include it.

use std::io::{self, Read};
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

const MAGIC: &[u8; 8] = b"handbell";
const VERSION: u32 = 1;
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
    /// What the server has saved of its own.
    State(Bytes),
    /// There is one descriptor for each. Connections are numbered from 0, across these messages.
    Connections(Vec<SavedConnection>),
    End,
    /// The successor has restored everything.
    Ready,
    /// The descriptor is a socket with one byte in it. The process that reads that byte has won.
    Commit(Vec<(u32, LateChange)>),
    Done,
    /// Parts of one loop's state. Partitions are numbered from 0, across these messages.
    Partitions(Vec<SavedPartition>),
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
pub struct SavedConnection {
    pub service: u16,
    /// The socket's own peer.
    pub peer: SavedAddress,
    /// The PROXY header that the connection began with, as it was sent.
    pub proxy_header: Option<Bytes>,
    /// `None` unless the connection has limits of its own.
    pub limits: Option<SavedLimits>,
    pub input: Bytes,
    pub output: Bytes,
    pub handler: Bytes,
    pub subscriptions: Vec<SavedSubscription>,
    /// The number of the partition whose loop it must go to.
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
pub fn greeting() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_be_bytes()].concat()
}

pub fn read_greeting(from: &mut impl Read) -> io::Result<()> {
    let mut magic = [0; MAGIC.len()];
    from.read_exact(&mut magic)?;
    if magic != *MAGIC {
        return Err(invalid("the other process does not speak handbell's restart format"));
    }
    match read_u32(from)? {
        VERSION => Ok(()),
        other => Err(invalid(format!(
            "the other process has version {other} of the restart format, and this one {VERSION}"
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
    pub fn to_frame(&self, descriptors: usize) -> io::Result<Vec<u8>> {
        let mut frame = postcard::to_extend(self, vec![0; 8]).map_err(invalid)?;
        let body = frame.len() - 8;
        check_size(body, descriptors)?;
        frame[..4].copy_from_slice(&(body as u32).to_be_bytes());
        frame[4..8].copy_from_slice(&(descriptors as u32).to_be_bytes());
        Ok(frame)
    }

    /// Reads one frame, and returns its message and how many descriptors follow.
    pub fn read_frame(from: &mut impl Read) -> io::Result<(Self, usize)> {
        let (len, descriptors) = (read_u32(from)? as usize, read_u32(from)? as usize);
        check_size(len, descriptors)?;
        // The buffer grows only as bytes arrive, whatever length was announced.
        let mut body = Vec::new();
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
            Self::Connections(connections) => connections.len(),
            Self::Commit(_) => 1,
            _ => 0,
        }
    }
}
