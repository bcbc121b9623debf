//! Tasks that belong to a connection whose handler has callbacks.

use std::future::pending;
use std::sync::{Arc, mpsc};

use handbell::prelude::*;
use handbell::task::{self, JoinError};
use handbell::testing::TestLoop;
use handbell::{LoopHandle, Stats};
use tokio::sync::Notify;

use crate::rig::{Notes, SECOND, join, panic_quietly, run_on};
use suite::rig::*;

on_every_setup!(
    a_close_and_a_shutdown_wait_for_the_reply,
    a_panic_resets_only_its_connection,
    a_task_follows_a_move_and_ends_with_the_connection,
    a_reply_that_is_lost_with_its_loop_resets_a_moved_connection,
);

fn a_close_and_a_shutdown_wait_for_the_reply(setup: Setup) {
    let go = Arc::new(Notify::new());
    let gate = go.clone();
    let server = setup.serve(move |on, conn| {
        if let On::Open = on {
            let gate = gate.clone();
            task::spawn_for(conn, async move |reply| {
                gate.notified().await;
                reply.send("late")
            });
        }
        echo(on, conn)
    });
    let mut client = server.connect();
    client.ping();
    client.half_close();
    server.server.shutdown(suite::PATIENCE);
    assert!(server.stopped.recv_timeout(A_WHILE).is_err());
    go.notify_one();
    client.expect_last("late");
    assert!(next(&server.closed).is_clean());
    next(&server.stopped);
}

fn a_panic_resets_only_its_connection(setup: Setup) {
    let server = setup.serve(|on, conn| match on {
        On::Message(input) if input.peek() == b"!" => {
            task::spawn_for(conn, async |_| panic_quietly());
            Ok(())
        }
        on => echo(on, conn),
    });
    let (mut victim, mut neighbour) = (server.connect(), server.connect());
    victim.send("!");
    victim.expect_reset();
    assert_eq!(server.next_close(), CloseKind::Panicked);
    neighbour.ping();
}

/// A server whose connections each start an endless task, and then move to `target`.
fn moving_server(
    setup: Setup,
    target: LoopHandle,
) -> (Server, mpsc::Receiver<task::JoinHandle<()>>) {
    let (sender, tasks) = mpsc::channel();
    let server = setup.serve(move |on, conn| match on {
        On::Open => {
            sender.send(task::spawn_for(conn, |_| pending())).unwrap();
            conn.move_to(&target, |_| Script::new(echo))
        }
        _ => Ok(()),
    });
    (server, tasks)
}

fn a_task_follows_a_move_and_ends_with_the_connection(setup: Setup) {
    let target = loop_thread(setup.0);
    let (server, tasks) = moving_server(setup, target.handle());
    let mut client = server.connect();
    client.ping();
    let task = next(&tasks);
    assert!(Stats::of(&target.handle()).open() == 1 && !task.is_finished());
    client.reset();
    assert_eq!(join(task), Err(JoinError::Cancelled));
}

fn a_reply_that_is_lost_with_its_loop_resets_a_moved_connection(setup: Setup) {
    let target = loop_thread(setup.0);
    let (server, _tasks) = moving_server(setup, target.handle());
    let mut client = server.connect();
    client.ping();
    server.thread.handle().quit();
    client.expect_reset();
}

#[test]
fn a_task_that_never_replies_meets_the_hold_deadline_and_is_dropped() {
    let (test, notes) = (TestLoop::new(), Notes::default());
    let mut guard = Some(notes.on_drop("dropped"));
    let client = test.connect(Script::new(move |on, conn| {
        if let Some(guard) = guard.take() {
            // It drops its own hold, and the close must still wait for it.
            task::spawn_for(conn, |_| async move {
                let _guard = guard;
                pending::<()>().await;
            });
        }
        echo(on, conn)
    }));
    client.half_close();
    test.advance(59 * SECOND);
    assert!(!client.saw_eof() && notes.take().is_empty());
    test.advance(2 * SECOND);
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::HoldExpired);
    assert_eq!(notes.take(), ["dropped"]);
}

#[test]
fn wakes_do_not_count_as_a_connections_posts() {
    let (test, other) = (TestLoop::new(), loop_thread(suite::PLAIN_BACKEND));
    let gate = Arc::new(Notify::new());
    let tasks = [(); 100].map(|()| {
        let gate = gate.clone();
        task::spawn_on(&other.handle(), async move || gate.notified().await).unwrap()
    });
    run_on(&other.handle(), task::yield_now);
    // The wakes cannot run, so they would pause the connection if they were counted.
    let blocked = hold(&other.handle());
    let client = test.connect(Script::new(move |on, conn| {
        if let On::Message(_) = on {
            gate.notify_waiters();
        }
        echo(on, conn)
    }));
    client.send("one");
    client.send("two");
    assert_eq!(client.take_text(), "onetwo");
    drop(blocked);
    assert!(tasks.into_iter().all(|task| join(task).is_ok()));
}
