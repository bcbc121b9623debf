//! `Cache`: the files that one loop has served lately.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use handbell_core::Context;
use handbell_core::driver::{self, LogLimit, LoopId, SpareDescriptors};

use super::resource::Resource;

const MAX_ENTRIES: usize = 4096;
const MAX_BYTES: usize = 8 << 20;
const MAX_DESCRIPTORS: usize = 64;
/// How long a file is served without looking its path up again.
const FRESH: Duration = Duration::from_secs(1);
/// How long an open file is served without asking whether it has been written. A file in memory is
/// at worst old, but an open one would give new bytes under the old length.
const FRESH_IF_OPEN: Duration = Duration::from_millis(10);
/// How often the entries that nobody has asked for in that time are dropped. It is also how long no
/// descriptor is kept after the process has run out of them.
const SWEEP: Duration = Duration::from_secs(5);
/// A full cache is searched for stale entries no more often than this.
const EVICTION: Duration = Duration::from_millis(100);

thread_local! {
    /// A thread can have several loops, although it runs one at a time.
    static CACHES: RefCell<Vec<(LoopId, Weak<Cache>)>> = const { RefCell::new(Vec::new()) };
}

/// Tells apart the directories and settings that share a loop's cache.
#[derive(Clone, Copy, Debug)]
pub(super) struct SiteId(u64);

impl SiteId {
    pub fn new() -> Self {
        static SITES: AtomicU64 = AtomicU64::new(0);
        Self(SITES.fetch_add(1, Relaxed))
    }

    fn write_name(self, path: &str, name: &mut Vec<u8>) {
        name.clear();
        name.extend_from_slice(&self.0.to_ne_bytes());
        name.extend_from_slice(path.as_bytes());
    }
}

/// Which path a look-up is for, and a time from before it began.
pub(super) struct Key {
    name: Box<[u8]>,
    began: Instant,
}

impl Key {
    pub fn new(site: SiteId, path: &str, began: Instant) -> Self {
        let mut name = Vec::with_capacity(size_of::<SiteId>() + path.len());
        site.write_name(path, &mut name);
        Self { name: name.into(), began }
    }

    pub fn path(&self) -> &str {
        str::from_utf8(&self.name[size_of::<SiteId>()..]).expect("it was made from a string")
    }
}

pub(super) enum Cached {
    Fresh(Arc<Resource>),
    /// The file's path must be looked up again.
    Stale(Arc<Resource>),
}

struct Entry {
    /// Each loop has its own resource, so the reference count is not contended.
    resource: Arc<Resource>,
    looked_up: Instant,
    /// When the file was last seen not to have been written.
    checked: Instant,
}

/// Only the sweep's timer keeps a cache alive. So it goes when it is empty or its loop ends, and an
/// idle loop is left with no timer.
#[derive(Default)]
pub(super) struct Cache(RefCell<State>);

/// Invariant: `bytes` and `descriptors` are the totals of `entries`, and all are within their limits.
#[derive(Default)]
struct State {
    entries: HashMap<Box<[u8]>, Entry>,
    bytes: usize,
    descriptors: usize,
    /// Where a name is put together, so that finding an entry needs no allocation.
    name: Vec<u8>,
    last_eviction: Option<Instant>,
    last_shortage: Option<Instant>,
    spare: Option<SpareDescriptors>,
    warnings: LogLimit,
}

impl Cache {
    /// The loop's cache, which is made if need be.
    #[inline]
    pub fn of(cx: &mut Context) -> Rc<Self> {
        let id = driver::loop_id(cx);
        let found = CACHES.with_borrow(|all| all.iter().find(|it| it.0 == id)?.1.upgrade());
        found.unwrap_or_else(|| Self::start(cx))
    }

    #[cold]
    fn start(cx: &mut Context) -> Rc<Self> {
        let cache = Rc::new(Self::default());
        CACHES.with_borrow_mut(|all| {
            all.retain(|(_, other)| other.strong_count() > 0);
            all.push((driver::loop_id(cx), Rc::downgrade(&cache)));
        });
        cache.clone().sweep_later(cx);
        cache
    }

