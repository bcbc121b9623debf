//! A shutdown finishes the work that had begun.

use std::io::Read;
use std::net::TcpListener;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use handbell::prelude::*;
use handbell::{Backend, TcpClient, WorkerError, WorkerPool};
use suite::{MIB, PATIENCE, connect, pattern, wait_until};

use suite::rig::*;

on_every_setup!(
    requests_in_the_backlog_and_in_sockets_are_served,
    a_first_request_gets_a_grace_of_one_second,
);
suite::on_every_backend!(
    jobs_are_waited_for_up_to_the_deadline,
    a_client_that_is_part_of_the_server_is_waited_for_and_dials_no_more,
);

fn requests_in_the_backlog_and_in_sockets_are_served(setup: Setup) {
    for threads in [0, 2] {
        let server = setup.serve_with(move |server| server.threads(threads), echo);
        let mut old = server.connect();
        old.ping();
        let mut loops = [&[server.thread.handle()], server.server.loops()].concat();
        loops.dedup();
        let blocked: Vec<_> = loops.iter().map(hold).collect();
        // This is more than one read takes, and these are more than one turn accepts.
        let long = pattern(1, 70_000);
        old.send(&long);
        let sockets = [(); 70].map(|()| connect(server.address));
        let clients = sockets.map(|socket| {
            thread::spawn(move || {
                let mut client = Client::new(socket, setup.1);
                client.send("request");
                client.expect_last("request");
            })
        });
        server.server.shutdown(PATIENCE);
        drop(blocked);
        old.expect_last(&long);
        drop(old);
        clients.into_iter().for_each(|client| client.join().unwrap());
        next(&server.stopped);
    }
}

/// Under TLS, both clients are still in the handshake when the shutdown begins.
fn a_first_request_gets_a_grace_of_one_second(setup: Setup) {
    let server = setup.serve(echo);
    let (late, mut silent) = (connect(server.address), connect(server.address));
    wait_until("both are accepted", || server.stats().accepted() == 2);
    let start = Instant::now();
    server.server.shutdown(100 * PATIENCE);
    thread::sleep(A_WHILE);
    let mut late = Client::new(late, setup.1);
    late.send("request");
    late.expect_last("request");
    drop(late);

    silent.read_to_end(&mut Vec::new()).unwrap();
    assert!(start.elapsed() >= Duration::from_secs(1));
    drop(silent);
    next(&server.stopped);
}

fn jobs_are_waited_for_up_to_the_deadline(backend: Backend) {
    for finishes in [true, false] {
        let (workers, (sender, jobs)) = (WorkerPool::new(1, 1).unwrap(), mpsc::channel());
        let pool = workers.clone();
        let server = Setup::plain(backend).serve_with(
            |server| server.threads(1),
            move |on, conn| {
                if let On::Open = on {
                    let ((finish, gate), (report, done)) = (mpsc::channel::<()>(), mpsc::channel());
                    let job = move || _ = gate.recv_timeout(PATIENCE);
                    pool.submit(conn.context(), job, move |outcome, _| _ = report.send(outcome))
                        .unwrap();
                    sender.send((finish, done)).unwrap();
                }
                echo(on, conn)
            },
        );
        let (client, (finish, done)) = (server.connect(), next(&jobs));
        client.reset();
        assert_eq!(server.next_close(), CloseKind::Reset);
        let start = Instant::now();
        server.server.shutdown(if finishes { 100 * PATIENCE } else { A_WHILE });
        if finishes {
            assert!(server.stopped.recv_timeout(A_WHILE).is_err());
            drop(finish);
        }
        next(&server.stopped);
        let outcome = if finishes { Ok(()) } else { Err(WorkerError::LoopClosed) };
        assert_eq!(done.try_recv(), Ok(outcome));
        assert!(start.elapsed() >= A_WHILE);
    }
}

fn a_client_that_is_part_of_the_server_is_waited_for_and_dials_no_more(backend: Backend) {
    let (server, elsewhere) = (Setup::plain(backend).serve(echo), loop_thread(backend));
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let builder = TcpClient::builder(upstream.local_addr().unwrap())
        .reconnect(MILLISECOND, MILLISECOND)
        .part_of(&server.server);
    ask(&elsewhere.handle(), |cx| {
        let client = builder.start(cx, || {
            Script::new(|on, conn| {
                if let On::Open = on {
                    conn.send_owned(pattern(2, 8 * MIB));
                }
                echo(on, conn)
            })
        });
        cx.run_after(Duration::MAX, move |_| drop(client));
    });
    let mut peer = Client::new(upstream.accept().unwrap().0, Transport::Plain);
    peer.tcp.set_read_timeout(Some(PATIENCE)).unwrap();
    server.server.shutdown(100 * PATIENCE);
    assert!(server.stopped.recv_timeout(A_WHILE).is_err());
    peer.expect_last(pattern(2, 8 * MIB));
    drop(peer);
    next(&server.stopped);

    thread::sleep(A_WHILE);
    upstream.set_nonblocking(true).unwrap();
    assert_eq!(upstream.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
}
