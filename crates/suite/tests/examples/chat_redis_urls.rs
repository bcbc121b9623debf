//! `chat --redis` with a URL, against a real Redis that wants a password, a user or TLS.

use std::net::SocketAddr;
use std::process::Command;

use suite::{Certs, Process, example, wait_until};
use tempfile::TempDir;

use crate::support::*;

/// Every password here has these letters, which must never be printed.
const SECRET: &str = "hunter2";

fn redis(settings: &[&str]) -> (Process, TempDir) {
    let (home, mut command) = (TempDir::new().unwrap(), Command::new("redis-server"));
    command.current_dir(&home).args(["--bind", "127.0.0.1", "--save", ""]);
    let process = Process::spawn(command.args(settings));
    while !process.next_line().contains("Ready to accept connections") {}
    (process, home)
}

fn chat(url: &str, trusted: &Certs) -> (Process, SocketAddr) {
    let mut command = example("chat");
    command.env("RUST_LOG", "trace").env("SSL_CERT_FILE", trusted.ca()).env_remove("SSL_CERT_DIR");
    let process =
        Process::spawn(command.args(["--listen=127.0.0.1:0", "--threads=1", "--redis", url]));
    let address = process.ready();
    (process, address)
}

/// Checks that two servers with these URLs form one room.
fn assert_linked(urls: [String; 2], trusted: &Certs) -> [(Process, SocketAddr); 2] {
    let servers = urls.map(|url| chat(&url, trusted));
    let [speaker, mut hearer] = [0, 1].map(|index| Member::join(servers[index].1));
    // A line is passed on only once both links are up.
    wait_until("a line crosses", || {
        speaker.say("hello");
        hearer.say("/ring");
        let lines = std::iter::repeat_with(|| hearer.line());
        let before_reply = lines.take_while(|line| !line.contains("no such command"));
        before_reply.filter(|line| line.ends_with(": hello")).count() > 0
    });
    for (server, _) in &servers {
        let log = server.stderr();
        assert!(!log.contains(SECRET) && !log.contains("no link"), "{log}");
    }
    servers
}

fn assert_refused(url: &str, trusted: &Certs, cause: &str) {
    let (server, room) = chat(url, trusted);
    Member::join(room).notice("is down");
    let log = server.stderr();
    assert!(log.contains(cause) && !log.contains(SECRET), "{log}");
}

#[test]
fn a_password_or_a_user_logs_in_and_a_wrong_one_is_named() {
    if !suite::have(&["redis-server"]) {
        return;
    }
    let (port, certs) = (ReservedPort::new(), Certs::default());
    let (address, number) = (port.address, port.address.port().to_string());
    let user = ["--user", "jo", "on", ">hunter2é", "&handbell-chat:*", "+@pubsub", "+ping"];
    let _redis = redis(&[&["--port", &number, "--requirepass", "hunter2@:/%"], &user[..]].concat());
    let by_password = format!("redis://:hunter2%40%3a%2F%25@{address}/0");
    assert_linked([by_password, format!("ReDiS://jo:hunter2%C3%A9@{address}")], &certs);
    assert_refused(
        &format!("redis://jo:hunter2@{address}"),
        &certs,
        "password in --redis is wrong",
    );
    assert_refused(&format!("redis://{address}"), &certs, "a password is needed");
}

#[test]
fn rediss_uses_tls_and_checks_the_certificate() {
    if !suite::have(&["redis-server"]) {
        return;
    }
    let (port, certs) = (ReservedPort::new(), Certs::default());
    let (number, (chain, key)) = (port.address.port().to_string(), certs.issue("localhost"));
    let [chain, key] = [&chain, &key].map(|path| path.to_str().unwrap());
    let files = ["--tls-cert-file", chain, "--tls-key-file", key, "--tls-auth-clients", "no"];
    let _redis = redis(
        &[&["--port", "0", "--tls-port", &number, "--requirepass", SECRET], &files[..]].concat(),
    );
    let url = format!("rediss://default:{SECRET}@127.0.0.1:{number}");
    let servers =
        assert_linked([url.clone(), format!("REDISS://:{SECRET}@127.0.0.1:{number}/0")], &certs);
    assert_refused(&url, &Certs::default(), "certificate");

    // What is said while a new process is still in its handshake goes out behind the login.
    let mut far = Member::join(servers[0].1);
    let network = Network::to(port.address);
    network.set_cut(true);
    let (_dialling, here) = chat(&format!("rediss://:{SECRET}@{}", network.address), &certs);
    let mut speaker = Member::join(here);
    speaker.say("/say early");
    speaker.notice("sent");
    network.set_cut(false);
    while far.speech() != format!("{}: early", speaker.name) {}
}

#[test]
fn a_redis_that_quotes_the_login_does_not_put_it_in_the_log() {
    if !suite::have(&["redis-server"]) {
        return;
    }
    let port = ReservedPort::new();
    let _redis =
        redis(&["--port", &port.address.port().to_string(), "--rename-command", "HELLO", ""]);
    let url = format!("redis://:{SECRET}@{}", port.address);
    assert_refused(&url, &Certs::default(), "unknown command");
}

#[test]
fn a_bad_url_is_refused_without_its_password() {
    for (url, cause) in [
        ("http://jo:hunter2@127.0.0.1:1", "redis:// or rediss://"),
        ("redis://jo:hunter2@127.0.0.1:99999", "port"),
        ("redis://jo:hunter2@", "empty host"),
        ("redis://jo:hunter2", "port"),
        ("redis://jo:hunter2@127.0.0.1:1/zero", "database"),
        ("redis://127.0.0.1:1?password=a@hunter2", "can follow the host"),
        ("rediss://:hunter2#@127.0.0.1:1", "%23"),
    ] {
        let mut chat =
            Process::spawn(example("chat").args(["--listen=127.0.0.1:0", "--redis", url]));
        assert_eq!(chat.wait().code(), Some(2), "{url}");
        let message = chat.stderr();
        assert!(message.contains(cause) && !message.contains(SECRET), "{message}");
    }
}
