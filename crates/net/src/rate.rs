//! `Rate` and `Throttle`: how fast a connection, or a group of them, may read or write.
//!
//! A connection reserves bytes before it moves them, and is told when its reservation comes due.
//! Reservations come due in the order in which they were made, so a group shares its rate fairly.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The connections that wait on one throttle reserve this fraction of a second between them.
const ROUNDS_PER_SECOND: u64 = 20;
/// However many connections wait, each may reserve this much, unless a whole round is less.
const LEAST_SHARE: u64 = 512;

/// A number of bytes each second, and how many may pass at once after a quiet time.
///
/// ```
/// let rate = handbell::peers::Rate::per_second(1_000_000).burst(64 << 10);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a rate applies only once a `Throttle` or `PeerLimits` is given it"]
pub struct Rate {
    per_second: u64,
    burst: u64,
}

impl Rate {
    /// A rate of `bytes` each second, with a burst of a tenth of that. Zero counts as one.
    pub fn per_second(bytes: u64) -> Self {
        Self { per_second: bytes.max(1), burst: (bytes / 10).max(1) }
    }

    /// Sets how many bytes may pass at once after a quiet time. Zero counts as one.
    pub fn burst(self, bytes: u64) -> Self {
        Self { burst: bytes.max(1), ..self }
    }

    fn time_for(self, bytes: u64) -> Duration {
        let nanoseconds = (u128::from(bytes) * 1_000_000_000).div_ceil(self.per_second.into());
        Duration::from_nanos(nanoseconds.try_into().unwrap_or(u64::MAX))
    }
}

/// Limits a group of connections to one [`Rate`] in total. Give it, or a clone of it, to
/// [`throttle_reads`](crate::Conn::throttle_reads) or
/// [`throttle_writes`](crate::Conn::throttle_writes) on each of them. They may be on any
/// loops.
///
/// ```
/// use handbell::peers::{Rate, Throttle};
/// use handbell::TcpConnection;
///
/// fn limit_download(conn: &mut TcpConnection, all_guests: &Throttle, is_guest: bool) {
///     let alone = || Throttle::new(Rate::per_second(10_000_000));
///     conn.throttle_writes(if is_guest { all_guests.clone() } else { alone() });
/// }
/// ```
#[derive(Clone)]
pub struct Throttle(Arc<(Rate, Mutex<Reservations>)>);

#[derive(Default)]
struct Reservations {
    /// When the rate will have caught up with everything that was reserved.
    paid_until: Option<Instant>,
    outstanding: u64,
}

impl Throttle {
    /// A throttle whose whole burst is available.
    #[must_use]
    pub fn new(rate: Rate) -> Self {
        Self(Arc::new((rate, Mutex::default())))
    }

    /// When the throttle will have its whole burst again, if nothing more is reserved.
    pub(crate) fn refilled_at(&self) -> Option<Instant> {
        self.0.1.lock().paid_until
    }

    /// Reserves this connection's share of `wanted` bytes.
    fn reserve(&self, wanted: usize, now: Instant) -> Reservation {
        let (rate, mut all) = (self.0.0, self.0.1.lock());
        all.outstanding += 1;
        let round = (rate.per_second / ROUNDS_PER_SECOND).clamp(1, rate.burst);
        let bytes = (round / all.outstanding).max(LEAST_SHARE).min(round).min(wanted as u64);
        let paid_until = all.paid_until.map_or(now, |until| until.max(now)) + rate.time_for(bytes);
        all.paid_until = Some(paid_until);
        let due = paid_until.checked_sub(rate.time_for(rate.burst)).unwrap_or(now);
        Reservation { throttle: self.clone(), unused: bytes as usize, due }
    }
}

#[cfg(feature = "restart")]
impl Throttle {
    /// Describes the throttle for a restart: a number that it shares only with its living clones, its bytes for
    /// each second, and its burst.
    pub(crate) fn describe(&self) -> [u64; 3] {
        [Arc::as_ptr(&self.0).addr() as u64, self.0.0.per_second, self.0.0.burst]
    }
}

impl fmt::Debug for Throttle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Throttle").field(&self.0.0).finish()
    }
}

