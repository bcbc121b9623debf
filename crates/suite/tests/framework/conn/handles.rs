//! Reaching a connection by id, and from other threads.

use std::sync::mpsc;
use std::thread;

use handbell::prelude::*;
use handbell::testing::TestLoop;
use suite::MIB;

use suite::rig::*;

on_every_setup!(
    one_threads_calls_keep_their_order,
    a_stale_id_or_handle_leaves_the_slots_new_owner_alone,
    publishers_cannot_pile_up_output_for_a_stalled_subscriber,
    bytes_on_their_way_count_against_the_cap,
    output_that_was_dropped_or_just_queued_has_not_drained,
);

fn one_threads_calls_keep_their_order(setup: Setup) {
    let server = setup.serve(|on, conn| {
        if let On::Notify(value) = on {
            conn.send(*value.downcast::<&str>().unwrap());
        }
        Ok(())
    });
    let (mut client, handle) = server.accept();
    for _ in 0..2000 {
        handle.send("A").and_then(|()| handle.notify("B")).unwrap();
    }
    handle.shutdown().unwrap();
    client.expect_last("AB".repeat(2000));
}

fn a_stale_id_or_handle_leaves_the_slots_new_owner_alone(setup: Setup) {
    let (sender, ids) = mpsc::channel();
    let server = setup.serve(move |on, conn| {
        if let On::Open = on {
            sender.send(conn.id()).unwrap();
        }
        echo(on, conn)
    });
    let (old, stale) = server.accept();
    old.reset();
    assert_eq!(server.next_close(), CloseKind::Reset);
    let (mut new, _) = server.accept();

    assert_eq!(stale.send("stale").unwrap_err().reason().kind(), CloseKind::Reset);
    assert!(
        stale.close().is_err() && stale.abort().is_err() && stale.wait_until_drained().is_err()
    );
    let [old_id, new_id] = [next(&ids), next(&ids)];
    let found = move |cx: &mut Context| [old_id, new_id].map(|id| cx.connection(id).is_some());
    assert_eq!(ask(&server.thread.handle(), found), [false, true]);
    let twin = setup.serve(echo);
    let _same_slot = (twin.accept().0.reset(), twin.next_close(), twin.accept());
    assert_eq!(ask(&twin.thread.handle(), found), [false, false]);
    new.ping();
}

fn publishers_cannot_pile_up_output_for_a_stalled_subscriber(setup: Setup) {
    let server = setup.serve_with(|server| server.limits(Limits::new().max_output(2 * MIB)), echo);
    let ((mut stalled, handle), news) = (server.accept(), Payload::from(vec![0; 10_000]));
    let publish = || assert!((0..6000).any(|_| handle.send_owned(&news).is_err()));
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(publish))));
    assert_eq!(server.next_close(), CloseKind::OutputLimit);
    stalled.expect_reset();
}

fn bytes_on_their_way_count_against_the_cap(setup: Setup) {
    let server = setup.serve_with(|server| server.limits(Limits::new().max_output(6500)), echo);
    let (_client, handle) = server.accept();
    // The loop is busy with this very closure, so nothing arrives. Each piece has an overhead.
    let accepted = ask(&server.thread.handle(), move |_| {
        (0..6500).take_while(|_| handle.send("!").is_ok()).count()
    });
    assert!((50..=101).contains(&accepted), "{accepted} sends were accepted");
    assert_eq!(server.next_close(), CloseKind::OutputLimit);
}

fn output_that_was_dropped_or_just_queued_has_not_drained(setup: Setup) {
    let (sender, outcomes) = mpsc::channel();
    let server = setup.serve(move |on, conn| {
        if let On::Open = on {
            conn.send(vec![0; 32 * MIB]);
            let (handle, sender) = (conn.handle(), sender.clone());
            thread::spawn(move || sender.send(handle.wait_until_drained()));
            thread::sleep(10 * MILLISECOND);
        }
        Ok(())
    });
    let (client, _) = server.accept();
    suite::wait_until("output backs up", || server.stats().queued_bytes() > 0);
    client.reset();
    assert_eq!(next(&outcomes).unwrap_err().reason().kind(), CloseKind::Reset);
}

#[test]
fn a_send_after_a_close_does_not_cost_the_reply_before_it() {
    let test = TestLoop::new();
    let client = test.connect_with(Limits::new().max_output(MIB), Script::new(echo));
    client.stall();
    let handle = test.with(|cx| {
        let mut conn = cx.connection(client.id()).unwrap();
        conn.send(vec![0; 4 * MIB]);
        conn.close();
        assert!(conn.handle() == conn.handle());
        conn.handle()
    });
    assert!(handle.send("late").is_err());
    client.resume();
    assert_eq!(client.take_bytes().len(), 4 * MIB);
}
