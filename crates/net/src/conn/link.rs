//! What a connection shares with its handles, which other threads have.

use std::mem;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use handbell_core::LoopHandle;
use handbell_core::driver::Key;
use parking_lot::{Condvar, Mutex};

use super::state::{Conn, Outbound};
use crate::{CloseKind, CloseReason};

pub(super) struct Shared {
    pub home: LoopHandle,
    pub key: Key,
    /// Sent through a handle, and not yet counted in `backlog`.
    pub in_flight: AtomicUsize,
    /// These two are copies, made after each flush.
    backlog: AtomicUsize,
    max_output: AtomicUsize,
    /// The handler has sent something that no flush has seen yet.
    unflushed: AtomicBool,
    /// Why a plain handle's send was dropped, and a hold's. Every later one must be dropped too, or
    /// the stream would have a hole.
    refusal: OnceLock<CloseReason>,
    hold_refusal: OnceLock<CloseReason>,
    pub reason: OnceLock<CloseReason>,
    /// The lock is touched only while a thread waits.
    waiters: AtomicUsize,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Shared {
    fn pending(&self) -> usize {
        // In this order, since the loop adds to the one before it takes from the other.
        self.in_flight.load(SeqCst) + self.backlog.load(SeqCst)
    }

    /// The refusal of the handles that can send until the output is past `last`.
    pub fn refusal(&self, last: Outbound) -> &OnceLock<CloseReason> {
        if last == Outbound::Held { &self.hold_refusal } else { &self.refusal }
    }

    pub fn is_over_cap(&self) -> bool {
        self.pending() > self.max_output.load(SeqCst)
    }

    /// Blocks until there is no output, or no connection.
    pub fn wait_until_drained(&self) {
        let mut guard = self.lock.lock();
        self.waiters.fetch_add(1, SeqCst);
        while self.reason.get().is_none() && (self.unflushed.load(SeqCst) || self.pending() > 0) {
            self.changed.wait(&mut guard);
        }
        self.waiters.fetch_sub(1, SeqCst);
    }

    fn wake_waiters(&self) {
        if self.waiters.fetch_add(0, SeqCst) > 0 {
            drop(self.lock.lock());
            self.changed.notify_all();
        }
    }
}

/// The connection's end of its handles.
pub(super) struct Link {
    pub shared: Arc<Shared>,
    /// What has arrived from handles since the last flush.
    pub landed: usize,
    pub holds: usize,
}

impl Drop for Link {
    /// Frees the waiters of a connection that its loop dropped without `on_close`.
    fn drop(&mut self) {
        self.shared.reason.get_or_init(|| CloseReason::new(CloseKind::Shutdown));
        self.shared.wake_waiters();
    }
}

impl Conn {
    /// What a new handle is made of.
    pub(super) fn share(&mut self, home: LoopHandle, key: Key) -> Arc<Shared> {
        let reason = self.reason().filter(|_| self.is_closed()).cloned();
        let (backlog, max_output) = (self.backlog.into(), self.limits.max_output.into());
        let unflushed = self.has_output();
        let link = self.extra().link.get_or_insert_with(|| {
            let shared = Shared {
                home,
                key,
                in_flight: AtomicUsize::new(0),
                backlog,
                max_output,
                unflushed: AtomicBool::new(false),
                refusal: OnceLock::new(),
                hold_refusal: OnceLock::new(),
                reason: reason.map_or_else(OnceLock::new, OnceLock::from),
                waiters: AtomicUsize::new(0),
                lock: Mutex::new(()),
                changed: Condvar::new(),
            };
            Link { shared: Arc::new(shared), landed: 0, holds: 0 }
        });
        link.shared.unflushed.fetch_or(unflushed, SeqCst);
        link.shared.clone()
    }

    /// The link of a connection that has a handle.
    pub(super) fn link(&mut self) -> &mut Link {
        self.extra().link.as_mut().expect("it has a handle")
    }

    pub(super) fn publish(&mut self) {
        // That output was dropped, not drained. The waiters hear of it when the connection ends.
        let failed = self.reason().is_some_and(|reason| reason.kind() == CloseKind::Tls);
        if failed || self.outbound == Outbound::Broken {
            return;
        }
        let backlog = self.output_weight();
        let Some(link) = self.extra.as_mut().and_then(|extra| extra.link.as_mut()) else { return };
        link.shared.max_output.store(self.limits.max_output, SeqCst);
        link.shared.backlog.store(backlog, SeqCst);
        link.shared.unflushed.store(false, SeqCst);
        link.shared.in_flight.fetch_sub(mem::take(&mut link.landed), SeqCst);
        if backlog == 0 {
            link.shared.wake_waiters();
        }
    }

    pub(super) fn publish_end(&mut self, reason: &CloseReason) {
        if let Some(link) = &self.extra().link {
            let _ = link.shared.reason.set(reason.clone());
            link.shared.wake_waiters();
        }
    }
}
