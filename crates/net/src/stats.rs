//! What a loop counts, and `Stats`, a copy of it for any thread.

use std::time::Duration;

use handbell_core::LoopHandle;
use handbell_core::driver::{self, Counter};

use crate::CloseKind;

const KINDS: usize = CloseKind::ALL.len();

/// Written only by its loop, and aligned so that no two loops write one cache line.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    pub open: Counter,
    pub accepted: Counter,
    pub refused: Counter,
    pub received: Counter,
    pub sent: Counter,
    pub queued: Counter,
    pub closes: [Counter; KINDS],
}

impl Counters {
    /// Records that a connection's backlog has gone from `before` to `after`.
    #[inline]
    pub fn change_queued(&self, before: usize, after: usize) {
        if before != after {
            self.queued.set(self.queued.get() + after as u64 - before as u64);
        }
    }

    /// Records that a connection with this backlog has left the loop.
    pub fn forget(&self, backlog: usize) {
        self.change_queued(backlog, 0);
        self.open.set(self.open.get() - 1);
    }
}

/// One loop's figures at one moment. Reading them takes no lock and does not wake the loop.
///
/// ```
/// use handbell::{EventLoop, Stats};
///
/// let event_loop = EventLoop::new()?;
/// assert_eq!(Stats::of(&event_loop.handle()).open(), 0);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Stats {
    open: u64,
    accepted: u64,
    refused: u64,
    bytes_received: u64,
    bytes_sent: u64,
    queued_bytes: u64,
    turns: u64,
    panics: u64,
    longest_turn: Duration,
    closes: [u64; KINDS],
}

macro_rules! figures {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(&self) -> $type {
            self.$name
        }
    )*};
}

impl Stats {
    /// Reads the figures of `event_loop`.
    #[must_use]
    pub fn of(event_loop: &LoopHandle) -> Self {
        let counters = driver::published::<Counters>(event_loop);
        let health = driver::health(event_loop);
        Self {
            open: counters.open.get(),
            accepted: counters.accepted.get(),
            refused: counters.refused.get(),
            bytes_received: counters.received.get(),
            bytes_sent: counters.sent.get(),
            queued_bytes: counters.queued.get(),
            turns: health.turns.get(),
            panics: health.panics.get(),
            longest_turn: Duration::from_nanos(health.longest_turn.get()),
            closes: counters.closes.each_ref().map(Counter::get),
        }
    }

    figures! {
        /// Connections on the loop now, including those that are connecting or closing.
        open: u64,
        /// Connections that a server has given to this loop.
        accepted: u64,
        /// Connections that this loop turned away: at a limit on connections, by the server's
        /// filter, for want of a PROXY header, or because its back end could not watch them.
        refused: u64,
        /// Bytes read from stream sockets, before decryption.
        bytes_received: u64,
        /// Bytes written to stream sockets, after encryption.
        bytes_sent: u64,
        /// Output that waits in memory for room in the kernel, as the limits count it.
        queued_bytes: u64,
        /// Turns taken.
        turns: u64,
        /// Panics caught in callbacks.
        panics: u64,
        /// The longest that a turn has taken, without its wait.
        longest_turn: Duration,
    }

    /// How many connections have ended for each kind of reason.
    pub fn closes(&self) -> impl Iterator<Item = (CloseKind, u64)> + use<> {
        CloseKind::ALL
            .iter()
            .copied()
            .zip(self.closes)
            .filter(|&(kind, _)| !matches!(kind, CloseKind::HandedOver | CloseKind::Moved))
    }
}
