//! No byte is lost or stranded in the TLS layer, on any back end.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::mpsc;

use handbell::Backend;
use handbell::prelude::*;
use socket2::{Domain, Socket, Type};
use suite::{MIB, PATIENCE, pattern};

use crate::support::*;

suite::on_every_backend!(
    records_behind_a_pause_arrive_though_the_peer_is_silent,
    data_that_comes_with_the_last_handshake_message_arrives,
    a_slow_reader_gets_every_byte_and_then_close_notify_and_fin,
    what_is_sent_before_the_handshake_ends_waits_for_it,
    watermarks_count_what_is_encrypted_already,
    files_keep_their_place_among_other_sends,
    a_file_that_is_too_short_is_an_error,
);

fn records_behind_a_pause_arrive_though_the_peer_is_silent(backend: Backend) {
    let ((certs, tls), (sender, words)) = (localhost(), mpsc::channel());
    let script = Script::on_message(move |conn, input| {
        sender.send((conn.id(), input.take(3).unwrap().to_vec())).unwrap();
        conn.pause_read();
        Ok(())
    });
    let server = Side::server(backend, Some(&tls), script);
    let mut stream = connect(&server, &certs, VERSIONS[1]);
    stream.flush().unwrap();
    let sent = [b"one", b"two", b"six"];
    sent.iter().for_each(|word| stream.conn.writer().write_all(*word).unwrap());
    stream.conn.send_close_notify();
    let wire = records(&mut stream);
    stream.sock.write_all(&wire).unwrap();
    for expected in sent {
        let (id, word) = words.recv_timeout(PATIENCE).unwrap();
        assert!(word == expected && words.try_recv().is_err());
        let resume = move |cx: &mut Context| cx.connection(id).unwrap().resume_read();
        server.thread.handle().queue_in_loop(resume).unwrap();
    }
    assert_eq!(server.closed().kind(), CloseKind::PeerClosed);
}

fn data_that_comes_with_the_last_handshake_message_arrives(backend: Backend) {
    let (certs, tls) = localhost();
    let server = Side::server(backend, Some(&tls), Script::echo().on_open(|conn| conn.send("hi ")));
    let mut stream = connect(&server, &certs, VERSIONS[1]);
    let hello = records(&mut stream);
    stream.sock.write_all(&hello).unwrap();
    while stream.conn.is_handshaking() {
        assert!(stream.conn.read_tls(&mut stream.sock).unwrap() > 0);
        stream.conn.process_new_packets().unwrap();
    }
    stream.conn.writer().write_all(b"early").unwrap();
    let finished_and_data = records(&mut stream);
    stream.sock.write_all(&finished_and_data).unwrap();
    assert_eq!(read(&mut stream, 8), b"hi early");
}

fn a_slow_reader_gets_every_byte_and_then_close_notify_and_fin(backend: Backend) {
    let ((certs, tls), bytes) = (localhost(), Payload::from(pattern(1, 64_000_000)));
    let shared = bytes.clone();
    let script = Script::echo().on_open(move |conn| {
        conn.send_shared(&shared);
        conn.close();
    });
    let server = Side::server(backend, Some(&tls), script);
    let mut stream = connect(&server, &certs, VERSIONS[1]);
    for piece in bytes.chunks(3000) {
        assert!(read(&mut stream, piece.len()) == piece);
    }
    assert_eq!(read_to_clean_end(&mut stream), b"");
    drop(stream);
    assert!(server.closed().is_clean());
}

fn what_is_sent_before_the_handshake_ends_waits_for_it(backend: Backend) {
    let ((certs, tls), (sender, pieces)) = (localhost(), mpsc::channel());
    let script = Script::on_message(move |_, input| {
        sender.send(input.take_all().to_vec()).map_err(io::Error::other)
    });
    let server = Side::server(backend, Some(&tls), script);
    let trust = trusting(&certs);
    let tls = Some((&trust, "localhost"));
    let client = Side::client(backend, server.address, tls, Script::echo(), |conn| {
        conn.send(pattern(2, 2 * MIB));
        conn.close();
    });
    assert_eq!(server.closed().kind(), CloseKind::PeerClosed);
    assert!(Vec::from_iter(pieces.try_iter()).concat() == pattern(2, 2 * MIB));
    assert!(client.closed().is_clean());
}

/// So little is sent that one flush encrypts all of it.
fn watermarks_count_what_is_encrypted_already(backend: Backend) {
    const LEN: usize = 90 << 10;
    let (certs, tls) = localhost();
    let script = Script::echo().on_open(|conn| {
        conn.set_limits(Limits::new().high_water(1024));
        conn.set_send_buffer_size(4096).unwrap();
        conn.send(pattern(3, LEN));
    });
    let server = Side::server(backend, Some(&tls), script);
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(8192).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.connect(&server.address.into()).unwrap();
    let mut stream = secure(socket.into(), &certs, VERSIONS[1]);
    stream.flush().unwrap();
    server.opened().unwrap();
    let next = server.wait_for(Some);
    assert!(matches!(next, Seen::HighWater(1025..)), "{next:?}");
    assert!(read(&mut stream, LEN) == pattern(3, LEN));
    assert!(matches!(server.wait_for(Some), Seen::Drained));
}

fn file_of(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn files_keep_their_place_among_other_sends(backend: Backend) {
    let ((certs, tls), bytes) = (localhost(), pattern(4, 3 * MIB));
    let file = file_of(&bytes);
    let script = Script::echo().on_open(move |conn| {
        conn.send("<");
        conn.send_file(file.try_clone().unwrap(), 5..3 * MIB as u64);
        conn.send_file(file.try_clone().unwrap(), 0..5);
        conn.send(">");
        conn.close();
    });
    let server = Side::server(backend, Some(&tls), script);
    let received = read_to_clean_end(&mut connect(&server, &certs, VERSIONS[0]));
    assert!(received == [b"<", &bytes[5..], &bytes[..5], b">"].concat());
}

fn a_file_that_is_too_short_is_an_error(backend: Backend) {
    let (certs, tls) = localhost();
    let script = Script::echo().on_open(|conn| {
        conn.send_file(file_of(&[0; 50_000]), 0..50_001);
        conn.close();
    });
    let server = Side::server(backend, Some(&tls), script);
    assert!(connect(&server, &certs, VERSIONS[1]).read_to_end(&mut Vec::new()).is_err());
    assert_eq!(server.closed().kind(), CloseKind::Io);
}
