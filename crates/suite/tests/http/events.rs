//! Server-sent events, and streams whose client falls behind.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use handbell::http::{EventStream, Http};
use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};
use handbell::tls::ServerTls;
use handbell::topics::Topics;
use handbell::{Acceptor, Backend};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use suite::{Certs, MIB};

use crate::rig::*;
use suite::http::*;

const SECOND: Duration = Duration::from_secs(1);

/// A client that has read the head of its reply, and its stream.
fn listen(test: &TestLoop, limits: Limits) -> (TestClient, EventStream) {
    let (sender, streams) = mpsc::channel();
    let http = Http::new(move |_, reply| reply.events(SECOND, |it, _| sender.send(it).unwrap()));
    let client = test.connect_with(limits, wrapped(http));
    client.send(get("/"));
    let head = only_reply(&client);
    assert_eq!(head.header("Content-Type"), Some("text/event-stream"));
    assert_eq!((head.header("Connection"), head.text()), (Some("close"), ":\n\n"));
    assert_eq!(head.header("X-Accel-Buffering"), Some("no"));
    (client, next(&streams))
}

fn feed(topics: &Topics) -> impl Handler + use<> {
    let topics = topics.clone();
    Http::new(move |_, reply| {
        reply.events(None, |_, conn| {
            conn.subscribe(&topics, "a");
        });
    })
}

#[test]
fn no_text_can_end_an_event_or_add_a_field() {
    let (client, events) = listen(&TestLoop::new(), Limits::new());
    events.send("a\n\nid: 1\r\rb\r\n c").unwrap();
    assert_eq!(client.take_text(), "data: a\ndata: \ndata: id: 1\ndata: \ndata: b\ndata:  c\n\n");
    events.send_with(Some("x\ndata: y"), Some("7\r\0"), "").unwrap();
    assert_eq!(client.take_text(), "event: x data: y\nid: 7  \ndata: \n\n");
}

#[test]
fn heartbeats_keep_a_dropped_stream_open_past_every_deadline() {
    let test = TestLoop::new();
    let (client, _) = listen(&test, Limits::new().idle_timeout(SECOND / 2));
    test.advance(100 * SECOND);
    assert_eq!(client.take_text(), ":\n\n".repeat(100));
    assert!(!client.saw_eof());
}

#[test]
fn a_stream_ends_in_order_behind_its_events() {
    for cause in ["finish", "shutdown", "client"] {
        let test = TestLoop::new();
        let (client, events) = listen(&test, Limits::new());
        events.send("last").unwrap();
        match cause {
            "finish" => events.clone().finish(),
            "shutdown" => test.shutdown(10 * SECOND),
            _ => client.half_close(),
        }
        assert!(client.saw_eof(), "{cause}");
        client.half_close();
        test.advance(2 * SECOND);
        assert_eq!(client.take_text(), "data: last\n\n");
        assert!(client.close_reason().unwrap().is_clean(), "{cause}");
        assert!(events.send("more").is_err());
    }
}

#[test]
fn head_starts_no_stream() {
    let http = Http::new(|_, reply| reply.events(SECOND, |_, _| panic!("there is no body")));
    let client = sent(http, head("HEAD /", ""));
    assert_eq!(last_status(&client), 200);
}

#[test]
fn a_stream_says_when_it_is_full_and_past_the_cap_it_is_reset() {
    let (test, large) = (TestLoop::new(), "x".repeat(2 * MIB));
    let (client, events) = listen(&test, Limits::new().max_output(4 * MIB));
    client.stall();
    assert!(!events.is_output_full());
    test.with(|_| events.send(&large).unwrap());
    assert!(events.is_output_full());
    client.resume();
    assert!(!events.is_output_full());
    client.stall();
    for _ in 0..4 {
        test.with(|_| _ = events.send(&large));
    }
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::OutputLimit);
}

