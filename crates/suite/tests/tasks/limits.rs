//! The bounds on what an async connection holds.

use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;

use handbell::Stats;
use handbell::prelude::*;
use handbell::task;
use handbell::testing::TestLoop;
use suite::{MIB, pattern, wait_until};

use crate::rig::{SECOND, echo, serve_async_with};
use suite::rig::{Setup, hold, loop_thread, on_every_setup};

on_every_setup!(unread_input_counts_in_the_budget);

fn unread_input_counts_in_the_budget(setup: Setup) {
    let server = serve_async_with(
        setup,
        |builder| builder.buffer_budget(MIB),
        async |conn| {
            conn.send(conn.read_line(8 * MIB).await?.unwrap_or_default()).await?;
            pending().await
        },
    );
    let (mut modest, greedy) = (server.connect(), server.connect());
    modest.send([b'a'; 100_000]);
    wait_until("its input is counted", || server.server.buffered_bytes() >= 100_000);
    // This fails if the reset comes first.
    let _ = greedy.try_send(&vec![b'b'; 4 * MIB]);
    server.wait_for_close(CloseKind::BufferBudget);
    modest.send("\n");
    modest.expect([b'a'; 100_000]);
}

#[test]
fn the_cap_on_input_bounds_a_message_and_not_a_burst() {
    let test = TestLoop::new();
    let lines = task::serve(async |conn| {
        while let Some(line) = conn.read_line(MIB).await? {
            conn.send(line).await?;
        }
        Ok(())
    });
    let client = test.connect_with(Limits::new().max_input(100), lines);
    client.send("a\n".repeat(10_000));
    assert_eq!(client.take_text(), "a".repeat(10_000));
    client.send([b'a'; 101]);
    client.half_close();
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::InputLimit);
}

#[test]
fn a_task_that_does_not_read_holds_the_peer_back_and_is_not_idle() {
    let (test, bytes) = (TestLoop::new(), pattern(1, 4 * MIB));
    let late = task::serve(async |conn| {
        task::sleep(60 * SECOND).await;
        echo(conn).await
    });
    let client = test.connect_with(Limits::new().idle_timeout(7 * SECOND), late);
    client.send(&bytes);
    test.advance(59 * SECOND);
    assert!(Stats::of(&test.loops()[0]).bytes_received() <= 64 << 10);
    test.advance(SECOND);
    assert!(client.take_bytes() == bytes);
}

#[test]
fn a_sender_waits_at_the_high_water_mark() {
    let (test, sent) = (TestLoop::new(), Rc::new(Cell::new(0)));
    let counted = sent.clone();
    let producer = task::serve(async move |conn| {
        conn.read_bytes().await?;
        while counted.get() < 4_000_000 {
            conn.send([7; 1000]).await?;
            counted.set(counted.get() + 1000);
        }
        Ok(())
    });
    let client = test.connect_with(Limits::new().high_water(10_000), producer);
    client.stall();
    client.send("go");
    assert!(sent.get() < MIB && Stats::of(&test.loops()[0]).queued_bytes() <= 11_000);
    client.resume();
    assert!(client.take_bytes().len() == 4_000_000 && client.saw_eof());
}

#[test]
fn a_task_whose_posts_pile_up_is_not_read_until_they_have_run() {
    let (test, other) = (TestLoop::new(), loop_thread(suite::PLAIN_BACKEND));
    let (blocked, target) = (hold(&other.handle()), other.handle());
    let client = test.connect(task::serve(async move |conn| {
        conn.read_bytes().await?;
        (0..100).try_for_each(|_| target.queue_in_loop(|_| {}))?;
        echo(conn).await
    }));
    client.send("post");
    client.send("ping");
    assert_eq!(client.take_text(), "");
    drop(blocked);
    wait_until("it is read again", || client.take_text() == "ping");
}
