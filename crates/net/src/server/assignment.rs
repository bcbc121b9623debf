//! `Assignment`: which loop gets a new connection.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use crate::Address;
use crate::reactor::Group;

type Choose = dyn Fn(&Address, &[usize]) -> usize + Send + Sync;

/// How a server chooses the loop for each connection.
///
/// ```
/// use handbell::{Assignment, TcpServer};
///
/// let server = TcpServer::builder().threads(4).assignment(Assignment::least_connections());
/// ```
#[derive(Clone, Default)]
pub struct Assignment(Option<Arc<Choose>>);

impl Assignment {
    /// Each loop in turn. This is the default.
    #[must_use]
    pub fn round_robin() -> Self {
        Self(None)
    }

    /// The loop that has the fewest of this server's connections.
    #[must_use]
    pub fn least_connections() -> Self {
        Self::custom(|_, loads| (0..loads.len()).min_by_key(|&index| loads[index]).unwrap_or(0))
    }

    /// Always the same loop for one IP address. All Unix peers count as one.
    #[must_use]
    pub fn by_peer() -> Self {
        Self::custom(|peer, _| {
            let ip = peer.as_inet().map(|inet| inet.ip());
            BuildHasherDefault::<DefaultHasher>::new().hash_one(ip) as usize
        })
    }

    /// Your own choice. `choose` gets the peer and each loop's number of connections, and returns
    /// an index, which is taken modulo the number of loops. It runs on whichever loop has accepted the connection.
    pub fn custom(choose: impl Fn(&Address, &[usize]) -> usize + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(choose)))
    }

    /// `turn` counts the connections that have been assigned.
    pub(super) fn choose(&self, peer: &Address, group: &Group, turn: usize) -> usize {
        let loads = group.loads();
        let loops = loads.len();
        self.0.as_ref().map_or(turn, |choose| choose(peer, &loads.collect::<Vec<_>>())) % loops
    }
}

impl fmt::Debug for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Assignment").finish_non_exhaustive()
    }
}
