//! A client that a limit turns away can read why, in its own listener's protocol.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use handbell::http::Http;
use handbell::peers::PeerLimits;
use handbell::{Acceptor, Backend, ServerBuilder, Stats, WhenFull};
use suite::{MIB, on_every_backend, wait_until};

use crate::rig::*;
use suite::rig::*;

on_every_setup!(
    each_listener_refuses_in_its_own_protocol,
    a_refusal_survives_a_large_upload,
    a_refusal_comes_behind_a_proxy_header,
);
on_every_backend!(
    a_silent_client_gets_its_turn_and_then_the_message,
    a_message_that_is_an_http_response_is_kept,
    a_flood_of_refusals_holds_few_descriptors_and_delays_no_shutdown,
);

const REQUEST: &str = "GET / HTTP/1.1\r\nHost: here\r\n\r\n";
const FULL: &str = "* the room is full\n";

fn one_client(server: ServerBuilder) -> ServerBuilder {
    server.max_connections(1, WhenFull::Refuse(FULL.into()))
}

fn one_for_each_peer(server: ServerBuilder) -> ServerBuilder {
    let server = server.max_connections(9, WhenFull::Refuse(FULL.into()));
    server.peer_limits(PeerLimits::new().max_connections(1))
}

/// An echo server, and the address on which it also serves HTTP.
fn with_web(setup: Setup, acceptor: fn() -> Acceptor, limit: impl Configure) -> (Edge, SocketAddr) {
    let edge = Edge::echo(setup, acceptor(), move |server| {
        limit(server.threads(1)).listen_with_state(
            setup.acceptor(acceptor()),
            |_, _| 0,
            |_, _| Http::stateful(|_, reply, _: &mut u8| reply.text("served")),
        )
    });
    let web = edge.server.local_addrs()[1].as_inet().unwrap();
    (edge, web)
}

#[track_caller]
fn expect_503(client: Client) {
    let reply = io::read_to_string(client).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").expect(&reply);
    assert!(head.starts_with("HTTP/1.1 503 ") && head.contains("Connection: close"), "{head}");
    assert!(head.contains(&format!("Content-Length: {}\r\n", body.len())), "{reply}");
}

fn each_listener_refuses_in_its_own_protocol(setup: Setup) {
    for limit in [one_client, one_for_each_peer] {
        let (edge, web) = with_web(setup, plain, limit);
        let (mut member, _) = edge.open(b"");
        let browser = Client::new(suite::connect(web), setup.1);
        browser.send(REQUEST);
        expect_503(browser);
        Client::new(suite::connect(edge.address()), setup.1).expect_last(FULL);
        member.ping();
        assert_eq!([Stats::refused, Stats::accepted].map(|figure| edge.total(figure)), [2, 1]);
        edge.wait_for_open(1);
    }
}

fn a_refusal_survives_a_large_upload(setup: Setup) {
    let (edge, web) = with_web(setup, plain, one_client);
    let _member = edge.open(b"");
    let browser = Client::new(suite::connect(web), setup.1);
    browser.send(format!("POST / HTTP/1.1\r\nHost: here\r\nContent-Length: {}\r\n\r\n", 8 * MIB));
    browser.send(vec![0; 8 * MIB]);
    expect_503(browser);
}

fn a_refusal_comes_behind_a_proxy_header(setup: Setup) {
    for limit in [one_client, one_for_each_peer] {
        let (edge, web) = with_web(setup, proxied, limit);
        let _member = edge.open(&v1(CLIENT));
        let browser = Client::new(connect_with(web, &v1(CLIENT)), setup.1);
        browser.send(REQUEST);
        expect_503(browser);
        assert_eq!(edge.total(Stats::refused), 1);
    }
}

/// Some HTTP clients take bytes that come before their request for an error.
fn a_silent_client_gets_its_turn_and_then_the_message(backend: Backend) {
    let (edge, web) = with_web(Setup::plain(backend), plain, one_client);
    let (_member, start) = (edge.open(b""), Instant::now());
    expect_503(Client::new(suite::connect(web), Transport::Plain));
    assert!(start.elapsed() >= Duration::from_millis(250));
}

fn a_message_that_is_an_http_response_is_kept(backend: Backend) {
    const OWN: &str = "HTTP/1.1 503 Busy\r\nRetry-After: 9\r\nContent-Length: 0\r\n\r\n";
    let (edge, web) = with_web(Setup::plain(backend), plain, |server: ServerBuilder| {
        server.max_connections(1, WhenFull::Refuse(OWN.into()))
    });
    let _member = edge.open(b"");
    Client::new(connect_with(web, REQUEST.as_bytes()), Transport::Plain).expect_last(OWN);
}

fn a_flood_of_refusals_holds_few_descriptors_and_delays_no_shutdown(backend: Backend) {
    let (edge, web) = with_web(Setup::plain(backend), plain, one_client);
    let member = edge.open(b"");
    let flood: Vec<_> = (0..80).map(|_| suite::connect(web)).collect();
    wait_until("all are refused", || edge.total(Stats::refused) == 80);
    assert!(edge.total(Stats::open) <= 1 + 64);
    for mut stream in &flood {
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        assert_eq!(&start, b"HTTP/1.1 503");
    }
    drop(member);
    edge.server.shutdown(Duration::MAX);
    next(&edge.stopped);
}
