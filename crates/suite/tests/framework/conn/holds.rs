//! Replies that are still being made when the connection closes.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use handbell::prelude::*;
use handbell::testing::TestLoop;
use handbell::{Hold, WorkerPool};
use suite::PATIENCE;

use suite::rig::*;

on_every_setup!(
    every_kind_of_close_waits_for_the_last_hold,
    a_hold_that_cannot_be_kept_ends_in_a_reset
);

/// A server that gives the test a hold for each byte, and fails at a `?`.
fn holding(setup: Setup) -> (Server, mpsc::Receiver<Hold>) {
    let (sender, holds) = mpsc::channel();
    let server = setup.serve(move |on, conn| {
        let On::Message(input) = on else { return echo(on, conn) };
        while let Some(byte) = input.take_u8() {
            match byte {
                b'?' => return Err(io::Error::other("a bad request")),
                b'z' => conn.set_limits(conn.limits().idle_timeout(MILLISECOND)),
                _ => sender.send(conn.hold()).unwrap(),
            }
        }
        Ok(())
    });
    (server, holds)
}

fn every_kind_of_close_waits_for_the_last_hold(setup: Setup) {
    for kind in [CloseKind::PeerClosed, CloseKind::Handler, CloseKind::Idle, CloseKind::Shutdown] {
        let (server, holds) = holding(setup);
        let mut client = server.connect();
        client.send("12");
        let (first, second) = (next(&holds), next(&holds));
        match kind {
            CloseKind::PeerClosed => client.half_close(),
            CloseKind::Handler => client.send("?"),
            CloseKind::Idle => client.send("z"),
            _ => server.server.shutdown(PATIENCE),
        }
        assert_sleeps(&server.thread.handle());
        second.send_frame("two").unwrap();
        drop(second);
        client.expect("\0\0\0\x03two");
        first.send("one").unwrap();
        drop(first);
        client.expect_last("one");
        drop(client);
        assert_eq!(server.next_close(), kind);
    }
}

fn a_hold_that_cannot_be_kept_ends_in_a_reset(setup: Setup) {
    let (server, holds) = holding(setup);
    let [mut failed, mut late] = [(); 2].map(|()| server.connect());
    failed.send("1?");
    let hold = next(&holds);
    let worker = thread::spawn(move || {
        let _hold = hold;
        std::panic::resume_unwind(Box::new("cracked"))
    });
    assert!(worker.join().is_err());
    failed.expect_reset();

    late.send("1");
    let _never_dropped = next(&holds);
    server.server.shutdown(MILLISECOND);
    late.expect_reset();
    next(&server.stopped);
}

#[test]
fn a_hold_that_is_dropped_leaves_an_open_connection_open() {
    let test = TestLoop::new();
    let client = test.connect(Script::new(echo));
    test.with(|cx| drop(cx.connection(client.id()).unwrap().hold()));
    client.send("ding");
    assert_eq!((client.take_text().as_str(), client.saw_eof()), ("ding", false));
}

#[test]
fn the_test_kit_waits_for_workers() {
    let (test, workers) = (TestLoop::new(), WorkerPool::new(1, 8).unwrap());
    let client = test.connect(Script::new(move |on, conn| {
        let On::Message(input) = on else { return echo(on, conn) };
        while let Some(byte) = input.take_u8() {
            let reply = conn.hold();
            let job = || thread::sleep(Duration::from_millis(5));
            workers.submit(conn.context(), job, move |_, _| reply.send([byte]).unwrap())?;
        }
        Ok(())
    }));
    client.send("123");
    client.half_close();
    test.wait_for_workers();
    assert_eq!((client.take_text().as_str(), client.saw_eof()), ("123", true));
}

#[test]
fn only_a_hold_can_send_after_the_end_whichever_came_first() {
    type End = fn(&mut TcpConnection);
    for (end, hold_first) in [(|conn| conn.close()) as End, |conn| conn.shutdown()]
        .into_iter()
        .flat_map(|end| [(end, true), (end, false)])
    {
        let test = TestLoop::new();
        let client = test.connect_with(Limits::new().max_output(10), Script::new(echo));
        let (hold, handle) = test.with(|cx| {
            let conn = &mut cx.connection(client.id()).unwrap();
            conn.send("the last word, ");
            let early = hold_first.then(|| conn.hold());
            end(conn);
            conn.send("too late");
            (early.unwrap_or_else(|| conn.hold()), conn.handle())
        });
        handle.send("too late").unwrap();
        assert_eq!(client.take_text(), "the last word, ");
        assert!(handle.send("too late").is_err());
        assert!(thread::spawn(move || handle.wait_until_drained()).join().unwrap().is_err());

        let clone = hold.clone();
        drop(hold);
        assert!(!client.saw_eof());
        clone.send("and the reply").unwrap();
        drop(clone);
        assert_eq!((client.take_text().as_str(), client.saw_eof()), ("and the reply", true));
    }
}

#[test]
fn a_hold_that_the_handler_keeps_meets_its_deadline() {
    let (test, mut kept) = (TestLoop::new(), Vec::new());
    let client = test.connect(Script::new(move |on, conn| {
        kept.push(conn.hold());
        echo(on, conn)
    }));
    test.advance(Duration::from_secs(600));
    client.half_close();
    test.advance(Duration::from_secs(59));
    assert!(client.close_reason().is_none());
    test.advance(Duration::from_secs(1));
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::HoldExpired);
}
