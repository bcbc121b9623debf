//! The client counts what a server really answered, and fails on a server that answers wrongly or hangs up.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use load::{Client, Core, Pace, Protocol, Target, Traffic};

const BYTES: usize = 64;
const CONNECTIONS: usize = 5;
const LENGTH: Duration = Duration::from_millis(50);

/// A client on two threads, and the count of messages read by its echo server. That hangs up when `edit` says no.
fn client_of(edit: fn(&mut [u8]) -> bool) -> (Client, Arc<AtomicU64>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let target = Target { address: listener.local_addr().unwrap(), trust: None };
    let traffic = Traffic::Exchange {
        protocol: Protocol::Echo { bytes: BYTES },
        connections: CONNECTIONS,
        depth: 2,
        idle: 0,
    };
    let client = Client::open(&target, traffic, &[Core::allowed().unwrap()[0]; 2]).unwrap();
    let count = Arc::new(AtomicU64::new(0));
    for stream in listener.incoming().take(CONNECTIONS) {
        let (mut stream, count) = (stream.unwrap(), count.clone());
        stream.set_nodelay(true).unwrap();
        thread::spawn(move || {
            let mut message = [0; BYTES];
            while stream.read_exact(&mut message).is_ok() && edit(&mut message) {
                count.fetch_add(1, Ordering::SeqCst);
                let _ = stream.write_all(&message);
            }
        });
    }
    (client, count)
}

#[test]
fn the_tally_equals_the_servers_own_count() {
    let (mut client, count) = client_of(|_| true);
    for pace in [Pace::FlatOut, Pace::PerSecond(1000.0)] {
        assert_eq!(client.round(LENGTH, pace).unwrap().messages, count.swap(0, Ordering::SeqCst));
    }
}

#[test]
fn one_wrong_bit_fails_the_round() {
    let (mut client, _) = client_of(|message| {
        message[20] ^= 1;
        true
    });
    let error = client.round(LENGTH, Pace::FlatOut).err().unwrap();
    assert!(error.to_string().starts_with("wrong reply"), "{error}");
}

#[test]
fn a_hang_up_fails_the_round() {
    let (mut client, _) = client_of(|_| false);
    assert!(client.round(LENGTH, Pace::FlatOut).is_err());
}
