//! The examples' flags for headers and peers, and what their logs and metrics say of refusals.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use handbell::Backend;
use suite::{Process, example, on_every_backend, pattern, wait_until};

use crate::rig::*;
use suite::rig::{Client, Transport};

on_every_backend!(five_connections_of_one_peer_share_its_rate_at_little_cost);

/// Asks for `path`, and returns the whole reply.
pub fn get(mut stream: TcpStream, path: &str) -> String {
    let request = format!("GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    std::io::read_to_string(stream).unwrap()
}

/// The sum over the loops of the metric `handbell_connections_{name}_total`.
pub fn connections(metrics: &str, name: &str) -> u64 {
    let name = format!("handbell_connections_{name}_total");
    let lines = metrics.lines().filter(|line| line.starts_with(&name));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

fn five_connections_of_one_peer_share_its_rate_at_little_cost(backend: Backend) {
    suite::needs!(Proc);
    let flags = ["--threads", "2", "--rate-limit", "1000000", "--backend", &backend.to_string()];
    let (server, address) = Process::serve("echo", &flags);
    let (start, before, bytes) = (Instant::now(), server.usage(), pattern(1, 300_000));
    thread::scope(|scope| {
        for _ in 0..5 {
            let mut reader = Client::new(suite::connect(address), Transport::Plain);
            let (writer, bytes) = (reader.clone(), &bytes);
            scope.spawn(move || writer.send(bytes));
            scope.spawn(move || reader.expect(bytes));
        }
    });
    let (time, cpu) = (start.elapsed(), server.usage().cpu - before.cpu);
    assert!(time >= Duration::from_millis(1400), "it took only {time:?}");
    assert!(cpu < Duration::from_millis(300), "it used {cpu:?} of CPU");
}

#[test]
fn http_names_the_peer_and_counts_refusals() {
    suite::needs!(LoopbackAddresses);
    let (_plain, address) = Process::serve("http", &[]);
    let stream = connect_from(2, address);
    let own = stream.local_addr().unwrap();
    assert!(get(stream, "/peer").ends_with(&format!("\r\n\r\n{own}")));

    let flags = ["--proxy-protocol", "--max-conns-per-peer", "1", "--threads", "2"];
    let (_server, address) = Process::serve("http", &flags);
    let peer = "[2001:db8::1]:5";
    assert!(get(connect_with(address, &v1(peer)), "/peer").ends_with(&format!("\r\n\r\n{peer}")));
    let mut first =
        connect_with(address, &[&v1(CLIENT)[..], b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"].concat());
    first.read_exact(&mut [0]).unwrap();
    let second = std::io::read_to_string(connect_with(address, &v1(CLIENT))).unwrap();
    assert!(second.starts_with("HTTP/1.1 503"), "{second}");
    expect_refusal(connect_with(address, b"GET"));
    // Another loop can answer this before the refusal has been counted.
    let (mut peers, mut refused) =
        ((1_u32..).map(|number| std::net::Ipv4Addr::from(10 << 24 | number)), 0);
    suite::wait_until("both refusals are counted", || {
        let header = v1(&format!("{}:5", peers.next().unwrap()));
        refused = connections(&get(connect_with(address, &header), "/metrics"), "refused");
        refused >= 2
    });
    assert_eq!(refused, 2);
}

#[test]
fn the_log_gives_the_likely_cause_once() {
    let trusting_others = ["--proxy-from", "127.0.0.2", "--proxy-from", "10.0.0.0/8"];
    for (flags, wire, cause) in [
        (&[][..], &b"GET /secret"[..], "the balancer is not set to send one"),
        (&[], b"\x16\x03\x01", "a TLS handshake in place of a PROXY header"),
        (&[], b"PROXY secret\r\n", "malformed"),
        (&[], b"", "in its health checks too"),
        (&trusting_others, b"", "trusted to send a PROXY header"),
    ] {
        let (server, address) = Process::serve("echo", &[&["--proxy-protocol"], flags].concat());
        for _ in 0..3 {
            let stream = connect_with(address, wire);
            // The server may have closed already.
            let _ = stream.shutdown(Shutdown::Write);
            expect_refusal(stream);
        }
        wait_until("the refusal is logged", || server.stderr().contains(cause));
        let log = server.stderr();
        assert!(log.contains("from 127.0.0.1:") && !log.contains("secret"), "{log}");
        assert_eq!(log.lines().count(), 1, "{log}");
    }
}

#[test]
fn the_log_says_when_no_header_came_in_time() {
    let (server, address) = Process::serve("echo", &["--proxy-protocol"]);
    let start = Instant::now();
    expect_refusal(suite::connect(address));
    assert!(start.elapsed() >= Duration::from_secs(5));
    wait_until("it is logged", || server.stderr().contains("no PROXY header came in time"));
}

#[test]
fn the_proxy_passes_the_client_on() {
    suite::needs!(LoopbackAddresses);
    let (_http, upstream) = Process::serve("http", &["--proxy-protocol"]);
    let upstream = upstream.to_string();
    let (_inner, inner) =
        Process::serve("proxy", &["--upstream", &upstream, "--send-proxy", "--proxy-protocol"]);
    let (_outer, outer) =
        Process::serve("proxy", &["--upstream", &inner.to_string(), "--send-proxy"]);
    let stream = connect_from(2, outer);
    let own = stream.local_addr().unwrap();
    assert!(get(stream, "/peer").ends_with(&format!("\r\n\r\n{own}")));
}

#[test]
fn a_bad_flag_is_named_in_one_line() {
    for (flags, named) in [
        (&["--proxy-from", "10.0.0.0/8"][..], "--proxy-protocol"),
        (&["--proxy-protocol", "--proxy-from", "10.0.0.0/33"], "from 0 to 32"),
        (&["--max-conns-per-peer", "0"], "--max-conns-per-peer"),
        (&["--rate-limit", "0"], "--rate-limit"),
        (&["--rate-limit", "-1"], "--rate-limit"),
    ] {
        let mut server =
            Process::spawn(example("echo").args(["--listen", "127.0.0.1:0"]).args(flags));
        assert!(!server.wait().success());
        let errors = server.stderr();
        assert!(errors.contains(named) && errors.lines().count() == 1, "{errors}");
    }
}
