//! Idle, stall and linger deadlines, and keyed timers. Most run on the test kit's clock.

use std::time::{Duration, Instant};

use handbell::Stats;
use handbell::prelude::*;
use handbell::testing::TestLoop;
use suite::MIB;

use suite::rig::*;

on_every_setup!(a_silent_connection_is_closed_and_an_idle_server_sleeps);

const SECOND: Duration = Duration::from_secs(1);

fn a_silent_connection_is_closed_and_an_idle_server_sleeps(setup: Setup) {
    let server = setup
        .serve_with(|server| server.limits(Limits::new().idle_timeout(50 * MILLISECOND)), echo);
    let (start, mut client) = (Instant::now(), server.connect());
    client.expect_last("");
    assert!(start.elapsed() >= 50 * MILLISECOND);
    drop(client);
    assert_eq!(server.next_close(), CloseKind::Idle);
    assert_sleeps(&server.thread.handle());
}

#[test]
fn activity_puts_the_idle_deadline_off_without_touching_its_timer() {
    let test = TestLoop::new();
    let client = test.connect_with(Limits::new().idle_timeout(10 * SECOND), Script::new(echo));
    let turns_to_pass = |time| {
        let before = Stats::of(&test.loops()[0]).turns();
        test.advance(time);
        Stats::of(&test.loops()[0]).turns() - before
    };
    let with_no_timer_due = turns_to_pass(9 * SECOND);
    client.send("!");
    assert!(turns_to_pass(9 * SECOND) > with_no_timer_due, "the first timer was left to fire");
    assert_eq!((client.take_text().as_str(), client.saw_eof()), ("!", false));
    test.advance(SECOND);
    assert!(client.saw_eof());
}

#[test]
fn by_default_nothing_is_closed_for_being_idle() {
    let test = TestLoop::new();
    let client = test.connect(Script::new(echo));
    test.advance(86_400 * SECOND);
    assert!(!client.saw_eof());
}

#[test]
fn progress_refreshes_the_stall_deadline() {
    let test = TestLoop::new();
    let client = test.connect(Script::new(|on, conn| {
        if let On::Message(input) = on {
            conn.send(vec![0; input.take_all().len() * MIB]);
        }
        Ok(())
    }));
    for _ in 0..3 {
        client.stall();
        client.send("!");
        test.advance(59 * SECOND);
        client.resume();
        assert_eq!(client.take_bytes().len(), MIB);
    }
    client.stall();
    client.send("!");
    test.advance(59 * SECOND);
    assert!(client.close_reason().is_none());
    test.advance(SECOND);
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::WriteStalled);
}

#[test]
fn a_closed_connection_lingers_for_five_seconds_however_much_arrives() {
    let test = TestLoop::new();
    let client = test.connect(Script::new(|_, conn| {
        conn.close();
        Ok(())
    }));
    for _ in 0..5 {
        assert!(client.saw_eof() && client.close_reason().is_none());
        client.send("more");
        test.advance(SECOND);
    }
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::LingerExpired);
}

#[test]
fn keyed_timers_are_replaced_cancelled_and_gone_with_the_connection() {
    let test = TestLoop::new();
    let client = test.connect(Script::new(|on, conn| {
        match on {
            On::Open => (1..=5).for_each(|key| conn.set_timer(TimerKey(key), key.min(4) * SECOND)),
            On::Message(input) => {
                conn.set_timer(TimerKey(input.take_u8().unwrap().into()), 10 * SECOND)
            }
            On::Timer(TimerKey(key)) => {
                conn.send(key.to_string());
                conn.cancel_timer(TimerKey(key + 1));
            }
            other => echo(other, conn)?,
        }
        Ok(())
    }));
    client.send([3]);
    test.advance(9 * SECOND);
    assert_eq!(client.take_text(), "14");
    test.advance(SECOND);
    assert_eq!(client.take_text(), "3");
    client.send([7]);
    client.half_close();
    test.advance(60 * SECOND);
    assert_eq!(client.take_text(), "");
}
