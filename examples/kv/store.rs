//! The keys, their values, and when they expire.

use std::collections::{BTreeSet, HashMap};
use std::time::{Instant, SystemTime};

use handbell::Payload;

/// The most keys that one sweep removes, so that it never holds the loop for long.
const KEYS_PER_SWEEP: usize = 2000;
/// How many expired keys each write removes. A write adds at most one key, so dead keys cannot pile
/// up however fast clients write.
const KEYS_PER_WRITE: usize = 2;

/// Milliseconds since 1970.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

pub struct Entry {
    pub value: Payload,
    pub expires: Option<Time>,
}

pub struct Store {
    entries: HashMap<Box<[u8]>, Entry>,
    by_expiry: BTreeSet<(Time, Box<[u8]>)>,
    /// The wall clock is read once, so that its jumps expire nothing.
    started: (Instant, Time),
    pub now: Time,
}

fn wall_clock() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

impl Default for Store {
    fn default() -> Self {
        Self::new(0, 0)
    }
}

impl Store {
    /// An empty store with room for `keys`, and with this [`clock_offset`](Self::clock_offset).
    pub fn new(keys: usize, clock_offset: i64) -> Self {
        let now = Time(wall_clock() + clock_offset);
        Self {
            entries: HashMap::with_capacity(keys),
            by_expiry: BTreeSet::new(),
            started: (Instant::now(), now),
            now,
        }
    }

    /// How many milliseconds the store's clock is ahead of the wall clock, which may have jumped.
    pub fn clock_offset(&self) -> i64 {
        self.started.1.0 + self.started.0.elapsed().as_millis() as i64 - wall_clock()
    }

    pub fn set_clock(&mut self, now: Instant) {
        self.now = Time(self.started.1.0 + (now - self.started.0).as_millis() as i64);
    }

    /// Includes expired keys that the sweep has yet to reach, as Redis does.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn expiring(&self) -> usize {
        self.by_expiry.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Entry)> {
        self.entries.iter().map(|(key, entry)| (&**key, entry))
    }

    pub fn get(&mut self, key: &[u8]) -> Option<&Entry> {
        if self.has_expired_keys()
            && self.entries.get(key)?.expires.is_some_and(|expires| expires < self.now)
        {
            self.remove(key);
        }
        self.entries.get(key)
    }

    pub fn set(&mut self, key: &[u8], value: Payload, expires: Option<Time>) {
        self.remove_expired(KEYS_PER_WRITE);
        let entry = Entry { value, expires };
        let old = match self.entries.get_mut(key) {
            Some(held) => Some(std::mem::replace(held, entry)),
            None => self.entries.insert(key.into(), entry),
        };
        self.forget_expiry(key, old.as_ref());
        self.by_expiry.extend(expires.map(|expires| (expires, key.into())));
    }

    /// Returns whether the key was there, and had not expired.
    pub fn remove(&mut self, key: &[u8]) -> bool {
        let old = self.entries.remove(key);
        self.forget_expiry(key, old.as_ref());
        old.is_some_and(|old| old.expires.is_none_or(|expires| expires >= self.now))
    }

    fn forget_expiry(&mut self, key: &[u8], old: Option<&Entry>) {
        if let Some(expires) = old.and_then(|old| old.expires) {
            self.by_expiry.remove(&(expires, key.into()));
        }
    }

    pub fn clear(&mut self) {
        (self.entries, self.by_expiry) = Default::default();
    }

    /// Whether some key has expired, and has yet to be removed.
    pub fn has_expired_keys(&self) -> bool {
        self.by_expiry.first().is_some_and(|(expires, _)| *expires < self.now)
    }

    /// Removes a bounded number of expired keys, and shrinks the table if that leaves it mostly empty.
    pub fn sweep(&mut self) {
        self.remove_expired(KEYS_PER_SWEEP);
        if !self.has_expired_keys() && self.entries.len() < self.entries.capacity() / 16 {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }

    fn remove_expired(&mut self, most: usize) {
        for _ in 0..most {
            if !self.has_expired_keys() {
                break;
            }
            if let Some((_, key)) = self.by_expiry.pop_first() {
                self.entries.remove(&key);
            }
        }
    }
}
