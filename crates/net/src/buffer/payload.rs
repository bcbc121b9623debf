//! `Payload`: bytes that many connections can queue without a copy.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use handbell_core::driver::Pages;
use parking_lot::Mutex;

use super::fifo::{SMALL, WORTH_TRIMMING};
use super::ledger::{Charge, Ledger, Usage};

/// A payload of this size counts once in a budget, however many connections queue it. A smaller
/// one counts for each of them, which spares it an allocation and a lock.
const LARGE: usize = 16 << 10;

/// Immutable bytes that are stored once. A clone shares them, on any thread.
///
/// ```
/// use handbell::Payload;
///
/// let news = Payload::from(format!("{} members\n", 3));
/// assert_eq!(&news.clone()[..], b"3 members\n");
/// ```
#[derive(Clone, Default)]
pub struct Payload {
    bytes: Bytes,
    storage: Storage,
}

// The lock in `Storage` guards only bookkeeping, which a panic cannot leave half changed.
impl UnwindSafe for Payload {}
impl RefUnwindSafe for Payload {}

#[derive(Clone, Default)]
enum Storage {
    /// Part of the program, which costs no memory.
    #[default]
    Static,
    Small,
    /// The charge exists while any connection has the payload queued.
    Large(Arc<Mutex<Weak<Charge>>>),
}

impl Payload {
    /// Copies `bytes`. The `From` conversions take what they are given without a copy.
    #[must_use]
    pub fn copy_from(bytes: &[u8]) -> Self {
        Self::allocated(Bytes::copy_from_slice(bytes))
    }

    #[cfg(feature = "restart")]
    pub(crate) fn to_bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// How much a budget's total can grow when this is queued once more.
    #[inline]
    pub(crate) fn cost_to_queue(&self) -> usize {
        match &self.storage {
            Storage::Large(charge) if charge.lock().strong_count() > 0 => 0,
            Storage::Static if self.len() >= LARGE => 0,
            _ => self.len(),
        }
    }

    fn allocated(bytes: Bytes) -> Self {
        let large = bytes.len() >= LARGE;
        Self { bytes, storage: if large { Storage::Large(Arc::default()) } else { Storage::Small } }
    }
}

/// A payload that waits to be sent on one connection.
pub(crate) struct QueuedPayload {
    payload: Payload,
    sent: usize,
    /// The one charge for a large payload that others have too.
    charge: Option<Arc<Charge>>,
}

impl QueuedPayload {
    #[inline]
    pub fn new(payload: Payload, ledger: Option<&Ledger>) -> Self {
        let charge = match (&payload.storage, ledger) {
            (Storage::Large(slot), Some(ledger)) if Arc::strong_count(slot) > 1 => {
                Some(ledger.charge_once(&mut slot.lock(), payload.len()))
            }
            _ => None,
        };
        Self { payload, sent: 0, charge }
    }

    #[cfg(feature = "restart")]
    pub(super) fn whole(&self) -> &Payload {
        &self.payload
    }

    /// The bytes that have yet to be sent.
    #[inline]
    pub fn unsent(&self) -> &[u8] {
        &self.payload[self.sent..]
    }

    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        self.sent += bytes;
    }

    /// The memory that it keeps allocated, which includes the part that has been sent.
    #[inline]
    pub fn usage(&self) -> Usage {
        match (&self.payload.storage, &self.charge) {
            (Storage::Static, _) => Usage::default(),
            (_, None) => Usage { own: self.payload.len(), shared: 0 },
            (_, Some(_)) => Usage { own: 0, shared: self.payload.len() },
        }
    }

    /// What [`trim`](Self::trim) would give back.
    pub(super) fn slack(&self) -> usize {
        let mostly_sent = self.sent > self.unsent().len().max(WORTH_TRIMMING);
        let is_last =
            matches!(&self.payload.storage, Storage::Large(a) if Arc::strong_count(a) == 1);
        if mostly_sent && is_last { self.sent } else { 0 }
    }

    /// Copies the unsent part and frees the whole, if most was sent and nobody else has it.
    pub(super) fn trim(&mut self) {
        if self.slack() == 0 {
            return;
        }
        let unsent = self.unsent();
        let copy = if unsent.len() > SMALL {
            // From the allocator, this could land in the freed block and keep that resident.
            let mut pages = Pages::new(unsent.len());
            pages.copy_from_slice(unsent);
            Payload::allocated(Bytes::from_owner(pages))
        } else {
            Payload::copy_from(unsent)
        };
        *self = Self::new(copy, None);
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for Payload {}

impl Hash for Payload {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.bytes.hash(hasher);
    }
}

impl Deref for Payload {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl AsRef<[u8]> for Payload {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Vec<u8>> for Payload {
    fn from(mut bytes: Vec<u8>) -> Self {
        // The budget counts the length, so spare capacity would escape it.
        if bytes.capacity() - bytes.len() > bytes.len() / 8 {
            bytes.shrink_to_fit();
        }
        Self::allocated(bytes.into())
    }
}

impl From<String> for Payload {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<&'static [u8]> for Payload {
    fn from(bytes: &'static [u8]) -> Self {
        Self { bytes: Bytes::from_static(bytes), storage: Storage::Static }
    }
}

impl<const N: usize> From<&'static [u8; N]> for Payload {
    fn from(bytes: &'static [u8; N]) -> Self {
        bytes.as_slice().into()
    }
}

impl From<&'static str> for Payload {
    fn from(text: &'static str) -> Self {
        text.as_bytes().into()
    }
}

/// The budget counts its length, so a small slice should not keep a large buffer alive.
#[cfg(feature = "bytes-1")]
impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self::allocated(bytes)
    }
}

#[cfg(feature = "bytes-1")]
impl From<Payload> for Bytes {
    fn from(payload: Payload) -> Self {
        payload.bytes
    }
}

impl From<&Payload> for Payload {
    fn from(payload: &Payload) -> Self {
        payload.clone()
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes.fmt(f)
    }
}
