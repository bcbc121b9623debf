//! Other TLS libraries stay connected through restarts, with client certificates and key updates.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;

use handbell::Acceptor;
use handbell::http::Http;
use handbell::prelude::*;
use suite::{Browser, Certs, Process};

use crate::support::*;
use crate::tls::{server_tls, with_tls};

/// Runs the client that `command` makes for a port, and has it send `key_update` after each restart.
fn check(key_update: &str, command: impl Fn(u16, &Certs, &mut Command)) {
    let (site, certs) = (Site::new(suite::PLAIN_BACKEND), Certs::default());
    let build = with_tls(server_tls(&certs).require_client_certificates(certs.ca()).unwrap());
    let mut servers = vec![site.start("first", build.clone())];
    let mut program = Command::new("stdbuf");
    command(servers[0].address(0).port(), &certs, program.arg("-oL").stdin(Stdio::piped()));
    let mut client = Process::spawn(&mut program);
    let mut input = client.child.stdin.take().unwrap();
    let await_line = |wanted: &str| while !client.next_line().ends_with(wanted) {};
    await_line("hello");
    for (number, name) in (1..).zip(["second", "third", "fourth"]) {
        servers.push(site.start(name, build.clone()));
        if !key_update.is_empty() {
            // The clients know a command only if it is all that one read gives them.
            input.write_all(key_update.as_bytes()).unwrap();
            match key_update {
                "K\n" => suite::wait_until("the keys are updated", || {
                    client.stderr().matches("KEYUPDATE").count() == number
                }),
                _ => await_line("Rekey was completed"),
            }
        }
        input.write_all(b"ding\n").unwrap();
        await_line(&format!("{name} {number} ding"));
    }
}

#[test]
fn openssl_stays_connected() {
    for (version, key_update) in [("-tls1_3", "K\n"), ("-tls1_2", "")] {
        if suite::have(&["openssl", "stdbuf"]) {
            check(key_update, |port, certs, command| {
                let (chain, key) = certs.issue("client");
                command.args([
                    "openssl",
                    "s_client",
                    version,
                    "-verify_return_error",
                    "-connect",
                    &format!("127.0.0.1:{port}"),
                ]);
                command.arg("-CAfile").arg(certs.ca()).arg("-cert").arg(chain).arg("-key").arg(key);
            });
        }
    }
}

#[test]
fn gnutls_stays_connected() {
    for (version, key_update) in [("1.3", "^rekey^\n"), ("1.2", "")] {
        if suite::have(&["gnutls-cli", "stdbuf"]) {
            check(key_update, |port, certs, command| {
                let (chain, key) = certs.issue("client");
                command.args([
                    "gnutls-cli",
                    "127.0.0.1",
                    "--inline-commands",
                    &format!("--port={port}"),
                ]);
                command.arg(format!("--priority=NORMAL:-VERS-ALL:+VERS-TLS{version}"));
                command
                    .arg("--x509cafile")
                    .arg(certs.ca())
                    .arg("--x509certfile")
                    .arg(chain)
                    .arg("--x509keyfile")
                    .arg(key);
            });
        }
    }
}

#[test]
fn chromium_stays_connected() {
    let (site, certs) = (Site::new(suite::PLAIN_BACKEND), Certs::default());
    let Some(mut browser) = Browser::trusting(&certs) else { return };
    let tls = server_tls(&certs).require_client_certificates(certs.ca()).unwrap();
    let build = move |app: &Arc<App>| {
        let name = app.name;
        TcpServer::builder().restart(app.restart()).listen(
            Acceptor::new(ANY_PORT).tls(&tls),
            move |_| {
                Http::new(move |_, reply| {
                    let conn = reply.connection();
                    let text = format!(
                        "{name} {} {}",
                        conn.is_restored(),
                        conn.tls().unwrap().peer_certificates().count() > 0
                    );
                    reply.text(text);
                })
            },
        )
    };
    let mut servers = vec![site.start("first", build.clone())];
    browser.open(&format!("https://{}/", servers[0].address(0)));
    browser.wait_for("document.body?.innerText", "first false true");
    for name in ["second", "third"] {
        servers.push(site.start(name, build.clone()));
        browser
            .evaluate("fetch('/').then(reply => reply.text()).then(text => window.answer = text)");
        browser.wait_for("window.answer", &format!("{name} true true"));
    }
}
