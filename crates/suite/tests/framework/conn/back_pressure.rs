//! Pausing, and the limits on memory.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use handbell::prelude::*;
use handbell::testing::TestLoop;
use suite::{MIB, pattern, wait_until};

use suite::rig::*;

on_every_setup!(
    a_fin_waits_behind_a_pause_and_the_loop_sleeps,
    a_reset_closes_a_paused_connection_at_once,
    a_connection_above_the_high_water_mark_is_not_read,
    input_left_for_full_output_comes_again_after_the_drain,
    one_large_reply_passes_the_cap_and_gets_one_callback_of_each_kind,
    sending_past_the_cap_resets,
    unread_input_has_a_cap,
    the_budget_closes_the_largest_holder_on_any_loop,
    a_connection_with_too_many_posts_waiting_is_not_read,
    a_chain_of_sends_from_on_write_complete_keeps_the_stack_flat,
);

/// Takes one byte and pauses, until it is notified.
fn pause_after_one_byte(on: On, conn: &mut TcpConnection) -> io::Result<()> {
    match on {
        On::Message(input) if input.peek()[0] == b'P' => {
            conn.send(input.take(1).unwrap());
            conn.pause_read();
        }
        On::Notify(_) => conn.resume_read(),
        other => echo(other, conn)?,
    }
    Ok(())
}

fn a_fin_waits_behind_a_pause_and_the_loop_sleeps(setup: Setup) {
    let server = setup.serve(pause_after_one_byte);
    let (mut client, handle) = server.accept();
    client.send("Pbuffered,Pagain");
    client.expect("P");
    handle.notify(()).unwrap();
    client.expect("buffered,Pagain");

    client.send("Pbuffered,");
    client.expect("P");
    client.send("in the kernel");
    client.half_close();
    assert_sleeps(&server.thread.handle());
    assert!(server.closed.try_recv().is_err());
    handle.notify(()).unwrap();
    client.expect_last("buffered,in the kernel");
    assert_eq!(server.next_close(), CloseKind::PeerClosed);
}

fn a_reset_closes_a_paused_connection_at_once(setup: Setup) {
    let server = setup.serve(pause_after_one_byte);
    let mut client = server.connect();
    client.send("Pbuffered");
    client.expect("P");
    client.send("in the kernel");
    client.reset();
    assert_eq!(server.next_close(), CloseKind::Reset);
    assert_sleeps(&server.thread.handle());
    assert!(server.closed.try_recv().is_err());
}

fn a_connection_above_the_high_water_mark_is_not_read(setup: Setup) {
    let (sender, marks) = mpsc::channel();
    let server = setup.serve(move |on, conn| {
        if let On::HighWater = on {
            let _ = sender.send(conn.queued_bytes());
        }
        echo(on, conn)
    });
    let (mut reader, bytes) = (server.connect(), pattern(5, 48 * MIB));
    let writer = reader.clone();
    thread::scope(|scope| {
        scope.spawn(|| writer.send(&bytes));
        assert!(next(&marks) > MIB as u64 - 1000);
        assert_sleeps(&server.thread.handle());
        let queued = server.stats().queued_bytes();
        reader.expect(&bytes);
        assert!(queued < 2 * MIB as u64, "{queued} bytes were queued");
    });
}

fn input_left_for_full_output_comes_again_after_the_drain(setup: Setup) {
    let most = Arc::new(AtomicUsize::new(0));
    let seen = most.clone();
    let server = setup.serve(move |on, conn| match on {
        On::Message(input) => {
            while !conn.is_output_full()
                && let Some(byte) = input.take_u8()
            {
                conn.send(vec![byte; 300_000]);
                seen.fetch_max(conn.queued_bytes() as usize, SeqCst);
            }
            Ok(())
        }
        other => echo(other, conn),
    });
    let mut client = server.connect();
    client.send((0..60).collect::<Vec<u8>>());
    client.half_close();
    (0..60).for_each(|byte| client.expect(vec![byte; 300_000]));
    client.expect_last("");
    assert!(most.load(SeqCst) < 2 * MIB);
}

fn one_large_reply_passes_the_cap_and_gets_one_callback_of_each_kind(setup: Setup) {
    let (sender, events) = mpsc::channel();
    let limits = Limits::new().max_output(MIB);
    let server = setup.serve_with(
        |server| server.limits(limits),
        move |on, conn| {
            match on {
                On::Open => {
                    conn.send("head");
                    conn.send_owned(pattern(6, 24 * MIB));
                    conn.send("tail");
                }
                On::HighWater | On::WriteComplete => sender.send(format!("{on:?}")).unwrap(),
                other => echo(other, conn)?,
            }
            Ok(())
        },
    );
    let mut client = server.connect();
    assert_eq!(next(&events), "HighWater");
    client.expect("head");
    client.expect(pattern(6, 24 * MIB));
    client.half_close();
    client.expect_last("tail");
    assert_eq!(events.try_iter().collect::<Vec<_>>(), ["WriteComplete"]);
}

fn sending_past_the_cap_resets(setup: Setup) {
    let server = setup.serve(|on, conn| {
        if let On::Open = on {
            conn.set_limits(conn.limits().pause_at_high_water(false).max_output(2 * MIB));
        }
        echo(on, conn)
    });
    assert!(server.connect().try_send(&vec![0; 60 * MIB]).is_err());
    assert_eq!(server.next_close(), CloseKind::OutputLimit);
}

