//! A relay is reset for being quiet only when nothing is on its way through it.

use std::net::Shutdown;
use std::sync::mpsc;
use std::thread;

use handbell::Backend;
use handbell::prelude::*;
use socket2::SockRef;
use suite::{PATIENCE, pattern};

use suite::relay::*;
use suite::rig::*;

on_every_pairing!(bytes_that_came_while_the_loop_was_blocked_are_passed_on);
suite::on_every_backend!(
    an_end_that_came_while_the_loop_was_blocked_is_passed_on,
    input_that_a_pause_holds_back_is_on_its_way,
    input_that_can_never_be_sent_is_not_on_its_way,
);

fn limit_idleness(conn: &mut TcpConnection) {
    conn.set_limits(conn.limits().idle_timeout(A_WHILE));
}

/// Gives `end` an idle deadline, and blocks the loop while `peers` runs and that deadline passes.
fn block_past_the_deadline(rig: &Rig, end: &End, peers: impl FnOnce()) {
    let ((release, held), (entered, entry), id) = (mpsc::channel::<()>(), mpsc::channel(), end.id);
    let block = move |cx: &mut Context| {
        limit_idleness(&mut cx.connection(id).unwrap());
        _ = (entered.send(()), held.recv());
    };
    rig.thread.handle().queue_in_loop(block).unwrap();
    next(&entry);
    peers();
    thread::sleep(2 * A_WHILE);
    drop(release);
}

fn bytes_that_came_while_the_loop_was_blocked_are_passed_on(sides: Sides) {
    let (rig, bytes) = (sides.start(), pattern(1, 16_000));
    rig.each_way(|sender, mut receiver| {
        block_past_the_deadline(&rig, &receiver, || sender.client.send(&bytes));
        receiver.client.expect(&bytes);
        receiver.client.expect_reset();
    });
}

fn an_end_that_came_while_the_loop_was_blocked_is_passed_on(backend: Backend) {
    let rig = Sides::plain(backend).start();
    let [sender, mut receiver] = rig.pair();
    block_past_the_deadline(&rig, &receiver, || {
        sender.client.tcp.shutdown(Shutdown::Write).unwrap()
    });
    receiver.client.expect_last("");
    assert_eq!(close_kind(&receiver.handle), CloseKind::Idle);
}

fn input_that_a_pause_holds_back_is_on_its_way(backend: Backend) {
    let rig = Sides::plain(backend).start();
    let [paused, mut receiver] = rig.pair();
    paused.order(|conn| conn.pause_read());
    paused.client.send("waiting");
    receiver.order(limit_idleness);
    thread::sleep(3 * A_WHILE);
    paused.order(|conn| conn.resume_read());
    receiver.client.expect("waiting");
}

fn input_that_can_never_be_sent_is_not_on_its_way(backend: Backend) {
    let rig = Sides::plain(backend).start();
    let [sender, receiver] = rig.pair();
    receiver.order(|conn| conn.shutdown());
    sender.client.send("too late");
    receiver.order(limit_idleness);
    assert_eq!(close_kind(&sender.handle), CloseKind::Idle);
}

#[test]
fn a_shutdown_waits_for_a_reader_whose_bytes_are_all_in_the_kernel() {
    let rig = Sides::plain(suite::PLAIN_BACKEND).start();
    let ([mut sender, mut slow], bytes) = (rig.pair(), pattern(2, 400_000));
    SockRef::from(&*slow.client.tcp).set_recv_buffer_size(64 << 10).unwrap();
    sender.client.send(&bytes);
    sender.client.half_close();
    rig.server.shutdown(PATIENCE);
    // The first look at a quiet relay only notes what is undelivered, so this outlasts three.
    thread::sleep(35 * A_WHILE);
    slow.client.expect_last(&bytes);
    slow.client.half_close();
    sender.client.expect_last("");
    next(&rig.stopped);
}
