//! The keys that seal session tickets. rustls's own cannot be exported, and ours must move in a restart.

use std::fmt;
use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::rand;
use rustls::server::ProducesTickets;
use zeroize::Zeroizing;

/// The largest session that gets a ticket. A session includes the client's chain, and its ticket must
/// fit in a later ClientHello.
const MAX_SESSION: usize = 16 << 10;

/// A key that seals tickets. It is on the heap, so that moving it leaves no copy behind.
pub(super) type TicketKey = Box<Zeroizing<[u8; 32]>>;

/// `None` if the system has no randomness to give.
pub(super) fn new_key() -> Option<TicketKey> {
    let mut key = TicketKey::default();
    rand::fill(&mut **key).ok().map(|()| key)
}

/// A ticket is a random nonce, and then the session under AES-256-GCM. With random nonces, two
/// processes can use one key at the same time.
pub(super) struct Ticketer {
    current: LessSafeKey,
    previous: Option<LessSafeKey>,
    lifetime: Duration,
}

impl Ticketer {
    pub fn new(current: &TicketKey, previous: Option<&TicketKey>, lifetime: Duration) -> Self {
        let expand = |key: &TicketKey| {
            LessSafeKey::new(
                UnboundKey::new(&AES_256_GCM, &***key).expect("it has the cipher's length"),
            )
        };
        Self { current: expand(current), previous: previous.map(expand), lifetime }
    }
}

impl ProducesTickets for Ticketer {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        self.lifetime.as_secs() as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        if session.len() > MAX_SESSION {
            return None;
        }
        let mut nonce = [0; NONCE_LEN];
        rand::fill(&mut nonce).ok()?;
        let mut ticket = [&nonce, session].concat();
        let sealed = &mut ticket[NONCE_LEN..];
        let tag = self
            .current
            .seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), sealed)
            .ok()?;
        ticket.extend_from_slice(tag.as_ref());
        Some(ticket)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = ticket.split_first_chunk()?;
        [&self.current].into_iter().chain(&self.previous).find_map(|key| {
            let mut session = sealed.to_vec();
            let len = key
                .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut session)
                .ok()?
                .len();
            session.truncate(len);
            Some(session)
        })
    }
}

impl fmt::Debug for Ticketer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticketer").field("lifetime", &self.lifetime).finish_non_exhaustive()
    }
}
