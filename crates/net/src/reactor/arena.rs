//! `Arena`: where a loop's receives land, so that an idle connection needs no buffer of its own.

use std::ops::{Deref, Range};

use handbell_core::driver::{Batch, Pages};

use crate::conn::READ_SIZE;

/// The distance between slots. It is one cache line more than a slot, or the first bytes of every
/// slot would compete for one cache set.
const STRIDE: usize = READ_SIZE + 64;

/// One slot for each receive of a batch, and a spare one. Only the pages that get used are resident.
pub(crate) struct Arena {
    /// `None` while handlers look at it.
    pages: Option<Pages>,
    /// The addresses that output may refer to until the flush, in place of a copy.
    lendable: Range<usize>,
}

/// The arena's memory, while it is out of the reactor.
pub(crate) struct Slots(Pages);

impl Arena {
    pub fn new() -> Self {
        Self { pages: Some(Pages::new((Batch::SIZE + 1) * STRIDE)), lendable: 0..0 }
    }

    /// Takes the slots out. Say `lendable` only if no other batch is received before the flush.
    #[inline]
    pub fn take(&mut self, lendable: bool) -> Slots {
        let pages = self.pages.take().expect("receives do not nest");
        let start = pages.as_ptr().addr();
        self.lendable = start..start + if lendable { Batch::SIZE * STRIDE } else { 0 };
        Slots(pages)
    }

    #[inline]
    pub fn put_back(&mut self, slots: Slots) {
        self.pages = Some(slots.0);
    }

    /// Where `bytes` lie in the arena, if they do and can be lent.
    #[inline]
    pub fn locate(&self, bytes: &[u8]) -> Option<Range<usize>> {
        let address = bytes.as_ptr().addr();
        let start = self.lendable.contains(&address).then(|| address - self.lendable.start)?;
        Some(start..start + bytes.len())
    }
}

impl Deref for Arena {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.pages.as_deref().expect("no flush runs inside a handler")
    }
}

impl Slots {
    /// The slot of a batch's `index`th receive.
    #[inline]
    pub fn get_mut(&mut self, index: usize) -> &mut [u8] {
        &mut self.0[index * STRIDE..][..READ_SIZE]
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.0.chunks_mut(STRIDE).map(|slot| &mut slot[..READ_SIZE])
    }

    /// The slot for a receive outside a batch. It is never lent.
    pub fn spare(&mut self) -> &mut [u8] {
        self.get_mut(Batch::SIZE)
    }
}
