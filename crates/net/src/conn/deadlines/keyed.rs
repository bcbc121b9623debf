//! `KeyedTimers`: the timers that a user sets on one connection.

use std::collections::BTreeMap;
use std::time::Instant;

/// Names one of a connection's timers. Choose the numbers yourself: every one of them is yours.
///
/// ```
/// use std::time::Duration;
/// use handbell::{TcpConnection, TimerKey};
///
/// const HEARTBEAT: TimerKey = TimerKey(0);
///
/// fn schedule(conn: &mut TcpConnection) {
///     conn.set_timer(HEARTBEAT, Duration::from_secs(30));
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TimerKey(pub u32);

/// A timer's place in the order. Of those that are due together, the first that was set is first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    due: Instant,
    number: u64,
}

/// Every operation takes logarithmic time.
#[derive(Default)]
pub(super) struct KeyedTimers {
    in_order: BTreeMap<Place, TimerKey>,
    by_key: BTreeMap<TimerKey, Place>,
    made: u64,
}

impl KeyedTimers {
    pub fn set(&mut self, key: TimerKey, due: Instant) {
        self.cancel(key);
        self.made += 1;
        let place = Place { due, number: self.made };
        self.by_key.insert(key, place);
        self.in_order.insert(place, key);
        debug_assert_eq!(self.by_key.len(), self.in_order.len());
    }

    pub fn cancel(&mut self, key: TimerKey) {
        if let Some(place) = self.by_key.remove(&key) {
            self.in_order.remove(&place);
        }
    }

    #[cfg(feature = "restart")]
    pub fn iter(&self) -> impl Iterator<Item = (TimerKey, Instant)> {
        self.in_order.iter().map(|(place, &key)| (key, place.due))
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.in_order.first_key_value().map(|(place, _)| place.due)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<TimerKey> {
        let key = self.in_order.first_entry().filter(|first| first.key().due <= now)?.remove();
        self.by_key.remove(&key);
        Some(key)
    }
}

#[test]
fn timers_come_by_deadline_and_then_in_the_order_set() {
    let (mut timers, start) = (KeyedTimers::default(), Instant::now());
    let at = |seconds| start + std::time::Duration::from_secs(seconds);
    for (key, seconds) in [(9, 2), (1, 1), (5, 2), (7, 2), (1, 3), (4, 1)] {
        timers.set(TimerKey(key), at(seconds));
    }
    timers.cancel(TimerKey(7));
    let due: Vec<_> = std::iter::from_fn(|| timers.take_due(at(2))).map(|key| key.0).collect();
    assert_eq!((due, timers.next_due()), (vec![4, 9, 5], Some(at(3))));
}
