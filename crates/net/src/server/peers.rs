//! `PeerLimits`, and the table in which a server counts each peer across all its loops.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use handbell_core::{Context, LoopHandle};
use parking_lot::Mutex;

use crate::{Address, IpNetwork, Rate, Throttle};

/// The most peers that are remembered after their last connection has gone.
const MOST_DEPARTED: usize = 1 << 16;
/// Departed peers are forgotten in batches, this long after their rates have refilled.
const SWEEP_DELAY: Duration = Duration::from_secs(1);

/// The bounds on all the connections of one peer together. Give them to
/// [`ServerBuilder::peer_limits`](crate::ServerBuilder::peer_limits).
///
/// A peer is one IPv4 address, or one IPv6 network. All Unix clients count as one peer. Behind a
/// PROXY header, it is the client that the header names.
///
/// ```
/// use handbell::peers::{PeerLimits, Rate};
/// use handbell::TcpServer;
///
/// let each = PeerLimits::new().max_connections(20).read_rate(Rate::per_second(1_000_000));
/// let server = TcpServer::builder().peer_limits(each);
/// ```
///
/// A peer is remembered until about a second after its burst has refilled, and at most 65,536 peers without a
/// connection are kept. After a restart, each starts with a full burst.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "they apply only once a server is given them"]
pub struct PeerLimits {
    max_connections: usize,
    /// The rates for reads and for writes.
    rates: [Option<Rate>; 2],
    ipv6_prefix: u8,
}

impl Default for PeerLimits {
    fn default() -> Self {
        Self { max_connections: usize::MAX, rates: [None; 2], ipv6_prefix: 64 }
    }
}

impl PeerLimits {
    /// No limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses a peer's new connections while it has this many, including any that are closing.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// How fast the server reads from one peer. Connecting again does not refill the burst.
    pub fn read_rate(self, rate: Rate) -> Self {
        Self { rates: [Some(rate), self.rates[1]], ..self }
    }

    /// How fast the server writes to one peer.
    pub fn write_rate(self, rate: Rate) -> Self {
        Self { rates: [self.rates[0], Some(rate)], ..self }
    }

    /// How many leading bits of an IPv6 address name its peer. The default is 64, since one
    /// subscriber usually has a whole /64. 128 or more counts each address apart.
    pub fn ipv6_prefix(self, bits: u8) -> Self {
        Self { ipv6_prefix: bits, ..self }
    }

    /// The peer that `address` counts as: its IPv4 address, or its IPv6 network. All Unix clients
    /// are one peer, `None`. Use it as the key for a limit of your own, such as one on requests.
    #[must_use]
    pub fn peer_of(&self, address: &Address) -> Option<IpNetwork> {
        let ip = address.as_inet()?.ip();
        Some(IpNetwork::around(ip, if ip.is_ipv4() { 32 } else { self.ipv6_prefix }))
    }
}

/// `None` is every Unix client.
type PeerKey = Option<IpNetwork>;

pub(crate) struct PeerTable {
    limits: PeerLimits,
    /// The loop whose timer forgets departed peers.
    home: LoopHandle,
    peers: Mutex<Peers>,
}

#[derive(Default)]
struct Peers {
    by_key: HashMap<PeerKey, Peer>,
    /// The peers that have no connection, by when their rates will have refilled.
    departed: BTreeSet<(Instant, PeerKey)>,
    sweep_is_set: bool,
}

struct Peer {
    connections: usize,
    throttles: [Option<Throttle>; 2],
    /// The peer's place in `departed`, if it is there.
    refilled_at: Option<Instant>,
}

/// Counts one connection against its peer, until it is dropped.
pub(crate) struct PeerSlot {
    table: Arc<PeerTable>,
    key: PeerKey,
}

/// Whether a connection is held to its peer's limit on connections.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arrival {
    New,
    /// The connection was let in by the process before this one, so it only counts.
    #[cfg(feature = "restart")]
    Restored,
}

impl PeerTable {
    /// `None` if `limits` limit nothing.
    pub fn new(limits: PeerLimits, home: LoopHandle) -> Option<Arc<Self>> {
        let is_needed = limits.max_connections < usize::MAX || limits.rates != [None; 2];
        is_needed.then(|| Arc::new(Self { limits, home, peers: Mutex::default() }))
    }

