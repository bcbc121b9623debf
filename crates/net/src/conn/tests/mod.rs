//! Drives the whole state machine through random histories, with no socket or clock.
//!
//! `reactor` uses a `Connection` as the real reactor does, and asserts the invariants as it goes.
//! `actions` is what handlers, other threads and the peer do to it.

mod actions;
mod reactor;

use std::collections::HashSet;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use super::{Connection, Pause, Role};
use crate::CloseKind;
use reactor::Model;

const SEEDS: u64 = 5000;

#[test]
fn the_invariants_hold_in_every_history() {
    let mut endings = HashSet::new();
    for seed in 0..SEEDS {
        let mut model = Model::new(seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for _ in 0..model.rng.u32(..150) {
                model.step();
            }
            model.finish()
        }));
        let Ok(kind) = outcome else { panic!("seed {seed} failed after {:?}", model.history) };
        endings.insert(kind);
    }

    // Histories that all ended early, or in one way, would show little.
    use CloseKind::*;
    let by_choice = [PeerClosed, Closed, Shutdown, Aborted, Reset, Tls, Truncated, ConnectFailed];
    let by_limit = [Idle, LingerExpired, HandshakeTimeout, WriteStalled, HoldExpired];
    for kind in by_choice.into_iter().chain(by_limit).chain([OutputLimit, InputLimit]) {
        assert!(endings.contains(&kind), "no history ended with {kind:?}");
    }
}

#[test]
fn a_reset_ends_a_handshake_that_a_hand_over_waits_for() {
    let mut conn = Connection::new(Role::Accepted, Default::default(), Instant::now());
    conn.established();
    conn.start_handshake(Duration::from_secs(10));
    conn.pause(Pause::HAND_OVER);
    conn.socket_failed(ErrorKind::ConnectionReset.into());
    conn.input_ended(false);
    assert!(!conn.advance() && conn.is_closed());
    assert_eq!(conn.reason().unwrap().kind(), CloseKind::Reset);
}
