//! Our client: with our server, with tungstenite's, and with servers that answer wrongly.

use std::net::TcpListener;

use handbell::Backend;
use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};
use handbell::ws::{CloseCode, Compression, WsConfig, WsRequest};
use tungstenite::handshake::derive_accept_key;

use crate::rig::*;
use crate::support::*;

on_every_setup!(our_client_talks_to_our_server);
suite::on_every_backend!(our_client_talks_to_another_librarys_server);

fn long() -> String {
    "héllo ".repeat(20_000)
}

/// Sends from a callback and through a handle, and closes once all has come back.
fn talker() -> (Scripted, Log) {
    scripted(|ws, line| {
        match line {
            "open" => {
                ws.send(long());
                ws.send(long());
                ws.handle().send(format!("{:?} {}", ws.protocol(), ws.is_compressed()))?;
                ws.handle().send("last")?;
            }
            "last" => ws.close(CloseCode::NORMAL, "bye"),
            _ => {}
        }
        Ok(())
    })
}

#[track_caller]
fn expect_talk(log: &Log, agreed: &str) {
    for line in ["open", &long(), &long(), agreed, "last", "closing we 1000 \"bye\""] {
        assert!(log.next() == line, "expected {:.20}", line);
    }
    assert_eq!(log.next(), "close 1000 clean peer_closed");
}

fn our_client_talks_to_our_server(setup: Setup) {
    let config = WsConfig::new().protocols(&["v1"]).compression(Compression::ContextTakeover);
    let (rig, home) = (setup.listen(move || route(config.clone(), Echo)), loop_thread(setup.0));
    for compression in [Compression::Off, Compression::PerMessage, Compression::ContextTakeover] {
        let config = WsConfig::new().protocols(&["v2", "v1"]).compression(compression);
        let ((handler, log), server) = (talker(), rig.connector());
        let client = config.client(WsRequest::new("localhost", "/"), handler);
        home.handle().queue_in_loop(|cx| _ = cx.connect(server, client)).unwrap();
        expect_talk(&log, &format!("Some(\"v1\") {}", compression != Compression::Off));
    }
}

fn our_client_talks_to_another_librarys_server(backend: Backend) {
    let (listener, home) = (TcpListener::bind("127.0.0.1:0").unwrap(), loop_thread(backend));
    let (address, (handler, log)) = (listener.local_addr().unwrap(), talker());
    let config = WsConfig::new().compression(Compression::PerMessage);
    let client = config.client(WsRequest::new("localhost", "/"), handler);
    home.handle().queue_in_loop(move |cx| _ = cx.connect(address, client)).unwrap();
    let (socket, _) = listener.accept().unwrap();
    socket.set_read_timeout(Some(suite::PATIENCE)).unwrap();
    let mut server = tungstenite::accept(socket).unwrap();
    while let Ok(message) = server.read() {
        if message.is_text() {
            server.send(message).unwrap();
        }
    }
    drop(server);
    expect_talk(&log, "None false");
}

/// The far end of a client, the answer that would accept it, and the client's log.
fn dial(test: &TestLoop) -> (TestClient, String, Log) {
    let (handler, log) = silent();
    let server = test.connect(WsConfig::new().client(WsRequest::new("here", "/"), handler));
    let accept =
        derive_accept_key(value(&server.take_text(), "Sec-WebSocket-Key").unwrap().as_bytes());
    let answer = format!(
        "HTTP/1.1 101 OK\r\nupgrade: WebSocket\r\nconnection: upgrade\r\nsec-websocket-accept: {accept}\r\n\r\n"
    );
    (server, answer, log)
}

#[test]
fn frames_may_follow_the_answer_and_must_not_be_masked() {
    let (server, answer, log) = dial(&TestLoop::new());
    server.send(
        [b"HTTP/1.1 103 Hints\r\n\r\n", answer.as_bytes(), b"\x81\x02hi", &frame(FIN | TEXT, "")]
            .concat(),
    );
    assert_eq!(log.take(), ["open", "hi", "closing we 1002 \"a frame is masked\""]);
}

#[test]
fn a_wrong_answer_gives_only_on_close() {
    for (old, new, kind) in [
        ("101", "403", "ConnectionRefused"),
        ("HTTP/1.1", "SSH", "InvalidData"),
        ("WebSocket", "h2c", "InvalidData"),
        ("accept: ", "accept: x", "InvalidData"),
        ("OK", "OK\r\nSec-WebSocket-Protocol: v1", "InvalidData"),
        ("OK", "OK\r\nSec-WebSocket-Extensions: permessage-deflate", "InvalidData"),
        ("\r\n\r\n", &"x".repeat(40_000), "InvalidData"),
        ("\r\n\r\n", "", "TimedOut"),
    ] {
        let test = TestLoop::new();
        let (server, answer, log) = dial(&test);
        server.send(answer.replace(old, new));
        test.advance(20 * SECOND);
        assert_eq!(
            (log.take(), server.take_bytes()),
            (vec![format!("close 1006 unclean connect_failed {kind}")], vec![])
        );
    }
}

#[test]
fn a_request_that_could_be_split_is_not_sent() {
    let good = WsRequest::new("here", "/");
    for request in [
        WsRequest::new("here", "/ x"),
        good.clone().header("A", "1\r\nB: 2"),
        good.header("A: B", ""),
    ] {
        let server = TestLoop::new().connect(WsConfig::new().client(request, Echo));
        assert_eq!((server.take_bytes(), server.saw_eof()), (vec![], true));
    }
}

#[test]
fn a_client_leaves_the_end_to_the_server_until_its_deadline() {
    let test = TestLoop::new();
    let (server, answer, _) = dial(&test);
    server.send([answer.as_bytes(), b"\x88\x00"].concat());
    assert_eq!((&server.take_bytes()[..2], server.saw_eof()), (&b"\x88\x80"[..], false));
    test.advance(5 * SECOND);
    assert!(server.saw_eof());
}
