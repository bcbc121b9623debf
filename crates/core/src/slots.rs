//! A table whose keys go stale when their entry is removed.

use slab::Slab;

/// Names one entry of a [`Slots`]. It finds nothing once that entry is gone, even if the slot is
/// in use again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub(crate) slot: u32,
    pub(crate) generation: u32,
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.slot, self.generation)
    }
}

/// A table with constant-time look-up by [`Key`].
#[derive(Debug)]
pub struct Slots<T> {
    entries: Slab<(u32, T)>,
    generation: u32,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { entries: Slab::new(), generation: 0 }
    }
}

impl<T> Slots<T> {
    /// Stores a value.
    pub fn insert(&mut self, value: T) -> Key {
        self.generation = self.generation.wrapping_add(1);
        let slot = self.entries.insert((self.generation, value)) as u32;
        Key { slot, generation: self.generation }
    }

    /// The value, unless it was removed.
    #[inline]
    pub fn get(&self, key: Key) -> Option<&T> {
        let (generation, value) = self.entries.get(key.slot as usize)?;
        (*generation == key.generation).then_some(value)
    }

    /// The value, unless it was removed.
    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let (generation, value) = self.entries.get_mut(key.slot as usize)?;
        (*generation == key.generation).then_some(value)
    }

    /// Takes the value out, which makes its key stale.
    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.get(key)?;
        Some(self.entries.remove(key.slot as usize).1)
    }

    /// Every entry.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        self.entries.iter().map(|(slot, (generation, value))| {
            (Key { slot: slot as u32, generation: *generation }, value)
        })
    }
}
