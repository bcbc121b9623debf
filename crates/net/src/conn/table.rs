//! `Table`: a loop's connections, and the buffers that they share.

use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;

use handbell_core::driver::{self, Batch, Key, LogLimit, Pages, Slots};
use handbell_core::{Context, LoopHandle};

use super::state::{Conn, Flags, READ_SIZE};
use crate::buffer::{Output, Pool, Unread};
use crate::stats::Counters;

/// One cache line more, or the first bytes of every slot would compete for one cache set.
pub(super) const STRIDE: usize = READ_SIZE + 64;

/// Where a batch of receives lands. Only the pages that get used are resident.
pub(super) struct Arena {
    /// `None` while handlers look at it.
    pub pages: Option<Pages>,
    addresses: Range<usize>,
}

impl Arena {
    fn new() -> Self {
        let pages = Pages::new(Batch::SIZE * STRIDE);
        let start = pages.as_ptr().addr();
        Self { addresses: start..start + pages.len(), pages: Some(pages) }
    }

    /// Where `bytes` lie in the arena, if they do.
    #[inline]
    pub fn locate(&self, bytes: &[u8]) -> Option<Range<usize>> {
        let address = bytes.as_ptr().addr();
        let start = self.addresses.contains(&address).then(|| address - self.addresses.start)?;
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

/// Lists that each step fills and empties, kept for their capacity.
#[derive(Default)]
pub(super) struct Scratch {
    pub keys: Vec<Key>,
    pub offered: Vec<usize>,
    pub outcomes: Vec<io::Result<usize>>,
}

pub(super) struct Table {
    pub conns: Slots<Conn>,
    /// Those that the next flush must look at.
    pub listed: Vec<Key>,
    pub flushing: Vec<Key>,
    pub arena: Arena,
    pub inputs: Pool<Unread>,
    pub outputs: Pool<Output>,
    pub scratch: Scratch,
    pub counters: Arc<Counters>,
    pub refusals: LogLimit,
}

impl Table {
    pub fn new(handle: &LoopHandle) -> Self {
        Self {
            conns: Slots::default(),
            listed: Vec::new(),
            flushing: Vec::new(),
            arena: Arena::new(),
            inputs: Pool::default(),
            outputs: Pool::default(),
            scratch: Scratch::default(),
            counters: driver::published(handle),
            refusals: LogLimit::default(),
        }
    }

    #[inline]
    pub fn of(cx: &mut Context) -> &mut Self {
        driver::get_mut(cx).0
    }

    pub fn insert(&mut self, conn: Conn) -> Key {
        self.counters.open.add(1);
        self.conns.insert(conn)
    }

    /// The connection, which the next flush will look at. Every change goes through here.
    #[inline]
    pub fn touch(&mut self, key: Key) -> Option<&mut Conn> {
        let conn = self.conns.get_mut(key)?;
        if !conn.flags.set(Flags::LISTED, true) {
            self.listed.push(key);
        }
        Some(conn)
    }

    pub fn keys_where(&self, wanted: impl Fn(&Conn) -> bool) -> Vec<Key> {
        self.conns.iter().filter(|(_, conn)| wanted(conn)).map(|(key, _)| key).collect()
    }
}
