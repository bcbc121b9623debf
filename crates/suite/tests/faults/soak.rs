//! A bounded mix of good and bad peers on several loops. `SOAK_ROUNDS` makes it longer.

use std::net::SocketAddr;
use std::{env, fs, thread};

use suite::{MIB, Process, pattern, wait_until};

use suite::rig::*;

on_every_setup!(descriptors_and_memory_end_where_they_began, the_same_holds_for_async_connections);

fn start_echo(setup: Setup, style: &[&str]) -> (Process, SocketAddr) {
    let (backend, file) = (setup.0.to_string(), tempfile::NamedTempFile::new().unwrap());
    let (mut flags, path) =
        (vec!["--threads", "3", "--backend", &backend], file.path().to_str().unwrap());
    if let Some(pem) = setup.pem() {
        fs::write(path, pem).unwrap();
        flags.extend(["--tls-cert", path, "--tls-key", path]);
    }
    Process::serve("echo", &[&flags, style].concat())
}

/// One client's life. Every byte that it gets back is checked.
fn visit(mut client: Client, source: &[u8], random: &mut fastrand::Rng) {
    let len =
        if random.u8(..8) == 0 { random.usize(MIB..6 * MIB) } else { random.usize(1..50_000) };
    let bytes = &source[random.usize(..MIB)..][..len];
    let (stalls, resets) = (random.u8(..4) == 0, random.u8(..4) == 0);
    let writer = client.clone();
    thread::scope(|scope| {
        scope.spawn(move || {
            if writer.try_send(bytes).is_ok() && !resets {
                writer.half_close();
            }
        });
        if stalls {
            thread::sleep(10 * MILLISECOND);
        }
        if resets {
            client.expect(&bytes[..len / 2]);
            // This frees the writer, and then the last of the two to go resets.
            let _ = client.tcp.shutdown(std::net::Shutdown::Write);
            client.reset();
        } else {
            client.expect_last(bytes);
        }
    });
}

fn descriptors_and_memory_end_where_they_began(setup: Setup) {
    soak(setup, &[]);
}

fn the_same_holds_for_async_connections(setup: Setup) {
    soak(setup, &["--async"]);
}

fn soak(setup: Setup, style: &[&str]) {
    suite::needs!(Proc);
    let rounds = env::var("SOAK_ROUNDS").map_or(25, |rounds| rounds.parse().unwrap());
    let ((server, address), source) = (start_echo(setup, style), pattern(11, 7 * MIB));
    let before = server.usage();
    let crowd = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..rounds).for_each(|_| {
            visit(Client::new(suite::connect(address), setup.1), &source, &mut random)
        });
    };
    thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || crowd(seed)))));
    wait_until("every descriptor is back", || server.usage().descriptors == before.descriptors);
    let after = server.usage();
    println!("from {before:?} to {after:?}");
    // What stays is the loops' pools, and the pages of code and arena that have now been touched.
    assert!(after.resident < before.resident + 8 * MIB);
    assert!(!server.stderr().contains("panicked"));
}
