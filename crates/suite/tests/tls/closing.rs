//! A stream that ends with close_notify is told apart from one that is cut or spoilt.

use std::io::{Read, Write};
use std::net::Shutdown;

use handbell::Backend;
use handbell::prelude::*;

use crate::support::*;

/// Why the next connection ends, and whether `on_eof` runs before that.
fn ending(server: &Side) -> (CloseKind, bool) {
    let mut eof = false;
    server.wait_for(|seen| {
        eof |= matches!(seen, Seen::Eof);
        if let Seen::Close(reason) = seen { Some((reason.kind(), eof)) } else { None }
    })
}

#[test]
fn close_notify_is_a_half_close_and_nothing_counts_after_it() {
    let (certs, tls) = localhost();
    let server = Side::echo(&tls);
    for version in VERSIONS {
        let mut stream = connect(&server, &certs, version);
        assert_echoes(&mut stream);
        stream.conn.writer().write_all(b"last").unwrap();
        stream.conn.send_close_notify();
        let wire = [records(&mut stream), b"forged".into()].concat();
        stream.sock.write_all(&wire).unwrap();
        assert_eq!(read_to_clean_end(&mut stream), b"last");
        assert_eq!(ending(&server), (CloseKind::PeerClosed, true));
    }
}

#[test]
fn a_bare_fin_is_a_truncation_and_not_an_end_of_input() {
    let (certs, tls) = localhost();
    let server = Side::echo(&tls);
    for (version, of_a_record) in VERSIONS.into_iter().zip([0, 9]) {
        let mut stream = connect(&server, &certs, version);
        assert_echoes(&mut stream);
        stream.conn.writer().write_all(b"lost").unwrap();
        let wire = records(&mut stream);
        stream.sock.write_all(&wire[..of_a_record]).unwrap();
        stream.sock.shutdown(Shutdown::Write).unwrap();
        assert_eq!(ending(&server), (CloseKind::Truncated, false));
    }
}

#[test]
fn a_spoilt_record_gets_an_alert_and_no_close_notify() {
    let (certs, tls) = localhost();
    let server = Side::echo(&tls);
    for version in VERSIONS {
        let mut stream = connect(&server, &certs, version);
        assert_echoes(&mut stream);
        stream.conn.writer().write_all(b"spoilt").unwrap();
        let mut wire = records(&mut stream);
        *wire.last_mut().unwrap() ^= 1;
        stream.sock.write_all(&wire).unwrap();
        let error = stream.read(&mut [0]).unwrap_err();
        assert!(error.to_string().contains("BadRecordMac"), "{error}");
        drop(stream);
        assert_eq!(ending(&server), (CloseKind::Tls, false));
    }
}

#[test]
fn after_a_shutdown_the_server_still_reads() {
    let (certs, tls) = localhost();
    let script = Script::on_message(|_, input| match input.take(4) {
        Some(word) => Err(io::Error::other(word.escape_ascii().to_string())),
        None => Ok(()),
    });
    let server = Side::server(Backend::Auto, Some(&tls), script.on_open(|conn| conn.shutdown()));
    let mut stream = connect(&server, &certs, VERSIONS[1]);
    assert_eq!(read_to_clean_end(&mut stream), b"");
    stream.write_all(b"late").unwrap();
    drop(stream);
    assert_eq!(server.closed().error().unwrap().to_string(), "late");
}

#[test]
fn an_abort_cannot_pass_for_an_end() {
    let (certs, tls) = localhost();
    let server = Side::echo(&tls);
    let mut stream = connect(&server, &certs, VERSIONS[1]);
    assert_echoes(&mut stream);
    server.opened().unwrap().1.abort().unwrap();
    assert!(stream.read(&mut [0]).is_err());
}
