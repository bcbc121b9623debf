//! A whole stream ends in order, and one that was cut never looks whole.

use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use handbell::prelude::*;
use handbell::testing::TestLoop;
use handbell::{Backend, Restart, ServerBuilder};
use suite::{MIB, PATIENCE, pattern, wait_until};

use suite::relay::*;
use suite::rig::*;

on_every_pairing!(
    a_relay_moves_in_a_restart_with_the_bytes_in_transit,
    a_half_close_is_passed_on_and_the_other_way_stays_open,
    what_arrived_ahead_of_a_reset_is_passed_on,
);
suite::on_every_backend!(
    a_reset_of_a_side_that_is_held_back_loses_nothing_that_was_received,
    a_reset_of_a_stalled_reader_reaches_its_sender,
    a_tls_peer_that_leaves_out_close_notify_is_not_told_that_its_reply_is_whole,
    closing_one_side_resets_the_other_and_closing_both_does_not,
    spliced_bytes_keep_a_relay_from_being_idle,
    a_shutdown_lets_transfers_finish_and_resets_quiet_relays,
);

fn a_half_close_is_passed_on_and_the_other_way_stays_open(sides: Sides) {
    sides.start().each_way(|mut asker, mut answerer| {
        let question = pattern(1, 40_000);
        asker.client.send(&question);
        asker.client.half_close();
        answerer.client.expect_last(&question);
        answerer.pass(&mut asker, MIB);
        answerer.client.half_close();
        asker.client.expect_last("");
        for end in [asker, answerer] {
            assert_eq!(close_kind(&end.handle), CloseKind::PeerClosed);
        }
    });
}

fn what_arrived_ahead_of_a_reset_is_passed_on(sides: Sides) {
    suite::needs!(LinuxSockets);
    let rig = sides.start();
    rig.each_way(|sender, mut receiver| {
        let (gate, bytes) = (hold(&rig.thread.handle()), pattern(2, 12_000));
        sender.client.send(&bytes);
        sender.client.reset();
        drop(gate);
        assert!(receiver.read_to_reset() == bytes);
        assert_eq!(close_kind(&sender.handle), CloseKind::Reset);
        assert_eq!(close_kind(&receiver.handle), CloseKind::Aborted);
        let reason = receiver.handle.close_reason().unwrap().to_string();
        assert!(
            reason.ends_with("the other side of its relay ended: reset by the peer"),
            "{reason}"
        );
    });
}

fn a_reset_of_a_side_that_is_held_back_loses_nothing_that_was_received(backend: Backend) {
    suite::needs!(LinuxSockets);
    let rig = Sides::plain(backend).start();
    rig.each_way(|sender, mut slow| {
        let before = rig.stats().bytes_received();
        let sent = rig.fill(&sender);
        let read = (rig.stats().bytes_received() - before) as usize;
        sender.client.reset();
        assert_eq!(close_kind(&sender.handle), CloseKind::Reset);
        let received = slow.read_to_reset();
        assert!(received.len() > read, "what waited in the kernel was lost");
        assert!(sent.starts_with(&received));
    });
}

fn a_reset_of_a_stalled_reader_reaches_its_sender(backend: Backend) {
    let rig = Sides::plain(backend).start();
    rig.each_way(|mut sender, stalled| {
        rig.fill(&sender);
        stalled.client.reset();
        sender.client.expect_reset();
        wait_until("both are gone", || rig.stats().open() == 0);
    });
}

fn a_tls_peer_that_leaves_out_close_notify_is_not_told_that_its_reply_is_whole(backend: Backend) {
    let rig = Sides(backend, [Transport::Tls, Transport::Plain]).start();
    let [mut asker, mut answerer] = rig.pair();
    asker.client.tcp.shutdown(Shutdown::Write).unwrap();
    asker.client.expect_reset();
    answerer.client.expect_reset();
    assert_eq!(close_kind(&asker.handle), CloseKind::Truncated);
}

