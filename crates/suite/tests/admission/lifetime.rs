//! Headers, counts and rates through a hand-over, a move, a restart, a shutdown and the budget.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use handbell::peers::{PeerLimits, Rate};
use handbell::prelude::*;
use handbell::proxy_protocol::ProxyProtocol;
use handbell::{Acceptor, Backend, ServerBuilder, Stats};
use suite::{MIB, PATIENCE, on_every_backend, pattern, wait_until};

use crate::rig::*;
use suite::rig::*;

on_every_setup!(
    the_address_the_count_and_the_rates_survive_hand_overs_and_moves,
    a_shutdown_does_not_wait_long_for_a_header,
    a_shutdown_writes_throttled_output_until_its_deadline,
    the_budget_counts_output_that_waits_for_a_rate,
);
on_every_backend!(
    the_address_the_count_and_the_rate_survive_restarts,
    a_header_that_comes_in_a_shutdowns_grace_is_served,
);

const NEVER: Duration = Duration::from_secs(600);

/// 200 kB each second, so that [`expect_slow_echo`] takes [`A_WHILE`] after the burst.
fn rate() -> Rate {
    Rate::per_second(200_000).burst(2000)
}

#[track_caller]
fn expect_slow_echo(client: &mut Client) {
    let (start, bytes) = (Instant::now(), pattern(1, 22_000));
    client.send(&bytes);
    client.expect(&bytes);
    assert!(start.elapsed() >= A_WHILE, "it took only {:?}", start.elapsed());
}

/// Echoes. After each message it passes the connection on: to a new handler, or the next of `loops`.
struct Wanderer {
    loops: Vec<handbell::LoopHandle>,
    step: usize,
    opened: mpsc::Sender<Opened>,
}

impl Handler for Wanderer {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.opened.send(Opened::of(conn)).map_err(|_| io::Error::other("the test is over"))
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        conn.send(input.take_all());
        let next =
            Self { loops: self.loops.clone(), step: self.step + 1, opened: self.opened.clone() };
        match self.loops.get(self.step % 3) {
            Some(target) => conn.move_to(target, move |_| next)?,
            None => conn.hand_over(next),
        }
        Ok(())
    }
}

fn the_address_the_count_and_the_rates_survive_hand_overs_and_moves(setup: Setup) {
    let one = || PeerLimits::new().max_connections(1);
    for limits in [one().read_rate(rate()), one().write_rate(rate())] {
        let outside = [(); 2].map(|()| loop_thread(setup.0));
        let (loops, (opened, seen)) =
            (Vec::from_iter(outside.iter().map(|it| it.handle())), mpsc::channel());
        let edge = Edge::scripted(
            setup,
            proxied(),
            |it| it.peer_limits(limits),
            move |on, conn| {
                if let On::Open = on {
                    conn.hand_over(Wanderer {
                        loops: loops.clone(),
                        step: 0,
                        opened: opened.clone(),
                    });
                }
                Ok(())
            },
        );
        let (mut client, _) = edge.open(&v2(b"\xEA\0\x01x"));
        (0..3).for_each(|_| client.ping());
        expect_slow_echo(&mut client);
        for opened in (0..4).map(|_| next(&seen)).chain(seen.try_iter()) {
            assert_eq!((&*opened.peer, opened.header.unwrap().tlvs().count()), (CLIENT, 1));
        }
        expect_refusal(connect_with(edge.address(), &v1(CLIENT)));

        client.reset();
        wait_until("the peer has room again", || {
            drop(connect_with(edge.address(), &v1(CLIENT)));
            edge.total(Stats::accepted) > 1
        });
    }
}