    /// Counts a connection, and gives its peer's throttles. `None` if that peer is at its limit.
    pub fn admit(
        self: &Arc<Self>,
        peer: &Address,
        arrival: Arrival,
    ) -> Option<(PeerSlot, [Option<Throttle>; 2])> {
        let key = self.limits.peer_of(peer);
        let peers = &mut *self.peers.lock();
        let open = peers.by_key.get(&key).map_or(0, |peer| peer.connections);
        if open >= self.limits.max_connections && arrival == Arrival::New {
            return None;
        }
        let peer = peers.by_key.entry(key).or_insert_with(|| {
            let throttles = self.limits.rates.map(|rate| rate.map(Throttle::new));
            Peer { connections: 0, throttles, refilled_at: None }
        });
        peer.connections += 1;
        if let Some(time) = peer.refilled_at.take() {
            peers.departed.remove(&(time, key));
        }
        Some((PeerSlot { table: self.clone(), key }, peer.throttles.clone()))
    }

    /// Makes sure that a timer will forget the first of the departed peers.
    fn set_sweep(self: &Arc<Self>, peers: &mut Peers) {
        if let Some(&(first, _)) = peers.departed.first().filter(|_| !peers.sweep_is_set) {
            let table = Arc::downgrade(self);
            peers.sweep_is_set =
                self.home.run_at(first + SWEEP_DELAY, move |cx| sweep(cx, &table)).is_ok();
        }
    }
}

fn sweep(cx: &Context, table: &Weak<PeerTable>) {
    let Some(table) = table.upgrade() else { return };
    let peers = &mut *table.peers.lock();
    peers.sweep_is_set = false;
    peers.forget_while(|refilled_at, _| refilled_at <= cx.now());
    table.set_sweep(peers);
}

impl Peers {
    /// Forgets departed peers in order, while `wanted` says so of the first one's time and their number.
    fn forget_while(&mut self, wanted: impl Fn(Instant, usize) -> bool) {
        while let Some(&(time, key)) =
            self.departed.first().filter(|it| wanted(it.0, self.departed.len()))
        {
            self.departed.remove(&(time, key));
            self.by_key.remove(&key);
        }
        if self.by_key.capacity() > 64 + 8 * self.by_key.len() {
            self.by_key.shrink_to(2 * self.by_key.len());
        }
    }
}

impl Drop for PeerSlot {
    fn drop(&mut self) {
        let peers = &mut *self.table.peers.lock();
        let peer = peers.by_key.get_mut(&self.key).expect("a peer is kept while it has a slot");
        peer.connections -= 1;
        if peer.connections > 0 {
            return;
        }
        peer.refilled_at = peer.throttles.iter().flatten().filter_map(Throttle::refilled_at).max();
        match peer.refilled_at {
            Some(time) => _ = peers.departed.insert((time, self.key)),
            None => _ = peers.by_key.remove(&self.key),
        }
        peers.forget_while(|_, departed| departed > MOST_DEPARTED);
        self.table.set_sweep(peers);
    }
}

#[cfg(test)]
mod tests {
    use handbell_core::{EventLoop, driver};

    use super::*;
    use crate::rate::{SetBy, Throttles};

    /// Connects from the `number`th address, moves one byte, and leaves.
    fn visit(table: &Arc<PeerTable>, number: u32, now: Instant) -> Result<usize, Instant> {
        let peer = Address::inet((number.to_be_bytes(), 1).into());
        let (_slot, [read, _]) = table.admit(&peer, Arrival::New).unwrap();
        let mut throttles = Throttles::default();
        throttles.set(SetBy::PeerLimits, read);
        throttles.allowance(1, now).inspect(|&bytes| throttles.spend(bytes))
    }

    #[test]
    fn a_peer_is_remembered_until_its_rate_has_refilled_and_the_table_is_bounded() {
        let mut event_loop = EventLoop::new().unwrap();
        let limits = PeerLimits::new().read_rate(Rate::per_second(1));
        let (table, now) = (PeerTable::new(limits, event_loop.handle()).unwrap(), Instant::now());
        assert_eq!(
            [visit(&table, 0, now), visit(&table, 0, now)],
            [Ok(1), Err(now + Duration::from_secs(1))]
        );
        (1..70_000).for_each(|number| assert_eq!(visit(&table, number, now), Ok(1)));
        assert_eq!(table.peers.lock().by_key.len(), MOST_DEPARTED);

        driver::freeze_clock(event_loop.context(), now + Duration::from_secs(3));
        (0..3).for_each(|_| _ = event_loop.run_once(Some(Duration::ZERO)));
        let peers = table.peers.lock();
        assert!(peers.by_key.capacity() < 100 && peers.departed.is_empty() && !peers.sweep_is_set);
    }
}
