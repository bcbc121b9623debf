//! `--max-conns`, `--idle-timeout`, and what a server does when it has nothing to do.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use handbell::Backend;
use suite::{Process, connect, example, wait_until};

use crate::support::{each_server, expect_reset, read_all, using, wait_until_asleep};

suite::on_every_backend!(an_idle_server_does_not_wake);

fn an_idle_server_does_not_wake(backend: Backend) {
    suite::needs!(Proc);
    each_server(|server| {
        let (process, address) = server.start(&[&using(backend), "--idle-timeout=3600"]);
        let client = connect(address);
        server.converse(&client).unwrap();
        wait_until_asleep(&process, Duration::from_millis(300));
        server.converse(&client).unwrap();
    });
}

#[test]
fn a_client_past_the_maximum_is_refused_until_another_leaves() {
    each_server(|server| {
        let (_process, address) = server.start(&["--max-conns=2"]);
        let [stays, leaves] = [(); 2].map(|()| connect(address));
        server.converse(&stays).and(server.converse(&leaves)).unwrap();

        let refusal = String::from_utf8(read_all(connect(address))).unwrap();
        match server.name {
            "chat" => assert_eq!(refusal, "* the room is full\n"),
            "http" => assert!(refusal.starts_with("HTTP/1.1 503 "), "{refusal}"),
            "kv" => assert_eq!(refusal, "-ERR max number of clients reached\r\n"),
            _ => assert_eq!(refusal, ""),
        }
        server.converse(&stays).unwrap();
        drop(leaves);
        wait_until("there is room", || server.converse(connect(address)).is_ok());
    });
}

#[test]
fn a_browser_past_either_maximum_gets_503() {
    let servers: [(_, &[_]); 4] =
        [("http", &[]), ("api", &[]), ("echo", &["--websocket"]), ("chat", &["--web=127.0.0.1:0"])];
    for limit in ["--max-conns=1", "--max-conns-per-peer=1"] {
        for (name, flags) in servers {
            let process =
                Process::spawn(example(name).args(["--listen=127.0.0.1:0", limit]).args(flags));
            let mut web = process.ready();
            if name == "chat" {
                let line = process.next_line();
                web = line.split('/').nth(2).expect(&line).parse().unwrap();
            }
            let [_occupant, mut browser] = [(); 2].map(|()| connect(web));
            browser.write_all(b"GET / HTTP/1.1\r\nHost: here\r\n\r\n").unwrap();
            let reply = String::from_utf8(read_all(browser)).unwrap();
            assert!(reply.starts_with("HTTP/1.1 503 "), "{name} {limit}: {reply}");
        }
    }
}

#[test]
fn a_silent_client_is_closed_at_the_idle_deadline() {
    each_server(|server| {
        let (_process, address) = server.start(&["--idle-timeout=0.3"]);
        let start = Instant::now();
        let mut client = connect(address);
        let mut last_words = String::new();
        match server.name {
            "proxy" => expect_reset(&client),
            _ => drop(client.read_to_string(&mut last_words).unwrap()),
        }
        assert!(start.elapsed() >= Duration::from_millis(300));
        if server.name == "chat" {
            assert!(last_words.ends_with("* idle for too long: bye\n"), "{last_words}");
        }
    });
}
