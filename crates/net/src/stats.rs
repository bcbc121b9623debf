//! What a loop counts, and `Stats`, a copy of it for any thread.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use handbell_core::LoopHandle;
use handbell_core::driver::{self, Counter, Health, TURN_BUCKETS};

use crate::CloseKind;
use crate::journal::Journal;

const KINDS: usize = CloseKind::ALL.len();

/// A loop's counters. They are written only by that loop, and aligned so that no two loops write one cache line.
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
    pub journal: Journal,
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
#[derive(Clone)]
pub struct Stats {
    open: u64,
    accepted: u64,
    refused: u64,
    bytes_received: u64,
    bytes_sent: u64,
    queued_bytes: u64,
    turns: u64,
    panics: u64,
    busy_time: Duration,
    turn_times: [u64; TURN_BUCKETS],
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
            busy_time: health.busy_time(),
            turn_times: health.turn_times(),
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
        /// The time that the loop has spent in turns, and not waiting. Its growth in a second is the loop's load.
        busy_time: Duration,
    }

    /// A histogram of the turns that did some work. Each item is a bound, and how many turns were shorter
    /// than that but not than the bound before it. The bounds double from 8 µs, and the last is
    /// `Duration::MAX`.
    pub fn turn_times(&self) -> impl Iterator<Item = (Duration, u64)> + use<> {
        (0..).map(Health::bound_of).take(TURN_BUCKETS).zip(self.turn_times)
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

/// The buckets and the reasons that have a count of zero are left out.
impl fmt::Debug for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let turn_times: BTreeMap<_, _> = self.turn_times().filter(|it| it.1 > 0).collect();
        let closes: BTreeMap<_, _> =
            self.closes().filter(|it| it.1 > 0).map(|(kind, count)| (kind.name(), count)).collect();
        f.debug_struct("Stats")
            .field("open", &self.open)
            .field("accepted", &self.accepted)
            .field("refused", &self.refused)
            .field("bytes_received", &self.bytes_received)
            .field("bytes_sent", &self.bytes_sent)
            .field("queued_bytes", &self.queued_bytes)
            .field("turns", &self.turns)
            .field("panics", &self.panics)
            .field("busy_time", &self.busy_time)
            .field("turn_times", &turn_times)
            .field("closes", &closes)
            .finish()
    }
}
