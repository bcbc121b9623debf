//! `Inbox`: the messages that wait for one loop, or for one connection that is between loops.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use handbell_core::driver::PostMeter;
use handbell_core::{Context, LoopHandle};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::members::Members;
use super::message::{Message, Published, Sequence, TopicName, shrink_if_sparse};
use super::subscriptions::Subscriptions;
use crate::reactor::{MAX_POSTS, after_this_callback, hold_back_this_callback};

/// Publishers are held back once this much waits in an inbox, unless the limit is very low.
const HIGH_WATER: usize = 1 << 20;

/// The loop that an inbox belongs to, and how to have that loop empty it.
pub(super) struct Home {
    pub handle: LoopHandle,
    pub deliver: fn(&mut Context, &Inbox),
    /// This empties the inbox too, and runs no callback.
    pub deliver_quietly: fn(&mut Context, &Inbox),
}

#[repr(align(64))]
pub(super) struct Inbox {
    /// `None` for a connection between loops, which empties its inbox on arrival.
    pub home: Option<Home>,
    queue: Mutex<Queue>,
    /// Only the loop itself takes this lock.
    pub members: Mutex<Members>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub pending: Pending,
    /// The number that the next message will get.
    pub next: Sequence,
    /// The topics that have no member anywhere but on this loop.
    exclusive: HashMap<TopicName, ()>,
}

impl Queue {
    /// The shared name of `topic`, if no other inbox gets it.
    pub fn exclusive(&self, topic: &str) -> Option<TopicName> {
        self.exclusive.get_key_value(topic).map(|(name, ())| name.clone())
    }
}

/// Invariant: every gap comes after every message, since a full inbox stays full until it is taken.
#[derive(Default)]
pub(super) struct Pending {
    pub messages: Vec<Message>,
    pub gaps: BTreeMap<TopicName, Gap>,
    weight: usize,
    index: Index,
    /// Holds back the threads that publish, until this is dropped.
    congestion: Option<Congestion>,
    /// Holds back the connections that publish, until this is dropped.
    receipts: Vec<PostMeter>,
    /// The loop will take these as soon as its running callback has returned.
    is_urgent: bool,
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
        Arc::new(Self { home, queue: Mutex::default(), members: Mutex::default() })
    }

    pub fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock()
    }

    pub fn set_exclusive(&self, topic: &TopicName, is_exclusive: bool) {
        let exclusive = &mut self.lock().exclusive;
        if is_exclusive && self.home.is_some() {
            exclusive.insert(topic.clone(), ());
        } else {
            exclusive.remove(topic);
            shrink_if_sparse(exclusive);
        }
    }

    /// Adds a message to this inbox's `queue`, or records that there was no room for it. The first one wakes the
    /// loop. That post is made under the lock, so it comes before whatever any later publisher then sends.
    pub fn push(
        self: &Arc<Self>,
        queue: &mut Queue,
        published: Arc<Published>,
        flow: &Arc<FlowControl>,
    ) {
        let (sequence, pending) = (queue.next.take(), &mut queue.pending);
        let was_empty = pending.messages.is_empty();
        if pending.weight > flow.limit || !pending.gaps.is_empty() {
            let gap = pending.gaps.entry(published.topic.clone()).or_default();
            *gap = Gap { messages: gap.messages + 1, last: sequence };
            return;
        }
        pending.add(Message { sequence, published });
        if pending.weight > HIGH_WATER.min(flow.limit / 4) {
            pending.hold_back_publisher(flow);
            self.hurry(pending);
        }
        if let Some(Home { handle, deliver, .. }) = self.home.as_ref().filter(|_| was_empty) {
            let (inbox, deliver) = (self.clone(), *deliver);
            // A loop that has quit closes its members, and the inbox goes with the last of them.
            let _ = handle.queue_in_loop(move |cx| deliver(cx, &inbox));
        }
    }

    /// If a callback of this inbox's own loop is the publisher, has the loop deliver right after it. Otherwise
    /// the other callbacks of the same turn, which nothing holds back yet, could overfill the inbox.
    fn hurry(self: &Arc<Self>, pending: &mut Pending) {
        if !pending.is_urgent
            && let Some(home) = self.home.as_ref().filter(|home| home.handle.is_in_loop_thread())
            && PostMeter::receipt().is_some()
        {
            pending.is_urgent = true;
            let (inbox, handle, deliver) =
                (self.clone(), home.handle.clone(), home.deliver_quietly);
            after_this_callback(move |cx| {
                // A thread can have several loops.
                if cx.handle() == handle {
                    deliver(cx, &inbox);
                }
            });
        }
    }

    pub fn take(&self) -> Pending {
        std::mem::take(&mut self.lock().pending)
    }
}

impl Pending {
    pub fn add(&mut self, message: Message) {
        self.weight += message.weight();
        self.messages.push(message);
    }

    /// The number that follows the last message.
    pub fn end(&self) -> Sequence {
        self.messages.last().map_or_else(Sequence::default, |last| last.sequence.next())
    }

    /// The messages within `range` that belong to any of `topics`, in order. This goes through the
    /// messages or through the topics, whichever are fewer.
    pub fn select(&mut self, range: Range<Sequence>, topics: &Subscriptions) -> Vec<Message> {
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
            hold_back_this_callback();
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
