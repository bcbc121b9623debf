//! Values in order of their deadlines, any of which can be removed early.

use slab::Slab;

/// Nanoseconds since the loop was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(pub u64);

/// Finds a value for as long as it is stored. Slots are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Slot(u32);

#[derive(Clone, Copy)]
struct Node {
    /// The deadline, then the order of arrival.
    rank: (Tick, u64),
    slot: Slot,
}

/// Four children to a node make the heap half as deep as a binary one, for fewer cache misses.
const ARITY: usize = 4;

pub(super) struct Heap<T> {
    nodes: Vec<Node>,
    /// Each value, with its node's index.
    values: Slab<(usize, T)>,
    arrivals: u64,
}

impl<T> Heap<T> {
    pub fn new() -> Self {
        Self { nodes: Vec::new(), values: Slab::new(), arrivals: 0 }
    }

    pub fn insert(&mut self, due: Tick, value: T) -> Slot {
        let slot = Slot(self.values.insert((0, value)) as u32);
        let node = Node { rank: self.rank(due), slot };
        self.nodes.push(node);
        self.settle(self.nodes.len() - 1, node);
        slot
    }

    pub fn first(&self) -> Option<(Tick, Slot)> {
        self.nodes.first().map(|node| (node.rank.0, node.slot))
    }

    pub fn get_mut(&mut self, slot: Slot) -> Option<&mut T> {
        self.values.get_mut(slot.0 as usize).map(|(_, value)| value)
    }

    pub fn reschedule(&mut self, slot: Slot, due: Tick) {
        let node = Node { rank: self.rank(due), slot };
        self.settle(self.values[slot.0 as usize].0, node);
    }

    pub fn remove(&mut self, slot: Slot) -> T {
        let (index, value) = self.values.remove(slot.0 as usize);
        let last = self.nodes.pop().expect("each value has a node");
        if index < self.nodes.len() {
            self.settle(index, last);
        }
        value
    }

    fn rank(&mut self, due: Tick) -> (Tick, u64) {
        self.arrivals += 1;
        (due, self.arrivals)
    }

    /// Moves the hole at `index` up or down to where `node` belongs, and puts it there.
    fn settle(&mut self, mut index: usize, node: Node) {
        while index > 0 && node.rank < self.nodes[(index - 1) / ARITY].rank {
            let parent = (index - 1) / ARITY;
            self.place(index, self.nodes[parent]);
            index = parent;
        }
        loop {
            let children = index * ARITY + 1..(index * ARITY + 1 + ARITY).min(self.nodes.len());
            match children.min_by_key(|&child| self.nodes[child].rank) {
                Some(child) if self.nodes[child].rank < node.rank => {
                    self.place(index, self.nodes[child]);
                    index = child;
                }
                _ => return self.place(index, node),
            }
        }
    }

    fn place(&mut self, index: usize, node: Node) {
        self.nodes[index] = node;
        self.values[node.slot.0 as usize].0 = index;
    }
}
