//! The terminal client, against the chat server and against a server that the test plays.

use std::io::{Seek, Write};
use std::net::Shutdown;
use std::process::{Command, Stdio};
use std::time::Duration;

use handbell::Backend;
use suite::{MIB, Process, example, wait_until};

use crate::support::*;

suite::on_every_backend!(
    a_pipe_is_read_as_it_is_written,
    a_file_is_sent_whole_at_the_pace_of_the_server,
    input_waits_for_a_server_that_comes_and_goes,
);

fn client(flags: &[&str], stdin: impl Into<Stdio>) -> Process {
    Process::spawn(example("chat_client").args(flags).stdin(stdin))
}

fn file_of(text: &str) -> std::fs::File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(text.as_bytes()).and(file.rewind()).unwrap();
    file
}

fn type_in(client: &Process, text: &str) {
    client.child.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
}

fn a_pipe_is_read_as_it_is_written(backend: Backend) {
    let (_chat, room) = Process::serve("chat", &[]);
    let mut member = Member::join(room);
    let name = member.later_guest(1);
    let mut client = client(&[&room.to_string(), &using(backend)], Stdio::piped());
    assert!(client.next_line().starts_with(&format!("* welcome, {name}:")));
    type_in(&client, "one\r\ntw");
    assert_eq!(member.speech(), format!("{name}: one"));
    member.say("héllo");
    assert_eq!(client.next_line(), format!("{}: héllo", member.name));
    type_in(&client, "o\n/Quit \r\n");
    assert_eq!(member.speech(), format!("{name}: two"));
    assert_eq!(client.next_line(), "* bye");
    assert!(client.wait().success());
    assert_eq!(complaints(&client), [""; 0]);
}

fn a_file_is_sent_whole_at_the_pace_of_the_server(backend: Backend) {
    suite::needs!(Proc);
    let filler = "x".repeat(4000);
    let text: String = (0..6000).map(|number| format!("{number} {filler}\n")).collect();
    let (server, address) = listener();
    let mut client = client(&[&address, &using(backend)], file_of(text.trim_end()));
    let stream = accept(&server);
    stream.peek(&mut [0]).unwrap();
    wait_until_asleep(&client, Duration::from_millis(100));
    assert_same(&read_all(&stream), text.as_bytes());
    assert!(client.usage().peak_resident < 16 * MIB);
    drop(stream);
    assert!(client.wait().success());
}

fn input_waits_for_a_server_that_comes_and_goes(backend: Backend) {
    suite::needs!(Proc);
    let port = ReservedPort::new();
    let address = port.address.to_string();
    let mut client = client(&[&address, &using(backend)], Stdio::piped());
    let outages = |client: &Process| client.stderr().matches("trying again").count();
    for round in 1..=2 {
        wait_until("it says that it is down", || outages(&client) == round);
        type_in(&client, &format!("round {round}\n"));
        if round == 2 {
            client.child.stdin = None;
            wait_until_asleep(&client, Duration::from_millis(20));
        }
        let server = std::net::TcpListener::bind(port.address).unwrap();
        socket2::SockRef::from(&server).set_read_timeout(Some(suite::PATIENCE)).unwrap();
        let stream = accept(&server);
        // Not left to the drop, since a child that another test is starting may hold a copy.
        socket2::SockRef::from(&server).shutdown(Shutdown::Both).unwrap();
        expect(&stream, format!("round {round}\n"));
        if round == 2 {
            assert_eq!(read_all(stream), b"");
        }
    }
    assert!(client.wait().success());
    assert!(client.stderr().contains(&address), "{}", client.stderr());
}

#[test]
fn lines_become_frames_and_come_back() {
    let (_chat, room) = Process::serve("chat", &["--framing=length"]);
    let longest = "x".repeat(65_536);
    let input = file_of(&format!("one\r\n\n{longest}\nlast"));
    let mut client = client(&[&room.to_string(), "--framing=length"], input);
    assert_eq!([(); 4].map(|()| client.next_line()), ["one", "", &longest, "last"]);
    assert!(client.wait().success());
}

