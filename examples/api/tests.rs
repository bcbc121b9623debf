//! The service on the test kit, with no port and no sleep.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use handbell::task;
use handbell::testing::{TestClient, TestLoop};
use handbell::ws::testing::{Received, WsTestClient};
use handbell::ws::{CloseCode, WsRequest};
use serde_json::{Value, json};

use crate::app::App;
use crate::log_writer::LogWriter;
use crate::notes::{MAX_NOTES, Notes};

struct Service {
    test: TestLoop,
    app: Arc<App>,
    log: Receiver<String>,
}

impl Service {
    fn new() -> Self {
        let (test, (sender, log)) = (TestLoop::new(), mpsc::channel());
        let app = Arc::new(App::new(move |line| _ = sender.send(line)));
        Self { test, app, log }
    }

    fn connect(&self) -> TestClient {
        self.test.connect_from(([192, 0, 2, 7], 4000).into(), self.app.handler())
    }

    /// A client that has sent a request such as `GET /notes`.
    fn send(&self, request: &str, body: &str) -> TestClient {
        let client = self.connect();
        let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        client.send(format!("{request} HTTP/1.1\r\nHost: here\r\n{headers}\r\n\r\n{body}"));
        client
    }

    fn ask(&self, request: &str, body: &str) -> (u16, Value) {
        parse(&self.send(request, body).take_text())
    }

    fn add(&self, text: &str) -> Value {
        let (status, note) = self.ask("POST /notes", &json!({ "text": text }).to_string());
        assert_eq!(status, 201);
        note
    }
}

/// The status and the JSON body of a reply, which must have a request id.
fn parse(reply: &str) -> (u16, Value) {
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    assert!(head.contains("\r\nX-Request-Id: "), "{head}");
    assert_eq!(head.contains("\r\nContent-Type: application/json\r\n"), !body.is_empty(), "{head}");
    let body = if body.is_empty() { Value::Null } else { serde_json::from_str(body).unwrap() };
    (head[9..12].parse().unwrap(), body)
}

#[test]
fn notes_are_added_found_and_removed() {
    let service = Service::new();
    let [tea, milk, more] = ["green tea", "milk", "more green tea"].map(|it| service.add(it));
    assert_eq!(service.ask("GET /notes/2", ""), (200, json!({ "id": 2, "text": "milk" })));
    assert_eq!(service.ask("GET /notes?contains=green+t%65a", ""), (200, json!([more, tea])));
    assert_eq!(service.ask("GET /notes?limit=2", ""), (200, json!([more, milk])));
    assert_eq!(service.ask("DELETE /notes/2", ""), (204, Value::Null));
    assert_eq!(service.ask("GET /notes/2", ""), (404, json!({ "error": "Not Found" })));
    assert_eq!(service.ask("GET /stats", ""), (200, json!({ "requests": 9 })));
}

#[test]
fn every_error_is_json() {
    let (service, large) = (Service::new(), "x".repeat(20_000));
    for (request, body, expected) in [
        ("GET /other", "", 404),
        ("DELETE /notes/one", "", 404),
        ("PUT /notes", "", 405),
        ("POST /feed", "", 405),
        ("GET /notes?limit=-1", "", 400),
        ("POST /notes", r#"{"text":1}"#, 400),
        ("POST /notes", &large, 413),
        ("not a request", "", 400),
    ] {
        let (status, body) = service.ask(request, body);
        assert!(status == expected && body["error"].is_string(), "{request}: {status} {body}");
    }
    let client = service.connect();
    client.send("POST /notes HTTP/1.1\r\nHost: here\r\nContent-Type: text/plain\r\n\r\n");
    assert_eq!(parse(&client.take_text()).0, 415);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the route reads /proc")]
fn a_route_awaits_tokio() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let service = Service::new();
    service.test.with(|cx| task::use_tokio(cx, runtime.handle()));
    let client = service.send("GET /load", "");
    service.test.wait_until(|| service.log.try_recv().is_ok());
    let (status, body) = parse(&client.take_text());
    assert_eq!((status, body["load"].as_array().map(Vec::len)), (200, Some(3)));
}

#[test]
fn both_feeds_get_a_note_as_one_message_and_end_cleanly() {
    let service = Service::new();
    let events = service.send("GET /feed", "");
    assert!(events.take_text().contains("Content-Type: text/event-stream\r\n"));
    let socket = WsTestClient::upgrade(service.connect(), WsRequest::new("here", "/feed")).unwrap();

    let note = service.add("a\n\nevent: other\r\ndata: b").to_string();
    assert!(!note.contains(['\r', '\n']));
    assert_eq!(events.take_text(), format!("data: {note}\n\n"));
    assert_eq!(socket.take(), [Received::Text(note)]);

    service.test.advance(Duration::from_secs(15));
    service.test.shutdown(Duration::from_secs(10));
    assert_eq!(events.take_text(), ":\n\n");
    assert!(events.saw_eof());
    assert!(matches!(socket.take().last(), Some(Received::Close(CloseCode::GOING_AWAY, _))));
}

#[test]
fn the_log_has_the_requests_id_and_escapes_its_text() {
    let service = Service::new();
    let reply = service.send("GET /\"\u{202e}", "").take_text();
    let line = service.log.try_recv().unwrap();
    let (id, rest) = line.split_once(' ').unwrap();
    assert!(reply.contains(&format!("X-Request-Id: {id}\r\n")), "{reply}");
    assert_eq!(rest, r#"192.0.2.7:4000 "GET /\"\xe2\x80\xae HTTP/1.1" 404 21 0.000ms"#);
}

#[test]
fn the_newest_notes_and_the_next_id_survive_a_restart() {
    let (mut old, mut new) = (Notes::default(), Notes::default());
    (0..=MAX_NOTES).for_each(|number| _ = old.add(number.to_string()));
    new.restore(&old.save()).unwrap();
    assert!(new.get(1).is_none());
    assert_eq!(new.search("", usize::MAX).len(), MAX_NOTES);
    assert_eq!(new.add("next".into()).id, MAX_NOTES as u64 + 2);
}

#[test]
fn a_log_that_nobody_reads_blocks_nothing_and_says_what_it_skips() {
    let (reader, pipe) = std::io::pipe().unwrap();
    let log = LogWriter::new(pipe).unwrap();
    for _ in 0..20 {
        log.write("x".repeat(1 << 20));
    }
    log.flush(Duration::ZERO);
    drop(log);
    let text = std::io::read_to_string(reader).unwrap();
    assert_eq!(text.lines().filter(|line| line.starts_with('x')).count(), 16);
    let skipped = text.lines().filter_map(|line| line.split(' ').nth(6)?.parse::<u32>().ok());
    assert_eq!(skipped.sum::<u32>(), 4);
}