/// Bytes that may move from a certain time on. Dropping it gives back those that did not.
struct Reservation {
    throttle: Throttle,
    unused: usize,
    due: Instant,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let (rate, mut all) = (self.throttle.0.0, self.throttle.0.1.lock());
        all.outstanding -= 1;
        all.paid_until =
            all.paid_until.and_then(|it| it.checked_sub(rate.time_for(self.unused as u64)));
    }
}

/// Who has set a throttle. Neither can undo the other's.
#[derive(Clone, Copy)]
pub(crate) enum SetBy {
    User,
    PeerLimits,
}

/// The throttles on one direction of one connection. Bytes move only when all of them agree.
#[derive(Default)]
pub(crate) struct Throttles([Option<(Throttle, Option<Reservation>)>; 2]);

impl Throttles {
    pub fn set(&mut self, by: SetBy, throttle: Option<Throttle>) {
        self.0[by as usize] = throttle.map(|throttle| (throttle, None));
    }

    #[cfg(feature = "restart")]
    pub fn get(&self, by: SetBy) -> Option<&Throttle> {
        Some(&self.0[by as usize].as_ref()?.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// How many of `wanted` bytes may move now, after which [`spend`](Self::spend) must follow. If
    /// none may, the error says when to ask again.
    pub fn allowance(&mut self, wanted: usize, now: Instant) -> Result<usize, Instant> {
        let (mut bytes, mut due) = (wanted, now);
        for (throttle, reservation) in self.0.iter_mut().flatten() {
            let reserved = reservation.get_or_insert_with(|| throttle.reserve(bytes, now));
            (bytes, due) = (bytes.min(reserved.unused), due.max(reserved.due));
        }
        if due > now { Err(due) } else { Ok(bytes) }
    }

    /// Uses up `bytes` of the allowance, and gives back the rest. A connection that began to close
    /// while it waited reads more than it had reserved, and that is not charged.
    pub fn spend(&mut self, bytes: usize) {
        for (_, reservation) in self.0.iter_mut().flatten() {
            if let Some(reserved) = reservation {
                reserved.unused = reserved.unused.saturating_sub(bytes);
            }
            *reservation = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs greedy connections for ten seconds, and returns what each has moved.
    fn share(connections: &mut [Throttles]) -> Vec<usize> {
        let start = Instant::now();
        let (mut next, mut moved) = (vec![start; connections.len()], vec![0; connections.len()]);
        loop {
            let (index, &now) = next.iter().enumerate().min_by_key(|(_, due)| **due).unwrap();
            if now > start + Duration::from_secs(10) {
                return moved;
            }
            match connections[index].allowance(1 << 20, now) {
                Ok(bytes) => {
                    connections[index].spend(bytes);
                    moved[index] += bytes;
                }
                Err(due) => next[index] = due,
            }
        }
    }

    fn under(throttles: &[(SetBy, &Throttle)]) -> Throttles {
        let mut all = Throttles::default();
        throttles.iter().for_each(|&(by, throttle)| all.set(by, Some(throttle.clone())));
        all
    }

    #[test]
    fn a_group_gets_its_rate_and_one_burst_and_shares_them_evenly() {
        let group = Throttle::new(Rate::per_second(100_000));
        let moved = share(&mut [(); 5].map(|()| under(&[(SetBy::User, &group)])));
        assert!((1_000_000..=1_010_000).contains(&moved.iter().sum::<usize>()), "{moved:?}");
        assert!(moved.iter().all(|bytes| (190_000..220_000).contains(bytes)), "{moved:?}");
    }

    #[test]
    fn what_a_slower_throttle_holds_back_is_left_to_the_rest_of_the_group() {
        let [group, slow] = [100_000, 10_000].map(|rate| Throttle::new(Rate::per_second(rate)));
        let both = under(&[(SetBy::PeerLimits, &group), (SetBy::User, &slow)]);
        let moved = share(&mut [both, under(&[(SetBy::PeerLimits, &group)])]);
        assert!((90_000..=101_000).contains(&moved[0]) && moved[1] > 890_000, "{moved:?}");
    }
}
