//! An acceptor reads a PROXY header from those that it trusts, and a connector sends one.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::Instant;

use handbell::prelude::*;
use handbell::proxy_protocol::{ProxyProtocol, ProxyVersion};
use handbell::{Acceptor, Address, Assignment, Backend, Stats};
use suite::{PATIENCE, on_every_backend, pattern, wait_until};

use crate::rig::*;
use suite::rig::*;

on_every_setup!(
    everyone_is_told_of_the_real_client,
    a_connector_sends_its_header_first,
    a_header_has_a_deadline_that_dripping_does_not_put_off,
    each_loop_with_its_own_socket_reads_headers,
);
on_every_backend!(
    any_cut_gives_the_same_client_and_keeps_what_follows,
    a_long_stream_and_its_end_may_come_with_the_header,
    a_header_that_names_nobody_keeps_the_sockets_address,
    a_missing_or_bad_header_is_refused_at_once,
    the_size_limit_is_exact,
    only_trusted_senders_are_heard,
    a_unix_socket_is_trusted_only_by_default,
    an_acceptor_without_the_setting_takes_a_header_for_data,
);

fn everyone_is_told_of_the_real_client(setup: Setup) {
    let (tell, told) = mpsc::channel();
    let edge = Edge::echo(setup, proxied(), move |server| {
        let also_tell = tell.clone();
        let assignment = Assignment::custom(move |peer, _| {
            also_tell.send(peer.to_string()).unwrap();
            1
        });
        server.threads(2).assignment(assignment).admit(move |it| tell.send(it.to_string()).is_ok())
    });
    let tlvs = b"\x02\0\x09localhost\xEA\0\x01x";
    for (header, peer, destination, count) in [
        (v1(CLIENT), CLIENT, DESTINATION, 0),
        (v1("[2001:db8::1]:5"), "[2001:db8::1]:5", "[2001:db8::ffff]:443", 0),
        (v1("[::ffff:192.0.2.1]:4000"), CLIENT, "[2001:db8::ffff]:443", 0),
        (v2(tlvs), CLIENT, DESTINATION, 2),
    ] {
        let (mut client, opened) = edge.open(&header);
        client.ping();
        let (made_for, had_header) = next(&edge.made);
        assert_eq!([next(&told), next(&told), made_for.to_string(), opened.peer], [peer; 4]);
        assert!(had_header);
        let header = opened.header.unwrap();
        assert_eq!(header.socket_peer().as_inet(), client.tcp.local_addr().ok());
        assert_eq!(header.destination().unwrap().to_string(), destination);
        let all = [(0x02, &b"localhost"[..]), (0xEA, b"x")];
        assert_eq!(Vec::from_iter(header.tlvs()), all[..count]);
    }
    edge.wait_for_open(0);
    let closes = edge.total(|stats| stats.closes().map(|(_, count)| count).sum());
    assert_eq!((edge.total(Stats::accepted), closes, edge.total(Stats::refused)), (4, 4, 0));
}

fn any_cut_gives_the_same_client_and_keeps_what_follows(backend: Backend) {
    let patient = plain().proxy_protocol(ProxyProtocol::new().timeout(PATIENCE));
    let edge = Edge::echo(Setup::plain(backend), patient, |server| server.threads(1));
    for header in [v1(CLIENT), v2(b"\x04\0\x02\0\0")] {
        let wire = [&header[..], b"PROXY\r\n"].concat();
        let halves = (1..wire.len()).map(|cut| vec![&wire[..cut], &wire[cut..]]);
        for pieces in halves.chain([wire.chunks(1).collect()]) {
            let mut client = Client::new(suite::connect(edge.address()), Transport::Plain);
            for piece in pieces {
                let before = edge.total(Stats::bytes_received);
                client.send(piece);
                edge.wait_for(Stats::bytes_received, before + piece.len() as u64);
            }
            client.expect("PROXY\r\n");
            assert_eq!(next(&edge.opened).peer, CLIENT);
        }
    }
    wait_until("nothing is charged", || edge.server.buffered_bytes() == 0);
}

fn a_long_stream_and_its_end_may_come_with_the_header(backend: Backend) {
    let edge = Edge::echo(Setup::plain(backend), proxied(), |server| server.threads(1));
    for body in [Vec::new(), pattern(1, 40_000)] {
        let held = hold(&edge.thread.handle());
        let stream = connect_with(edge.address(), &[&v2(&[])[..], &body].concat());
        stream.shutdown(Shutdown::Write).unwrap();
        drop(held);
        Client::new(stream, Transport::Plain).expect_last(&body);
        assert_eq!(next(&edge.closed).kind(), CloseKind::PeerClosed);
    }
}

