//! What has been done to one connection, and what its handlers have seen.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use handbell::topics::Topics;
use handbell::{CloseKind, CloseReason, ConnHandle, Hold};

use crate::plan::{Act, Reading, When};
use crate::wire::{Counts, Lane};

/// A cause is always written down before it is set off.
#[derive(Debug, Default)]
pub struct Journal {
    /// Its place among the scenario's connections, which is all that a handler saves.
    pub number: u8,
    pub handle: Option<ConnHandle>,
    /// The topics of the server that has the connection. Its own topic is named after its number.
    pub topics: Topics,
    /// A restart has taken the connection to another server.
    pub is_restored: bool,
    /// What the handler is to do in later callbacks.
    pub waiting: Vec<(When, Vec<Act>)>,
    pub reading: Reading,
    /// The holds that wait for a reply, and whether each was taken before the output could end.
    pub holds: VecDeque<(Hold, Lane, bool)>,
    pub holds_taken: u32,
    /// The steps are over, so handlers only read their input and close.
    pub finishing: bool,

    /// The close reasons for which something has been done.
    pub causes: Vec<CloseKind>,
    /// Somebody has asked to end the output, so later sends may be dropped.
    pub output_may_end: bool,
    pub sent: Counts,
    /// The records that must arrive before an orderly end.
    pub owed: Counts,
    /// An upper bound on the weight of all the output.
    pub weight: usize,
    pub peer_sent: usize,
    pub consumed: usize,

    /// The reasons that each handler's `on_close` was given.
    pub closes: Vec<Vec<CloseReason>>,
    pub live_handlers: usize,
    /// The promises that a handler saw broken. It cannot panic, since the loop would contain that.
    pub broken: Vec<String>,
}

impl Journal {
    pub fn check(&mut self, holds: bool, broken: &str) {
        if !holds {
            self.broken.push(broken.into());
        }
    }

    pub fn has_cause(&self, kind: CloseKind) -> bool {
        self.causes.contains(&kind)
    }

    /// Counts a record of `len` bytes, and returns its number.
    pub fn next_record(&mut self, lane: Lane, len: usize, is_owed: bool) -> u32 {
        self.weight += len + (66 << 10);
        let sent = self.sent.entry(lane).or_default();
        *sent += 1;
        if is_owed {
            self.owed.insert(lane, *sent);
        }
        *sent - 1
    }

    /// Why the connection ended, once every handler has gone too.
    pub fn final_reason(&self) -> Option<CloseReason> {
        self.handle.as_ref()?.close_reason().filter(|_| self.live_handlers == 0)
    }
}

#[derive(Clone, Default)]
pub struct SharedJournal(Arc<Mutex<Journal>>);

impl SharedJournal {
    pub fn lock(&self) -> MutexGuard<'_, Journal> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
