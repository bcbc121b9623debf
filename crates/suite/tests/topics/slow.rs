//! Slow members, slow loops and fast publishers.

use std::cell::Cell;
use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use handbell::Backend;
use handbell::topics::{Skipped, WhenSlow};
use suite::{MIB, pattern, wait_until};

use super::*;
use suite::rig::{A_WHILE, On, Server, Setup, hold, on_every_setup};

/// A member of "a" who skips, and the number of messages that it has been told it missed.
fn skipper(test: &TestLoop, topics: &Topics, limits: Limits) -> (TestClient, Rc<Cell<u64>>) {
    let missed = Rc::new(Cell::new(0));
    let count = missed.clone();
    let script = Script::new(move |on, _| {
        if let On::Notify(value) = on {
            let skipped = value.downcast::<Skipped>().unwrap();
            assert_eq!(skipped.topic(), "a");
            count.set(count.get() + skipped.messages());
        }
        Ok(())
    });
    let client = test.connect_with(limits, script);
    let skip = Subscription::new().framing(LINES).when_slow(WhenSlow::Skip);
    with_conn(test, &client, |conn| conn.subscribe_with(topics, "a", skip));
    (client, missed)
}

#[test]
fn a_slow_member_is_dropped_or_misses_whole_messages_and_is_told() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let limits = Limits::new().high_water(50_000).max_output(100_000);
    let (skipping, missed) = skipper(&test, &topics, limits.clone());
    let [dropped, quick] = [(); 2].map(|()| member(&test, &topics, &["a"], Subscription::new()));
    with_conn(&test, &dropped, |conn| conn.set_limits(limits));
    skipping.stall();
    dropped.stall();
    let text = "x".repeat(5000);
    for _ in 0..200 {
        test.with(|_| (0..2).for_each(|_| topics.publish("a", &text).unwrap()));
        assert_eq!(quick.take_bytes().len(), 10_000);
    }
    assert_eq!(dropped.close_reason().unwrap().kind(), CloseKind::OutputLimit);
    skipping.resume();
    let heard = skipping.take_text();
    assert!(missed.get() > 0 && heard.lines().all(|line| line == text));
    assert_eq!(heard.lines().count() as u64 + missed.get(), 400);
    test.with(|_| topics.publish("a", "again").unwrap());
    assert_eq!(skipping.take_text(), "again\n");
}

#[test]
fn past_the_limit_of_a_loop_only_those_who_miss_messages_count_as_slow() {
    let (test, topics) = (TestLoop::new(), Topics::with_limit(10_000));
    let (skipping, missed) = skipper(&test, &topics, Limits::new());
    let [dropped, apart] = ["a", "b"].map(|it| member(&test, &topics, &[it], Subscription::new()));
    test.with(|_| (0..1000).for_each(|number| topics.publish("a", number.to_string()).unwrap()));
    assert!((900..1000).contains(&missed.get()));
    assert_eq!(skipping.take_text(), numbered(0..1000 - missed.get() as usize));
    assert_eq!(dropped.close_reason().unwrap().kind(), CloseKind::OutputLimit);
    assert!(apart.close_reason().is_none());
}

#[test]
#[should_panic = "a loop cannot wait for its own subscribers"]
fn a_loop_cannot_wait_until_drained() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let _member = member(&test, &topics, &["a"], Subscription::new());
    topics.wait_until_drained();
}

/// A server whose connections are all members of "a".
fn audience(setup: Setup, topics: &Topics, budget: usize) -> Server {
    let topics = topics.clone();
    setup.serve_with(
        move |builder| builder.buffer_budget(budget),
        move |on, conn| {
            if let On::Open = on {
                conn.subscribe(&topics, "a");
            }
            echo(on, conn)
        },
    )
}

/// Checks that `publish`, which counts its bytes, is held back by a stalled loop and loses nothing.
fn assert_held_back(setup: Setup, publish: impl FnOnce(&Topics, &[u8], Arc<AtomicUsize>) + Send) {
    let (topics, bytes) = (Topics::with_limit(MIB), pattern(1, 3 * MIB));
    let server = audience(setup, &topics, 64 * MIB);
    let mut member = server.connect();
    member.ping();
    let (stall, published) = (hold(&server.server.loops()[0]), Arc::new(AtomicUsize::new(0)));
    thread::scope(|scope| {
        scope.spawn(|| publish(&topics, &bytes, published.clone()));
        wait_until("publishing begins", || published.load(SeqCst) > MIB / 8);
        thread::sleep(A_WHILE);
        let during_stall = published.load(SeqCst);
        drop(stall);
        member.expect(&bytes);
        assert!(during_stall < MIB / 2, "{during_stall}");
    });
}

on_every_setup!(a_thread_waits_for_a_stalled_loop, a_connection_waits_for_a_stalled_loop);

fn a_thread_waits_for_a_stalled_loop(setup: Setup) {
    assert_held_back(setup, |topics, bytes, published| {
        for chunk in bytes.chunks(10_000) {
            topics.wait_until_drained();
            topics.publish("a", chunk).unwrap();
            published.fetch_add(chunk.len(), SeqCst);
        }
    });
}

