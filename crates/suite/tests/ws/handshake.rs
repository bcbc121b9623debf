//! What a server answers to an opening handshake.

use handbell::http::Http;
use handbell::testing::TestLoop;
use handbell::ws::testing::WsTestClient;
use handbell::ws::{self, WsConfig, WsRequest};

use crate::support::*;

fn answer_to(request: &str) -> String {
    let client = TestLoop::new().connect(route(WsConfig::new(), Echo));
    client.send(format!("{request}\r\n"));
    client.take_text()
}

#[test]
fn the_example_of_the_rfc_is_accepted_in_any_letter_case() {
    let other = REQUEST
        .replace("Upgrade: websocket", "UPGRADE: WebSocket")
        .replace("Connection: Upgrade", "connection: keep-alive, uPGRADE")
        .replace("Sec-WebSocket", "sec-websocket");
    for answer in [REQUEST, &other].map(answer_to) {
        assert!(answer.starts_with("HTTP/1.1 101 "), "{answer}");
        assert_eq!(value(&answer, "Sec-WebSocket-Accept"), Some("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="));
    }
}

/// This key is the example in section 4.1 of RFC 6455.
#[test]
fn a_key_whose_spare_bits_are_not_zero_is_hashed_as_it_was_sent() {
    let key = "AQIDBAUGBwgJCgsMDQ4PEC==";
    let answer = answer_to(&REQUEST.replace("dGhlIHNhbXBsZSBub25jZQ==", key));
    assert!(answer.starts_with("HTTP/1.1 101 "), "{answer}");
    let expected = tungstenite::handshake::derive_accept_key(key.as_bytes());
    assert_eq!(value(&answer, "Sec-WebSocket-Accept"), Some(&*expected));
}

#[test]
fn frames_may_follow_in_the_same_packet() {
    let client = TestLoop::new().connect(route(WsConfig::new(), Echo));
    client.send([REQUEST.as_bytes(), b"\r\n", &frame(FIN | TEXT, "hi")].concat());
    assert!(client.take_bytes().ends_with(b"\r\n\r\n\x81\x02hi"));
}

#[test]
fn a_bad_handshake_gets_the_status_that_explains_it() {
    for (old, new, status, hint) in [
        ("GET", "POST", "405", "Allow: GET"),
        ("HTTP/1.1", "HTTP/1.0", "426", "Upgrade: websocket"),
        ("Upgrade: websocket", "Upgrade: h2c", "426", "Upgrade: websocket"),
        ("Connection: Upgrade", "Connection: upgraded", "426", "Upgrade: websocket"),
        ("Version: 13", "Version: 8", "426", "Sec-WebSocket-Version: 13"),
        ("-Key", "-Lock", "400", "Key"),
        ("dGhlIHNh", "dGhl", "400", "Key"),
        ("Host:", "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nHost:", "400", "Key"),
    ] {
        let answer = answer_to(&REQUEST.replace(old, new));
        assert!(&answer[9..12] == status && answer.contains(hint), "{new}: {answer}");
    }
}

#[test]
fn an_origin_must_match_the_host_or_be_named() {
    let named = WsConfig::new().allow_origins(&["https://app.example.com/"]);
    for (origin, statuses) in [
        ("http://server.example.com", ["101", "101"]),
        ("https://SERVER.example.com:443", ["101", "101"]),
        ("https://app.example.com", ["403", "101"]),
        ("http://app.example.com", ["403", "403"]),
        ("http://server.example.com:8080", ["403", "403"]),
        ("http://server.example.com.other.test", ["403", "403"]),
        ("http://server.example.com\r\nOrigin: http://other.test", ["403", "403"]),
        ("null", ["403", "403"]),
    ] {
        let status = |config| open(config, &format!("Origin: {origin}\r\n")).1[9..12].to_owned();
        assert_eq!([WsConfig::new(), named.clone()].map(status), statuses, "{origin}");
        assert_eq!(status(WsConfig::new().allow_any_origin()), "101");
    }
}

#[test]
fn the_server_takes_its_best_subprotocol_among_those_offered() {
    for (offer, chosen) in
        [("v1, v2", Some("v2")), ("x\r\nSec-WebSocket-Protocol: v1", Some("v1")), ("V2", None)]
    {
        let config = WsConfig::new().protocols(&["v2", "v1"]);
        let (_, answer) = open(config, &format!("Sec-WebSocket-Protocol: {offer}\r\n"));
        assert_eq!((&answer[9..12], value(&answer, "Sec-WebSocket-Protocol")), ("101", chosen));
    }
}

#[test]
fn a_route_decides_by_the_path_cookies_and_subprotocols() {
    let connect = |request| {
        let client = TestLoop::new().connect(Http::new(|request, reply| {
            let offered: Vec<_> = ws::offered_protocols(request).collect();
            match (request.path(), request.header("cookie"), &offered[..]) {
                ("/ws", Some(b"id=7"), []) => ws::accept(request, reply, Echo),
                _ => reply.error(handbell::http::Status::UNAUTHORIZED),
            }
        }));
        WsTestClient::upgrade(client, request).map(drop).map_err(|error| error.to_string())
    };
    let good = WsRequest::new("here", "/ws?x").header("Cookie", "id=7");
    assert_eq!(connect(good.clone()), Ok(()));
    let refused = connect(good.header("Sec-WebSocket-Protocol", "v1"));
    assert_eq!(refused.unwrap_err(), "cannot open the WebSocket: the server answered 401");
}
