//! What a handshake settles, and how one fails.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use handbell::prelude::*;

use crate::support::*;

#[test]
fn both_versions_are_spoken_even_a_byte_at_a_time() {
    let (certs, tls) = localhost();
    let server = Side::echo(&tls);
    for version in VERSIONS {
        let mut stream = connect(&server, &certs, version);
        for byte in records(&mut stream) {
            stream.sock.write_all(&[byte]).unwrap();
        }
        assert_echoes(&mut stream);
        assert_eq!(stream.conn.protocol_version(), Some(version.version));
    }
}

#[test]
fn alpn_takes_the_servers_best_and_refuses_strangers() {
    let (certs, tls) = localhost();
    let server = Side::echo(&tls.alpn(&["a", "b"]));
    let offering = |names| dial(server.address, &trusting(&certs).alpn(names), "localhost");
    assert_eq!(offering(&["c", "b", "a"]).unwrap().alpn.unwrap(), b"a");
    assert_eq!(offering(&[]).unwrap().alpn, None);
    let refused = offering(&["c"]).unwrap_err();
    assert!(refused.to_string().contains("NoApplicationProtocol"), "{refused}");
}

#[test]
fn the_server_learns_the_name_and_the_protocol() {
    let (certs, tls) = localhost();
    for (name, sni) in [("localhost", Some("localhost")), ("127.0.0.1", None)] {
        let server = Side::echo(&tls.clone().alpn(&["a"]));
        let trust = trusting(&certs).alpn(&["a"]);
        let tls = Some((&trust, name));
        let _client = Side::client(Default::default(), server.address, tls, Script::echo(), |_| {});
        let (session, _) = server.opened().unwrap();
        assert_eq!((session.name.as_deref(), session.alpn), (sni, Some(b"a".into())));
        assert!(session.certificates.is_empty());
    }
}

#[test]
fn a_peer_that_never_finishes_meets_the_deadline() {
    let ((certs, tls), soon) = (localhost(), Duration::from_millis(30));
    let server = Side::echo(&tls.handshake_timeout(soon));
    for len in [0, 20] {
        let mut stream = connect(&server, &certs, VERSIONS[1]);
        let hello = records(&mut stream);
        // The deadline may have passed already.
        let _ = stream.sock.write_all(&hello[..len]);
        assert_eq!(server.opened().unwrap_err().kind(), CloseKind::HandshakeTimeout);
    }

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let tls = trusting(&certs).handshake_timeout(soon);
    let failed = dial(silent.local_addr().unwrap(), &tls, "localhost").unwrap_err();
    assert_eq!(failed.kind(), CloseKind::HandshakeTimeout);
}

#[test]
fn plain_text_gets_an_alert_and_never_reaches_the_handler() {
    let server = Side::echo(&localhost().1);
    let (mut socket, mut answer) = (suite::connect(server.address), Vec::new());
    socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    socket.read_to_end(&mut answer).unwrap();
    assert_eq!((answer[0], answer.len()), (21, 7), "one alert record");
    drop(socket);
    assert_eq!(server.opened().unwrap_err().kind(), CloseKind::Tls);
}

#[test]
fn a_peer_that_leaves_in_the_handshake_gives_only_on_close() {
    let server = Side::echo(&localhost().1);
    drop(suite::connect(server.address));
    assert_eq!(server.opened().unwrap_err().kind(), CloseKind::Tls);
}
