//! The inspector beside a server that is full, draining or being replaced.

use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use handbell::WhenFull;
use handbell::inspect::Inspector;
use handbell::prelude::*;
use suite::rig::{Client, Transport};
use suite::{PATIENCE, Process, wait_until};

use crate::support::*;

#[test]
fn it_answers_at_the_limit_and_during_a_drain_and_closes_last() {
    let configure = |it: handbell::ServerBuilder| {
        it.max_connections(1, WhenFull::Wait).admit(|_| true).on_stopped(Context::quit)
    };
    let server = Inspected::with(Inspector::new(ANY_PORT), configure).unwrap();
    let client = server.client();
    assert_eq!(server.get("/ready").status, 200);
    server.server.shutdown(PATIENCE);
    assert_eq!(server.get("/ready").status, 503);
    assert_eq!(server.json("/connections")[0]["peer"], client.1);
    drop(client);
    wait_until("the loop quits", || server.thread.handle().queue_in_loop(|_| {}).is_err());
    assert!(TcpStream::connect(server.inspector).is_err());
}

#[test]
fn a_server_whose_inspector_cannot_listen_does_not_start() {
    let first = Inspected::start();
    let error = Inspected::with(Inspector::new(first.inspector), |it| it).err().unwrap();
    assert!(
        error.to_string().starts_with("cannot start the inspector: cannot listen on"),
        "{error}"
    );
}

#[test]
fn it_stays_ready_through_deploys_and_is_not_among_the_connections_that_move() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("restart");
    let flags =
        ["--threads", "2", "--inspect", ANY_PORT, "--restart-socket", socket.to_str().unwrap()];
    let (mut server, address) = Process::serve("echo", &flags);
    let inspector = inspector_of(&server);
    let mut client = Client::new(suite::connect(address), Transport::Plain);
    client.ping();
    assert_eq!(get(inspector, "/forecast").text(), r#"{"busy":0,"moving":1,"staying":[]}"#);

    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let start = std::time::Instant::now();
            while !is_over.load(SeqCst) && start.elapsed() < PATIENCE {
                assert_eq!(
                    [get(inspector, "/ready").status, get(inspector, "/connections").status],
                    [200; 2]
                );
                thread::sleep(suite::rig::MILLISECOND);
            }
        });
        for _ in 0..5 {
            let (next, _) = Process::serve("echo", &flags);
            assert_eq!(inspector_of(&next), inspector);
            assert!(server.wait().success());
            assert!(
                server.stderr().contains("1 connections moved, and 0 stayed"),
                "{}",
                server.stderr()
            );
            server = next;
        }
        is_over.store(true, SeqCst);
    });
    client.ping();
    assert!(get(inspector, "/connections").text().contains(r#""bytes_received":4,"#));
}
