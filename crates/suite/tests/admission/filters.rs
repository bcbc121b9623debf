//! A filter and a limit for each peer turn connections away before they have a handler.

use std::io::Read;
use std::os::unix::net::UnixStream;

use handbell::peers::PeerLimits;
use handbell::{Acceptor, Backend, Stats, WhenFull};
use suite::{PATIENCE, on_every_backend};

use crate::rig::*;
use suite::rig::*;

on_every_setup!(
    a_filter_refuses_before_any_handler_or_handshake,
    a_peers_limit_counts_across_loops,
    a_refusal_gives_its_place_to_one_that_waits,
);
on_every_backend!(
    a_filter_that_panics_refuses,
    an_ipv6_peer_is_its_network,
    a_peer_at_its_limit_gets_the_message_for_a_full_server,
    unix_clients_are_one_peer,
);

fn at_most(connections: usize) -> PeerLimits {
    PeerLimits::new().max_connections(connections)
}

fn a_filter_refuses_before_any_handler_or_handshake(setup: Setup) {
    suite::needs!(LoopbackAddresses);
    let edge = Edge::echo(setup, plain(), |server| {
        server.threads(1).admit(|peer| !peer.to_string().starts_with("127.0.0.2:"))
    });
    expect_refusal(connect_from(2, edge.address()));
    assert_eq!([Stats::refused, Stats::accepted].map(|figure| edge.total(figure)), [1, 0]);
    assert_eq!(edge.made.try_iter().count(), 0);
    edge.open_from(3).0.ping();
}

fn a_filter_that_panics_refuses(backend: Backend) {
    let edge = Edge::echo(Setup::plain(backend), proxied(), |server| {
        server.admit(|peer| {
            peer.to_string() == CLIENT || std::panic::resume_unwind(Box::new("planned"))
        })
    });
    expect_refusal(connect_with(edge.address(), &v1(OTHER_CLIENT)));
    edge.open(&v1(CLIENT)).0.ping();
    assert_eq!([Stats::refused, Stats::panics].map(|figure| edge.total(figure)), [1, 1]);
}

fn a_peers_limit_counts_across_loops(setup: Setup) {
    suite::needs!(ReusePort, LoopbackAddresses);
    for reuse_port in [false, true] {
        let acceptor = plain().reuse_port(reuse_port);
        let edge = Edge::echo(setup, acceptor, |server| server.threads(3).peer_limits(at_most(3)));
        let mut clients = Vec::from_iter((0..3).map(|_| edge.open_from(2).0));
        (0..6).for_each(|_| expect_refusal(connect_from(2, edge.address())));
        assert_eq!((edge.total(Stats::refused), edge.made.try_iter().count()), (6, 3));
        edge.open_from(3).0.ping();

        clients.pop().unwrap().reset();
        edge.wait_for_open(2);
        clients.push(edge.open_from(2).0);
        expect_refusal(connect_from(2, edge.address()));
        clients.iter_mut().for_each(Client::ping);
    }
}

fn an_ipv6_peer_is_its_network(backend: Backend) {
    for (limits, same, other) in [
        (at_most(1), "[2001:db8::ffff:0:0:2]:2", "[2001:db8:0:1::1]:1"),
        (at_most(1).ipv6_prefix(48), "[2001:db8:0:1::1]:1", "[2001:db8:1::1]:1"),
        (at_most(1).ipv6_prefix(128), "[2001:db8::1]:2", "[2001:db8::2]:1"),
    ] {
        let edge = Edge::echo(Setup::plain(backend), proxied(), |it| it.peer_limits(limits));
        let _first = edge.open(&v1("[2001:db8::1]:1"));
        expect_refusal(connect_with(edge.address(), &v1(same)));
        edge.open(&v1(other)).0.ping();

        // Mapped addresses share a /64, but each is the IPv4 peer that it stands for.
        let _mapped = edge.open(&v1("[::ffff:192.0.2.1]:1"));
        expect_refusal(connect_with(edge.address(), &v1(CLIENT)));
        edge.open(&v1("[::ffff:192.0.2.2]:1")).0.ping();
    }
}

fn a_peer_at_its_limit_gets_the_message_for_a_full_server(backend: Backend) {
    let edge = Edge::echo(Setup::plain(backend), proxied(), |server| {
        server.max_connections(9, WhenFull::Refuse("full\n".into())).peer_limits(at_most(1))
    });
    let _first = edge.open(&v1(CLIENT));
    let second = connect_with(edge.address(), &[&v1(CLIENT)[..], b"a request"].concat());
    Client::new(second, Transport::Plain).expect_last("full\n");
}

fn unix_clients_are_one_peer(backend: Backend) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("socket");
    let acceptor = Acceptor::new(format!("unix:{}", path.display()));
    let edge = Edge::echo(Setup::plain(backend), acceptor, |it| it.peer_limits(at_most(1)));
    let [_first, mut second] = [(); 2].map(|()| UnixStream::connect(&path).unwrap());
    second.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(second.read(&mut [0]).unwrap(), 0);
    assert_eq!((edge.total(Stats::refused), edge.made.try_iter().count()), (1, 1));
}

fn a_refusal_gives_its_place_to_one_that_waits(setup: Setup) {
    let acceptor = plain()
        .proxy_protocol(handbell::proxy_protocol::ProxyProtocol::new().timeout(10 * PATIENCE));
    let edge = Edge::echo(setup, acceptor, |server| {
        let server = server.threads(1).max_connections(2, WhenFull::Wait);
        server.peer_limits(at_most(1)).admit(|peer| peer.to_string() != "192.0.2.9:1")
    });
    let _first = edge.open(&v1(CLIENT));
    let silent = suite::connect(edge.address());
    edge.wait_for_open(2);
    let unwanted =
        [v1(CLIENT), v1("192.0.2.9:1"), b"?".into()].map(|it| connect_with(edge.address(), &it));
    let last = connect_with(edge.address(), &v1(OTHER_CLIENT));
    assert_sleeps(&edge.thread.handle());
    assert_eq!(edge.total(Stats::refused), 0, "one that owes its header has a place");

    drop(silent);
    unwanted.into_iter().for_each(expect_refusal);
    Client::new(last, setup.1).ping();
    assert_eq!(edge.total(Stats::refused), 4);
}
