//! The `api` example as a process. Its routes are tested beside it, on the test kit.

use std::io::BufReader;

use nix::sys::signal::Signal;
use suite::Process;

use crate::rig::Client;
use suite::http::*;

fn add(text: &str) -> String {
    let body = format!(r#"{{"text":"{text}"}}"#);
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}\r\n", body.len());
    head("POST /notes", &headers) + &body
}

#[test]
fn it_awaits_and_logs_and_feeds_across_loops_and_stops_cleanly() {
    suite::needs!(Proc);
    let (mut server, address) = Process::serve("api", &["--threads", "2"]);
    let mut feed = Client(BufReader::new(suite::connect(address)));
    feed.send(get("/feed"));
    assert_eq!(Response::read_head(&mut feed.0).status, 200);
    assert_eq!(statuses(&ask(address, add("hi") + &get("/load"))), [201, 200]);
    assert!(server.next_line().contains(r#""POST /notes HTTP/1.1" 201 20 "#));
    assert!(server.next_line().contains(r#""GET /load HTTP/1.1" 200 "#));
    server.signal(Signal::SIGTERM);
    assert_eq!(feed.rest().unwrap(), b":\n\ndata: {\"id\":1,\"text\":\"hi\"}\n\n");
    assert!(server.wait().success());
}

#[test]
fn a_restart_keeps_the_notes_and_a_websockets_feed() {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("restart");
    let flags = ["--threads", "1", "--restart-socket", path.to_str().unwrap()];
    let (mut old, address) = Process::serve("api", &flags);
    assert_eq!(statuses(&ask(address, add("one"))), [201]);
    let url = format!("ws://{address}/feed");
    let (mut feed, _) = tungstenite::client(url, suite::connect(address)).unwrap();

    let (_new, _) = Process::serve("api", &flags);
    assert!(old.wait().success());
    let replies = ask(address, get("/notes/1") + &add("two"));
    assert_eq!(replies[0].text(), r#"{"id":1,"text":"one"}"#);
    assert_eq!(feed.read().unwrap().to_text().unwrap(), r#"{"id":2,"text":"two"}"#);
}
