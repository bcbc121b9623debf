//! The keep-alive connections of `http` move in a restart, and those that owe a reply stay.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use nix::sys::signal::Signal;
use suite::{MIB, Process, connect, pattern, wait_until};

use super::{RESTARTS, Service};
use crate::support::{expect, read_all};

const HELLO: &str = "GET / HTTP/1.1\r\nHost: test\r\n\r\n";

fn post(headers: &str, length: usize) -> String {
    format!("POST /echo HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: {length}\r\n\r\n")
}

/// Reads the head of a 200 reply with a body of `length`.
#[track_caller]
fn expect_head(mut stream: &TcpStream, length: usize) {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.push(byte[0].into());
    }
    assert!(head.starts_with("HTTP/1.1 200 OK\r\n"), "{head}");
    assert!(head.contains(&format!("\r\nContent-Length: {length}\r\n")), "{head}");
}

#[track_caller]
fn expect_reply(stream: &TcpStream, body: &[u8]) {
    expect_head(stream, body.len());
    expect(stream, body);
}

#[test]
fn every_request_is_answered_once_with_or_without_keep_alive() {
    let mut http = Service::start("http", &[]);
    let address = http.address;
    http.restart_under(4, |client, load| {
        let mut kept = connect(address);
        while let Some(round) = load.next() {
            let body = pattern(round as u64, 1 + round * 7919 % 10_000);
            let request = |headers| [post(headers, body.len()).as_bytes(), &body].concat();
            if client < 2 {
                kept.write_all(&request("").repeat(3)).unwrap();
                (0..3).for_each(|_| expect_reply(&kept, &body));
            } else {
                let mut stream = connect(address);
                stream.write_all(&request("Connection: close\r\n")).unwrap();
                expect_reply(&stream, &body);
                assert_eq!(read_all(&stream), b"");
            }
        }
    });
}

#[test]
fn part_of_a_head_moves() {
    let mut http = Service::start("http", &[]);
    let mut stream = connect(http.address);
    for cut in [1, 15, 16, HELLO.len() - 1] {
        stream.write_all([HELLO, &HELLO[..cut]].concat().as_bytes()).unwrap();
        expect_reply(&stream, b"Hello, World!");
        assert_eq!(http.restart(), (1, 0));
        stream.write_all(&HELLO.as_bytes()[cut..]).unwrap();
        expect_reply(&stream, b"Hello, World!");
    }
}

#[test]
fn part_of_a_body_moves_and_is_asked_for_only_once() {
    let mut http = Service::start("http", &[]);
    let expects = "Expect: 100-continue\r\n";
    let chunked =
        format!("POST /echo HTTP/1.1\r\nHost: test\r\n{expects}Transfer-Encoding: chunked\r\n\r\n");
    let requests: [(_, [_; RESTARTS]); 2] = [
        (post(expects, 6), ["a", "bc", "", "def"]),
        (chunked, ["4\r", "\nab", "cd\r\n2\r\nef\r\n0", "\r\n\r\n"]),
    ];
    let mut stream = connect(http.address);
    for (head, pieces) in requests {
        stream.write_all(head.as_bytes()).unwrap();
        expect(&stream, "HTTP/1.1 100 Continue\r\n\r\n");
        for piece in pieces {
            assert_eq!(http.restart(), (1, 0));
            stream.write_all(piece.as_bytes()).unwrap();
        }
        expect_reply(&stream, b"abcdef");
    }
}

#[test]
fn a_download_moves_with_its_file() {
    let (root, file) = (tempfile::tempdir().unwrap(), pattern(1, 32 * MIB));
    fs::write(root.path().join("large"), &file).unwrap();
    let mut http = Service::start("http", &["--root", root.path().to_str().unwrap()]);
    let mut download = connect(http.address);
    download.write_all(b"GET /files/large HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    expect_head(&download, file.len());
    fs::remove_file(root.path().join("large")).unwrap();
    assert_eq!(http.restart(), (1, 0));
    expect(download, &file);
}

#[test]
fn a_connection_moves_between_cached_files_and_then_sees_the_new_ones() {
    let root = tempfile::tempdir().unwrap();
    let mut http = Service::start("http", &["--root", root.path().to_str().unwrap()]);
    let mut stream = connect(http.address);
    for (seed, len) in [(1, 1000), (2, 100_000), (3, 1000)] {
        let file = pattern(seed, len);
        fs::write(root.path().join("a"), &file).unwrap();
        stream.write_all(&b"GET /files/a HTTP/1.1\r\nHost: test\r\n\r\n".repeat(2)).unwrap();
        (0..2).for_each(|_| expect_reply(&stream, &file));
        assert_eq!(http.restart(), (1, 0));
    }
}

#[test]
fn wrk_reports_no_error() {
    suite::needs!(Proc);
    if !suite::have(&["wrk"]) {
        return;
    }
    for header in ["Connection: keep-alive", "Connection: close"] {
        let mut http = Service::start("http", &[]);
        let idle = http.process.usage().descriptors;
        let mut wrk = Command::new("wrk");
        wrk.args(["-t1", "-c16", "-d60s", "--timeout=30s", "-H", header]);
        let mut wrk = Process::spawn(wrk.arg(format!("http://{}/", http.address)));
        wait_until("wrk connects", || http.process.usage().descriptors > idle + 2);
        let met: usize = (0..2 * RESTARTS).map(|_| http.restart()).map(|it| it.0 + it.1).sum();
        assert!(met > 0, "no restart met a connection");
        wrk.signal(Signal::SIGINT);
        assert!(wrk.wait().success());
        let lines = std::iter::repeat_with(|| wrk.next_line());
        let report: String = lines.take_while(|line| !line.starts_with("Transfer/sec")).collect();
        assert!(!report.contains(" 0 requests in"), "{report}");
        assert!(!report.contains("Socket errors") && !report.contains("Non-2xx"), "{report}");
    }
}