fn unread_input_has_a_cap(setup: Setup) {
    let server = setup.serve(|_, _| Ok(()));
    let mut client = server.connect();
    client.send(vec![0; 16 * MIB]);
    wait_until("it is all read", || server.stats().bytes_received() >= 16 * MIB as u64);
    next(&server.opened).send("still open").unwrap();
    client.expect("still open");
    client.send("!");
    client.expect_last("");
    drop(client);
    assert_eq!(server.next_close(), CloseKind::InputLimit);
}

fn the_budget_closes_the_largest_holder_on_any_loop(setup: Setup) {
    let server = setup.serve_with(
        |server| server.threads(2).buffer_budget(4 * MIB),
        |on, conn| match on {
            On::Message(input) => {
                input.take_line(usize::MAX)?.into_iter().for_each(|_| conn.send("heard"));
                Ok(())
            }
            _ => Ok(()),
        },
    );
    let (mut large, mut small) = (server.connect(), server.connect());
    large.send(vec![0; 3 * MIB]);
    wait_until("it is all read", || server.stats().bytes_received() >= 3 * MIB as u64);
    small.send(vec![0; MIB + MIB / 4]);
    large.expect_reset();
    assert_eq!(server.next_close(), CloseKind::BufferBudget);
    small.send(vec![0; 2 * MIB]);
    small.send("\n");
    small.expect("heard");
}

fn a_connection_with_too_many_posts_waiting_is_not_read(setup: Setup) {
    let mut other = event_loop(setup.0);
    let (target, (sender, heard)) = (other.handle(), mpsc::channel());
    let server = setup.serve(move |on, conn| {
        if let On::Message(input) = &on {
            (0..32).for_each(|_| target.queue_in_loop(|_| {}).unwrap());
            sender.send(input.len()).unwrap();
        }
        echo(on, conn)
    });
    let mut client = server.connect();
    client.ping();
    client.ping();
    client.send("held");
    assert_sleeps(&server.thread.handle());
    assert_eq!(heard.try_iter().count(), 2);
    other.run_once(None).unwrap();
    client.expect("held");
}

fn a_chain_of_sends_from_on_write_complete_keeps_the_stack_flat(setup: Setup) {
    let depths = Arc::new(Mutex::new(Vec::new()));
    let (log, mut sent) = (depths.clone(), 0u16);
    let server = setup.serve(move |on, conn| {
        if let On::WriteComplete = on {
            log.lock().unwrap().push((&raw const on).addr());
        }
        if matches!(on, On::Open | On::WriteComplete) {
            sent += 1;
            if sent > 2000 { conn.close() } else { conn.send(sent.to_be_bytes()) }
        }
        Ok(())
    });
    server.connect().expect_last((1..=2000u16).flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    let depths = depths.lock().unwrap();
    assert!(depths.len() == 2000 && depths.iter().all(|&depth| depth == depths[0]));
}

#[test]
fn a_deep_pipeline_is_read_no_faster_than_it_is_answered() {
    let limits = Limits::new().high_water(10_000).max_input(100_000);
    let client = TestLoop::new().connect_with(
        limits,
        Script::new(|on, conn| {
            let On::Message(input) = on else { return echo(on, conn) };
            while !conn.is_output_full() && input.take(100).is_some() {
                conn.send([0; 1000]);
            }
            Ok(())
        }),
    );
    client.send(vec![0; 500_000]);
    assert_eq!(client.take_bytes().len(), 5_000_000);
}

#[test]
fn a_connection_is_not_read_while_its_notices_pile_up() {
    let (mut waiting, mut most) = (0, 0);
    let client = TestLoop::new().connect(Script::new(move |on, conn| {
        match on {
            On::Message(input) => {
                while input.take(8).is_some() {
                    conn.notify(());
                    waiting += 1;
                }
                most = most.max(waiting);
            }
            On::Notify(_) => waiting -= 1,
            On::Eof => conn.send(most.to_string()),
            _ => {}
        }
        Ok(())
    }));
    client.send(vec![0; MIB]);
    client.half_close();
    let one_read = (64 << 10) / 8;
    assert!((1..=one_read + 64).contains(&client.take_text().parse::<usize>().unwrap()));
}

#[test]
fn a_producer_that_keeps_output_full_still_hears_the_rest_of_a_message() {
    for (max_input, refills_on_input) in [(MIB, true), (100, false)] {
        let (mut producing, mut rounds) = (false, 0);
        let producer = Script::new(move |on, conn| {
            let refills = rounds == 0 || refills_on_input || matches!(on, On::WriteComplete);
            if let On::Message(input) = on {
                while let Some(line) = input.take_line(80)? {
                    producing = line == b"GO";
                }
            }
            if producing && refills {
                rounds += 1;
                assert!(rounds < 100, "STOP was not heard");
                conn.send([0; 1000]);
            }
            Ok(())
        });
        let limits = Limits::new().high_water(100).max_input(max_input);
        let client = TestLoop::new().connect_with(limits, producer);
        // Past the first read, so that the end of the last line comes in a later one.
        client.send(["GO\n".repeat((64 << 10) / 3), "STOP\n".into()].concat());
        assert!(!client.take_bytes().is_empty());
    }
}
