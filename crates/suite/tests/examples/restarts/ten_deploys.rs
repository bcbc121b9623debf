//! Each example goes through ten deploys with TLS and under load. Every byte is checked, and no client
//! is closed.

use std::io::{BufRead, BufReader, Write};
use std::sync::{Barrier, Mutex};

use suite::http::{Response, get, head};
use suite::{Certs, MIB, Process, TlsStream, connect_tls, pattern};

use super::{Load, Service};
use crate::support::{Redis, assert_same, expect};

const DEPLOYS: usize = 10;

/// Runs `client` on several threads, each with a way to connect, while `name` is deployed.
fn deploy(
    name: &'static str,
    flags: &[&str],
    clients: usize,
    client: impl Fn(usize, &Load, &dyn Fn() -> TlsStream) + Sync,
) {
    let certs = Certs::default();
    let ((chain, key), config) = (certs.issue("localhost"), certs.usual_client());
    let tls = ["--tls-cert", chain.to_str().unwrap(), "--tls-key", key.to_str().unwrap()];
    let mut service = Service::start(name, &[flags, &tls].concat());
    let address = service.address;
    let stayed = service.restart_often_under(DEPLOYS, clients, |index, load| {
        client(index, load, &|| connect_tls(address, &config))
    });
    assert_eq!(stayed, 0);
}

fn echo_rounds(index: usize, load: &Load, mut stream: TlsStream) {
    while let Some(round) = load.next() {
        let bytes = pattern((round * 4 + index) as u64, 1 + round * 7919 % 50_000);
        stream.write_all(&bytes).unwrap();
        expect(&mut stream, bytes);
    }
}

#[test]
fn echo() {
    deploy("echo", &[], 4, |index, load, connect| echo_rounds(index, load, connect()));
}

#[test]
fn proxy() {
    let certs = Certs::default();
    let ((chain, key), config) = (certs.issue("localhost"), certs.usual_client());
    let (_echo, upstream) = Process::serve(
        "echo",
        &["--tls-cert", chain.to_str().unwrap(), "--tls-key", key.to_str().unwrap()],
    );
    let mut proxy = Service::start("proxy", &[&format!("--upstream={upstream}")]);
    let address = proxy.address;
    let client = |index, load: &Load| echo_rounds(index, load, connect_tls(address, &config));
    assert_eq!(proxy.restart_often_under(DEPLOYS, 4, client), 0);
}

/// Two members each say numbered lines, and must hear all of the other's in order.
fn talk(name: &'static str, join: &'static str, welcome: &'static str) {
    let (both, goes_on) = (Barrier::new(2), Mutex::new(true));
    deploy(name, &[], 2, |_, load, connect| {
        let mut stream = BufReader::new(connect());
        stream.get_mut().write_all(join.as_bytes()).unwrap();
        assert!((&mut stream).lines().any(|line| line.unwrap().starts_with(welcome)));
        for round in 0.. {
            *goes_on.lock().unwrap() &= load.next().is_some();
            both.wait();
            let has_next = *goes_on.lock().unwrap();
            both.wait();
            if !has_next {
                break;
            }
            (0..10).for_each(|line| writeln!(stream.get_mut(), "{round} {line}").unwrap());
            let mut heard =
                (&mut stream).lines().map(Result::unwrap).filter(|line| !line.ends_with(" joined"));
            (0..10).for_each(|line| {
                assert_eq!(
                    heard.next().unwrap().split_once(": ").unwrap().1,
                    format!("{round} {line}")
                )
            });
        }
    });
}

#[test]
fn chat() {
    talk("chat", "", "* welcome");
}

#[test]
fn rooms() {
    talk("rooms", "JOIN red\n", "* you are");
}

#[test]
fn http() {
    let root = tempfile::tempdir().unwrap();
    let file = pattern(1, MIB);
    std::fs::write(root.path().join("file"), &file).unwrap();
    deploy("http", &["--root", root.path().to_str().unwrap()], 4, |index, load, connect| {
        let mut stream = BufReader::new(connect());
        while let Some(round) = load.next() {
            let body = pattern(round as u64, round * 7919 % 50_000);
            let upload = [suite::http::post("/echo", body.len()).as_bytes(), &body].concat();
            let (request, expected) =
                if index < 2 { (upload, &body) } else { (get("/files/file").into(), &file) };
            stream.get_mut().write_all(&request).unwrap();
            assert_same(&Response::read(&mut stream).body, expected);
        }
    });
}

#[test]
fn api() {
    deploy("api", &[], 1, |_, load, connect| {
        let [mut feed, mut writer] = [connect(), connect()].map(BufReader::new);
        feed.get_mut().write_all(get("/feed").as_bytes()).unwrap();
        assert_eq!(Response::read_head(&mut feed).status, 200);
        let mut events = feed.lines().map(Result::unwrap).filter(|line| line.starts_with("data: "));
        while let Some(round) = load.next() {
            let body = format!(r#"{{"text":"{round}"}}"#);
            let headers =
                format!("Content-Type: application/json\r\nContent-Length: {}\r\n", body.len());
            // In two records, so that a deploy can find half a request.
            writer.get_mut().write_all(head("POST /notes", &headers).as_bytes()).unwrap();
            writer.get_mut().write_all(body.as_bytes()).unwrap();
            let note = format!(r#"{{"id":{},"text":"{round}"}}"#, round + 1);
            assert_eq!(Response::read(&mut writer).text(), note);
            assert_eq!(events.next().unwrap(), format!("data: {note}"));
        }
    });
}

#[test]
fn chat_misses_and_repeats_nothing_that_redis_brings() {
    let Some(redis) = Redis::running() else { return };
    let mut chat = Service::start("chat", &[&format!("--redis={}", redis.address())]);
    let member = Mutex::new(crate::support::Member::join(chat.address));
    redis.wait_for_subscribers("handbell-chat:line", 1);
    let (publisher, published) = (suite::connect(redis.address()), Mutex::new(0));
    // The publisher does not wait for the member, so it goes on during each pause.
    chat.restart_often_under(DEPLOYS, 1, |_, load| {
        while let Some(round) = load.next() {
            let message = format!("0123456789abcdefeve: {round}");
            (&publisher)
                .write_all(&crate::support::array(&["PUBLISH", "handbell-chat:line", &message]))
                .unwrap();
            *published.lock().unwrap() += 1;
            std::thread::sleep(suite::rig::MILLISECOND / 2);
        }
    });
    let mut member = member.into_inner().unwrap();
    (0..published.into_inner().unwrap())
        .for_each(|round| assert_eq!(member.line(), format!("eve: {round}")));
}

#[test]
fn a_successor_whose_output_cannot_be_written_goes_on_serving() {
    suite::needs!(Proc);
    let echo = Service::start("echo", &[]);
    let mut stream = suite::connect(echo.address);
    let mut command = crate::support::after_script("exec >/dev/full", "echo");
    let _new = Process::spawn(
        command
            .arg("--listen=127.0.0.1:0")
            .arg("--restart-socket")
            .arg(echo.home.path().join("restart")),
    );
    super::outcome(echo.process);
    stream.write_all(b"ding").unwrap();
    expect(&stream, "ding");
}