fn a_header_that_names_nobody_keeps_the_sockets_address(backend: Backend) {
    let edge = Edge::echo(Setup::plain(backend), proxied(), |server| server);
    for header in [
        b"PROXY UNKNOWN\r\n".to_vec(),
        format!("PROXY UNKNOWN {}\r\n", "f".repeat(91)).into(),
        raw_v2(0x20, 0, &[]),
        raw_v2(0x20, 0x11, &[1; 12]),
        raw_v2(0x20, 0x11, &[]),
        raw_v2(0x20, 0xff, &[1; 3]),
        raw_v2(0x21, 0, &[1; 5]),
        raw_v2(0x21, 0x31, &[0; 216]),
    ] {
        let (mut client, opened) = edge.open(&header);
        assert_eq!(opened.peer, client.tcp.local_addr().unwrap().to_string());
        assert_eq!(opened.header.unwrap().destination(), None);
        client.ping();
    }
}

fn a_missing_or_bad_header_is_refused_at_once(backend: Backend) {
    let no_deadline = plain().proxy_protocol(ProxyProtocol::new().timeout(10 * PATIENCE));
    let edge = Edge::echo(Setup::plain(backend), no_deadline, |server| server.threads(1));
    let line = |rest: &str| format!("PROXY {rest}").into_bytes();
    let all = [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        b"\x16\x03\x01".to_vec(),
        b"proxy".to_vec(),
        line("\r\n"),
        line("TCP4 192.0.2.1 192.0.2.2 1 2\n"),
        line("TCP4 192.0.2.1 192.0.2.2 1\r\n"),
        line("TCP4 192.0.2.1 192.0.2.2 +1 2\r\n"),
        line("TCP4 192.0.2.1 192.0.2.2 1 02\r\n"),
        line("TCP4 192.0.2.01 192.0.2.2 1 2\r\n"),
        line("TCP6 192.0.2.1 192.0.2.2 1 2\r\n"),
        line("UNKNOWNS\r\n"),
        line(&format!("UNKNOWN {}\r\n", "f".repeat(92))),
        raw_v2(0x22, 0x11, &[1; 12]),
        raw_v2(0x21, 0x41, &[1; 12]),
        raw_v2(0x21, 0x11, &[1; 11]),
    ];
    all.iter().for_each(|wire| expect_refusal(connect_with(edge.address(), wire)));
    // These two leave before they have finished one.
    drop([&b""[..], b"PROXY TCP4 "].map(|wire| connect_with(edge.address(), wire)));
    edge.wait_for(Stats::refused, all.len() as u64 + 2);
    edge.wait_for_open(0);
    wait_until("nothing is charged", || edge.server.buffered_bytes() == 0);
    assert_eq!((edge.total(Stats::accepted), edge.made.try_iter().count()), (0, 0));
}

fn the_size_limit_is_exact(backend: Backend) {
    let padded = |len: usize| {
        v2(&[&[4], &((len - 31) as u16).to_be_bytes()[..], &vec![0; len - 31]].concat())
    };
    let settings = || ProxyProtocol::new().timeout(10 * PATIENCE);
    for (settings, fits, too_long) in [
        (settings(), padded(4096), padded(4097)[..16].to_vec()),
        (settings().max_header(usize::MAX), padded(65_551), vec![0]),
        (settings().max_header(15), b"PROXY UNKNOWN\r\n".to_vec(), v1(CLIENT)),
    ] {
        let edge = Edge::echo(Setup::plain(backend), plain().proxy_protocol(settings), |it| it);
        edge.open(&fits).0.ping();
        expect_refusal(connect_with(edge.address(), &too_long));
        edge.wait_for(Stats::refused, 1);
    }
}

fn a_header_has_a_deadline_that_dripping_does_not_put_off(setup: Setup) {
    let hasty = plain().proxy_protocol(ProxyProtocol::new().timeout(A_WHILE));
    let edge = Edge::echo(setup, hasty, |server| server);
    let start = Instant::now();
    expect_refusal(suite::connect(edge.address()));
    assert!(start.elapsed() >= A_WHILE);

    let (mut dripper, header) = (suite::connect(edge.address()), v2(&[0; 2000]));
    let cut_off = header.iter().any(|&byte| {
        std::thread::sleep(10 * MILLISECOND);
        dripper.write_all(&[byte]).is_err()
    });
    assert!(cut_off);
    edge.wait_for(Stats::refused, 2);
}

