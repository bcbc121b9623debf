//! The proxy, with the test at both of its ends.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use handbell::Backend;
use nix::sys::signal::Signal;
use suite::{MIB, Process, connect, pattern, wait_until};

use crate::support::*;

suite::on_every_backend!(
    both_sides_can_send_in_bulk_at_once,
    one_side_can_go_on_after_the_other_has_ended,
    a_stalled_side_costs_little_and_loses_nothing,
    a_reset_is_passed_on_as_a_reset,
    a_dead_upstream_closes_the_client,
    clients_past_half_of_the_descriptors_wait_their_turn,
);

/// The proxy, a client's end and the upstream's end.
fn proxied(backend: Backend) -> (Process, TcpStream, TcpStream) {
    let (upstream, address) = listener();
    let (proxy, address) =
        Process::serve("proxy", &["--upstream", &address, "--threads=1", &using(backend)]);
    (proxy, connect(address), accept(&upstream))
}

/// Runs `check` with the client as the first end, and with the upstream as the first.
fn each_way(backend: Backend, check: impl Fn(&Process, TcpStream, TcpStream) + Sync) {
    thread::scope(|scope| {
        scope.spawn(|| {
            let (proxy, client, upstream) = proxied(backend);
            check(&proxy, client, upstream);
        });
        let (proxy, client, upstream) = proxied(backend);
        check(&proxy, upstream, client);
    });
}

fn send_and_end(mut stream: &TcpStream, bytes: &[u8]) {
    stream.write_all(bytes).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
}

/// One side reads only when it has written everything, long after its own output has backed up.
fn both_sides_can_send_in_bulk_at_once(backend: Backend) {
    let bulk = pattern(1, 16 * MIB);
    each_way(backend, |_, writes_first, other| {
        let early = write_until_held_back(&other, &bulk[..MIB]);
        thread::scope(|scope| {
            scope.spawn(|| send_and_end(&other, &bulk[..MIB]));
            scope.spawn(|| assert_same(&read_all(&other), &bulk));
            send_and_end(&writes_first, &bulk);
            expect(&writes_first, early);
            assert_same(&read_all(&writes_first), &bulk[..MIB]);
        });
    });
}

fn one_side_can_go_on_after_the_other_has_ended(backend: Backend) {
    suite::needs!(Proc);
    each_way(backend, |proxy, first, second| {
        send_and_end(&first, b"question");
        assert_eq!(read_all(&second), b"question");
        let (busy, answer) = (proxy.usage().descriptors, pattern(2, 8 * MIB));
        thread::scope(|scope| {
            scope.spawn(|| send_and_end(&second, &answer));
            assert_same(&read_all(&first), &answer);
        });
        wait_until("both sockets are closed", || proxy.usage().descriptors == busy - 2);
    });
}

fn a_stalled_side_costs_little_and_loses_nothing(backend: Backend) {
    suite::needs!(Proc);
    each_way(backend, |proxy, sender, mut stalled| {
        let sent = write_until_held_back(&sender, &pattern(3, MIB));
        stalled.write_all(b"still talking").unwrap();
        expect(&sender, "still talking");
        sender.shutdown(Shutdown::Write).unwrap();
        wait_until_asleep(proxy, Duration::from_millis(200));
        assert_same(&read_all(stalled), &sent);
        let peak = proxy.usage().peak_resident;
        assert!(peak < 16 * MIB, "{peak} bytes");
    });
}

fn a_reset_is_passed_on_as_a_reset(backend: Backend) {
    each_way(backend, |_, mut sender, receiver| {
        sender.write_all(b"half of it").unwrap();
        expect(&receiver, "half of it");
        reset(sender);
        expect_reset(&receiver);
    });
    each_way(backend, |_, held_back, receiver| {
        write_until_held_back(&held_back, &pattern(4, MIB));
        reset(held_back);
        expect_reset(&receiver);
    });
    each_way(backend, |_, held_back, receiver| {
        write_until_held_back(&held_back, &pattern(5, MIB));
        reset(receiver);
        expect_reset(&held_back);
    });
}

fn a_dead_upstream_closes_the_client(backend: Backend) {
    let dead = ReservedPort::new();
    let upstream = format!("--upstream={}", dead.address);
    let (proxy, address) = Process::serve("proxy", &[&upstream, &using(backend)]);
    for _ in 0..3 {
        // The reset may come so soon that `connect` reports it.
        match TcpStream::connect(address) {
            Ok(client) => {
                client.set_read_timeout(Some(suite::PATIENCE)).unwrap();
                expect_reset(&client);
            }
            Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset),
        }
    }
    assert_eq!(complaints(&proxy), [""; 0]);
}

fn clients_past_half_of_the_descriptors_wait_their_turn(backend: Backend) {
    let (_echo, upstream) = Process::serve("echo", &["--threads=0"]);
    let mut command = after_script("ulimit -n 128", "proxy");
    command.args(["--listen=127.0.0.1:0", "--threads=2", "--max-conns=110", &using(backend)]);
    let proxy = Process::spawn(command.arg(format!("--upstream={upstream}")));
    let address = proxy.ready();
    let clients: Vec<_> = (0..100).map(|_| connect(address)).collect();
    clients.iter().for_each(|mut client| client.write_all(b"ring").unwrap());
    clients.into_iter().for_each(|client| expect(client, "ring"));
    let log = complaints(&proxy);
    assert!(log.len() == 1 && log[0].contains("128 descriptors are enough for"), "{log:?}");
}

#[test]
fn a_shutdown_delivers_what_was_sent_and_never_makes_it_look_complete() {
    let (mut proxy, client, upstream) = proxied(suite::PLAIN_BACKEND);
    let sent = write_until_held_back(&upstream, &pattern(6, MIB));
    proxy.signal(Signal::SIGTERM);
    expect(&client, sent);
    expect_reset(&client);
    expect_reset(&upstream);
    assert_eq!(proxy.wait().code(), Some(0));
}
