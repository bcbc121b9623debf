//! The pool of buffers from which the kernel picks one for each receive.

use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result};
use io_uring::Submitter;
use io_uring::types::BufRingEntry;

pub const GROUP: u16 = 0;
const MOST_BUFFERS: usize = 1 << 15;
const PAGE_BYTES: usize = 4096;
const ENTRIES_PER_PAGE: usize = PAGE_BYTES / size_of::<BufRingEntry>();

#[derive(Clone)]
#[repr(C, align(4096))]
struct Page([u8; PAGE_BYTES]);

/// Must outlive the ring that it is registered with.
pub struct Buffers {
    /// The queue of free buffers, which the kernel reads.
    queue: Vec<Page>,
    storage: Vec<u8>,
    size: usize,
    count: usize,
    tail: u16,
}

impl Buffers {
    pub fn register(ring: &Submitter, at_least: usize, size: usize) -> Result<Self> {
        let count = at_least.next_power_of_two().clamp(ENTRIES_PER_PAGE, MOST_BUFFERS);
        let queue = vec![Page([0; PAGE_BYTES]); count / ENTRIES_PER_PAGE];
        let mut buffers = Self { queue, storage: vec![0; count * size], size, count, tail: 0 };
        let queue = buffers.queue.as_mut_ptr() as u64;
        // SAFETY: the queue is page-aligned, holds `count` entries, never moves, and outlives the ring.
        unsafe { ring.register_buf_ring_with_flags(queue, count as u16, GROUP, 0) }
            .context("cannot register receive buffers")?;
        (0..count).for_each(|id| buffers.release(id as u16));
        Ok(buffers)
    }

    /// The bytes that a completion put in buffer `id`.
    pub fn filled(&self, id: u16, length: usize) -> &[u8] {
        assert!(usize::from(id) < self.count && length <= self.size);
        // SAFETY: the range is in bounds, and the kernel leaves this buffer alone until `release`.
        unsafe {
            std::slice::from_raw_parts(
                self.storage.as_ptr().add(usize::from(id) * self.size),
                length,
            )
        }
    }

    /// Hands buffer `id` back to the kernel.
    pub fn release(&mut self, id: u16) {
        let entries = self.queue.as_mut_ptr().cast::<BufRingEntry>();
        // SAFETY: the index is below `count`, and the kernel reads an entry only once the tail has passed it.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail) % self.count) };
        entry.set_addr(self.storage.as_mut_ptr() as u64 + (usize::from(id) * self.size) as u64);
        entry.set_len(self.size as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned field of the first entry, which only this thread writes.
        unsafe { AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut()) }
            .store(self.tail, Ordering::Release);
    }
}