    fn sweep_later(self: Rc<Self>, cx: &mut Context) {
        cx.run_after(SWEEP, move |cx| {
            let mut state = self.0.borrow_mut();
            state.retain(|entry| is_within(entry.looked_up, SWEEP, cx.now()));
            let is_in_use = !state.entries.is_empty() || state.is_short(cx.now());
            drop(state);
            if is_in_use {
                self.sweep_later(cx);
            }
        });
    }

    pub fn get(&self, site: SiteId, path: &str, now: Instant) -> Option<Cached> {
        let State { entries, name, .. } = &mut *self.0.borrow_mut();
        site.write_name(path, name);
        let entry = entries.get_mut(&name[..])?;
        let resource = entry.resource.clone();
        if !is_within(entry.looked_up, FRESH, now) {
            return Some(Cached::Stale(resource));
        }
        if resource.has_descriptor() && !is_within(entry.checked, FRESH_IF_OPEN, now) {
            if resource.was_rewritten() {
                return Some(Cached::Stale(resource));
            }
            entry.checked = now;
        }
        Some(Cached::Fresh(resource))
    }

    /// Keeps what a look-up found, if there is room or stale entries can make it.
    pub fn insert(&self, cx: &Context, key: Key, resource: &Arc<Resource>) {
        let (state, now) = (&mut *self.0.borrow_mut(), cx.now());
        // Workers can finish out of order.
        if state.entries.get(&key.name).is_some_and(|entry| entry.looked_up > key.began) {
            return;
        }
        state.remove(&key.name);
        if resource.has_descriptor() && state.is_short(now) {
            return;
        }
        if !state.has_room(&key.name, resource)
            && !state.last_eviction.is_some_and(|last| is_within(last, EVICTION, now))
        {
            state.last_eviction = Some(now);
            state.retain(|entry| is_within(entry.looked_up, FRESH, now));
        }
        if !state.has_room(&key.name, resource) {
            return;
        }
        if resource.has_descriptor() {
            let release = |cx: &mut Context| _ = Self::of(cx).release_descriptors(cx.now());
            state.spare.get_or_insert_with(|| SpareDescriptors::register(cx, release));
            state.descriptors += 1;
        }
        state.bytes += memory(&key.name, resource);
        let entry = Entry { resource: resource.clone(), looked_up: key.began, checked: key.began };
        state.entries.insert(key.name, entry);
    }

    pub fn remove(&self, key: &Key) {
        self.0.borrow_mut().remove(&key.name);
    }

    /// Drops the open files, and keeps no others for a while. Returns whether there were any.
    pub fn release_descriptors(&self, now: Instant) -> bool {
        let mut state = self.0.borrow_mut();
        (state.last_shortage, state.spare) = (Some(now), None);
        let had_any = state.descriptors > 0;
        if had_any {
            state.retain(|entry| !entry.resource.has_descriptor());
        }
        had_any
    }

    /// Whether a file that cannot be read should be logged now.
    pub fn may_warn(&self, now: Instant) -> bool {
        self.0.borrow_mut().warnings.allows(now)
    }
}

impl State {
    fn has_room(&self, name: &[u8], resource: &Resource) -> bool {
        self.entries.len() < MAX_ENTRIES
            && self.bytes + memory(name, resource) <= MAX_BYTES
            && self.descriptors + usize::from(resource.has_descriptor()) <= MAX_DESCRIPTORS
    }

    /// Whether the process has lately run out of descriptors.
    fn is_short(&self, now: Instant) -> bool {
        self.last_shortage.is_some_and(|last| is_within(last, SWEEP, now))
    }

    fn remove(&mut self, name: &[u8]) {
        if let Some(Entry { resource, .. }) = self.entries.remove(name) {
            self.bytes -= memory(name, &resource);
            self.descriptors -= usize::from(resource.has_descriptor());
        }
    }

    fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        for (name, Entry { resource, .. }) in self.entries.extract_if(|_, entry| !keep(entry)) {
            self.bytes -= memory(&name, &resource);
            self.descriptors -= usize::from(resource.has_descriptor());
        }
    }
}

fn memory(name: &[u8], resource: &Resource) -> usize {
    name.len() + size_of::<(Box<[u8]>, Entry)>() + resource.memory()
}

#[inline]
fn is_within(since: Instant, period: Duration, now: Instant) -> bool {
    now.saturating_duration_since(since) < period
}
