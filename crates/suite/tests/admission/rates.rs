//! What a throttle lets through and when, on the test kit's clock.

use std::io::Write;
use std::time::Duration;

use handbell::Stats;
use handbell::http::Http;
use handbell::peers::{Rate, Throttle};
use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};
use suite::pattern;

use suite::rig::{MILLISECOND, On, Script, echo};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
enum Way {
    Reads,
    Writes,
}

const BOTH: [Way; 2] = [Way::Reads, Way::Writes];

fn per_second(bytes: u64) -> Throttle {
    Throttle::new(Rate::per_second(bytes))
}

fn with(test: &TestLoop, client: &TestClient, work: impl FnOnce(&mut TcpConnection)) {
    test.with(|cx| work(&mut cx.connection(client.id()).unwrap()));
}

fn set(test: &TestLoop, client: &TestClient, way: Way, throttle: Option<Throttle>) {
    with(test, client, |conn| match way {
        Way::Reads => conn.throttle_reads(throttle),
        Way::Writes => conn.throttle_writes(throttle),
    });
}

fn echoer(test: &TestLoop, limits: Limits, way: Way, throttle: &Throttle) -> TestClient {
    let client = test.connect_with(limits, Script::new(echo));
    set(test, &client, way, Some(throttle.clone()));
    client
}

#[test]
fn a_burst_passes_at_once_and_the_rest_at_the_rate_with_nothing_lost() {
    for way in BOTH {
        let (test, bytes) = (TestLoop::new(), pattern(1, 100_000));
        let client = echoer(&test, Limits::new(), way, &per_second(10_000));
        // A quiet time saves up no more than the burst.
        test.advance(100 * SECOND);
        client.send(&bytes);
        client.half_close();
        let mut echoed = Vec::new();
        for seconds in 0..10 {
            echoed.extend(client.take_bytes());
            assert_eq!(echoed.len(), 1000 + seconds * 10_000, "{way:?}");
            test.advance(SECOND);
        }
        echoed.extend(client.take_bytes());
        assert!(echoed == bytes);
        assert_eq!(client.close_reason().unwrap().kind(), CloseKind::PeerClosed);
        let turns = Stats::of(&test.loops()[0]).turns();
        assert!(turns < 2000, "{way:?}: {turns} turns for 200 rounds");
    }
}

#[test]
fn the_smallest_and_the_largest_rates_work() {
    for way in BOTH {
        for (rate, after_two_seconds) in [
            (Rate::per_second(0), 3),
            (Rate::per_second(1).burst(u64::MAX), 100),
            (Rate::per_second(10).burst(50), 70),
            (Rate::per_second(u64::MAX), 100),
        ] {
            let test = TestLoop::new();
            let client = echoer(&test, Limits::new(), way, &Throttle::new(rate));
            client.send([0; 100]);
            test.advance(2 * SECOND);
            assert_eq!(client.take_bytes().len(), after_two_seconds, "{way:?} at {rate:?}");
        }
    }
}

#[test]
fn files_and_shared_payloads_are_written_at_the_rate_and_in_order() {
    let (test, bytes) = (TestLoop::new(), pattern(1, 300_000));
    let client = echoer(&test, Limits::new(), Way::Writes, &per_second(100_000));
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&bytes).unwrap();
    with(&test, &client, |conn| {
        conn.send(&bytes[..7]);
        conn.send_file(file, 7..200_001);
        conn.send_shared(&Payload::copy_from(&bytes[200_001..]));
        conn.close();
    });
    test.advance(SECOND);
    let first = client.take_bytes();
    assert!((105_000..=110_000).contains(&first.len()), "{}", first.len());
    test.advance(2 * SECOND);
    assert!([first, client.take_bytes()].concat() == bytes && client.saw_eof());
}

#[test]
fn a_group_shares_evenly_and_a_light_user_waits_little() {
    for way in BOTH {
        let (test, group) = (TestLoop::new(), per_second(100_000));
        let [light, heavy @ ..] = [(); 5].map(|()| echoer(&test, Limits::new(), way, &group));
        heavy.iter().for_each(|client| client.send(vec![0; 200_000]));
        test.advance(SECOND);
        heavy.iter().for_each(|client| drop(client.take_bytes()));
        for _ in 0..20 {
            light.send("ping");
            test.advance(100 * MILLISECOND);
            assert_eq!(light.take_text(), "ping");
        }
        let shares = heavy.each_ref().map(|client| client.take_bytes().len());
        assert!(shares.iter().all(|share| (47_000..53_000).contains(share)), "{way:?}: {shares:?}");
    }
}

#[test]
fn a_member_that_stalls_or_leaves_costs_the_group_nothing() {
    for way in BOTH {
        let (test, group) = (TestLoop::new(), per_second(1_000_000));
        let limits = || Limits::new().high_water(10_000);
        let [busy, stalled, leaver] = [(); 3].map(|()| echoer(&test, limits(), way, &group));
        stalled.stall();
        [&busy, &stalled, &leaver].iter().for_each(|client| client.send(vec![0; 4_000_000]));
        test.advance(SECOND);
        leaver.reset();
        test.advance(SECOND);
        drop(busy.take_bytes());
        test.advance(SECOND);
        let moved = busy.take_bytes().len();
        assert!((940_000..=1_060_000).contains(&moved), "{way:?}: {moved}");
        assert_eq!(leaver.close_reason().unwrap().kind(), CloseKind::Reset);
    }
}

