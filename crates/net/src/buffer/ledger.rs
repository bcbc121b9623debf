//! Counts the memory that a server's buffers hold.

use std::ops::{Add, AddAssign, SubAssign};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// The bytes of memory that one connection keeps allocated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    /// What it holds alone, and adds to the [`Ledger`] itself.
    pub own: usize,
    /// The large payloads that others hold too. Each is in the ledger once, through a [`Charge`].
    pub shared: usize,
}

impl Add for Usage {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { own: self.own + other.own, shared: self.shared + other.shared }
    }
}

impl AddAssign for Usage {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Usage {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = Self { own: self.own - other.own, shared: self.shared - other.shared };
    }
}

/// A total of bytes that any thread can change. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Ledger(Arc<AtomicUsize>);

/// Bytes that stay in a ledger until this is dropped.
pub(super) struct Charge {
    ledger: Ledger,
    bytes: usize,
}

impl Ledger {
    pub fn total(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Records that something which held `before` bytes now holds `after`.
    pub fn change(&self, before: usize, after: usize) {
        if before != after {
            self.0.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }

    /// The charge in `slot`, if it is alive and in this ledger. Otherwise a new one takes its place.
    pub(super) fn charge_once(&self, slot: &mut Weak<Charge>, bytes: usize) -> Arc<Charge> {
        slot.upgrade().filter(|charge| Arc::ptr_eq(&charge.ledger.0, &self.0)).unwrap_or_else(
            || {
                self.change(0, bytes);
                let charge = Arc::new(Charge { ledger: self.clone(), bytes });
                *slot = Arc::downgrade(&charge);
                charge
            },
        )
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.ledger.change(self.bytes, 0);
    }
}
