//! TLS, hand-overs and handles leave each other's state alone.

use std::sync::mpsc;
use std::thread;

use handbell::Backend;
use handbell::prelude::*;
use handbell::tls::ClientTls;
use suite::{Certs, MIB, pattern};

use suite::rig::*;

suite::on_every_backend!(a_successor_opens_after_the_handshake, tls_cannot_start_in_on_close);
on_every_setup!(an_older_handle_waits_for_what_a_callback_has_queued);

fn a_successor_opens_after_the_handshake(backend: Backend) {
    for hands_over_first in [false, true] {
        let server = Setup::plain(backend).serve(move |on, conn| {
            if let On::Open = on {
                let successor = Script::new(|on, conn| match on {
                    On::Open => {
                        conn.send(if conn.tls().is_some() { "secure" } else { "early!" });
                        Ok(())
                    }
                    other => echo(other, conn),
                });
                if hands_over_first {
                    conn.hand_over(successor);
                    conn.start_tls_server(server_tls())?;
                } else {
                    conn.start_tls_server(server_tls())?;
                    conn.hand_over(successor);
                }
            }
            Ok(())
        });
        let socket = suite::connect(server.address);
        next(&server.opened);
        ask(&server.thread.handle(), |_| ());
        let mut client = Client::new(socket, Transport::Tls);
        client.expect("secure");
        client.ping();
        assert_eq!(server.next_close(), CloseKind::HandedOver);
    }
}

fn tls_cannot_start_in_on_close(backend: Backend) {
    let tls = ClientTls::from_ca_file(Certs::default().ca()).unwrap();
    let (sender, outcomes) = mpsc::channel();
    let server = Setup::plain(backend).serve(move |on, conn| {
        match on {
            On::Open => conn.hand_over(Script::new(echo)),
            On::Close(_) => {
                sender.send(conn.start_tls_client(&tls, "localhost")).unwrap();
                sender.send(conn.start_tls_server(server_tls())).unwrap();
            }
            _ => {}
        }
        Ok(())
    });
    server.connect().ping();
    for _ in 0..2 {
        let error = next(&outcomes).unwrap_err();
        assert_eq!(error.to_string(), "cannot start TLS: the connection has been handed over");
    }
}

fn an_older_handle_waits_for_what_a_callback_has_queued(setup: Setup) {
    let (sender, queued) = mpsc::channel();
    let server = setup.serve(move |on, conn| {
        if let On::Message(input) = on {
            input.take_all();
            conn.set_send_buffer_size(64 << 10)?;
            conn.send_owned(pattern(1, 8 * MIB));
            sender.send(()).unwrap();
            // The wait begins while this callback is still running.
            thread::sleep(A_WHILE);
        }
        Ok(())
    });
    let (mut client, handle) = server.accept();
    client.send("!");
    next(&queued);
    let waiter = thread::spawn(move || handle.wait_until_drained());
    thread::sleep(2 * A_WHILE);
    assert!(!waiter.is_finished());
    client.expect(pattern(1, 8 * MIB));
    waiter.join().unwrap().unwrap();
}