fn the_address_the_count_and_the_rate_survive_restarts(backend: Backend) {
    let dir = tempfile::tempdir().unwrap();
    let start = |address: &str, most| {
        let path = dir.path().join("restart");
        let limits = PeerLimits::new().max_connections(most).read_rate(rate());
        let acceptor = Acceptor::new(address).proxy_protocol(ProxyProtocol::new());
        let configure = move |it: ServerBuilder| it.threads(2).peer_limits(limits).restart(path);
        Edge::movable(Setup::plain(backend), acceptor, configure)
    };
    let mut edge = start("127.0.0.1:0", 2);
    let mut clients = [(); 2].map(|()| edge.open(&v2(b"\xEA\0\x01x")).0);
    // The second successor has a lower limit, and keeps those that were let in.
    for most in [2, 1] {
        let in_flight = pattern(2, 30_000);
        clients[0].send(&in_flight);
        let successor = start(&edge.address().to_string(), most);
        next(&edge.stopped);
        edge = successor;
        for opened in [(); 2].map(|()| next(&edge.opened)) {
            let header = opened.header.unwrap();
            assert_eq!((&*opened.peer, opened.is_restored), (CLIENT, true));
            assert_eq!(header.destination().unwrap().to_string(), DESTINATION);
            assert_eq!(Vec::from_iter(header.tlvs()), [(0xEA, &b"x"[..])]);
            assert!(
                clients.iter().any(|it| it.tcp.local_addr().ok() == header.socket_peer().as_inet())
            );
        }
        expect_refusal(connect_with(edge.address(), &v1(CLIENT)));
        clients[0].expect(&in_flight);
        expect_slow_echo(&mut clients[1]);
    }
    drop(clients);
    edge.wait_for_open(0);
    edge.open(&v1(CLIENT)).0.ping();
}

fn a_shutdown_does_not_wait_long_for_a_header(setup: Setup) {
    for deadline in [Duration::ZERO, NEVER] {
        let acceptor = plain().proxy_protocol(ProxyProtocol::new().timeout(NEVER));
        let edge = Edge::echo(setup, acceptor, |server| server.threads(1));
        let streams = [&b""[..], b"PROXY "].map(|wire| connect_with(edge.address(), wire));
        edge.wait_for_open(2);
        edge.server.shutdown(deadline);
        next(&edge.stopped);
        streams.into_iter().for_each(expect_refusal);
        assert_eq!((edge.total(Stats::refused), edge.made.try_iter().count()), (2, 0));
    }
}

fn a_header_that_comes_in_a_shutdowns_grace_is_served(backend: Backend) {
    let edge = Edge::echo(Setup::plain(backend), proxied(), |server| server.threads(1));
    let mut client = Client::new(suite::connect(edge.address()), Transport::Plain);
    edge.wait_for_open(1);
    let held = hold(&edge.thread.handle());
    edge.server.shutdown(NEVER);
    client.send([&v1(CLIENT)[..], b"last"].concat());
    drop(held);
    client.expect_last("last");
    next(&edge.stopped);
}

/// A server that sends each connection so many bytes, at [`rate`].
fn slow_sender(setup: Setup, len: usize, budget: usize) -> Edge {
    let limits = PeerLimits::new().write_rate(rate());
    let configure = move |server: ServerBuilder| server.peer_limits(limits).buffer_budget(budget);
    Edge::scripted(setup, plain(), configure, move |on, conn| {
        if let On::Open = on {
            conn.send(pattern(1, len));
        }
        echo(on, conn)
    })
}

fn a_shutdown_writes_throttled_output_until_its_deadline(setup: Setup) {
    let edge = slow_sender(setup, 30_000, 64 * MIB);
    let (mut client, _) = edge.open(&[]);
    client.send("ping");
    edge.server.shutdown(PATIENCE);
    client.expect_last([&pattern(1, 30_000)[..], b"ping"].concat());

    let edge = slow_sender(setup, 20 * MIB, 64 * MIB);
    let (mut client, _) = edge.open(&[]);
    edge.server.shutdown(A_WHILE);
    client.expect_reset();
    assert_eq!(next(&edge.closed).kind(), CloseKind::Shutdown);
}

fn the_budget_counts_output_that_waits_for_a_rate(setup: Setup) {
    let edge = slow_sender(setup, MIB, MIB / 2);
    let _client = edge.open(&[]);
    assert_eq!(next(&edge.closed).kind(), CloseKind::BufferBudget);
    wait_until("nothing is charged", || edge.server.buffered_bytes() == 0);
}