fn a_connection_waits_for_a_stalled_loop(setup: Setup) {
    assert_held_back(setup, |topics, bytes, published| {
        let (topics, count) = (topics.clone(), published.clone());
        let source = Setup::plain(setup.0).serve(move |on, _| {
            if let On::Message(input) = on {
                count.fetch_add(input.len(), SeqCst);
                topics.publish("a", input.take_all())?;
            }
            Ok(())
        });
        let mut client = suite::connect(source.address);
        client.write_all(bytes).unwrap();
        wait_until("all is published", || published.load(SeqCst) == bytes.len());
    });
}

suite::on_every_backend!(the_budget_evicts_a_member_who_does_not_read);

fn the_budget_evicts_a_member_who_does_not_read(backend: Backend) {
    let (topics, block) = (Topics::new(), pattern(2, 64 << 10));
    let server = audience(Setup::plain(backend), &topics, MIB);
    let [mut deaf, mut quick] = [(); 2].map(|()| server.connect());
    deaf.ping();
    quick.ping();
    let reason = (0..512).find_map(|_| {
        topics.publish("a", &block).unwrap();
        quick.expect(&block);
        server.closed.try_recv().ok()
    });
    assert_eq!(reason.unwrap().kind(), CloseKind::BufferBudget);
    quick.ping();
}

suite::on_every_backend!(
    many_speakers_in_one_turn_do_not_overfill_their_loop,
    many_speakers_in_one_turn_share_each_others_messages,
);

/// Has each of `speakers` send `lines` copies of `line` in the same turn, and hear all the others'.
fn speak_at_once(backend: Backend, topics: Topics, speakers: usize, line: &str, lines: usize) {
    let server = Setup::plain(backend).serve_with(
        |builder| builder.buffer_budget(4 * MIB),
        move |on, conn| {
            match on {
                On::Open => conn.subscribe_with(&topics, "a", Subscription::new().framing(LINES)),
                On::Message(input) => {
                    while let Some(line) = input.take_line(100)? {
                        topics.publish_except("a", line, conn.id())?;
                    }
                }
                _ => {}
            }
            Ok(())
        },
    );
    let mut members: Vec<_> = (0..speakers).map(|_| server.accept().0).collect();
    let (stall, speech) = (server.block(), format!("{line}\n").repeat(lines));
    members.iter_mut().for_each(|member| member.send(&speech));
    drop(stall);
    members.iter_mut().for_each(|member| member.expect(speech.repeat(speakers - 1)));
}

fn many_speakers_in_one_turn_do_not_overfill_their_loop(backend: Backend) {
    speak_at_once(backend, Topics::with_limit(MIB), 10, "a", 1000);
}

fn many_speakers_in_one_turn_share_each_others_messages(backend: Backend) {
    speak_at_once(backend, Topics::new(), 40, &"x".repeat(99), 160);
}

suite::on_every_backend!(one_read_of_a_protocol_does_not_overfill_a_stalled_loop);

fn one_read_of_a_protocol_does_not_overfill_a_stalled_loop(backend: Backend) {
    let (setup, topics) = (Setup::plain(backend), Topics::with_limit(MIB));
    let server = audience(setup, &topics, 64 * MIB);
    let mut member = server.connect();
    member.ping();
    let (report, returns) = std::sync::mpsc::channel();
    let source = setup.serve(move |on, conn| {
        if let On::Message(input) = on {
            while !conn.protocol().should_stop()
                && let Some(byte) = input.take(1)
            {
                topics.publish("a", byte)?;
            }
            let _ = report.send(());
        }
        Ok(())
    });
    let (stall, speaker, bytes) = (server.block(), source.connect(), pattern(3, 20_000));
    speaker.send(&bytes);
    speaker.half_close();
    suite::rig::next(&returns);
    drop(stall);
    member.expect(&bytes);
}

#[test]
fn a_member_is_told_once_of_all_that_it_skips_in_one_delivery() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let notices = Rc::new(Cell::new((0, 0)));
    let count = notices.clone();
    let script = Script::new(move |on, _| {
        if let On::Notify(value) = on {
            let (notices, messages) = count.get();
            count.set((notices + 1, messages + value.downcast::<Skipped>().unwrap().messages()));
        }
        Ok(())
    });
    let skipping = test.connect(script);
    skipping.stall();
    with_conn(&test, &skipping, |conn| {
        conn.send(vec![0; 4 * MIB]);
        conn.subscribe_with(&topics, "a", Subscription::new().when_slow(WhenSlow::Skip));
    });
    let speaker = test.connect(Script::new(move |on, _| {
        if let On::Message(_) = on {
            (0..2000).try_for_each(|_| topics.publish("a", [0; 1000]))?;
        }
        Ok(())
    }));
    speaker.send("!");
    assert_eq!(notices.get(), (1, 2000));
}