#[test]
fn removing_a_throttle_ends_its_wait() {
    for way in BOTH {
        let test = TestLoop::new();
        let client = echoer(&test, Limits::new(), way, &per_second(1));
        client.send("abc");
        assert_eq!(client.take_text(), "a");
        set(&test, &client, way, None);
        assert_eq!(client.take_text(), "bc");
    }
}

#[test]
fn closing_in_a_wait_reads_to_the_end_and_does_not_refill_the_group() {
    let (test, group) = (TestLoop::new(), per_second(1000));
    let [closer, other] = [(); 2].map(|()| echoer(&test, Limits::new(), Way::Reads, &group));
    closer.send([0; 50_000]);
    closer.half_close();
    with(&test, &closer, |conn| conn.close());
    assert_eq!(closer.close_reason().unwrap().kind(), CloseKind::Closed);
    other.send("ping");
    assert_eq!(other.take_text(), "");
    test.advance(SECOND);
    assert_eq!(other.take_text(), "ping");
}

#[test]
fn a_pause_and_a_throttle_do_not_undo_each_other() {
    let test = TestLoop::new();
    let client = echoer(&test, Limits::new(), Way::Reads, &per_second(1));
    client.send("abcdef");
    with(&test, &client, |conn| {
        assert!(!conn.is_read_paused());
        conn.resume_read();
    });
    assert_eq!(client.take_text(), "a");
    with(&test, &client, |conn| conn.pause_read());
    test.advance(10 * SECOND);
    assert_eq!(client.take_text(), "");
    with(&test, &client, |conn| conn.resume_read());
    // One byte was reserved before the pause, and the other is the burst.
    assert_eq!(client.take_text(), "bc");
}

#[test]
fn no_deadline_of_a_connection_blames_a_throttled_peer() {
    let short = 100 * MILLISECOND;
    let limits = Limits::new().idle_timeout(short).write_stall_timeout(short).linger_timeout(short);
    for way in BOTH {
        let test = TestLoop::new();
        let client = echoer(&test, limits.clone().hold_timeout(short), way, &per_second(1));
        client.send("0123456789");
        test.advance(9 * SECOND);
        assert_eq!(client.take_text(), "0123456789");
        assert!(!client.saw_eof());
        test.advance(SECOND);
        assert_eq!(client.close_reason().unwrap().kind(), CloseKind::Idle, "{way:?}");
    }

    let test = TestLoop::new();
    let client = echoer(&test, limits.hold_timeout(short), Way::Writes, &per_second(1));
    with(&test, &client, |conn| {
        conn.send("0123456789");
        conn.close();
    });
    test.advance(9 * SECOND);
    client.half_close();
    assert_eq!(client.take_text(), "0123456789");
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::Closed);
}

#[test]
fn a_throttled_peer_that_takes_nothing_is_still_found() {
    let test = TestLoop::new();
    let limits = Limits::new().write_stall_timeout(2 * SECOND);
    let client = echoer(&test, limits, Way::Writes, &per_second(1_000_000));
    client.stall();
    with(&test, &client, |conn| conn.send(vec![0; 20_000_000]));
    test.advance(10 * SECOND);
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::WriteStalled);
}

#[test]
fn throttled_output_meets_the_high_water_mark_and_the_cap() {
    let test = TestLoop::new();
    let client = test.connect_with(
        Limits::new().high_water(1000).max_output(5000),
        Script::new(|on, conn| {
            match on {
                On::Open => conn.throttle_writes(per_second(100)),
                On::HighWater => conn.set_timer(TimerKey(0), SECOND),
                On::Timer(_) => conn.send("more"),
                _ => {}
            }
            Ok(())
        }),
    );
    with(&test, &client, |conn| conn.send([0; 9000]));
    test.advance(SECOND);
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::OutputLimit);
}

fn hasty_http() -> impl Handler {
    let http = Http::new(|request, reply| reply.body(request.body()));
    http.head_timeout(SECOND / 2).body_timeout(SECOND / 2)
}

#[test]
fn no_deadline_of_http_blames_a_throttled_peer() {
    for way in BOTH {
        let test = TestLoop::new();
        let client = test.connect(hasty_http());
        set(&test, &client, way, Some(per_second(1)));
        client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\n0123456789");
        test.advance(300 * SECOND);
        let reply = client.take_text();
        assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("0123456789"), "{reply}");
    }
}

#[test]
fn a_busy_group_does_not_excuse_a_silent_member() {
    let (test, group) = (TestLoop::new(), per_second(1000));
    let silent = test.connect(hasty_http());
    set(&test, &silent, Way::Reads, Some(group.clone()));
    silent.send("GET /");
    let busy = echoer(&test, Limits::new(), Way::Reads, &group);
    busy.send([0; 100_000]);
    test.advance(5 * SECOND);
    assert!(silent.take_text().starts_with("HTTP/1.1 408"));
}
