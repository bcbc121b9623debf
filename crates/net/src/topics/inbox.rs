//! `Inbox`: the messages that wait for one loop, or for one connection that is between loops.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use handbell_core::driver::PostMeter;
use handbell_core::{Context, LoopHandle};
use parking_lot::{Condvar, Mutex};

use super::members::Members;
use super::message::{Message, Sequence, TopicName};
use super::subscriptions::Subscriptions;
use crate::reactor::MAX_POSTS;

/// Publishers are held back once this much waits in an inbox, unless the limit is very low.
const HIGH_WATER: usize = 1 << 20;

/// The loop that an inbox belongs to, and how to have that loop empty it.
pub(super) struct Home {
    pub handle: LoopHandle,
    pub deliver: fn(&mut Context, &Inbox),
}

pub(super) struct Inbox {
    /// `None` for a connection between loops, which empties its inbox on arrival.
    pub home: Option<Home>,
    pub pending: Mutex<Pending>,
    /// Only the loop itself takes this lock.
    pub members: Mutex<Members>,
}

/// Invariant: every gap comes after every message, since a full inbox stays full until it is taken.
#[derive(Default)]
pub(super) struct Pending {
    pub messages: Vec<Arc<Message>>,
    pub gaps: BTreeMap<TopicName, Gap>,
    weight: usize,
    index: Index,
    /// Holds back the threads that publish, until this is dropped.
    congestion: Option<Congestion>,
    /// Holds back the connections that publish, until this is dropped.
    receipts: Vec<PostMeter>,
}

/// Where each topic's messages are. Only a search builds it, so most inboxes never have one.
#[derive(Default)]
struct Index {
    positions: BTreeMap<TopicName, Vec<usize>>,
    /// How many messages it covers.
    len: usize,
}

/// The messages of one topic for which an inbox had no room.
#[derive(Clone, Copy, Default)]
pub(super) struct Gap {
    pub messages: u64,
    pub last: Sequence,
}

impl Inbox {
    pub fn new(home: Option<Home>) -> Arc<Self> {
        Arc::new(Self { home, pending: Mutex::default(), members: Mutex::default() })
    }

    /// Adds a message, or records that there was no room for it. The first one wakes the loop.
    pub fn push(self: &Arc<Self>, message: &Arc<Message>, flow: &Arc<FlowControl>) {
        let mut pending = self.pending.lock();
        let was_empty = pending.messages.is_empty();
        if pending.weight > flow.limit || !pending.gaps.is_empty() {
            let gap = pending.gaps.entry(message.topic.clone()).or_default();
            *gap = Gap { messages: gap.messages + 1, last: message.sequence };
            return;
        }
        pending.add(message.clone());
        if pending.weight > HIGH_WATER.min(flow.limit / 4) {
            pending.hold_back_publisher(flow);
        }
        drop(pending);
        if let Some(Home { handle, deliver }) = self.home.as_ref().filter(|_| was_empty) {
            let (inbox, deliver) = (self.clone(), *deliver);
            // A loop that has quit closes its members, and the inbox goes with the last of them.
            let _ = handle.queue_in_loop(move |cx| deliver(cx, &inbox));
        }
    }

    pub fn take(&self) -> Pending {
        std::mem::take(&mut self.pending.lock())
    }
}

impl Pending {
    pub fn add(&mut self, message: Arc<Message>) {
        self.weight += message.weight();
        self.messages.push(message);
    }

    /// The number that follows the last message.
    pub fn end(&self) -> Sequence {
        self.messages.last().map_or_else(Sequence::default, |last| last.sequence.next())
    }

    /// The messages within `range` that belong to any of `topics`, in order. This goes through the
    /// messages or through the topics, whichever are fewer.
    pub fn select(&mut self, range: Range<Sequence>, topics: &Subscriptions) -> Vec<Arc<Message>> {
        let position = |bound| self.messages.partition_point(|it| it.sequence < bound);
        let (start, end) = (position(range.start), position(range.end));
        if end <= start + topics.len() {
            let within = self.messages[..end].iter().skip(start);
            return within.filter(|it| topics.get(&it.topic).is_some()).cloned().collect();
        }
        for message in &self.messages[self.index.len..] {
            self.index.positions.entry(message.topic.clone()).or_default().push(self.index.len);
            self.index.len += 1;
        }
        let mut found = Vec::new();
        for positions in topics.iter().filter_map(|it| self.index.positions.get(&it.topic)) {
            let before = |bound| positions.partition_point(|&it| it < bound);
            found.extend_from_slice(&positions[before(start)..before(end)]);
        }
        found.sort_unstable();
        found.into_iter().map(|position: usize| self.messages[position].clone()).collect()
    }

    fn hold_back_publisher(&mut self, flow: &Arc<FlowControl>) {
        self.congestion.get_or_insert_with(|| flow.congest());
        // A connection is not read while it has this many receipts out.
        if let Some(receipt) = PostMeter::receipt() {
            let missing = (MAX_POSTS + 1).saturating_sub(receipt.outstanding());
            self.receipts.extend(std::iter::repeat_n(receipt, missing));
        }
    }
}

/// How much may wait in one inbox, and whether threads that publish should wait.
pub(super) struct FlowControl {
    limit: usize,
    congestions: Mutex<usize>,
    cleared: Condvar,
}

/// One reason for threads that publish to wait.
pub(super) struct Congestion(Arc<FlowControl>);

impl FlowControl {
    pub fn new(limit: usize) -> Self {
        Self { limit, congestions: Mutex::new(0), cleared: Condvar::new() }
    }

    pub fn congest(self: &Arc<Self>) -> Congestion {
        *self.congestions.lock() += 1;
        Congestion(self.clone())
    }

    pub fn wait_until_clear(&self) {
        self.cleared.wait_while(&mut self.congestions.lock(), |count| *count > 0);
    }
}

impl Drop for Congestion {
    fn drop(&mut self) {
        *self.0.congestions.lock() -= 1;
        self.0.cleared.notify_all();
    }
}
