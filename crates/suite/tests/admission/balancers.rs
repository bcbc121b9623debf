//! The `http` example behind HAProxy, with the manual's configuration, and with curl as the sender.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::process::Command;

use handbell::Backend;
use nix::sys::signal::Signal;
use suite::{Certs, Process, have, on_every_backend, wait_until};
use tempfile::NamedTempFile;

use crate::examples::{connections, get};

on_every_backend!(haproxy_passes_the_client_on, curl_sends_a_header);

/// Starts HAProxy with the configuration in the manual, in front of these two servers. Only its
/// addresses and `changes` differ.
fn haproxy(
    servers: [SocketAddr; 2],
    changes: &[(&str, &str)],
) -> (Process, SocketAddr, NamedTempFile) {
    let page = std::fs::read_to_string(suite::root().join("docs/operations.md")).unwrap();
    let block = page.split("```haproxy\n").nth(1).unwrap().split("```").next().unwrap();
    let mut config = block.to_owned();
    for (old, new) in [
        // It inherits a socket that is bound already, so no other test can take the port.
        ("bind :443", "bind fd@0"),
        ("127.0.0.1:8441", &servers[0].to_string()),
        ("127.0.0.1:8442", &servers[1].to_string()),
    ]
    .iter()
    .chain(changes)
    {
        assert!(config.contains(old), "the manual's configuration has no {old}");
        config = config.replace(old, new);
    }
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut command = Command::new("haproxy");
    command.args(["-db", "-f"]).arg(file.path()).stdin(OwnedFd::from(listener));
    (Process::spawn(&mut command), address, file)
}

/// Runs curl from 127.0.0.2, and returns the body and then curl's own address.
fn curl(url: &str, flags: &[&str]) -> (String, String) {
    let output = Command::new("curl")
        .args(["-sS", "--noproxy", "*", "--max-time", "30", "--interface", "127.0.0.2"])
        .args(["--write-out", "|%{local_ip}:%{local_port}", url])
        .args(flags)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    text.rsplit_once('|').map(|(body, own)| (body.into(), own.into())).unwrap()
}

/// The `http` example, which requires a header, with or without TLS.
struct Site {
    flags: Vec<String>,
    scheme: &'static str,
    authority: String,
    _certs: Certs,
}

impl Site {
    fn new(backend: Backend, tls: bool) -> Self {
        let certs = Certs::default();
        let (chain, key) = certs.issue("localhost");
        let mut flags = vec!["--proxy-protocol".into(), format!("--backend={backend}")];
        if tls {
            flags.push(format!("--tls-cert={}", chain.display()));
            flags.push(format!("--tls-key={}", key.display()));
        }
        let (scheme, authority) = (if tls { "https" } else { "http" }, certs.ca());
        Self { flags, scheme, authority: authority.display().to_string(), _certs: certs }
    }

    fn serve(&self) -> (Process, SocketAddr) {
        Process::serve("http", &Vec::from_iter(self.flags.iter().map(String::as_str)))
    }

    fn get(&self, address: SocketAddr, path: &str, flags: &[&str]) -> (String, String) {
        let url = format!("{}://{address}{path}", self.scheme);
        curl(&url, &[&["--cacert", &self.authority], flags].concat())
    }

    /// Asks a server directly how many connections it has accepted or refused.
    fn count(&self, server: SocketAddr, name: &str) -> u64 {
        connections(&self.get(server, "/metrics", &["--haproxy-protocol"]).0, name)
    }
}

fn haproxy_passes_the_client_on(backend: Backend) {
    suite::needs!(LoopbackAddresses);
    if !have(&["haproxy", "curl"]) {
        return;
    }
    for (tls, send) in
        [false, true].into_iter().flat_map(|tls| [(tls, "send-proxy"), (tls, "send-proxy-v2")])
    {
        let site = Site::new(backend, tls);
        let servers = [site.serve(), site.serve()];
        let (balancer, address, _config) = haproxy(
            servers.each_ref().map(|it| it.1),
            &[("inter 2s", "inter 100ms"), ("send-proxy-v2", send)],
        );
        for (_, server) in &servers {
            // Each question is a connection too, and the rest are health checks.
            let mut asked = 0;
            wait_until("three health checks have come", || {
                asked += 1;
                site.count(*server, "accepted") >= asked + 3
            });
        }
        for _ in &servers {
            let (seen, own) = site.get(address, "/peer", &[]);
            assert_eq!(seen, own, "{send}");
        }
        for (process, server) in &servers {
            assert_eq!(site.count(*server, "refused"), 0, "{send}");
            let metrics = site.get(*server, "/metrics", &["--haproxy-protocol"]).0;
            let resets = Vec::from_iter(metrics.lines().filter(|line| line.contains("\"reset\"")));
            assert!(!resets.is_empty() && resets.iter().all(|it| it.ends_with(" 0")), "{metrics}");
            // On a busy machine a loop may be reported as blocked. Nothing else may be logged.
            let log = process.stderr();
            assert!(log.lines().all(|line| line.contains("callbacks blocked")), "{log}");
        }
        assert!(!balancer.stderr().contains("DOWN"), "{}", balancer.stderr());
    }
}

#[test]
fn haproxy_loses_no_client_while_a_server_drains() {
    if !have(&["haproxy"]) {
        return;
    }
    let site = Site::new(suite::PLAIN_BACKEND, false);
    let mut servers = [site.serve(), site.serve()];
    let (_balancer, address, _config) = haproxy(servers.each_ref().map(|it| it.1), &[]);
    let ask = || {
        let reply = get(suite::connect(address), "/");
        assert!(reply.ends_with("Hello, World!"), "{reply:?}");
    };
    (0..4).for_each(|_| ask());
    // The health checks take 4 s or more to notice.
    servers[0].0.signal(Signal::SIGTERM);
    (0..40).for_each(|_| ask());
    assert!(servers[0].0.wait().success());
    (0..40).for_each(|_| ask());
}

fn curl_sends_a_header(backend: Backend) {
    suite::needs!(LoopbackAddresses);
    if !have(&["curl"]) {
        return;
    }
    for site in [false, true].map(|tls| Site::new(backend, tls)) {
        let (_server, address) = site.serve();
        let (seen, own) = site.get(address, "/peer", &["--haproxy-protocol"]);
        assert_eq!(seen, own);
    }
}
