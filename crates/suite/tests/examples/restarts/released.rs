//! The examples of release 0.2 hand over to today's with all their state. `.ci/upgrade` builds them, and
//! runs these tests.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use suite::http::{Response, get, head};
use suite::{Process, connect};

use super::Service;
use crate::support::{Member, expect};

fn spawn_released(name: &str, flags: &[String], home: &Path) -> Process {
    let folder =
        std::env::var_os("HANDBELL_RELEASED_EXAMPLES").expect("run this through .ci/upgrade");
    let mut command = Command::new(Path::new(&folder).join(name));
    command
        .env_remove("RUST_LOG")
        .args(["--listen=127.0.0.1:0"])
        .args(flags)
        .args((name != "kv").then_some("--threads=3"));
    Process::spawn(command.arg("--restart-socket").arg(home.join("restart")))
}

fn released(name: &'static str, flags: &[&str]) -> Service {
    let (home, flags) =
        (tempfile::tempdir().unwrap(), Vec::from_iter(flags.iter().map(|it| it.to_string())));
    let process = spawn_released(name, &flags, home.path());
    Service { name, flags, home, generation: 1, address: process.ready(), process }
}

fn exchange(mut stream: &TcpStream, question: &str, answer: &str) {
    stream.write_all(question.as_bytes()).unwrap();
    expect(stream, answer);
}

fn websocket(address: SocketAddr, path: &str) -> tungstenite::WebSocket<TcpStream> {
    tungstenite::client(format!("ws://{address}{path}"), connect(address)).unwrap().0
}

#[test]
#[ignore = "it needs the released examples"]
fn echo_hands_over_and_a_deploy_back_is_refused() {
    let mut echo = released("echo", &["--framing=line"]);
    let stream = connect(echo.address);
    exchange(&stream, "one\ntw", "one\n");
    assert_eq!(echo.restart(), (1, 0));
    exchange(&stream, "o\n", "two\n");

    let mut older = spawn_released("echo", &echo.flags, echo.home.path());
    assert!(!older.wait().success() && older.stderr().contains("version 2"), "{}", older.stderr());
    exchange(&stream, "three\n", "three\n");

    let mut echo = released("echo", &["--websocket"]);
    let mut socket = websocket(echo.address, "/");
    assert_eq!(echo.restart(), (1, 0));
    socket.send("ding".into()).unwrap();
    assert_eq!(socket.read().unwrap(), "ding".into());
}

#[test]
#[ignore = "it needs the released examples"]
fn chat_keeps_its_names_and_its_browsers() {
    let mut chat = released("chat", &["--web=127.0.0.1:0"]);
    let page = chat.process.next_line();
    let mut browser =
        websocket(page["web page at http://".len()..page.len() - 1].parse().unwrap(), "/ws");
    assert!(browser.read().unwrap().to_string().starts_with("* welcome"));
    let mut member = Member::join(chat.address);
    member.say("/nick bell");
    member.notice("you are now bell");
    assert_eq!(chat.restart(), (2, 0));

    assert_eq!(Member::join(chat.address).name, member.later_guest(1));
    member.say("ding");
    while browser.read().unwrap() != "bell: ding".into() {}
    browser.send("dong".into()).unwrap();
    assert!(member.speech().ends_with(": dong"));
}

/// Release 0.2 saved no framing for a line member, and had a second topic for browsers.
#[test]
#[ignore = "it needs the released examples"]
fn chat_loses_no_line_that_is_said_during_the_hand_over() {
    let mut chat = released("chat", &["--web=127.0.0.1:0"]);
    let page = chat.process.next_line();
    let address = page["web page at http://".len()..page.len() - 1].parse().unwrap();
    let [speaker, mut first, mut second] = [(); 3].map(|()| Member::join(chat.address));
    let mut browser = websocket(address, "/ws");
    assert!(browser.read().unwrap().to_string().starts_with("* welcome"));

    let (said, name) = (AtomicUsize::new(0), speaker.name.clone());
    chat.restart_often_under(1, 1, |_, load| {
        while let Some(round) = load.next() {
            speaker.say(&round.to_string());
            said.fetch_add(1, SeqCst);
            std::thread::sleep(suite::rig::MILLISECOND / 2);
        }
    });
    for line in (0..said.into_inner()).map(|round| format!("{name}: {round}")) {
        let heard = [first.speech(), second.speech(), browser.read().unwrap().to_string()];
        assert_eq!(heard, [&*line; 3]);
    }
}

#[test]
#[ignore = "it needs the released examples"]
fn rooms_stay_whole() {
    let mut rooms = released("rooms", &[]);
    let join = |address, room| {
        let mut stream = BufReader::new(connect(address));
        writeln!(stream.get_mut(), "JOIN {room}").unwrap();
        let name =
            (&mut stream).lines().nth(1).unwrap().unwrap().split(' ').nth(3).unwrap().to_owned();
        (stream, name)
    };
    let pairs =
        ["red", "green", "blue", "gold"].map(|room| [(); 2].map(|()| join(rooms.address, room)));
    assert_eq!(rooms.restart(), (8, 0));
    for [(speaker, name), (hearer, _)] in pairs {
        speaker.get_ref().write_all(b"ding\n").unwrap();
        expect(hearer, format!("{name}: ding\n"));
    }
}

#[test]
#[ignore = "it needs the released examples"]
fn kv_keeps_its_keys() {
    let mut kv = released("kv", &[]);
    let stream = connect(kv.address);
    exchange(&stream, "SET bell ding\r\nSET later 1 EX 100000\r\n", "+OK\r\n+OK\r\n");
    assert_eq!(kv.restart(), (1, 0));
    exchange(&stream, "GET bell\r\nDBSIZE\r\nTTL later\r\n", "$4\r\nding\r\n:2\r\n:");
}

#[test]
#[ignore = "it needs the released examples"]
fn api_keeps_its_notes_and_its_followers() {
    let mut api = released("api", &[]);
    let (mut follower, mut stream) =
        (websocket(api.address, "/feed"), BufReader::new(connect(api.address)));
    // Release 0.2 ends the handshake before the follower has subscribed.
    follower.send(tungstenite::Message::Ping("".into())).unwrap();
    assert!(follower.read().unwrap().is_pong());
    let mut ask = |request: &str| {
        stream.get_mut().write_all(request.as_bytes()).unwrap();
        Response::read(&mut stream).text().to_owned()
    };
    let post = head("POST /notes", "Content-Type: application/json\r\nContent-Length: 12\r\n")
        + r#"{"text":"a"}"#;
    let first = ask(&post);
    assert_eq!(api.restart(), (2, 0));
    assert_eq!(ask(&get("/notes/1")), first);
    let second = ask(&post);
    assert_eq!(second, r#"{"id":2,"text":"a"}"#);
    [first, second].into_iter().for_each(|note| assert_eq!(follower.read().unwrap(), note.into()));
}
