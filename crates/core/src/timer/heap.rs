//! Values in order of their deadlines, any of which can be removed early.
//!
//! Removing a value leaves its node in the heap, since finding and unlinking it would cost several
//! cache misses. Such nodes are dropped when they reach the top, or all at once when they are most.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use slab::Slab;

/// Nanoseconds since the loop was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(pub u64);

/// Finds a value for as long as it is stored. Slots are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Slot(u32);

/// Counts nodes from 1, and so orders those with one deadline.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Arrival(u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Node(Tick, Arrival, Slot);

pub(super) struct Heap<T> {
    /// The sorted nodes, of which the top one is always live.
    nodes: BinaryHeap<Reverse<Node>>,
    /// Nodes that are later than the top. They are not sorted until the top changes, since most timers are
    /// cancelled first.
    unsorted: Vec<Reverse<Node>>,
    values: Slab<T>,
    /// For each slot, which node is its live one. This is kept apart from the values, so that a sweep is quick.
    live: Vec<Arrival>,
    arrivals: u64,
}

impl<T> Heap<T> {
    pub fn new() -> Self {
        Self {
            nodes: BinaryHeap::new(),
            unsorted: Vec::new(),
            values: Slab::new(),
            live: Vec::new(),
            arrivals: 0,
        }
    }

    /// The slot that the next value will get.
    pub fn vacant(&self) -> Slot {
        Slot(self.values.vacant_key() as u32)
    }

    #[inline]
    pub fn insert(&mut self, due: Tick, value: T) -> Slot {
        let slot = Slot(self.values.insert(value) as u32);
        if self.live.len() < self.values.len() {
            self.live.push(Arrival::default());
        }
        self.push(slot, due);
        slot
    }

    pub fn first(&self) -> Option<(Tick, Slot)> {
        self.nodes.peek().map(|&Reverse(Node(due, _, slot))| (due, slot))
    }

    pub fn get_mut(&mut self, slot: Slot) -> Option<&mut T> {
        self.values.get_mut(slot.0 as usize)
    }

    pub fn reschedule(&mut self, slot: Slot, due: Tick) {
        self.push(slot, due);
        self.tidy();
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot) -> T {
        let value = self.values.remove(slot.0 as usize);
        self.live[slot.0 as usize] = Arrival::default();
        if self.is_cluttered() || self.first().is_some_and(|(_, first)| first == slot) {
            self.tidy();
        }
        value
    }

    #[inline]
    fn push(&mut self, slot: Slot, due: Tick) {
        self.arrivals += 1;
        self.live[slot.0 as usize] = Arrival(self.arrivals);
        let node = Reverse(Node(due, Arrival(self.arrivals), slot));
        if self.first().is_some_and(|(first, _)| first <= due) {
            self.unsorted.push(node);
        } else {
            self.nodes.push(node);
        }
    }

    fn is_cluttered(&self) -> bool {
        self.nodes.len() + self.unsorted.len() > 4 * self.values.len()
    }

    fn tidy(&mut self) {
        let is_live = |&Reverse(Node(_, arrival, slot)): &Reverse<Node>| {
            self.live[slot.0 as usize] == arrival
        };
        let top_is_gone = self.nodes.peek().is_some_and(|top| !is_live(top));
        if self.is_cluttered() {
            self.nodes.retain(is_live);
            self.unsorted.retain(is_live);
        }
        if top_is_gone {
            self.nodes.extend(self.unsorted.drain(..).filter(is_live));
        }
        while self.nodes.peek().is_some_and(|top| !is_live(top)) {
            self.nodes.pop();
        }
    }
}

#[test]
fn removed_values_leave_no_pile_of_nodes() {
    let mut heap = Heap::new();
    let first = heap.insert(Tick(0), ());
    for due in 1..1000 {
        let slot = heap.insert(Tick(due), ());
        heap.remove(slot);
        assert!(
            heap.nodes.len() + heap.unsorted.len() <= 4 && heap.first() == Some((Tick(0), first))
        );
    }
}
