//! The examples with `--tls-cert` and `--tls-key` repeated.

use std::process::Command;

use nix::sys::signal::Signal;
use suite::{Certs, Process, have, wait_until};

use crate::names::Pair;
use crate::support::*;

fn command(example: &str, pairs: &[&Pair]) -> Command {
    let mut command = suite::example(example);
    command.args(["--listen", "127.0.0.1:0", "--threads", "2"]);
    for (chain, key) in pairs {
        command.arg("--tls-cert").arg(chain).arg("--tls-key").arg(key);
    }
    command
}

#[test]
fn curl_verifies_each_name() {
    if !have(&["curl"]) {
        return;
    }
    let certs = Certs::default();
    let pairs = [&certs.issue("a.test"), &certs.issue("*.b.test")];
    let server = Process::spawn(&mut command("http", &pairs));
    let port = server.ready().port();
    // curl's status is 60 for a certificate that it cannot verify.
    for (name, status) in [("a.test", 0), ("WWW.b.test", 0), ("127.0.0.1", 0), ("b.test", 60)] {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--noproxy", "*", "--cacert"]).arg(certs.ca());
        curl.args(["--connect-to", &format!("::127.0.0.1:{port}")]);
        let done = curl.arg(format!("https://{name}:{port}/")).output().unwrap();
        assert_eq!(done.status.code(), Some(status), "{name}");
    }
}

#[test]
fn sighup_replaces_every_certificate() {
    let (certs, names) = (Certs::default(), ["a.test", "b.test"]);
    let [a, b] = names.map(|name| certs.issue(name));
    let server = Process::spawn(&mut command("echo", &[&a, &b]));
    let address = server.ready();
    let shown = || names.map(|name| dial(address, &trusting(&certs), name).unwrap().certificates);
    assert_eq!(shown(), [[der(&a.0)], [der(&b.0)]]);
    let renewed = names.map(|name| [der(&certs.issue(name).0)]);
    server.signal(Signal::SIGHUP);
    wait_until("the new certificates are shown", || shown() == renewed);
}

#[test]
fn unequal_counts_are_an_error() {
    let pair = Certs::default().issue("a.test");
    for (extra, counts) in [
        ("--tls-cert", "2 --tls-cert and 1 --tls-key"),
        ("--tls-key", "1 --tls-cert and 2 --tls-key"),
    ] {
        let mut server = Process::spawn(command("echo", &[&pair]).args([extra, "extra.pem"]));
        assert!(!server.wait().success());
        assert!(server.stderr().contains(counts), "{}", server.stderr());
    }
}
