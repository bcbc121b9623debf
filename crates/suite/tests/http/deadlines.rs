//! Slow and idle clients meet deadlines, and those that wait for the server do not.

use std::time::Duration;

use handbell::http::Http;
use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};
use suite::MIB;

use suite::http::*;

const SECOND: Duration = Duration::from_secs(1);

fn start(handler: impl Handler + 'static) -> (TestLoop, TestClient) {
    let test = TestLoop::new();
    let client = test.connect(handler);
    (test, client)
}

/// How many seconds pass until the server closes, while the client sends `drip` in each.
fn seconds_to_close(test: &TestLoop, client: &TestClient, drip: &str) -> Option<u32> {
    (1..200).find(|_| {
        client.send(drip);
        test.advance(SECOND);
        client.saw_eof()
    })
}

#[test]
fn a_dripping_head_or_body_gets_408() {
    let hasty = || Http::new(mirror_later).head_timeout(2 * SECOND).body_timeout(3 * SECOND);
    for (http, request, seconds) in [
        (Http::new(mirror_later), "GET /".into(), 10),
        (Http::new(mirror_later), post("/", 999), 30),
        (Http::new(mirror_later).stream_bodies(|_| true), post("/", 999), 30),
        (hasty(), "GET /".into(), 2),
        (hasty(), post("/", 999), 3),
    ] {
        let (test, client) = start(http);
        test.advance(55 * SECOND);
        client.send(&request);
        assert_eq!(seconds_to_close(&test, &client, "a"), Some(seconds), "{request:?}");
        assert_eq!(last_status(&client), 408);
    }
}

#[test]
fn each_head_of_a_pipeline_has_its_own_time() {
    let (test, client) = start(Http::new(mirror));
    client.send("GET /");
    for _ in 0..3 {
        test.advance(9 * SECOND);
        client.send(" HTTP/1.1\r\nHost: a\r\n\r\nGET /");
    }
    assert_eq!(seconds_to_close(&test, &client, ""), Some(10));
    assert_eq!(statuses(&replies(&client)), [200, 200, 200, 408]);
}

#[test]
fn a_steady_upload_may_take_any_time() {
    let (test, client) = start(Http::new(mirror));
    client.send(post("/", 20 * (16 << 10)));
    for _ in 0..20 {
        test.advance(29 * SECOND);
        client.send([0; 16 << 10]);
    }
    assert_eq!(only_reply(&client).status, 200);
}

#[test]
fn a_connection_without_requests_is_closed_in_silence() {
    for (http, drip, seconds) in [
        (Http::new(mirror), "", 60),
        (Http::new(mirror), "\r\n", 60),
        (Http::new(mirror).keep_alive_timeout(5 * SECOND), "", 5),
    ] {
        let (test, client) = start(http);
        test.advance(4 * SECOND);
        client.send(get("/"));
        assert_eq!(seconds_to_close(&test, &client, drip), Some(seconds));
        assert_eq!(texts(&client), ["/"]);
        client.half_close();
        assert_eq!(client.close_reason().unwrap().kind(), CloseKind::Idle);
    }
}

#[test]
fn no_deadline_runs_while_a_reply_is_owed() {
    let (test, held) = (TestLoop::new(), Held::default());
    for (rest, seconds) in [("", 20), ("GET /", 10)] {
        let client = test.connect_with(Limits::new().idle_timeout(20 * SECOND), held.http());
        client.send(get("/later") + rest);
        test.advance(600 * SECOND);
        held.take().finish(|reply| reply.text("at last"));
        assert_eq!(texts(&client), ["at last"]);
        assert_eq!(seconds_to_close(&test, &client, ""), Some(seconds));
    }
}

#[test]
fn a_client_that_is_still_reading_keeps_its_connection() {
    let http = Http::new(|_, reply| reply.payload(vec![0; 2 * MIB])).keep_alive_timeout(SECOND);
    let (test, client) = start(http);
    client.stall();
    client.send(get("/"));
    test.advance(30 * SECOND);
    client.resume();
    client.send(get("/"));
    assert_eq!(statuses(&replies(&client)), [200, 200]);
}

#[test]
fn an_upload_that_is_held_back_is_neither_slow_nor_idle() {
    let test = TestLoop::new();
    let http = Http::new(mirror_later).stream_bodies(|_| true);
    let client = test.connect_with(Limits::new().idle_timeout(20 * SECOND), http);
    client.send(post("/", 2) + "a");
    test.with(|cx| cx.connection(client.id()).unwrap().pause_read());
    client.send("b");
    test.advance(600 * SECOND);
    test.with(|cx| cx.connection(client.id()).unwrap().resume_read());
    assert_eq!(texts(&client), ["/ab"]);
}

#[test]
fn the_idle_deadline_gives_408_in_the_middle_of_a_request() {
    let test = TestLoop::new();
    let client = test.connect_with(Limits::new().idle_timeout(SECOND), Http::new(mirror));
    client.send(post("/", 2));
    assert_eq!(seconds_to_close(&test, &client, ""), Some(1));
    assert_eq!(last_status(&client), 408);
}
