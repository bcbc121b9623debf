//! A `ReplyWatch` reports each interrupt of its own reply once, and no other reply's.

use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use handbell::http::Http;
use handbell::http::Interrupt::{ClientEnded, Closed, Shutdown};
use handbell::testing::TestLoop;

use crate::rig::*;
use suite::http::*;

#[test]
fn early_and_late_callbacks_are_told_the_same_and_then_dropped() {
    let (test, held) = (TestLoop::new(), Held::default());
    let client = test.connect(held.http());
    client.send(get("/later"));
    let later = held.take();
    let (watch, early) = (later.watch(), interrupts(&later.watch()));
    assert_eq!(watch.interrupted(), None);
    test.shutdown(Duration::from_secs(10));
    assert_eq!(watch.interrupted(), Some(Shutdown));
    client.half_close();
    assert_eq!(watch.interrupted(), Some(ClientEnded));
    test.advance(Duration::from_secs(11));
    assert_eq!(watch.interrupted(), Some(Closed));
    for told in [early, test.with(|_| interrupts(&watch))] {
        assert_eq!(Vec::from_iter(told.try_iter()), [Shutdown, ClientEnded, Closed]);
        assert_eq!(told.try_recv(), Err(TryRecvError::Disconnected));
    }
}

#[test]
fn a_watch_follows_its_reply_into_a_stream_and_ends_with_it() {
    let (held, (sender, streams)) = (Held::default(), mpsc::channel());
    let client = sent(held.http(), get("/later"));
    let later = held.take();
    let (watch, told) = (later.watch(), interrupts(&later.watch()));
    later.finish(move |reply| sender.send(reply.stream()).unwrap());
    client.half_close();
    next(&streams).finish();
    assert_eq!(only_reply(&client).status, 200);
    assert!(client.close_reason().is_some());
    assert_eq!(Vec::from_iter(told.try_iter()), [ClientEnded]);
    assert_eq!(watch.interrupted(), Some(ClientEnded));
}

#[test]
fn a_stream_without_a_body_is_closed_from_the_start() {
    let (sender, streams) = mpsc::channel();
    let http = Http::new(move |_, reply| sender.send(reply.stream()).unwrap());
    let _client = sent(http, head("HEAD /", ""));
    assert_eq!(next(&streams).watch().interrupted(), Some(Closed));
}

#[test]
fn a_refused_upload_closes_its_reply_at_once() {
    let (sender, owed) = mpsc::channel();
    let http = Http::new(move |request, reply| {
        request.read_body((), |_, _, _| {}, |_, _| {});
        reply.later(|later, _| sender.send(later).unwrap());
    });
    let client =
        sent(wrapped(http.stream_bodies(|_| true)), head("PUT /", CHUNKED) + "nonsense\r\n");
    assert_eq!(last_status(&client), 400);
    assert_eq!(next(&owed).watch().interrupted(), Some(Closed));
}
