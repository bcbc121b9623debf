//! Replays all that an old process once sent, so that every later release can take over from it.
//!
//! Each `version-N.bin` has that process's greeting and frames, without the bytes that carry descriptors.
//! Once a release has shipped a version, its file must never change. The library's restart/FORMAT.md says
//! how to record a new one.

use std::io::Write;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{env, fs};

use handbell::prelude::*;
use handbell::proxy_protocol::ProxyProtocol;
use handbell::topics::{Framing, Subscription, WhenSlow};
use handbell::{Acceptor, Partition};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use crate::relay::{self, Frame, GREETING, Kind, Relay};
use crate::support::*;

const LINES: Framing =
    Framing::new("lines", |message, wire| wire.extend([message, b"\n"].concat()));

#[test]
fn a_successor_takes_over_from_the_recording_of_version_1() {
    replay(include_bytes!("version-1.bin"));
}

#[test]
fn a_successor_takes_over_from_the_recording_of_version_2() {
    replay(&fs::read(suite::root().join("crates/suite/tests/restart/version-2.bin")).unwrap());
}

#[test]
fn a_new_recording_can_be_replayed() {
    // The ticket keys of other tests must not be recorded.
    suite::child::in_child(record_and_replay);
}

fn record_and_replay() {
    let recording = record();
    replay(&recording);
    if let Some(file) = env::var_os("HANDBELL_RECORD_SAMPLE") {
        fs::File::create_new(suite::root().join(file)).unwrap().write_all(&recording).unwrap();
    }
}

fn own_limits() -> Limits {
    Limits::new()
        .high_water(1001)
        .pause_at_high_water(true)
        .max_output(100_002)
        .max_input(1003)
        .idle_timeout(Duration::new(1004, 5))
        .write_stall_timeout(Duration::from_secs(1006))
        .linger_timeout(Duration::from_secs(1007))
        .hold_timeout(Duration::from_secs(1008))
}

/// A server on one loop, with a TCP listener, an inherited one, one behind a proxy, and perhaps a
/// socket file.
fn server(inherited: &UnixListener, file: Option<String>) -> impl Build + use<> {
    let inherited = inherited.try_clone().unwrap();
    move |app: &std::sync::Arc<App>| {
        let proxied = Acceptor::new(ANY_PORT).proxy_protocol(ProxyProtocol::new());
        let acceptors = [Acceptor::new(ANY_PORT), Acceptor::from_fd(inherited), proxied];
        let state = LoopState::new(&[app.home.get().unwrap().clone()], |_, _| ());
        let (old, new) = (app.clone(), app.clone());
        let restart = app.restart().topics(&app.topics).framings(&[LINES]).loop_state(
            &state,
            move |_| vec![Partition::new("red", "ding", old.opened.lock().unwrap().pop())],
            move |_, name, saved| {
                *new.state.lock().unwrap() += &format!("{name}={}", saved.escape_ascii());
                Ok(())
            },
        );
        app.listening(acceptors.into_iter().chain(file.map(|it| Acceptor::new(&*it))))
            .threads(0)
            .restart(restart)
    }
}

/// Records a restart of five connections, which between them use every part of the format.
fn record() -> Vec<u8> {
    let site = Site::new(suite::PLAIN_BACKEND);
    let path = site.file("inherited.sock");
    let inherited = UnixListener::bind(&path).unwrap();
    let old = site.start("old", server(&inherited, Some(unix(&site.file("lacking.sock")))));

    // The first has half a line unread, which is its own address.
    let mut first = old.client();
    let address = first.stream.get_ref().local_addr().unwrap().to_string();
    old.run_before(&address, &mut first, |session, _| session.lines = 41);

    // The second has limits of its own, unsent output, and more output after the snapshot.
    let mut second = Client::connect_unix(&path);
    let late = old.run(&mut second, |_, conn| {
        conn.set_limits(own_limits());
        while SockRef::from(&conn.socket().unwrap()).send(&[0; 4096]).is_ok() {}
        conn.send("unsent\n");
        conn.handle()
    });

    // The third stays after all, and the fourth has a peer with a path.
    let mut third = old.client();
    let closed = old.run(&mut third, |_, conn| conn.handle());
    let named = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
    named.bind(&SockAddr::unix(site.file("peer.sock")).unwrap()).unwrap();
    named.connect(&SockAddr::unix(&path).unwrap()).unwrap();
    let _fourth = Client::greeted(patient(named.into()));

    // The fifth began with a PROXY header, has a subscription of each kind, and is in a partition.
    let mut proxied = suite::connect(old.address(2));
    proxied.write_all(b"PROXY TCP4 192.0.2.1 192.0.2.2 1111 2222\r\n").unwrap();
    let mut fifth = Client::greeted(proxied);
    old.run(&mut fifth, |session, conn| {
        conn.subscribe(&session.app.topics, "plain");
        let framed = Subscription::new().framing(LINES).when_slow(WhenSlow::Skip);
        conn.subscribe_with(&session.app.topics, "framed", framed);
    });

    let mut relay = Relay::until(Kind::Ready, &site, server(&inherited, None));
    late.send("late\n").and(closed.close()).unwrap();
    relay.advance_to(Kind::Done);
    let recording = relay.recording.clone();
    relay.finish();
    recording
}

