//! How an async connection ends, on the test kit.

use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;

use handbell::prelude::*;
use handbell::task;
use handbell::testing::TestLoop;
use suite::{MIB, pattern};

use crate::rig::{Notes, SECOND, echo};

#[test]
fn a_shutdown_gives_the_input_that_had_arrived_and_then_its_end() {
    let test = TestLoop::new();
    let client = test.connect(task::serve(async |conn| {
        while let Some(line) = conn.read_line(10).await? {
            task::sleep(SECOND).await;
            conn.send(line).await?;
        }
        conn.send("bye").await
    }));
    // The task is busy with the first, so the second is stored and the others stay in the kernel.
    ["a\n", "b\n", "c\n"].into_iter().for_each(|line| client.send(line));
    test.shutdown(60 * SECOND);
    test.advance(3 * SECOND);
    assert!(client.take_text() == "abcbye" && client.saw_eof());
    client.half_close();
    let reason = client.close_reason().unwrap();
    assert!(reason.kind() == CloseKind::Shutdown && reason.is_clean());
}

#[test]
fn a_task_that_ignores_a_shutdown_is_dropped_at_its_deadline() {
    let (test, notes) = (TestLoop::new(), Notes::default());
    let guard = notes.on_drop("dropped");
    let client = test.connect(task::serve(async move |_conn| {
        let _guard = guard;
        pending().await
    }));
    test.shutdown(10 * SECOND);
    test.advance(9 * SECOND);
    assert!(client.close_reason().is_none());
    test.advance(SECOND);
    assert!(!client.close_reason().unwrap().is_clean());
    assert_eq!(notes.take(), ["dropped"]);
}

#[test]
fn a_reset_fails_a_read_and_a_flush() {
    for flushes in [false, true] {
        let (test, notes) = (TestLoop::new(), Notes::default());
        let seen = notes.clone();
        let client = test.connect(task::serve(async move |conn| {
            conn.read_bytes().await?;
            conn.send(vec![0; 900_000]).await?;
            let outcome =
                if flushes { conn.flush().await } else { conn.read_bytes().await.map(drop) };
            seen.add(outcome.as_ref().unwrap_err());
            outcome
        }));
        client.stall();
        client.send("go");
        client.reset();
        assert_eq!(notes.take(), ["reset by the peer"]);
        assert_eq!(client.close_reason().unwrap().kind(), CloseKind::Reset);
    }
}

#[test]
fn the_idle_deadline_ends_the_input_and_keeps_its_reason() {
    let test = TestLoop::new();
    let talks_on = task::serve(async |conn| {
        assert_eq!(conn.read_bytes().await?, None);
        conn.send("too late").await
    });
    let client = test.connect_with(Limits::new().idle_timeout(5 * SECOND), talks_on);
    test.advance(6 * SECOND);
    assert!(client.take_text().is_empty() && client.saw_eof());
    client.half_close();
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::Idle);
}

#[test]
fn the_idle_deadline_waits_for_a_reply_that_is_being_worked_on() {
    let test = TestLoop::new();
    let slow = task::serve(async |conn| {
        while let Some(bytes) = conn.read_bytes().await? {
            task::sleep(12 * SECOND).await;
            conn.send(bytes).await?;
        }
        Ok(())
    });
    let client = test.connect_with(Limits::new().idle_timeout(5 * SECOND), slow);
    client.send("ding");
    test.advance(16 * SECOND);
    assert!(client.take_text() == "ding" && !client.saw_eof());
    test.advance(2 * SECOND);
    assert!(client.saw_eof());
}

#[test]
fn a_send_to_a_stalled_peer_meets_the_write_stall_deadline() {
    let test = TestLoop::new();
    let client = test.connect(task::serve(echo));
    client.stall();
    client.send(pattern(1, 4 * MIB));
    test.advance(200 * SECOND);
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::WriteStalled);
}

#[test]
fn a_connection_that_is_dropped_outside_any_task_closes_in_order() {
    let (test, kept) = (TestLoop::new(), Rc::new(Cell::new(None)));
    let keeper = kept.clone();
    let client = test.connect(task::serve(async move |conn| {
        conn.send("kept").await?;
        keeper.set(Some(conn));
        Ok(())
    }));
    assert!(client.take_text() == "kept" && !client.saw_eof());
    drop(kept.take());
    assert!(client.saw_eof());
}
