//! TLS can start on an open connection, and nothing sent in the clear counts as sent inside it.

use std::io::{Read, Write};
use std::time::Duration;

use handbell::Backend;
use handbell::prelude::*;
use handbell::tls::ServerTls;
use suite::{MIB, pattern};

use crate::support::*;

/// Answers a first line with `greeting` in the clear and `"inside"` in TLS, and then echoes.
fn server(tls: ServerTls, greeting: Vec<u8>) -> Side {
    let script = Script::on_message(move |conn, input| {
        if conn.tls().is_some() {
            conn.send(input.take_all());
        } else if let Some(line) = input.take_line(80)? {
            assert_eq!(line, b"STARTTLS");
            conn.send(&greeting);
            conn.start_tls_server(&tls)?;
            assert!(conn.start_tls_server(&tls).is_err());
            conn.send("inside");
        }
        Ok(())
    });
    Side::server(Backend::Auto, None, script)
}

#[test]
fn what_was_queued_goes_in_the_clear_even_if_the_hello_comes_early() {
    let (certs, tls) = localhost();
    for (version, len) in
        VERSIONS.into_iter().flat_map(|version| [(version, 3), (version, 8 * MIB)])
    {
        let server = server(tls.clone(), pattern(1, len));
        for early in [false, true] {
            let mut stream = connect(&server, &certs, version);
            let hello = if early { records(&mut stream) } else { Vec::new() };
            stream.sock.write_all(&[b"STARTTLS\n", &*hello].concat()).unwrap();
            assert!(read(&mut stream.sock, len) == pattern(1, len));
            assert_eq!(read(&mut stream, 6), b"inside");
            assert_echoes(&mut stream);
        }
    }
}

#[test]
fn plain_text_behind_the_command_fails_the_handshake() {
    let server = server(localhost().1, Vec::new());
    let (mut socket, mut answer) = (suite::connect(server.address), Vec::new());
    socket.write_all(b"STARTTLS\ninjected\n").unwrap();
    socket.read_to_end(&mut answer).unwrap();
    assert_eq!((answer[0], answer.len()), (21, 7), "one alert record");
    drop(socket);
    assert_eq!(server.closed().kind(), CloseKind::Tls);
}

suite::on_every_backend!(a_loop_of_lines_cannot_read_past_the_command);

fn a_loop_of_lines_cannot_read_past_the_command(backend: Backend) {
    let (tls, (sender, lines)) = (localhost().1, std::sync::mpsc::channel());
    let script = Script::on_message(move |conn, input| {
        while let Some(line) = input.take_line(80)? {
            sender.send(line.to_vec()).unwrap();
            if line == b"STARTTLS" {
                conn.start_tls_server(&tls)?;
            }
        }
        Ok(())
    });
    let server = Side::server(backend, None, script);
    // The second time, the start of the command is stored input.
    for [first, rest] in [["", "STARTTLS\nsmuggled\n"], ["EHLO\nSTART", "TLS\nsmuggled\n"]] {
        let mut socket = suite::connect(server.address);
        if !first.is_empty() {
            socket.write_all(first.as_bytes()).unwrap();
            assert_eq!(lines.recv_timeout(suite::PATIENCE).unwrap(), b"EHLO");
        }
        socket.write_all(rest.as_bytes()).unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
        drop(socket);
        assert_eq!(server.closed().kind(), CloseKind::Tls);
        assert_eq!(lines.try_iter().collect::<Vec<_>>(), [b"STARTTLS"]);
    }
}

#[test]
fn the_handshake_has_its_deadline() {
    let server = server(localhost().1.handshake_timeout(Duration::from_millis(30)), Vec::new());
    let mut socket = suite::connect(server.address);
    socket.write_all(b"STARTTLS\n").unwrap();
    assert_eq!(server.closed().kind(), CloseKind::HandshakeTimeout);
}

#[test]
fn a_client_starts_it_too_and_takes_no_plain_text_behind_the_answer() {
    let (certs, tls) = localhost();
    for (greeting, expected) in [("go\n", "insideding"), ("go\ninjected", "TLS failed")] {
        let (server, tls) = (server(tls.clone(), greeting.into()), trusting(&certs));
        let script = Script::on_message(move |conn, input| {
            if conn.tls().is_some() {
                let all = input.take(10).map(|all| all.escape_ascii().to_string());
                return all.map_or(Ok(()), |all| Err(io::Error::other(all)));
            }
            if input.take_line(80)?.is_some() {
                conn.start_tls_client(&tls, "localhost")?;
                conn.send("ding");
            }
            Ok(())
        });
        let client = Side::client(Backend::Auto, server.address, None, script, |conn| {
            conn.send("STARTTLS\n")
        });
        let reason = client.closed().to_string();
        assert!(reason.contains(expected), "{reason}");
    }
}

#[test]
fn a_handler_that_takes_over_with_it_gets_all_the_input() {
    struct Shout;

    impl Handler for Shout {
        fn on_message(
            &mut self,
            conn: &mut TcpConnection,
            _: &mut (),
            input: &mut Input,
        ) -> io::Result<()> {
            conn.write_all(&input.take_all().to_ascii_uppercase())
        }
    }

    let (certs, tls) = localhost();
    let script = Script::echo().on_open(move |conn| {
        conn.start_tls_server(&tls).unwrap();
        conn.hand_over(Shout);
    });
    let server = Side::server(Backend::Auto, None, script);
    let mut stream = connect(&server, &certs, VERSIONS[1]);
    stream.write_all(b"ding").unwrap();
    assert_eq!(read(&mut stream, 4), b"DING");
}

#[test]
fn output_past_the_high_water_mark_does_not_hold_up_the_handshake() {
    let (certs, tls) = localhost();
    let script = Script::echo().on_open(move |conn| {
        conn.start_tls_server(&tls).unwrap();
        conn.send(pattern(2, 2 * MIB));
    });
    let server = Side::server(Backend::Auto, None, script);
    assert!(read(&mut connect(&server, &certs, VERSIONS[1]), 2 * MIB) == pattern(2, 2 * MIB));
}

#[test]
fn a_handshake_that_starts_after_the_peers_end_fails_at_once() {
    struct Late(ServerTls);

    impl Handler for Late {
        fn on_message(
            &mut self,
            _: &mut TcpConnection,
            _: &mut (),
            _: &mut Input,
        ) -> io::Result<()> {
            Ok(())
        }

        fn on_eof(
            &mut self,
            conn: &mut TcpConnection,
            _: &mut (),
            _: &mut Input,
        ) -> io::Result<()> {
            conn.start_tls_server(&self.0)
        }
    }

    let client = handbell::testing::TestLoop::new().connect(Late(localhost().1));
    client.half_close();
    assert_eq!(client.close_reason().map(|reason| reason.kind()), Some(CloseKind::Tls));
}