/// Plays the old process to a real successor, with fresh sockets in the place of the recorded ones.
fn replay(recording: &[u8]) {
    let site = Site::new(suite::PLAIN_BACKEND);
    let [tcp, proxied] = [ANY_PORT; 2].map(|it| TcpListener::bind(it).unwrap());
    let address = tcp.local_addr().unwrap();
    let [inherited, lacking] =
        ["inherited.sock", "lacking.sock"].map(|it| UnixListener::bind(site.file(it)).unwrap());
    let (starting, mut link, restart_socket) =
        relay::await_successor(&site, relay::on_thread(&site, server(&inherited, None)));

    let peers = TcpListener::bind(ANY_PORT).unwrap();
    let mut sockets: Vec<OwnedFd> =
        vec![restart_socket.into(), tcp.into(), inherited.into(), proxied.into(), lacking.into()];
    let [mut first, mut second, third, mut fourth, mut fifth] = [41, 1, 1, 1, 1].map(|lines| {
        let client = suite::connect(peers.local_addr().unwrap());
        sockets.push(peers.accept().unwrap().0.into());
        Client::new(client, lines)
    });
    let (token, mut other_end) = UnixStream::pair().unwrap();
    other_end.write_all(&[1]).unwrap();
    sockets.push(token.into());
    sockets.iter().for_each(|socket| SockRef::from(socket).set_nonblocking(true).unwrap());

    let (greeting, mut frames) = recording.split_at(GREETING.len());
    link.write_all(greeting).unwrap();
    relay::expect_greeting(&link, greeting);
    while !frames.is_empty() {
        let mut frame = Frame::read(&mut frames);
        frame.descriptors = sockets.drain(..frame.count).collect();
        frame.send(&link).unwrap();
        // The old process could read only these answers. `Accept` begins with a process id.
        let (kind, end): (_, &[u8]) = match frame.kind() {
            Kind::Offer => (Kind::Accept, &[3, 0, 1, 2, 3, 0, 1, 2]),
            Kind::End if greeting == GREETING => (Kind::Ready, &[16, 0]),
            Kind::End => (Kind::ReadyV1, &[6]),
            Kind::CommitV1 | Kind::Commit => (Kind::Done, &[8]),
            _ => continue,
        };
        let answer = Frame::receive(&link);
        assert!(
            answer.kind() == kind && answer.body.ends_with(end),
            "{}",
            answer.body.escape_ascii()
        );
    }
    let new = starting.join().unwrap().unwrap();
    assert!(sockets.is_empty());
    assert_eq!(*new.app.state.lock().unwrap(), "old;red=ding");

    let peer = |_: &mut Session, conn: &mut TcpConnection| conn.peer_addr().clone();
    first.send("\n");
    let line = first.line();
    assert_eq!(line, format!("new 42 {}", new.run(&mut first, peer)));
    assert_eq!(new.run(&mut first, |_, conn| conn.limits()), Limits::new());
    // A process of format 1 had no keep-alive by default. In a later one, its absence is a choice.
    let keepalive = new.run(&mut first, |_, conn| suite::keepalive_limit(conn.socket().unwrap()));
    assert_eq!(keepalive, (greeting != GREETING).then_some(Duration::from_secs(240)));

    second.assert_receives(b"unsent\nlate\n");
    assert_eq!(second.server(), "new");
    assert_eq!(new.run(&mut second, |_, conn| conn.limits()), own_limits());
    let unnamed = new.run(&mut second, peer);
    assert_eq!((unnamed.as_inet(), unnamed.as_path()), (None, None));

    assert_eq!(third.rest(), "");
    assert!(new.run(&mut fourth, peer).as_path().unwrap().ends_with("peer.sock"));
    assert_eq!(new.run(&mut fifth, peer).to_string(), "192.0.2.1:1111");
    let proxy = new.run(&mut fifth, |_, conn| conn.proxy_header().unwrap().socket_peer().as_inet());
    assert!(proxy.unwrap().ip().is_loopback());
    new.app.topics.publish("plain", "one, ").and(new.app.topics.publish("framed", "two")).unwrap();
    assert_eq!(fifth.line(), "one, two");
    assert_eq!(new.app.restored.load(SeqCst), 4);
    assert_eq!(Client::connect(address).server(), "new");
    assert_eq!(Client::connect_unix(&site.file("inherited.sock")).server(), "new");
}
