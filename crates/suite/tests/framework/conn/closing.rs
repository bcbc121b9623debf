//! The ways in which a connection ends, and what each side then knows.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use handbell::Stats;
use handbell::prelude::*;
use handbell::testing::TestLoop;
use suite::{MIB, pattern};

use suite::rig::*;

on_every_setup!(
    a_handler_can_reply_after_the_end_of_input,
    a_reply_is_read_whole_by_a_client_that_is_still_uploading,
    shutdown_ends_only_the_output,
    abort_resets,
    an_error_closes_in_order_and_is_the_reason,
    a_peer_that_never_reads_is_reset_at_the_deadline,
    a_slow_reader_is_not_cut_off_by_a_close,
    a_peer_that_never_closes_is_left_at_the_linger_deadline,
    a_successor_gets_the_unread_input_and_the_handles,
);

fn a_handler_can_reply_after_the_end_of_input(setup: Setup) {
    let server = setup.serve(|on, conn| match on {
        On::Eof => {
            let handle = conn.handle();
            thread::spawn(move || {
                handle.send(pattern(2, 8 * MIB)).and_then(|()| handle.close()).unwrap()
            });
            Ok(())
        }
        other => echo(other, conn),
    });
    let mut client = server.connect();
    client.send("first");
    client.half_close();
    client.expect("first");
    client.expect_last(pattern(2, 8 * MIB));
    assert_eq!(server.next_close(), CloseKind::PeerClosed);
}

fn a_reply_is_read_whole_by_a_client_that_is_still_uploading(setup: Setup) {
    let server = setup.serve(|on, conn| {
        if let On::Message(_) = on {
            conn.send(pattern(3, 6 * MIB));
            conn.close();
            conn.send("too late");
        }
        Ok(())
    });
    let mut client = server.connect();
    client.send(vec![0; 24 * MIB]);
    client.expect_last(pattern(3, 6 * MIB));
    client.half_close();
    assert_eq!(server.next_close(), CloseKind::Closed);
}

fn shutdown_ends_only_the_output(setup: Setup) {
    let (sender, heard) = mpsc::channel();
    let server = setup.serve(move |on, conn| {
        match on {
            On::Open => {
                conn.send("all");
                conn.shutdown();
                conn.send("too late");
            }
            On::Message(input) => sender.send(input.take_all().to_vec()).unwrap(),
            _ => {}
        }
        Ok(())
    });
    let mut client = server.connect();
    client.expect_last("all");
    client.send("more");
    assert_eq!(next(&heard), b"more");
    client.half_close();
    assert_eq!(server.next_close(), CloseKind::PeerClosed);
}

fn abort_resets(setup: Setup) {
    let server = setup.serve(echo);
    let (mut client, handle) = server.accept();
    handle.abort().unwrap();
    client.expect_reset();
    assert_eq!(server.next_close(), CloseKind::Aborted);
}

fn an_error_closes_in_order_and_is_the_reason(setup: Setup) {
    let server = setup.serve(|on, conn| match on {
        On::Message(input) => {
            conn.send("no");
            input.take_line(4).map(drop)
        }
        _ => Ok(()),
    });
    let mut client = server.connect();
    client.send("endless");
    client.expect_last("no");
    drop(client);
    let reason = next(&server.closed);
    assert_eq!((reason.kind(), reason.is_clean()), (CloseKind::Protocol, false));
    assert_eq!(reason.error().unwrap().to_string(), "a line is longer than 4 bytes");
}

fn send_and_close(len: usize) -> impl Fn(On, &mut TcpConnection) -> io::Result<()> + Clone {
    move |on, conn| match on {
        On::Message(input) if input.peek().starts_with(b"bulk") => {
            conn.send_owned(pattern(4, len));
            conn.close();
            Ok(())
        }
        other => echo(other, conn),
    }
}

fn a_peer_that_never_reads_is_reset_at_the_deadline(setup: Setup) {
    let limits = Limits::new().write_stall_timeout(2 * A_WHILE);
    let server = setup.serve_with(|server| server.limits(limits), send_and_close(32 * MIB));
    let (mut stalled, mut other) = (server.connect(), server.connect());
    stalled.send("bulk");
    other.ping();
    assert_eq!(server.next_close(), CloseKind::WriteStalled);
    stalled.expect_reset();
    assert_eq!((server.stats().open(), server.stats().queued_bytes()), (1, 0));
}