fn closing_one_side_resets_the_other_and_closing_both_does_not(backend: Backend) {
    let rig = Sides::plain(backend).start();
    rig.each_way(|mut closed, mut other| {
        // The close is then a clean one, although the other stream has not ended.
        closed.client.half_close();
        other.client.expect_last("");
        closed.handle.close().unwrap();
        closed.client.expect_last("");
        assert_eq!(close_kind(&closed.handle), CloseKind::PeerClosed);
        assert_eq!(close_kind(&other.handle), CloseKind::Aborted);
    });
    let mut ends = rig.pair();
    ends.iter().for_each(|end| end.order(|conn| conn.close()));
    for end in &mut ends {
        end.client.expect_last("");
        end.client.half_close();
        assert_eq!(close_kind(&end.handle), CloseKind::Closed);
    }
}

fn spliced_bytes_keep_a_relay_from_being_idle(backend: Backend) {
    let rig = Sides::plain(backend).start();
    let [mut sender, mut receiver] = rig.pair();
    for end in [&sender, &receiver] {
        end.order(|conn| conn.set_limits(conn.limits().idle_timeout(6 * A_WHILE)));
    }
    for _ in 0..40 {
        sender.pass(&mut receiver, 16 << 10);
        thread::sleep(20 * MILLISECOND);
    }
    for end in [&mut sender, &mut receiver] {
        end.client.expect_reset();
        assert_eq!(close_kind(&end.handle), CloseKind::Idle);
        assert!(!end.handle.close_reason().unwrap().is_clean());
    }
}

fn a_shutdown_lets_transfers_finish_and_resets_quiet_relays(backend: Backend) {
    let rig = Sides::plain(backend).start();
    let (quiet, [mut sender, mut receiver]) = (rig.pair(), rig.pair());
    let sent = rig.fill(&sender);
    rig.server.shutdown(PATIENCE);
    sender.client.half_close();
    receiver.client.expect_last(&sent);
    receiver.client.half_close();
    sender.client.expect_last("");
    for mut end in quiet {
        end.client.expect_reset();
        assert_eq!(close_kind(&end.handle), CloseKind::Shutdown);
    }
    next(&rig.stopped);
}

fn a_relay_moves_in_a_restart_with_the_bytes_in_transit(sides: Sides) {
    let dir = tempfile::tempdir().unwrap();
    let with_restart = || {
        let path = dir.path().join("restart");
        |server: ServerBuilder| server.restart(Restart::new(path).shutdown_deadline(PATIENCE))
    };
    let old = sides.start_with(with_restart());
    let ([mut sender, mut receiver], mut unjoined) = (old.pair(), old.connect(0));
    if sides.1[0] == Transport::Tls {
        std::mem::swap(&mut sender, &mut receiver);
    }
    let sent = old.fill(&sender);
    let new = sides.start_at([0, 1].map(|side| old.address(side)), with_restart());
    next(&old.stopped);
    for end in [&sender, &receiver, &unjoined] {
        assert_eq!(close_kind(&end.handle), CloseKind::Moved);
    }

    // The second restart finds one direction ended.
    sender.client.half_close();
    receiver.client.expect_last(&sent);
    let last = sides.start_at([0, 1].map(|side| old.address(side)), with_restart());
    next(&new.stopped);
    receiver.client.send("the other way");
    receiver.client.half_close();
    sender.client.expect_last("the other way");
    unjoined.client.ping();
    suite::wait_until("the relay has ended", || last.stats().open() == 1);
}

#[test]
fn a_relay_that_begins_after_on_shutdown_still_gets_its_deadline() {
    let test = TestLoop::new();
    let [first, second] = [(); 2].map(|()| test.connect(Script::new(|_, _| Ok(()))));
    test.shutdown(PATIENCE);
    test.with(|cx| cx.connection(first.id()).unwrap().relay(second.id())).unwrap();
    first.send("late");
    assert_eq!(second.take_text(), "late");
    test.advance(Duration::from_millis(1100));
    assert_eq!(first.close_reason().unwrap().kind(), CloseKind::Shutdown);
}
