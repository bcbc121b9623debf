//! Names with several addresses or no answer, and a socket that meets itself.

use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;

use handbell::prelude::*;
use handbell::{Backend, Connector, TcpClient};
use socket2::{Domain, Socket, Type};

use crate::child::*;
use crate::injected::{preload, variable};
use crate::support::*;

suite::on_every_backend!(
    each_address_is_tried_in_turn_while_another_name_hangs,
    a_socket_that_meets_itself_is_a_failed_attempt_and_is_retried
);

/// Reports whom it reached, or why it closed.
fn reporter(sender: &mpsc::Sender<String>) -> impl Handler + use<> {
    let sender = sender.clone();
    Script::new(move |on, conn| {
        let _ = match on {
            On::Open => sender.send(conn.peer_addr().to_string()),
            On::Close(reason) => sender.send(reason.to_string()),
            _ => Ok(()),
        };
        Ok(())
    })
}

fn each_address_is_tried_in_turn_while_another_name_hangs(backend: Backend) {
    in_prepared_child(preload("INJECT_NAMES"), || {
        // The first address refuses, and the second has a full backlog.
        let server = Setup::plain(backend).serve(echo);
        let port = server.address.port();
        let second = SocketAddr::from(([127, 0, 0, 2], port));
        let full = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        full.bind(&second.into()).and_then(|()| full.listen(0)).unwrap();
        let _filler = suite::connect(second);

        let (thread, (sender, reports)) = (loop_thread(backend), mpsc::channel());
        ask(&thread.handle(), move |cx| {
            for name in ["silent.test", "three.test"] {
                cx.connect(Connector::new((name, port)).timeout(5 * A_WHILE), reporter(&sender));
            }
        });
        assert_eq!(next(&reports), format!("cannot connect to silent.test:{port}: timed out"));
        assert_eq!(next(&reports), server.address.to_string());
    });
}

fn a_socket_that_meets_itself_is_a_failed_attempt_and_is_retried(backend: Backend) {
    in_prepared_child(preload("INJECT_SELF"), || {
        // No other test uses this address, so the port stays free.
        let address = TcpListener::bind(format!("127.0.9.{}:0", backend as u8 + 1))
            .unwrap()
            .local_addr()
            .unwrap();
        let (mut event_loop, (sender, reports)) = (event_loop(backend), mpsc::channel());
        let builder = TcpClient::builder(address).reconnect(MILLISECOND, MILLISECOND);
        let _client = builder.start(event_loop.context(), move || reporter(&sender));
        let mut report = || {
            let mut text = None;
            run_until(&mut event_loop, || {
                text = reports.try_recv().ok();
                text.is_some()
            });
            text.unwrap()
        };
        assert_eq!(report(), format!("cannot connect to {address}: the socket reached itself"));
        assert_eq!(variable(c"injected_faults").load(SeqCst), 1);
        let _listener = TcpListener::bind(address).unwrap();
        assert_eq!(report(), address.to_string());
    });
}