#[test]
fn quit_is_the_end_in_either_framing() {
    for (framing, sent) in [("line", b"one\n/quit\n".into()), ("length", frame("one"))] {
        let (server, address) = listener();
        let mut client = client(&[&address, "--framing", framing], Stdio::piped());
        type_in(&client, "one\n/quit for now\nunsaid\n");
        assert_same(&read_all(accept(&server)), &sent);
        assert!(client.wait().success());
    }
}

#[test]
fn a_server_cannot_steer_the_terminal() {
    let text = "a\x1b]0;title\x07\rb\u{9b}2J\u{202e}c";
    for (framing, bytes) in [("line", format!("{text}\n").into()), ("length", frame(text))] {
        let (server, address) = listener();
        let client = client(&[&address, "--framing", framing], Stdio::piped());
        accept(&server).write_all(&bytes).unwrap();
        assert_eq!(client.next_line(), "a bc");
    }
}

#[test]
fn piped_words_stay_apart_and_lose_their_colours() {
    let (_chat, room) = Process::serve("chat", &[]);
    let mut member = Member::join(room);
    let input = file_of("/nick ls\n\x1b[01;32mgreen\x1b[0m\tplain\none\rtwo\r");
    assert!(client(&[&room.to_string()], input).wait().success());
    assert_eq!([member.speech(), member.speech()], ["ls: green plain", "ls: one two"]);
}

#[test]
fn after_a_reset_the_name_comes_back_and_lines_in_flight_are_reported() {
    let (server, address) = listener();
    let mut client = client(&[&address], Stdio::piped());
    let mut stream = accept(&server);
    stream.write_all(b"* you are now bell\n").unwrap();
    assert_eq!(client.next_line(), "* you are now bell");
    type_in(&client, "unheard\n");
    expect(&stream, "un");
    reset(stream);

    let stream = accept(&server);
    type_in(&client, "heard\n/quit\n");
    assert_eq!(read_all(stream), b"/nick bell\nheard\n/quit\n");
    assert_eq!(client.wait().code(), Some(1));
    assert!(client.stderr().contains("sent may not have arrived"), "{}", client.stderr());
}

/// Loopback cannot lose the kernel's probes, so this looks at the timer that sends them.
#[test]
fn a_silent_server_is_probed_within_seconds() {
    if !suite::have(&["ss"]) {
        return;
    }
    let (server, address) = listener();
    let _client = client(&[&address], Stdio::piped());
    let _stream = accept(&server);
    wait_until("the keep-alive timer is short", || {
        let sockets = Command::new("ss").args(["-Htno", "dst", &address]).output().unwrap().stdout;
        let sockets = String::from_utf8(sockets).unwrap();
        (1..=6).any(|seconds| sockets.contains(&format!("(keepalive,{seconds}.")))
    });
}

#[test]
fn a_line_that_is_too_long_fails_after_those_before_it() {
    let (server, address) = listener();
    let mut client = client(&[&address], file_of(&format!("one\n{}\ntwo\n", "x".repeat(4097))));
    assert_eq!(read_all(accept(&server)), b"one\n");
    assert_eq!(client.wait().code(), Some(1));
    assert_eq!(complaints(&client), ["error: a line is longer than 4096 bytes"]);
}

#[test]
fn the_wrong_framing_is_named() {
    let (_chat, room) = Process::serve("chat", &[]);
    let mut client = client(&[&room.to_string(), "--framing=length"], Stdio::piped());
    assert_eq!(client.wait().code(), Some(1));
    assert!(client.stderr().contains("--framing"), "{}", client.stderr());
}

#[test]
fn input_that_cannot_be_read_is_named() {
    let (_server, address) = listener();
    let mut client = client(&[&address], std::fs::File::open(suite::root()).unwrap());
    assert_eq!(client.wait().code(), Some(1));
    assert!(client.stderr().contains("cannot read standard input"), "{}", client.stderr());
}
