//! `Message`: what was published, stored once for every loop.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use crate::{ConnId, Framing, Payload};

/// The memory of a message beyond its bytes: its record, its place in an inbox, and rounding.
const OVERHEAD: usize = 192;
/// Most framings add no more than this to a message.
const USUAL_HEADER: usize = 16;

pub(super) type TopicName = Arc<str>;

/// Gives back the room of topics that have gone.
pub(super) fn shrink_if_sparse<V>(topics: &mut HashMap<TopicName, V>) {
    if topics.capacity() > 64 + 4 * topics.len() {
        topics.shrink_to(2 * topics.len());
    }
}

/// Numbers the messages of one inbox in order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sequence(u64);

impl Sequence {
    /// Comes after every message.
    pub const END: Self = Self(u64::MAX);

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Returns this number, and moves on to the next.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, self.next())
    }
}

/// A message in one inbox.
#[derive(Clone)]
pub(super) struct Message {
    pub sequence: Sequence,
    pub published: Arc<Published>,
}

impl Message {
    /// Whether the message is meant for the connection `id`, which subscribed at `since`.
    pub fn is_for(&self, id: Option<ConnId>, since: Sequence) -> bool {
        self.sequence >= since && (self.except.is_none() || self.except != id)
    }
}

impl Deref for Message {
    type Target = Published;

    fn deref(&self) -> &Published {
        &self.published
    }
}

/// What all the inboxes share of a message.
pub(super) struct Published {
    pub topic: TopicName,
    pub except: Option<ConnId>,
    pub publisher: ThreadId,
    body: Payload,
    /// The first loop that needs a framing encodes it for the others.
    encodings: Mutex<Vec<(&'static Framing, Payload)>>,
}

impl Published {
    pub fn new(topic: TopicName, except: Option<ConnId>, body: Payload) -> Arc<Self> {
        let publisher = thread::current().id();
        Arc::new(Self { topic, except, publisher, body, encodings: Mutex::default() })
    }

    pub fn len(&self) -> usize {
        self.body.len()
    }

    /// What it counts for against an inbox's limit.
    pub fn weight(&self) -> usize {
        self.len() + OVERHEAD
    }

    /// The bytes that a member with `framing` is sent. This may run users' code.
    pub fn encoded(&self, framing: Option<&'static Framing>) -> Payload {
        let Some(framing) = framing else { return self.body.clone() };
        let mut encodings = self.encodings.lock();
        if let Some((_, encoded)) = encodings.iter().find(|(known, _)| *known == framing) {
            return encoded.clone();
        }
        let mut wire = Vec::with_capacity(self.body.len() + USUAL_HEADER);
        framing.encode(&self.body, &mut wire);
        let encoded = Payload::from(wire);
        encodings.reserve_exact(1);
        encodings.push((framing, encoded.clone()));
        encoded
    }
}
