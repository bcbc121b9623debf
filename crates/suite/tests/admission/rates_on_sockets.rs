//! The rates of each peer, on real loops. Only lower bounds on time are asserted.

use std::fs::File;
use std::thread;
use std::time::Instant;

use handbell::peers::{PeerLimits, Rate, Throttle};
use handbell::{Backend, Stats};
use suite::{on_every_backend, pattern};

use crate::rig::*;
use suite::rig::*;

on_every_setup!(
    a_peers_connections_share_its_rate_across_loops_without_spinning,
    a_file_is_written_at_the_rate,
    a_handler_cannot_lift_its_peers_rate,
);
on_every_backend!(
    reconnecting_does_not_refill_a_rate,
    one_peers_debt_does_not_hold_back_another,
    a_throttled_handshake_does_not_time_out,
);

fn both_ways(rate: Rate) -> [PeerLimits; 2] {
    [PeerLimits::new().read_rate(rate), PeerLimits::new().write_rate(rate)]
}

fn a_peers_connections_share_its_rate_across_loops_without_spinning(setup: Setup) {
    for limits in both_ways(Rate::per_second(400_000)) {
        let edge = Edge::echo(setup, proxied(), |server| server.threads(2).peer_limits(limits));
        let (start, bytes) = (Instant::now(), pattern(1, 40_000));
        let clients = [(); 4].map(|()| edge.open(&v1(CLIENT)).0);
        thread::scope(|scope| {
            for mut client in clients {
                let bytes = &bytes;
                scope.spawn(move || {
                    client.send(bytes);
                    client.half_close();
                    client.expect_last(bytes);
                });
            }
        });
        assert!(start.elapsed() >= 3 * A_WHILE, "it took only {:?}", start.elapsed());
        let turns = edge.total(Stats::turns);
        assert!(turns < 600, "the loops took {turns} turns");
    }
}

fn a_file_is_written_at_the_rate(setup: Setup) {
    let (file, bytes) = (tempfile::NamedTempFile::new().unwrap(), pattern(1, 300_000));
    std::fs::write(&file, &bytes).unwrap();
    let (path, [_, limits]) = (file.path().to_owned(), both_ways(Rate::per_second(1_000_000)));
    let edge = Edge::scripted(
        setup,
        plain(),
        |it| it.peer_limits(limits),
        move |on, conn| {
            if let On::Open = on {
                conn.send_file(File::open(&path)?, 0..300_000);
                conn.close();
            }
            Ok(())
        },
    );
    let start = Instant::now();
    edge.open(&[]).0.expect_last(bytes);
    assert!(start.elapsed() >= 2 * A_WHILE, "it took only {:?}", start.elapsed());
}

fn a_handler_cannot_lift_its_peers_rate(setup: Setup) {
    for limits in both_ways(Rate::per_second(100_000)) {
        let edge = Edge::scripted(
            setup,
            plain(),
            |it| it.peer_limits(limits),
            |on, conn| {
                if let On::Open = on {
                    conn.throttle_reads(Throttle::new(Rate::per_second(u64::MAX)));
                    conn.throttle_writes(None);
                }
                echo(on, conn)
            },
        );
        let (start, (mut client, _)) = (Instant::now(), edge.open(&[]));
        client.send([1; 20_000]);
        client.expect([1; 20_000]);
        assert!(start.elapsed() >= A_WHILE, "it took only {:?}", start.elapsed());
    }
}

fn reconnecting_does_not_refill_a_rate(backend: Backend) {
    for limits in both_ways(Rate::per_second(50_000)) {
        let edge = Edge::echo(Setup::plain(backend), proxied(), |it| it.peer_limits(limits));
        let start = Instant::now();
        for port in 1..=5 {
            // Each body is one burst, and arrives in the same segment as its header.
            let wire = [v1(&format!("192.0.2.1:{port}")), vec![1; 5000]].concat();
            edge.open(&wire).0.expect([1; 5000]);
            edge.wait_for_open(0);
        }
        assert!(start.elapsed() >= 4 * A_WHILE, "it took only {:?}", start.elapsed());
    }
}

fn one_peers_debt_does_not_hold_back_another(backend: Backend) {
    suite::needs!(LoopbackAddresses);
    for limits in both_ways(Rate::per_second(1).burst(1000)) {
        let edge = Edge::echo(Setup::plain(backend), plain(), |it| it.peer_limits(limits));
        let (mut greedy, _) = edge.open_from(2);
        greedy.send([1; 9000]);
        greedy.expect([1; 1000]);
        let (mut other, _) = edge.open_from(3);
        other.send([2; 1000]);
        other.expect([2; 1000]);
        assert_sleeps(&edge.thread.handle());
        assert!(edge.total(Stats::bytes_sent) < 2100);
    }
}

fn a_throttled_handshake_does_not_time_out(backend: Backend) {
    let timeout = 5 * A_WHILE;
    let ([reads, _], [_, writes]) =
        (both_ways(Rate::per_second(300)), both_ways(Rate::per_second(600)));
    let shake_hands = |limits| {
        let acceptor = proxied().tls(&server_tls().clone().handshake_timeout(timeout));
        let edge = Edge::echo(Setup::plain(backend), acceptor, |it| it.peer_limits(limits));
        let start = Instant::now();
        let _client = Client::new(connect_with(edge.address(), &v1(CLIENT)), Transport::Tls);
        assert_eq!(next(&edge.opened).peer, CLIENT);
        assert!(start.elapsed() > timeout, "it took only {:?}", start.elapsed());
    };
    std::thread::scope(|scope| {
        scope.spawn(|| shake_hands(reads));
        shake_hands(writes);
    });
}
