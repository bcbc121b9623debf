//! The queues in which a loop's connections wait for something other than their socket.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use handbell_core::driver::Key;

/// The work after which no further step begins. A turn's reads and its queue each get this much,
/// so that neither can starve the other.
const WORK_PER_TURN: usize = 1 << 20;

/// Shares a loop among connections whose input takes far more work than its size suggests, as
/// compressed input does.
///
/// A protocol does a bounded step of such work in each callback, and then yields. The connections
/// that have yielded take further steps in the order in which they did so, until the turn is spent.
#[derive(Default)]
pub(crate) struct WorkQueue {
    waiting: VecDeque<Key>,
    /// The bytes of work since the queue was last served, or since its serving began.
    done: usize,
}

impl WorkQueue {
    pub fn push(&mut self, key: Key) {
        self.waiting.push_back(key);
    }

    /// The next connection, unless the turn is spent.
    pub fn pop(&mut self) -> Option<Key> {
        if self.is_spent() { None } else { self.waiting.pop_front() }
    }

    pub fn add_work(&mut self, bytes: usize) {
        self.done = self.done.saturating_add(bytes);
    }

    pub fn is_spent(&self) -> bool {
        self.done >= WORK_PER_TURN
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Starts the count of work again.
    #[inline]
    pub fn restart(&mut self) {
        self.done = 0;
    }
}

/// Numbers a loop's notices in the order in which they were given.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial(u64);

impl Serial {
    pub const LAST: Self = Self(u64::MAX);
}

/// The values from `notify` that wait for their connections' handlers.
#[derive(Default)]
pub(crate) struct Notices {
    waiting: BTreeMap<(Key, Serial), Box<dyn Any>>,
    latest: Serial,
}

fn up_to(key: Key, last: Serial) -> RangeInclusive<(Key, Serial)> {
    (key, Serial::default())..=(key, last)
}

impl Notices {
    pub fn push(&mut self, key: Key, value: Box<dyn Any>) -> Serial {
        self.latest.0 += 1;
        self.waiting.insert((key, self.latest), value);
        self.latest
    }

    /// The number of the latest value, unless none is waiting for any connection.
    #[inline]
    pub fn latest(&self) -> Option<Serial> {
        (!self.waiting.is_empty()).then_some(self.latest)
    }

    /// How many values wait for a connection.
    pub fn count(&self, key: Key) -> usize {
        self.waiting.range(up_to(key, Serial::LAST)).count()
    }

    /// Takes a connection's first value, unless that came after `last`.
    pub fn take(&mut self, key: Key, last: Serial) -> Option<Box<dyn Any>> {
        let (&first, _) = self.waiting.range(up_to(key, last)).next()?;
        self.waiting.remove(&first)
    }
}