#[test]
fn a_body_stream_that_is_kept_in_loop_state_says_when_it_is_full() {
    let test = TestLoop::new();
    let bodies = LoopState::new(&test.loops(), |_, _| Vec::new());
    let http = Http::stateful(|_, reply, bodies: &mut Vec<_>| bodies.push(reply.stream()));
    let client = test.connect(http.with_state(&bodies));
    client.stall();
    client.send(get("/"));
    let body = test.with(|cx| bodies.with(cx, |bodies, _| bodies.remove(0)));
    assert!(!body.is_output_full());
    test.with(|_| body.send(vec![0; 2 * MIB]).unwrap());
    assert!(body.is_output_full());
    client.resume();
    assert!(!body.is_output_full());
}

#[test]
fn a_stream_that_topics_feed_moves_in_a_restart_and_misses_no_event() {
    let home = tempfile::tempdir().unwrap();
    let start = || {
        let (path, topics) = (home.path().join("restart"), Topics::new());
        let (kept, fed) = (topics.clone(), topics.clone());
        let restart = move |builder: handbell::ServerBuilder| {
            builder.restart(handbell::Restart::new(path).topics(&kept))
        };
        (Setup::plain(Backend::Auto).listen_with(restart, move || feed(&fed)), topics)
    };
    let (mut server, mut topics) = start();
    let (mut client, mut next) = (server.client(get("/")), 0);
    assert_eq!(Response::read_head(&mut client.0).status, 200);
    for _ in 0..3 {
        std::thread::scope(|scope| {
            let successor = scope.spawn(start);
            while topics.publish("a", next.to_string()).is_ok() {
                next += 1;
                std::thread::sleep(suite::rig::MILLISECOND);
            }
            server.wait_until_stopped();
            (server, topics) = successor.join().unwrap();
        });
    }
    topics.publish("a", "last").unwrap();
    server.server.shutdown(suite::PATIENCE);
    let events: String = (0..next).map(|number| format!("data: {number}\n\n")).collect();
    assert_eq!(
        String::from_utf8(client.rest().unwrap()).unwrap(),
        format!(":\n\n{events}data: last\n\n")
    );
}

#[test]
fn a_restart_that_does_not_keep_its_topics_ends_a_stream_in_order() {
    let (home, topics) = (tempfile::tempdir().unwrap(), Topics::new());
    let start = || {
        let (path, topics) = (home.path().join("restart"), topics.clone());
        Setup::plain(Backend::Auto)
            .listen_with(|builder| builder.restart(path), move || feed(&topics))
    };
    let old = start();
    let mut client = old.client(get("/"));
    assert_eq!(Response::read_head(&mut client.0).status, 200);
    topics.publish("a", b"\xff").unwrap();
    let _new = start();
    assert_eq!(client.rest().unwrap(), ":\n\ndata: \u{fffd}\n\n".as_bytes());
    old.wait_until_stopped();
}

#[test]
fn over_tls_a_topics_events_arrive_and_a_shutdown_ends_them_cleanly() {
    let (certs, topics) = (Certs::default(), Topics::new());
    let (tls, routes) =
        (ServerTls::from_pem_pairs([certs.issue("localhost")]).unwrap(), topics.clone());
    let started = EventLoop::builder().spawn("server", move |cx| {
        let acceptor = Acceptor::new("127.0.0.1:0").tls(&tls);
        TcpServer::builder().listen(acceptor, move |_| feed(&routes)).start(cx)
    });
    let (_thread, server) = started.unwrap();

    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certs.ca()).unwrap()).unwrap();
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
    let session = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
    let socket = suite::connect(server.local_addr().as_inet().unwrap());
    let mut client = BufReader::new(StreamOwned::new(session, socket));

    client.get_mut().write_all(get("/").as_bytes()).unwrap();
    assert_eq!(Response::read_head(&mut client).status, 200);
    topics.publish("a", "ding").unwrap();
    let mut text = String::new();
    while !text.contains("ding") {
        assert_ne!(client.read_line(&mut text).unwrap(), 0);
    }
    server.shutdown(10 * SECOND);
    // Without TLS's own end, this would fail.
    client.read_to_string(&mut text).unwrap();
    assert_eq!(text, ":\n\ndata: ding\n\n");
}
