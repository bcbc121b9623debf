//! Async connections on real sockets, on every back end, with and without TLS.

use std::net::TcpListener;
use std::thread;

use handbell::prelude::*;
use handbell::task;
use handbell::{Backend, Restart};
use suite::{MIB, PATIENCE, pattern};

use crate::rig::{echo, panic_quietly, run_on, serve_async, serve_async_with};
use suite::rig::*;

on_every_setup!(
    a_large_echo_arrives_whole_and_the_loop_then_sleeps,
    a_dialled_connection_sends_and_reads_at_once,
    a_panic_resets_only_its_connection,
    a_move_takes_the_unread_input_to_a_task_on_another_loop,
    a_shutdown_ends_a_relay_and_the_connection_that_it_dialled,
);
suite::on_every_backend!(
    a_refused_dial_is_an_error,
    tls_can_start_in_the_middle_of_a_dialogue,
    a_restart_leaves_the_connection_to_finish_in_the_old_server,
);

fn a_large_echo_arrives_whole_and_the_loop_then_sleeps(setup: Setup) {
    let (server, bytes) = (serve_async(setup, echo), pattern(1, 6 * MIB));
    let mut client = server.connect();
    let writer = client.clone();
    thread::scope(|scope| {
        scope.spawn(|| writer.send(&bytes));
        client.expect(&bytes);
    });
    assert_sleeps(&server.thread.handle());
    client.half_close();
    client.expect_last("");
    server.wait_for_close(CloseKind::PeerClosed);
}

fn a_dialled_connection_sends_and_reads_at_once(setup: Setup) {
    let (server, thread) = (setup.serve(suite::rig::echo), loop_thread(setup.0));
    let connector = setup.connector(server.address);
    let echoed = run_on(&thread.handle(), async || {
        let (conn, mut echoed) = (task::connect(connector).await?, Vec::new());
        let send = async {
            conn.send(pattern(2, 3 * MIB)).await?;
            conn.with(|conn| conn.shutdown())
        };
        let read = async {
            while let Some(bytes) = conn.read_bytes().await? {
                echoed.extend(bytes);
            }
            Ok(())
        };
        futures_util::future::try_join(send, read).await.map(|_| echoed)
    });
    assert!(echoed.unwrap() == pattern(2, 3 * MIB));
    assert_eq!(server.next_close(), CloseKind::PeerClosed);
}

fn a_panic_resets_only_its_connection(setup: Setup) {
    let server = serve_async(setup, async |conn| {
        while let Some(bytes) = conn.read_bytes().await? {
            if bytes == b"!" {
                panic_quietly();
            }
            conn.send(bytes).await?;
        }
        Ok(())
    });
    let (mut victim, mut neighbour) = (server.connect(), server.connect());
    victim.send("!");
    victim.expect_reset();
    server.wait_for_close(CloseKind::Panicked);
    neighbour.ping();
}

fn a_move_takes_the_unread_input_to_a_task_on_another_loop(setup: Setup) {
    let other = loop_thread(setup.0);
    let target = other.handle();
    let server = serve_async(setup, async move |conn| {
        conn.send(conn.read_line(10).await?.unwrap()).await?;
        conn.with(|conn| conn.move_to(&target, |_| task::serve(echo)))?
    });
    let mut client = server.connect();
    client.send("here\nthere");
    client.expect("herethere");
    assert_eq!(server.stats().open(), 0);
    client.ping();
}

fn a_shutdown_ends_a_relay_and_the_connection_that_it_dialled(setup: Setup) {
    let upstream = setup.serve(suite::rig::echo);
    let address = upstream.address;
    let relay = serve_async(setup, async move |conn| {
        let upstream = conn.connect(setup.connector(address)).await?;
        upstream.send(conn.read_line(10).await?.unwrap()).await?;
        while let Some(bytes) = upstream.read_bytes().await? {
            conn.send(bytes).await?;
        }
        conn.send("bye").await
    });
    let mut client = relay.connect();
    client.send("hello\n");
    client.expect("hello");
    relay.server.shutdown(PATIENCE);
    client.expect_last("bye");
    drop(client);
    next(&relay.stopped);
    assert_eq!(upstream.next_close(), CloseKind::PeerClosed);
}

fn a_refused_dial_is_an_error(backend: Backend) {
    // A socket that is connected keeps its port, on which nobody listens.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = suite::connect(listener.local_addr().unwrap());
    let (address, thread) = (socket.local_addr().unwrap(), loop_thread(backend));
    let error = run_on(&thread.handle(), async move || task::connect(address).await.unwrap_err());
    assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    assert_eq!(error.downcast::<CloseReason>().unwrap().kind(), CloseKind::ConnectFailed);
}

fn tls_can_start_in_the_middle_of_a_dialogue(backend: Backend) {
    let server = serve_async(Setup::plain(backend), async |conn| {
        conn.read_line(10).await?;
        conn.send("go\n").await?;
        conn.with(|conn| conn.start_tls_server(server_tls()))??;
        echo(conn).await
    });
    let mut plain = server.connect();
    plain.send("STARTTLS\n");
    plain.expect("go\n");
    let mut secure = Client::new(plain.tcp.try_clone().unwrap(), Transport::Tls);
    secure.ping();
    secure.half_close();
    secure.expect_last("");
}

fn a_restart_leaves_the_connection_to_finish_in_the_old_server(backend: Backend) {
    let home = tempfile::tempdir().unwrap();
    let start = |name: &'static str| {
        let path = home.path().join("restart");
        serve_async_with(
            Setup::plain(backend),
            |builder| builder.restart(Restart::new(path)),
            async move |conn| {
                while conn.read_bytes().await?.is_some() {
                    conn.send(name).await?;
                }
                conn.send("bye").await
            },
        )
    };
    let old = start("old");
    let mut client = old.connect();
    client.send("?");
    client.expect("old");
    let new = start("new");
    client.expect_last("bye");
    drop(client);
    next(&old.stopped);
    assert_eq!(new.address, old.address);
    let mut client = new.connect();
    client.send("?");
    client.expect("new");
}
