//! `Fifo`: contiguous bytes that are appended at one end and consumed at the other.

use std::io;
use std::ops::Deref;

use handbell_core::driver::Pages;

/// Past this size a buffer leaves the allocator, which may keep freed memory resident.
pub(super) const SMALL: usize = 128 << 10;
/// Less unused memory than this is not worth giving back.
pub(super) const WORTH_TRIMMING: usize = 1 << 10;

#[derive(Default)]
pub(crate) struct Fifo {
    store: Store,
    start: usize,
}

enum Store {
    Small(Vec<u8>),
    /// The bytes run up to `end`. Pages past `touched` were never written, and so cost nothing.
    Large {
        pages: Pages,
        end: usize,
        touched: usize,
    },
}

impl Default for Store {
    fn default() -> Self {
        Self::Small(Vec::new())
    }
}

impl Fifo {
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) {
        match &mut self.store {
            Store::Small(small) if bytes.len() <= small.capacity() - small.len() => {
                small.extend_from_slice(bytes);
            }
            Store::Large { pages, end, touched } if bytes.len() <= pages.len() - *end => {
                pages[*end..*end + bytes.len()].copy_from_slice(bytes);
                *end += bytes.len();
                *touched = (*touched).max(*end);
            }
            _ => self.append_after_making_room(bytes),
        }
    }

    /// Leaves at least as much room as there were bytes to move, so appending takes linear time.
    #[inline(never)]
    fn append_after_making_room(&mut self, bytes: &[u8]) {
        let needed = self.len() + bytes.len();
        let most = if self.start == 0 && needed <= SMALL { SMALL } else { usize::MAX };
        let wanted = (self.len() * 2).clamp(needed, most);
        self.move_to_front();
        match &mut self.store {
            Store::Small(small) if wanted <= SMALL => small.reserve_exact(wanted - small.len()),
            Store::Small(small) => {
                let mut pages = Pages::new(wanted);
                pages[..small.len()].copy_from_slice(small);
                self.store = Store::Large { pages, end: small.len(), touched: small.len() };
            }
            Store::Large { pages, .. } if wanted > pages.len() => pages.resize(wanted),
            Store::Large { .. } => {}
        }
        self.append(bytes);
    }

    /// Moves the bytes to pages of their own, though they are still few.
    pub fn leave_allocator(&mut self) {
        if let Store::Small(_) = self.store {
            let (mut pages, end) = (Pages::new(2 * self.len()), self.len());
            pages[..end].copy_from_slice(self);
            *self = Self { store: Store::Large { pages, end, touched: end }, start: 0 };
        }
    }

    fn move_to_front(&mut self) {
        match &mut self.store {
            _ if self.start == 0 => {}
            Store::Small(small) => drop(small.drain(..self.start)),
            Store::Large { pages, end, .. } => {
                pages.copy_within(self.start..*end, 0);
                *end -= self.start;
            }
        }
        self.start = 0;
    }

    /// Drops the first `bytes`, and gives memory back once three quarters of it are unused.
    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        let left = self.len() - bytes;
        self.start += bytes;
        match &mut self.store {
            Store::Small(small) if left == 0 => {
                small.clear();
                self.start = 0;
            }
            Store::Large { pages, .. } if left < pages.len() / 4 => self.shrink(),
            _ => {}
        }
    }

    #[cold]
    fn shrink(&mut self) {
        if self.len() <= SMALL {
            *self = Self { store: Store::Small(self.to_vec()), start: 0 };
        }
        self.move_to_front();
        if let Store::Large { pages, end, touched } = &mut self.store {
            pages.resize(*end);
            *touched = *end;
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.store {
            Store::Small(small) => small.len() - self.start,
            Store::Large { end, .. } => end - self.start,
        }
    }

    /// The bytes from `start` on, to change in place.
    #[cfg(feature = "tls")]
    #[inline]
    pub fn tail_mut(&mut self, start: usize) -> &mut [u8] {
        match &mut self.store {
            Store::Small(small) => &mut small[self.start + start..],
            Store::Large { pages, end, .. } => &mut pages[self.start + start..*end],
        }
    }

    /// Drops all but the first `len` bytes.
    #[cfg(feature = "tls")]
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        match &mut self.store {
            Store::Small(small) => small.truncate(self.start + len),
            Store::Large { end, .. } => *end = (self.start + len).min(*end),
        }
    }

    /// The memory that it holds, used or not.
    #[inline]
    pub fn memory(&self) -> usize {
        match &self.store {
            Store::Small(small) => small.capacity(),
            Store::Large { touched, .. } => *touched,
        }
    }

    /// What [`trim`](Self::trim) would give back. That is nothing unless it is mostly empty.
    pub fn slack(&self) -> usize {
        let unused = self.memory() - self.len();
        if unused > self.len().max(WORTH_TRIMMING) { unused } else { 0 }
    }

    pub fn trim(&mut self) {
        if self.slack() > 0 {
            self.shrink();
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        match &mut self.store {
            Store::Small(small) => small.clear(),
            Store::Large { .. } => self.store = Store::default(),
        }
        self.start = 0;
    }
}

impl Deref for Fifo {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.store {
            Store::Small(small) => &small[self.start..],
            Store::Large { pages, end, .. } => &pages[self.start..*end],
        }
    }
}

impl io::Write for Fifo {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn holds_what_a_vec_would_and_gives_memory_back(
            steps in prop::collection::vec((prop_oneof![0..200usize, 0..300_000usize], 0..=100usize), 1..30),
        ) {
            let source: Vec<u8> = (0..300_100u32).map(|n| (n % 251) as u8).collect();
            let (mut fifo, mut model) = (Fifo::default(), Vec::new());
            for (appended, percent) in steps {
                fifo.append(&source[percent..][..appended]);
                model.extend_from_slice(&source[percent..][..appended]);
                let consumed = model.len() * percent / 100;
                fifo.consume(consumed);
                model.drain(..consumed);
                prop_assert!(*fifo == *model);
                prop_assert!(fifo.memory() <= SMALL.max(model.len() * 4 + 3));
                if percent % 2 == 0 {
                    let expected = fifo.memory() - fifo.slack();
                    fifo.trim();
                    prop_assert_eq!(fifo.memory(), expected);
                    prop_assert!(expected <= model.len() * 2 + WORTH_TRIMMING && *fifo == *model);
                }
            }
        }
    }
}
