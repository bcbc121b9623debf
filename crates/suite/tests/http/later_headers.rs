//! A reply that is put off keeps its status and headers, unless the server has to answer for it.

use std::sync::mpsc;
use std::time::Duration;

use handbell::WorkerPool;
use handbell::http::{Http, Reply, Status};
use handbell::testing::TestLoop;

use crate::rig::next;
use suite::http::*;

/// The reply of a route that sets headers with `first`, and later gives the reply to `answer`. It
/// must be the same for each way to put a reply off, and must leave nothing for the next request.
#[track_caller]
fn put_off(first: fn(Reply) -> Reply, answer: fn(Reply)) -> Response {
    let (test, workers) = (TestLoop::new(), WorkerPool::new(1, 1).unwrap());
    let mut replies = Vec::from_iter(["/later", "/twice", "/offload", "/spawn"].map(|path| {
        let workers = workers.clone();
        let client = test.connect(Http::new(move |request, reply| match request.path() {
            "/later" => first(reply).later(|later, _| later.finish(answer)),
            "/twice" => first(reply).later(|later, _| {
                later.finish(move |reply| reply.later(|again, _| again.finish(answer)));
            }),
            "/offload" => first(reply).offload(&workers, || {}, move |(), reply| answer(reply)),
            "/spawn" => first(reply).spawn(async {}, move |(), reply| answer(reply)),
            _ => reply.later(|later, _| later.finish(|reply| reply.body(""))),
        }));
        client.send(get(path) + &get("/next"));
        test.wait_for_workers();
        let mut replies = replies(&client);
        for next in replies.drain(1..) {
            assert_eq!((next.status, next.headers), (200, vec!["Content-Length: 0".into()]));
        }
        replies.remove(0)
    }));
    replies.dedup();
    assert_eq!(replies.len(), 1, "{replies:?}");
    replies.remove(0)
}

fn created(reply: Reply) -> Reply {
    let reply = reply.status(Status::CREATED).header("Cache-Control", "no-store");
    reply.header("Content-Type", "a/b").header("Set-Cookie", "id=1")
}

#[test]
fn the_status_and_the_headers_are_kept() {
    let whole = put_off(created, |reply| reply.text("a"));
    let expected = ["Cache-Control: no-store", "Content-Type: a/b", "Set-Cookie: id=1"];
    assert!(whole.status == 201 && whole.headers[..3] == expected, "{whole:?}");
    assert_eq!(whole.header("Content-Type"), Some("a/b"));
    let stream = put_off(created, |reply| reply.stream().finish());
    assert!(stream.status == 201 && stream.headers[..3] == expected, "{stream:?}");
    assert_eq!(put_off(|it| it.status(Status::ACCEPTED), |it| it.body("")).status, 202);
}

#[test]
fn the_later_reply_replaces_them_or_adds_to_them() {
    let reply = put_off(created, |reply| {
        let reply = reply.header("cache-control", "a").header("cache-control", "b");
        reply.status(Status::OK).header("Set-Cookie", "id=2").body("");
    });
    let kept = ["Content-Type: a/b", "Set-Cookie: id=1"];
    let added = ["cache-control: a", "cache-control: b", "Set-Cookie: id=2", "Content-Length: 0"];
    assert_eq!(reply.status, 200);
    assert_eq!(reply.headers, [&kept[..], &added].concat());
}

#[test]
fn an_event_stream_and_an_upgrade_keep_them_too() {
    fn tagged(reply: Reply) -> Reply {
        reply.header("Cache-Control", "no-store").header("X-Accel-Buffering", "yes")
    }
    let events = put_off(tagged, |reply| reply.events(None, |events, _| events.finish()));
    assert_eq!(events.header("Cache-Control"), Some("no-store"));
    assert_eq!(events.header("X-Accel-Buffering"), Some("yes"));
    let upgrade = put_off(created, |it| it.upgrade("again", Http::new(|_, reply| reply.body(""))));
    assert_eq!((upgrade.status, upgrade.header("Set-Cookie")), (101, Some("id=1")));
}

#[test]
fn a_later_error_is_not_labelled_or_cached_as_the_expected_body() {
    fn cached(reply: Reply) -> Reply {
        created(reply).header("Expires", "tomorrow").header("Content-Encoding", "gzip")
    }
    let reply = put_off(cached, |reply| reply.header("Retry-After", "1").error(Status::CONFLICT));
    let expected = ["Cache-Control: no-store", "Set-Cookie: id=1", "Retry-After: 1"];
    assert!(reply.status == 409 && reply.headers[..3] == expected, "{reply:?}");
    assert_eq!(reply.header("Content-Type"), Some("text/plain; charset=utf-8"));
}

#[test]
fn a_bad_header_or_a_dropped_reply_gives_a_bare_500() {
    let bad = put_off(|reply| created(reply).header("a b", ""), |reply| reply.text(""));
    for reply in [bad, put_off(created, |_| {})] {
        assert_eq!((reply.status, reply.header("Set-Cookie")), (500, None));
    }
}

#[test]
fn the_servers_own_errors_have_only_the_common_headers() {
    let (test, workers) = (TestLoop::new(), WorkerPool::new(1, 1).unwrap());
    let ((start, started), (_release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let block = move || start.send(()).map(|()| released.recv());
    test.with(|cx| workers.submit(cx, block, |_, _| {})).unwrap();
    next(&started);
    test.with(|cx| workers.submit(cx, || {}, |_, _| {})).unwrap();

    let http = Http::new(move |request, reply| match request.path() {
        "/full" => created(reply).offload(&workers, || {}, |(), _| {}),
        "/slow" => {
            created(reply).timeout(Duration::from_secs(1)).spawn(std::future::pending(), |(), _| {})
        }
        _ => mirror_later(request, created(reply)),
    });
    let client =
        test.connect(http.stream_bodies(|_| true).every_reply(|_, it| it.header("A", "b")));
    client.send(get("/full") + &get("/slow") + &post("/", 1) + "a" + &post("/", 1));
    test.advance(Duration::from_secs(100));
    let replies = replies(&client);
    assert_eq!(statuses(&replies), [503, 504, 201, 408]);
    for reply in replies {
        assert_eq!(reply.header("Set-Cookie").is_some(), reply.status == 201);
        assert_eq!(reply.header("A"), Some("b"));
    }
}

#[test]
fn a_routes_cookie_comes_after_a_common_one_and_so_wins() {
    let http = Http::new(|_, reply| reply.header("Set-Cookie", "id=route").body(""))
        .every_reply(|_, reply| reply.header("Set-Cookie", "id=common"));
    let headers = only_reply(&sent(http, get("/"))).headers;
    assert_eq!(headers[..2], ["Set-Cookie: id=common", "Set-Cookie: id=route"]);
}
