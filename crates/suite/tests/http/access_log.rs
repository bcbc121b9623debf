//! The access log has one true entry for each request.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use handbell::Backend;
use handbell::http::{Http, LogEntry, Method, Reply, Request};
use handbell::testing::{TestClient, TestLoop};
use suite::MIB;

use crate::rig::*;
use suite::http::*;

suite::on_every_backend!(a_last_reply_is_logged_as_complete);

const SECOND: Duration = Duration::from_secs(1);

fn route(request: &Request, reply: Reply) {
    match request.path() {
        "/drop" => drop(reply),
        "/large" => reply.payload(vec![0; MIB / 2]),
        "/slow" => reply.later(|later, conn| {
            conn.context().run_after(2 * SECOND, |_| later.finish(|reply| reply.text("late")));
        }),
        "/stream" | "/cut" => {
            let body = reply.stream();
            if body.send("abc").is_ok() && request.path() == "/stream" {
                body.finish();
            }
        }
        "/upgrade" => reply.upgrade("again", Http::new(mirror)),
        _ => mirror(request, reply),
    }
}

fn logging(log: Sender<LogEntry>) -> Http<fn(&Request, Reply)> {
    let http = Http::new(route as fn(&Request, Reply)).max_body(10);
    http.access_log(move |entry| _ = log.send(entry.clone()))
}

fn connect(test: &TestLoop) -> (TestClient, Receiver<LogEntry>) {
    let (log, entries) = mpsc::channel();
    (test.connect_from(([192, 0, 2, 7], 80).into(), wrapped(logging(log))), entries)
}

fn lines(entries: &Receiver<LogEntry>) -> Vec<String> {
    entries.try_iter().map(|it| it.to_string().replace("192.0.2.7:80 ", "")).collect()
}

#[test]
fn an_entry_describes_its_request() {
    let test = TestLoop::new();
    let (client, entries) = connect(&test);
    client.send("PUT /slow?a=1 HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    test.advance(3 * SECOND);
    let entry = entries.try_recv().unwrap();
    assert_eq!(entry.peer_addr().to_string(), "192.0.2.7:80");
    assert_eq!((entry.method(), entry.version()), (Some(Method::PUT), Some("HTTP/1.0")));
    assert_eq!((entry.path(), entry.query()), (Some("/slow"), Some("a=1")));
    assert_eq!((entry.status(), entry.bytes(), entry.duration()), (Some(200), 4, 2 * SECOND));
    assert!(entry.is_complete());
}

#[test]
fn pipelined_replies_of_every_kind_are_logged_in_order() {
    let (client, entries) = connect(&TestLoop::new());
    let requests =
        ["GET /a", "HEAD /a", "GET /stream", "HEAD /stream", "GET /drop", "GET /upgrade"];
    client.send(requests.map(|request| head(request, "")).concat());
    let outcomes = ["200 2", "200 0", "200 3", "200 0", "500 26", "101 0"];
    let line = |(request, outcome)| format!("\"{request} HTTP/1.1\" {outcome} 0.000ms");
    assert_eq!(lines(&entries), Vec::from_iter(requests.iter().zip(outcomes).map(line)));
}

#[test]
fn refusals_are_logged_and_a_silent_client_is_not() {
    for (request, expected) in [
        ("".into(), &[][..]),
        ("nonsense\r\n\r\n".into(), &[(None, 400)]),
        ("GET / HT".into(), &[(None, 408)]),
        (post("/a", 5), &[(Some("/a"), 408)]),
        (post("/a", 11), &[(Some("/a"), 413)]),
    ] {
        let test = TestLoop::new();
        let (client, entries) = connect(&test);
        client.send(request);
        test.advance(100 * SECOND);
        let entries = Vec::from_iter(entries.try_iter());
        let found = entries.iter().map(|it| (it.path(), it.status().unwrap()));
        assert_eq!(Vec::from_iter(found), expected);
        assert!(entries.iter().all(LogEntry::is_complete));
    }
}

#[test]
fn a_reply_that_is_never_given_or_is_cut_is_incomplete() {
    for (path, outcome) in [
        ("/slow", "- 0 1000.000ms"),
        ("/cut", "200 3 1000.000ms"),
        ("/large", "200 524288 0.000ms"),
    ] {
        let test = TestLoop::new();
        let (client, entries) = connect(&test);
        client.stall();
        client.send(get("/a"));
        assert_eq!(lines(&entries), [r#""GET /a HTTP/1.1" 200 2 0.000ms"#]);
        client.send(get(path));
        test.advance(SECOND);
        client.reset();
        assert_eq!(lines(&entries), [format!("\"GET {path} HTTP/1.1\" {outcome} incomplete")]);
    }
}

#[test]
fn an_entry_waits_until_its_reply_is_written() {
    let (client, entries) = connect(&TestLoop::new());
    client.stall();
    client.send(get("/large"));
    client.send(get("/a"));
    assert_eq!(lines(&entries), [""; 0]);
    client.resume();
    assert_eq!(Vec::from_iter(entries.try_iter().map(|it| it.is_complete())), [true, true]);
}

#[test]
fn a_written_reply_is_logged_although_the_output_never_drains() {
    let (client, entries) = connect(&TestLoop::new());
    client.stall();
    client.send(get("/a") + &get("/large"));
    client.send(get("/b"));
    assert_eq!(lines(&entries), [r#""GET /a HTTP/1.1" 200 2 0.000ms"#]);
}

fn a_last_reply_is_logged_as_complete(backend: Backend) {
    let (log, entries) = mpsc::channel();
    let rig = Setup::plain(backend).listen(move || logging(log.clone()));
    let replies = rig.client(head("GET /large", "Connection: close\r\n")).replies();
    let entry = next(&entries);
    assert_eq!((entry.bytes(), entry.is_complete()), (replies[0].body.len() as u64, true));
}

#[test]
fn a_request_that_moves_in_a_restart_is_logged_once() {
    let (home, (log, entries)) = (tempfile::tempdir().unwrap(), mpsc::channel());
    let start = || {
        let (path, log) = (home.path().join("restart"), log.clone());
        Setup::plain(Backend::Auto)
            .listen_with(|builder| builder.restart(path), move || logging(log.clone()))
    };
    let old = start();
    let mut client = old.client(get("/a") + &post("/b", 2) + "x");
    assert_eq!(client.reply().text(), "/a");
    let _new = start();
    old.wait_until_stopped();
    client.send("y");
    assert_eq!(client.reply().text(), "/bxy");
    for path in ["/a", "/b"] {
        let entry = next(&entries);
        assert_eq!((entry.path(), entry.is_complete()), (Some(path), true));
    }
}
