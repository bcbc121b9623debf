//! Bytes pass in order and are counted, and only as fast as limits, pauses and rates allow.

use std::thread;
use std::time::Instant;

use handbell::Backend;
use handbell::peers::{Rate, Throttle};
use handbell::prelude::*;
use handbell::testing::TestLoop;
use socket2::SockRef;
use suite::{MIB, pattern, wait_until};

use suite::relay::*;
use suite::rig::*;

on_every_pairing!(messages_of_every_size_pass_both_ways, both_ends_can_write_before_they_read);
suite::on_every_backend!(
    every_byte_is_counted,
    a_handlers_own_sends_keep_their_place,
    a_stalled_reader_holds_its_sender_back_and_loses_nothing,
    the_budget_ends_stalled_relays_and_spares_the_others,
    a_stalled_reader_meets_its_deadline,
    a_users_pause_holds_until_the_user_ends_it,
    rates_apply_to_a_relay_that_was_splicing,
    urgent_data_is_not_taken_for_the_end,
);

fn messages_of_every_size_pass_both_ways(sides: Sides) {
    let rig = sides.start();
    let [mut first, mut second] = rig.pair();
    for len in [1, 16 << 10, 64, 256 << 10, 5, 6, 7, 8191, 8192, 2 * MIB, 1] {
        first.pass(&mut second, len);
        second.pass(&mut first, len);
    }
}

/// A side that stopped reading for its own output, as a server's connections do, would deadlock.
fn both_ends_can_write_before_they_read(sides: Sides) {
    let rig = sides.start_with(|server| server.limits(Limits::new().high_water(1000)));
    let ([mut first, mut second], bulk) = (rig.pair(), pattern(1, MIB));
    for end in [&first, &second] {
        end.order(|conn| conn.set_send_buffer_size(64 << 10)).unwrap();
    }
    let writer = second.client.clone();
    thread::scope(|scope| {
        scope.spawn(|| writer.send(&bulk));
        wait_until("the first side's output is full", || first.order(|it| it.is_output_full()));
        first.pass(&mut second, MIB);
        first.client.expect(&bulk);
    });
}

fn every_byte_is_counted(backend: Backend) {
    let rig = Sides::plain(backend).start();
    let [first, mut second] = rig.pair();
    first.pass(&mut second, 3 * MIB);
    let total = 3 * MIB as u64 + 60_000;
    wait_until("all is counted", || rig.stats().bytes_sent() == total);
    assert_eq!(rig.stats().bytes_received(), total);
}

fn a_handlers_own_sends_keep_their_place(backend: Backend) {
    let rig = Sides::plain(backend).start();
    let ([first, mut second], bytes) = (rig.pair(), pattern(2, 20_000));
    let id = second.id;
    rig.send_and_interrupt(&first, &bytes, move |cx| cx.connection(id).unwrap().send("earlier"));
    second.client.expect("earlier");
    second.client.expect(&bytes);
}

fn a_stalled_reader_holds_its_sender_back_and_loses_nothing(backend: Backend) {
    let limits = Limits::new().high_water(100_000);
    let rig = Sides::plain(backend).start_with(|server| server.limits(limits));
    rig.each_way(|mut sender, mut stalled| {
        let sent = rig.fill(&sender);
        let queued = rig.stats().queued_bytes();
        assert!((1..=210_000).contains(&queued), "{queued} bytes are queued");
        assert!(rig.server.buffered_bytes() > 0);
        stalled.pass(&mut sender, 50_000);
        stalled.client.expect(&sent);
        wait_until("nothing is queued", || rig.stats().queued_bytes() == 0);
    });
}

fn the_budget_ends_stalled_relays_and_spares_the_others(backend: Backend) {
    let rig = Sides::plain(backend).start_with(|server| server.buffer_budget(300_000));
    let [first, mut second] = rig.pair();
    rig.each_way(|sender, mut stalled| {
        let block = pattern(3, MIB);
        while sender.client.try_send(&block).is_ok() {}
        assert_eq!(close_kind(&stalled.handle), CloseKind::BufferBudget);
        assert_eq!(close_kind(&sender.handle), CloseKind::Aborted);
        stalled.client.expect_reset();
    });
    first.pass(&mut second, 50_000);
    wait_until("nothing is charged", || rig.server.buffered_bytes() == 0);
}

fn a_stalled_reader_meets_its_deadline(backend: Backend) {
    let rig = Sides::plain(backend).start();
    let [mut sender, stalled] = rig.pair();
    rig.fill(&sender);
    stalled.order(|conn| conn.set_limits(conn.limits().write_stall_timeout(A_WHILE)));
    assert_eq!(close_kind(&stalled.handle), CloseKind::WriteStalled);
    sender.client.expect_reset();
}

fn a_users_pause_holds_until_the_user_ends_it(backend: Backend) {
    let rig = Sides::plain(backend).start();
    let ([mut paused, mut other], bytes) = (rig.pair(), pattern(4, 40_000));
    paused.order(|conn| conn.pause_read());
    paused.client.send(&bytes);
    // A completed write ends the relay's own pause, and must leave the user's.
    other.order(|conn| conn.send("mine"));
    other.client.expect("mine");
    other.pass(&mut paused, 20_000);
    assert_sleeps(&rig.thread.handle());
    assert_eq!(rig.stats().bytes_received(), 80_000);
    paused.order(|conn| conn.resume_read());
    other.client.expect(&bytes);
}

fn rates_apply_to_a_relay_that_was_splicing(backend: Backend) {
    let rig = Sides::plain(backend).start();
    let throttle = || Throttle::new(Rate::per_second(2_000_000).burst(20_000));
    for is_on_reads in [true, false] {
        let [sender, mut receiver] = rig.pair();
        if is_on_reads {
            sender.order(move |conn| conn.throttle_reads(throttle()));
        } else {
            receiver.order(move |conn| conn.throttle_writes(throttle()));
        }
        let start = Instant::now();
        sender.pass(&mut receiver, 240_000);
        assert!(start.elapsed() >= A_WHILE, "the rate was passed by");
    }
}

fn urgent_data_is_not_taken_for_the_end(backend: Backend) {
    let rig = Sides::plain(backend).start();
    let [sender, mut receiver] = rig.pair();
    let gate = hold(&rig.thread.handle());
    SockRef::from(&*sender.client.tcp).send_out_of_band(b"!").unwrap();
    sender.client.send("after");
    sender.client.half_close();
    drop(gate);
    receiver.client.expect_last("after");
}

#[test]
fn the_test_kit_can_join_two_of_its_connections() {
    let (test, bulk) = (TestLoop::new(), pattern(5, 3 * MIB));
    let [first, second] = [(); 2].map(|()| test.connect(Script::new(echo)));
    test.with(|cx| cx.connection(first.id()).unwrap().relay(second.id())).unwrap();
    second.stall();
    first.send(&bulk);
    first.half_close();
    second.send("meanwhile");
    assert_eq!(first.take_text(), "meanwhile");
    second.resume();
    assert!(second.take_bytes() == bulk && second.saw_eof() && !first.saw_eof());
    second.half_close();
    for client in [first, second] {
        assert_eq!(client.close_reason().unwrap().kind(), CloseKind::PeerClosed);
    }
}
