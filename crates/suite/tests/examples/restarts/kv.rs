//! `kv` keeps its keys and its clients through restarts.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};

use suite::{MIB, Process, connect, example, pattern, wait_until};

use super::{RESTARTS, Service, outcome};
use crate::support::{array, assert_same, expect, read_all};

/// Sends one inline command, and returns the lines of its reply.
fn ask(mut stream: &TcpStream, command: &str) -> Vec<String> {
    stream.write_all(format!("{command}\r\nPING\r\n").as_bytes()).unwrap();
    let lines = BufReader::new(stream).lines().map(Result::unwrap);
    lines.take_while(|line| line != "+PONG").collect()
}

#[test]
fn no_command_is_lost_or_applied_twice() {
    let mut kv = Service::start("kv", &[]);
    let address = kv.address;
    kv.restart_under(4, |client, load| {
        let mut stream = connect(address);
        while let Some(round) = load.next() {
            if client == 0 {
                stream = connect(address);
            }
            stream.write_all(&array(&["INCR", &client.to_string()]).repeat(50)).unwrap();
            let replies = (1..=50).map(|step| format!(":{}\r\n", round * 50 + step));
            expect(&stream, replies.collect::<String>());
        }
    });
}

#[test]
fn a_client_keeps_its_protocol_its_id_and_half_a_request() {
    let mut kv = Service::start("kv", &[]);
    let (old, mut new) = (connect(kv.address), connect(kv.address));
    let greetings = [ask(&old, "HELLO 2"), ask(&new, "HELLO 3")];
    let request = array(&["INCRBY", "count", "10"]);
    for round in 1..=RESTARTS {
        let (start, rest) = request.split_at(round * 7);
        new.write_all(&[b"PING\r\n", start].concat()).unwrap();
        expect(&new, "+PONG\r\n");
        assert_eq!(kv.restart(), (2, 0));
        new.write_all(rest).unwrap();
        expect(&new, format!(":{}\r\n", round * 10));
        assert_eq!([ask(&old, "HELLO"), ask(&new, "HELLO")], greetings);
    }
    let third = ask(&connect(kv.address), "HELLO");
    assert!(third.windows(2).any(|pair| pair == ["id", ":3"]), "{third:?}");
}

#[test]
fn keys_keep_their_expiries_and_are_still_swept() {
    let mut kv = Service::start("kv", &[]);
    let stream = connect(kv.address);
    for command in ["SET lasting a", "SET slow b EX 1000", "SET quick c PX 1500"] {
        assert_eq!(ask(&stream, command), ["+OK"]);
    }
    for _ in 0..RESTARTS {
        assert_eq!(kv.restart(), (1, 0));
    }
    wait_until("the key is swept", || ask(&stream, "DBSIZE") == [":2"]);
    assert_eq!(ask(&stream, "MGET lasting slow quick"), ["*3", "$1", "a", "$1", "b", "$-1"]);
    assert_eq!(ask(&stream, "TTL lasting"), [":-1"]);
    let left: u32 = ask(&stream, "TTL slow")[0][1..].parse().unwrap();
    assert!((800..1000).contains(&left), "{left}");
}

#[test]
fn the_unread_pipeline_of_a_client_that_has_ended_runs_once() {
    let mut kv = Service::start("kv", &[]);
    let (mut stream, other) = (connect(kv.address), connect(kv.address));
    let (key, value) = (b"\0\xff\r\n", pattern(1, MIB));
    stream.write_all(&array(&[b"SET", &key[..], &value])).unwrap();
    expect(&stream, "+OK\r\n");
    let pair = [array(&["INCR", "count"]), array(&[b"GET", &key[..]])].concat();
    stream.write_all(&pair.repeat(32)).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    wait_until("the pipeline has begun", || ask(&other, "EXISTS count") == [":1"]);
    for _ in 0..RESTARTS {
        assert_eq!(kv.restart(), (2, 0));
    }
    let reply = |count| [format!(":{count}\r\n${MIB}\r\n").as_bytes(), &value, b"\r\n"].concat();
    assert_same(&read_all(&stream), &(1..=32).map(reply).collect::<Vec<_>>().concat());
    assert_eq!(ask(&other, "GET count"), ["$2", "32"]);
}

#[test]
fn a_program_that_cannot_take_the_keys_leaves_kv_running() {
    let kv = Service::start("kv", &[]);
    let stream = connect(kv.address);
    assert_eq!(ask(&stream, "INCR count"), [":1"]);
    let mut wrong = example("echo");
    wrong.args(["--listen=127.0.0.1:0", "--restart-socket"]).arg(kv.home.path().join("restart"));
    let mut wrong = Process::spawn(&mut wrong);
    assert!(!wrong.wait().success());
    assert!(wrong.stderr().contains("no Restart::loop_state"), "{}", wrong.stderr());
    assert_eq!(ask(&stream, "INCR count"), [":2"]);
}

#[test]
fn a_client_that_stays_behind_has_no_write_confirmed_and_then_lost() {
    suite::needs!(LoopbackAddresses);
    let mut kv = Service::start("kv", &["--listen=127.0.0.2:0"]);
    let (mut stream, other) = (connect(kv.process.ready()), connect(kv.address));
    stream.write_all(&array(&[b"SET", &b"big"[..], &[b'x'; MIB]])).unwrap();
    expect(&stream, "+OK\r\n");
    stream.write_all(&b"INCR count\r\nGET big\r\n".repeat(64)).unwrap();
    wait_until("the pipeline has begun", || ask(&other, "EXISTS count") == [":1"]);
    // The successor lacks the second listener, so the client with the pipeline stays.
    kv.flags.clear();
    let old = kv.take_over();
    // The reset tells the client that the rest of its pipeline was not served.
    let mut replies = Vec::new();
    let end = std::io::Read::read_to_end(&mut stream, &mut replies).unwrap_err();
    assert_eq!(end.kind(), std::io::ErrorKind::ConnectionReset);
    let replies = String::from_utf8(replies).unwrap();
    drop(stream);
    assert_eq!(outcome(old), (1, 1));

    let confirmed = replies.lines().filter(|line| line.starts_with(':')).count();
    assert_eq!(ask(&other, "GET count")[1], confirmed.to_string());
    assert!(confirmed < 64);
}
