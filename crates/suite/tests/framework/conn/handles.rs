//! Reaching a connection by id, and from other threads.

use std::sync::mpsc;
use std::thread;

use handbell::prelude::*;
use suite::MIB;

use crate::support::*;

on_every_setup!(
    one_threads_calls_keep_their_order,
    a_stale_id_or_handle_leaves_the_slots_new_owner_alone,
    publishers_cannot_pile_up_output_for_a_stalled_subscriber,
    bytes_on_their_way_count_against_the_cap,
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
    let publish = || assert!((0..6000).any(|_| handle.send(&news).is_err()));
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
