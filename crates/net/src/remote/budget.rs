//! `Budget`: the bound on all of a server's buffers, and who pays when it is passed.
//!
//! Every connection that holds memory shows how much in its mailbox. So whichever thread takes the
//! total past the limit can choose the largest holders at once, without waiting for their loops.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use handbell_core::LoopHandle;
use handbell_core::driver::{self, Key};
use parking_lot::Mutex;
use slab::Slab;

use super::Demand;
use super::mailbox::Mailbox;
use crate::buffer::{Ledger, Usage};

/// The default limit where memory is plentiful.
const LARGEST_DEFAULT: u64 = 1 << 30;
/// The default limit is at most this fraction of the memory that the process may use. A full budget
/// can take half as much again, and in a restart two processes share that memory.
const MEMORY_DIVISOR: u64 = 4;
/// A scan frees this fraction of the limit beyond the excess. That keeps scans rare, so evicting
/// many holders takes linear time.
const HEADROOM_DIVISOR: usize = 32;
/// See [`Threshold::Unflushed`].
const LEAST_ALLOWANCE: usize = 4 << 20;
/// The allocator is not asked to give memory back for less growth than this.
const LEAST_RELEASE: usize = 2 << 20;
/// How long one send from a thread waits for an overdrawn budget.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// The total at which the budget is enforced.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Threshold {
    /// The limit itself, for what a flush has left.
    Flushed,
    /// A quarter more, and at least 4 MiB more, for output that the kernel may be about to take.
    Unflushed,
}

/// The holders are listed in this many parts, so that loops seldom share a lock to add their own.
const SHARDS: usize = 64;

pub(super) struct HolderId {
    shard: u32,
    slot: u32,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<Slab<Weak<Mailbox>>>);

pub(crate) struct Budget {
    limit: usize,
    ledger: Ledger,
    /// The bytes that demands are expected to give back, once their loops get to them.
    expected: Ledger,
    holders: [Shard; SHARDS],
    /// One thread scans at a time.
    scanning: Mutex<()>,
    /// See [`note_growth`](Self::note_growth).
    last_total: AtomicUsize,
    growth: AtomicUsize,
}

