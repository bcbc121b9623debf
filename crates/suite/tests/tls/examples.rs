//! The examples with `--tls-cert` and `--tls-key`, as openssl s_client sees them.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use suite::{Certs, Process, have, wait_until};

use crate::support::*;

fn start(example: &str, (chain, key): &(PathBuf, PathBuf)) -> Process {
    let mut command = suite::example(example);
    command.args(["--listen", "127.0.0.1:0", "--threads", "1"]);
    Process::spawn(command.arg("--tls-cert").arg(chain).arg("--tls-key").arg(key))
}

fn s_client(address: SocketAddr, certs: &Certs, version: &str, text: &str) -> Process {
    let mut openssl = Command::new("openssl");
    openssl.args(["s_client", "-quiet", "-verify_return_error", "-verify_hostname", "localhost"]);
    openssl.args([version, "-connect", &address.to_string(), "-CAfile"]).arg(certs.ca());
    let client = Process::spawn(openssl.stdin(Stdio::piped()));
    client.child.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
    client
}

/// s_client fails if a stream ends without close_notify.
#[test]
fn s_client_talks_to_each_and_sees_a_clean_end() {
    if !have(&["openssl"]) {
        return;
    }
    let certs = Certs::default();
    for (example, text, answer) in [
        ("echo", "ding\n", "ding"),
        ("chat", "/nick bell\n", "* you are now bell"),
        ("http", "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", "HTTP/1.1 200 OK"),
    ] {
        for version in ["-tls1_2", "-tls1_3"] {
            let mut server = start(example, &certs.issue("localhost"));
            let mut client = s_client(server.ready(), &certs, version, text);
            while client.next_line() != answer {}
            server.signal(Signal::SIGTERM);
            assert!(client.wait().success(), "{example} {version}: {}", client.stderr());
            assert!(server.wait().success());
        }
    }
}

#[test]
fn sighup_replaces_the_certificate_or_says_why_not() {
    let certs = Certs::default();
    for example in ["echo", "chat", "http"] {
        let files = certs.issue("localhost");
        let server = start(example, &files);
        let address = server.ready();
        let shown = || dial(address, &trusting(&certs), "localhost").unwrap().certificates;
        let renewed = [der(&certs.issue("localhost").0)];
        assert_ne!(shown(), renewed);
        server.signal(Signal::SIGHUP);
        wait_until("the new certificate is shown", || shown() == renewed);

        fs::remove_file(&files.1).unwrap();
        server.signal(Signal::SIGHUP);
        wait_until("the file is named", || server.stderr().contains("localhost.key"));
        assert_eq!(shown(), renewed);
    }
}

#[test]
fn a_key_that_does_not_match_is_named_at_the_start() {
    let certs = Certs::default();
    for example in ["echo", "chat", "http"] {
        let mut server = start(example, &(certs.issue("a").0, certs.issue("b").1));
        assert!(!server.wait().success());
        assert!(server.stderr().contains("b.key does not match"), "{}", server.stderr());
    }
}