fn a_slow_reader_is_not_cut_off_by_a_close(setup: Setup) {
    let limits = Limits::new().linger_timeout(MILLISECOND);
    let server = setup.serve_with(|server| server.limits(limits), send_and_close(8 * MIB));
    let mut client = server.connect();
    client.send("bulk");
    for piece in pattern(4, 8 * MIB).chunks(MIB / 2) {
        // If the server had let go of its socket, this would be answered with a reset.
        let _ = client.try_send(b"still here");
        thread::sleep(5 * MILLISECOND);
        client.expect(piece);
    }
    assert!(next(&server.closed).is_clean());
}

fn a_peer_that_never_closes_is_left_at_the_linger_deadline(setup: Setup) {
    let limits = Limits::new().linger_timeout(20 * MILLISECOND);
    let server = setup.serve_with(|server| server.limits(limits), send_and_close(10));
    let mut client = server.connect();
    client.send("bulk");
    assert_eq!(server.next_close(), CloseKind::LingerExpired);
    client.expect_last(pattern(4, 10));
}

fn a_successor_gets_the_unread_input_and_the_handles(setup: Setup) {
    let server = setup.serve(|on, conn| {
        match on {
            On::Message(input) if input.find("\n").is_some() => {
                input.take_line(80)?;
                conn.send("old,");
                conn.set_timer(TimerKey(1), MILLISECOND);
                conn.pause_read();
                conn.hand_over(Script::new(|on, conn| match on {
                    On::Open => {
                        conn.send("new,");
                        Ok(())
                    }
                    On::Timer(_) => {
                        conn.send("stale timer,");
                        Ok(())
                    }
                    other => echo(other, conn),
                }));
            }
            On::Close(_) => conn.send("bye,"),
            _ => {}
        }
        Ok(())
    });
    let (mut client, handle) = server.accept();
    client.send("switch\nrest,");
    client.expect("old,bye,new,rest,");
    assert_eq!(server.next_close(), CloseKind::HandedOver);
    thread::sleep(5 * MILLISECOND);
    handle.send("handle").and_then(|()| handle.close()).unwrap();
    client.expect_last("handle");
}

#[test]
fn an_error_is_the_reason_even_after_a_close() {
    let client = TestLoop::new().connect(Script::new(|on, conn| {
        let On::Message(_) = on else { return Ok(()) };
        conn.close();
        Err(io::Error::other("a bad request"))
    }));
    client.send("!");
    client.half_close();
    assert_eq!(client.close_reason().unwrap().to_string(), "the handler failed: a bad request");
}

#[test]
fn half_a_message_at_the_end_is_an_error_and_the_replies_still_go() {
    struct Lines;

    impl Handler for Lines {
        fn on_message(
            &mut self,
            conn: &mut TcpConnection,
            _: &mut (),
            input: &mut Input,
        ) -> io::Result<()> {
            while let Some(line) = input.take_line(80)? {
                conn.send(line);
            }
            Ok(())
        }
    }

    let client = TestLoop::new().connect(Lines);
    client.send("ding\ndo");
    client.half_close();
    assert_eq!(client.take_text(), "ding");
    assert_eq!(
        client.close_reason().unwrap().error().unwrap().kind(),
        io::ErrorKind::UnexpectedEof
    );
}

#[test]
fn a_file_range_that_no_file_could_have_is_an_error() {
    let client = TestLoop::new().connect(Script::new(|_, conn| {
        conn.send("!");
        conn.send_file(tempfile::tempfile()?, 0..u64::MAX);
        Ok(())
    }));
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::Io);
}

#[test]
fn a_linger_of_zero_does_not_spin_while_the_kernel_drains() {
    let test = TestLoop::new();
    let client = test.connect_with(Limits::new().linger_timeout(Duration::ZERO), Script::new(echo));
    client.stall();
    client.send("unread");
    test.with(|cx| cx.connection(client.id()).unwrap().close());
    let turns = || Stats::of(&test.loops()[0]).turns();
    let before = turns();
    test.advance(Duration::from_micros(10));
    assert!(turns() - before < 20 && client.close_reason().is_none());
    client.resume();
    test.advance(Duration::from_secs(1));
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::LingerExpired);
}