/// One connection, as a scan found it.
struct Holder {
    mailbox: Arc<Mailbox>,
    usage: Usage,
    slack: usize,
    demand: Option<Demand>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        let (ledger, expected, last_total, growth) = Default::default();
        let holders = std::array::from_fn(|_| Shard::default());
        Self { limit, ledger, expected, holders, scanning: Mutex::new(()), last_total, growth }
    }

    /// The default limit for a process that may use `memory` bytes.
    pub fn default_limit(memory: Option<u64>) -> usize {
        (memory.unwrap_or(u64::MAX) / MEMORY_DIVISOR).min(LARGEST_DEFAULT) as usize
    }

    #[inline]
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(super) fn expected(&self) -> &Ledger {
        &self.expected
    }

    pub(super) fn add_holder(&self, mailbox: &Arc<Mailbox>, loop_number: u32) -> HolderId {
        let shard = loop_number % SHARDS as u32;
        let slot = self.holders[shard as usize].0.lock().insert(Arc::downgrade(mailbox)) as u32;
        HolderId { shard, slot }
    }

    pub(super) fn remove_holder(&self, HolderId { shard, slot }: HolderId) {
        self.holders[shard as usize].0.lock().remove(slot as usize);
    }

    fn bytes_at(&self, threshold: Threshold) -> usize {
        match threshold {
            Threshold::Flushed => self.limit,
            Threshold::Unflushed => self.limit.saturating_add(LEAST_ALLOWANCE.max(self.limit / 4)),
        }
    }

    /// What will be held once every demand has been met.
    fn remaining(&self) -> usize {
        self.ledger.total().saturating_sub(self.expected.total())
    }

    /// Whether enough is held that large buffers should be trimmed without delay.
    pub fn is_under_pressure(&self) -> bool {
        self.ledger.total() > self.limit / 4
    }

    /// Whether far too much is held right now, as when a blocked loop has yet to meet its demands.
    pub fn is_overdrawn(&self) -> bool {
        self.ledger.total() > self.bytes_at(Threshold::Unflushed)
    }

    /// Holds back a thread that sends faster than the loops can free what has been evicted. The only
    /// other way to keep the bound would be to evict connections that are not the largest.
    pub(super) fn wait_while_overdrawn(&self) {
        for _ in 0..LONGEST_WAIT.as_millis() {
            // A loop must never block. Its connections are held back by their waiting posts.
            if !self.is_overdrawn() || driver::is_running_a_loop() {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// If the total is past `threshold`, makes demands that bring it under the limit. Returns where
    /// those connections are, so that a loop can meet the demands on its own at once.
    #[inline]
    pub fn enforce(&self, threshold: Threshold) -> Vec<(LoopHandle, Key)> {
        if self.ledger.total() <= self.limit / 2 {
            return Vec::new();
        }
        self.note_growth();
        if self.remaining() > self.bytes_at(threshold) { self.scan(threshold) } else { Vec::new() }
    }

    /// Buffers that were freed, or that outgrew the allocator, would stay resident on top of those
    /// that replace them. So each time that a well-filled budget has grown by an eighth, the
    /// allocator is asked to let go of them.
    fn note_growth(&self) {
        let total = self.ledger.total();
        let growth = total.saturating_sub(self.last_total.swap(total, Relaxed));
        if self.growth.fetch_add(growth, Relaxed) > (self.limit / 8).max(LEAST_RELEASE) {
            self.growth.store(0, Relaxed);
            driver::release_freed_memory();
        }
    }

    #[cold]
    fn scan(&self, threshold: Threshold) -> Vec<(LoopHandle, Key)> {
        let _scanning = self.scanning.lock();
        // Another thread may have made its demands while this one waited for the lock.
        if self.remaining() <= self.bytes_at(threshold) {
            return Vec::new();
        }
        let mut holders = Vec::new();
        for Shard(listed) in &self.holders {
            holders.extend(listed.lock().iter().filter_map(|(_, it)| Holder::read(it.upgrade()?)));
        }
        let mut excess =
            self.remaining().saturating_sub(self.limit - self.limit / HEADROOM_DIVISOR);
        let mut places = Vec::new();
        let mut demand = |holder: &Holder, demand, expected| {
            holder.mailbox.demand(self, demand, expected);
            let route = &holder.mailbox.state.lock().route;
            places.extend(route.key.map(|key| (route.home.clone(), key)));
        };

        // Memory that is mostly empty goes first, since nobody loses anything by that.
        for holder in holders.iter().filter(|holder| holder.slack > 0 && holder.demand.is_none()) {
            demand(holder, Demand::Trim, holder.slack);
            excess = excess.saturating_sub(holder.slack);
        }
        let share = self.share_of(&holders);
        holders.retain(|holder| holder.demand != Some(Demand::Evict));
        holders.sort_by_cached_key(|holder| Reverse(share(holder).saturating_sub(holder.slack)));
        for holder in &holders {
            if excess == 0 {
                break;
            }
            demand(holder, Demand::Evict, share(holder));
            excess = excess.saturating_sub(share(holder).saturating_sub(holder.slack));
        }
        places
    }

    /// How much of the total each holder answers for. The payloads that count once are divided
    /// among their holders, in proportion to how much of them each has queued.
    fn share_of(&self, holders: &[Holder]) -> impl Fn(&Holder) -> usize + use<> {
        let sum = holders.iter().fold(Usage::default(), |sum, holder| sum + holder.usage);
        let stored = self.ledger.total().saturating_sub(sum.own).min(sum.shared);
        let ratio = stored as f64 / sum.shared.max(1) as f64;
        move |holder| holder.usage.own + (holder.usage.shared as f64 * ratio) as usize
    }
}

impl Holder {
    /// `None` if it holds nothing.
    fn read(mailbox: Arc<Mailbox>) -> Option<Self> {
        let state = mailbox.state.lock();
        let (usage, slack) = (state.usage(), state.report.slack);
        let demand = state.demand.map(|(demand, _)| demand);
        drop(state);
        (usage != Usage::default()).then_some(Self { mailbox, usage, slack, demand })
    }
}

#[test]
fn the_default_is_a_share_of_a_small_limit_on_memory() {
    let defaults = [Some(512 << 20), Some(64 << 30), None].map(Budget::default_limit);
    assert_eq!(defaults, [128 << 20, 1 << 30, 1 << 30]);
}