fn only_trusted_senders_are_heard(backend: Backend) {
    suite::needs!(LoopbackAddresses);
    let networks = ["127.0.0.2", "127.0.0.4/31"].map(|text| text.parse().unwrap());
    let settings = networks.into_iter().fold(ProxyProtocol::new(), ProxyProtocol::trust);
    let edge = Edge::echo(Setup::plain(backend), plain().proxy_protocol(settings), |it| it);
    for host in [1, 3, 6] {
        let mut stream = connect_from(host, edge.address());
        stream.write_all(&v1("127.0.0.2:1")).unwrap();
        expect_refusal(stream);
    }
    assert_eq!((edge.total(Stats::refused), edge.made.try_iter().count()), (3, 0));
    for host in [2, 4, 5] {
        let mut stream = connect_from(host, edge.address());
        stream.write_all(&v1(CLIENT)).unwrap();
        assert_eq!(next(&edge.opened).peer, CLIENT);
    }
}

fn a_unix_socket_is_trusted_only_by_default(backend: Backend) {
    let dir = tempfile::tempdir().unwrap();
    let connect = |name: &str, settings| {
        let path = dir.path().join(name);
        let acceptor = Acceptor::new(format!("unix:{}", path.display())).proxy_protocol(settings);
        let edge = Edge::echo(Setup::plain(backend), acceptor, |server| server);
        let stream = UnixStream::connect(path).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        (edge, stream)
    };
    let (edge, mut stream) = connect("default", ProxyProtocol::new());
    stream.write_all(&v2(&[])).unwrap();
    let opened = next(&edge.opened);
    assert_eq!((&*opened.peer, opened.header.unwrap().socket_peer().as_inet()), (CLIENT, None));

    let settings =
        ProxyProtocol::new().timeout(10 * PATIENCE).trust("127.0.0.0/8".parse().unwrap());
    let (edge, stream) = connect("narrow", settings);
    expect_refusal(stream);
    assert_eq!(edge.total(Stats::refused), 1);
}

fn an_acceptor_without_the_setting_takes_a_header_for_data(backend: Backend) {
    let edge = Edge::echo(Setup::plain(backend), plain(), |server| server);
    let (mut client, opened) = edge.open(&v1(CLIENT));
    client.expect(v1(CLIENT));
    assert!(opened.header.is_none() && opened.peer.starts_with("127.0.0.1:"));
}

fn each_loop_with_its_own_socket_reads_headers(setup: Setup) {
    suite::needs!(ReusePort);
    let edge = Edge::echo(setup, proxied().reuse_port(true), |server| server.threads(2));
    for port in 1..=16 {
        let peer = format!("192.0.2.1:{port}");
        let (mut client, opened) = edge.open(&v1(&peer));
        client.ping();
        assert_eq!(opened.peer, peer);
    }
}

fn a_connector_sends_its_header_first(setup: Setup) {
    let edge = Edge::echo(setup, proxied(), |server| server);
    let (source, destination) =
        (edge.server.local_addr().clone(), edge.server.local_addr().clone());
    let dialler = loop_thread(setup.0);
    let dial = |address, version, source: &Address| {
        let connector = setup.connector(address).send_proxy_header(version, source, &destination);
        let (tell, replies) = mpsc::channel();
        ask(&dialler.handle(), move |cx| {
            let handler = Script::new(move |on, _| {
                if let On::Message(input) = on {
                    input.take(5).into_iter().for_each(|reply| _ = tell.send(reply.to_vec()));
                }
                Ok(())
            });
            // This is queued before the connection is made, and must still come behind the header.
            let id = cx.connect(connector, handler);
            cx.connection(id).unwrap().send("early");
        });
        replies
    };
    for version in [ProxyVersion::V1, ProxyVersion::V2] {
        assert_eq!(next(&dial(edge.address(), version, &source)), b"early");
        assert_eq!(next(&edge.opened).peer, source.to_string());
    }

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    dial(listener.local_addr().unwrap(), ProxyVersion::V1, &source);
    let line = format!("PROXY TCP4 127.0.0.1 127.0.0.1 {0} {0}\r\n", edge.address().port());
    let mut wire = vec![0; line.len() + 1];
    listener.accept().unwrap().0.read_exact(&mut wire).unwrap();
    let first = if setup.1 == Transport::Tls { 0x16 } else { b'e' };
    assert_eq!(wire, [line.as_bytes(), &[first]].concat());
}

/// nginx names its own address as the destination, whatever family the client had at an earlier proxy.
#[test]
fn the_destination_of_a_line_may_be_of_the_other_family() {
    let edge = Edge::echo(Setup::plain(suite::PLAIN_BACKEND), proxied(), |server| server);
    for (line, source, destination) in [
        ("PROXY TCP6 2001:db8::1 127.0.0.1 1234 443\r\n", "[2001:db8::1]:1234", "127.0.0.1:443"),
        ("PROXY TCP4 192.0.2.1 ::1 1234 443\r\n", "192.0.2.1:1234", "[::1]:443"),
    ] {
        let (mut client, opened) = edge.open(line.as_bytes());
        client.ping();
        assert_eq!(opened.peer, source);
        assert_eq!(opened.header.unwrap().destination().unwrap().to_string(), destination);
    }
}
