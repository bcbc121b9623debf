//! The proxy delivers what it has taken, however slowly the other end reads.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use handbell::Backend;
use socket2::SockRef;
use suite::{MIB, Process, connect, pattern, wait_until};

use crate::support::*;

suite::on_every_backend!(
    a_slow_transfer_is_not_idle,
    two_stalled_ends_are_idle,
    a_reply_survives_a_byte_sent_after_its_end,
    what_came_before_a_reset_is_delivered_even_from_a_paused_side,
);

/// Runs `check` with the client as the first end, and with the upstream as the first.
fn each_way(
    backend: Backend,
    flags: &[&str],
    check: impl Fn(&Process, TcpStream, TcpStream) + Sync,
) {
    let run = |is_reversed: bool| {
        let (upstream, address) = listener();
        let own = ["--upstream", &address, "--threads=0", &using(backend)];
        let (proxy, address) = Process::serve("proxy", &[&own, flags].concat());
        let mut ends = [connect(address), accept(&upstream)];
        ends.rotate_left(is_reversed.into());
        let [first, second] = ends;
        // A buffer that grew by itself would hide how slowly this end reads.
        SockRef::from(&second).set_recv_buffer_size(64 << 10).unwrap();
        check(&proxy, first, second);
    };
    thread::scope(|scope| {
        scope.spawn(|| run(true));
        run(false);
    });
}

fn a_slow_transfer_is_not_idle(backend: Backend) {
    let bytes = pattern(1, 2 * MIB);
    each_way(backend, &["--idle-timeout=1"], |_, sender, mut reader| {
        thread::scope(|scope| {
            scope.spawn(|| (&sender).write_all(&bytes).unwrap());
            for chunk in bytes.chunks(32 << 10) {
                expect(&reader, chunk);
                thread::sleep(Duration::from_millis(30));
            }
        });
        reader.write_all(b"thanks").unwrap();
        expect(&sender, "thanks");
    });
}

/// All the bytes fit in the kernel's buffers, where the write-stall deadline does not see them.
fn two_stalled_ends_are_idle(backend: Backend) {
    each_way(backend, &["--idle-timeout=1"], |_, first, second| {
        for mut end in [&first, &second] {
            end.write_all(&pattern(2, 400_000)).unwrap();
        }
        for end in [first, second] {
            wait_until("it is reset", || end.take_error().unwrap().is_some());
        }
    });
}

fn a_reply_survives_a_byte_sent_after_its_end(backend: Backend) {
    suite::needs!(Proc);
    let reply = pattern(3, 300_000);
    each_way(backend, &[], |proxy, mut sender, mut slow| {
        sender.write_all(&reply).unwrap();
        drop(sender);
        wait_until_asleep(proxy, Duration::from_millis(50));
        slow.write_all(b"!").unwrap();
        thread::sleep(Duration::from_millis(100));
        expect(&slow, &reply);
        wait_until("it is reset", || slow.write(b"!").is_err());
    });
}

/// How many of the bytes written to `stream` its peer has yet to acknowledge.
fn unacknowledged(stream: &TcpStream) -> usize {
    let [local, peer] = [stream.local_addr(), stream.peer_addr()]
        .map(|address| format!(":{:04X}", address.unwrap().port()));
    let mut queued = None;
    // The table can skip a row while other sockets come and go.
    wait_until("the socket is listed", || {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        queued = table.lines().find_map(|line| {
            let row: Vec<_> = line.split_whitespace().collect();
            let is_ours = row[1].ends_with(&local) && row[2].ends_with(&peer) && row[3] == "01";
            is_ours.then(|| usize::from_str_radix(&row[4][..8], 16).unwrap())
        });
        queued.is_some()
    });
    queued.unwrap()
}

fn what_came_before_a_reset_is_delivered_even_from_a_paused_side(backend: Backend) {
    suite::needs!(Proc);
    each_way(backend, &[], |proxy, sender, mut slow| {
        let sent = write_until_held_back(&sender, &pattern(4, MIB));
        wait_until_asleep(proxy, Duration::from_millis(50));
        let taken = sent.len() - unacknowledged(&sender);
        reset(sender);
        wait_until_asleep(proxy, Duration::from_millis(50));
        let mut received = Vec::new();
        let end = slow.read_to_end(&mut received).map_err(|error| error.kind());
        assert_eq!(end, Err(std::io::ErrorKind::ConnectionReset));
        assert!(received.len() >= taken, "{} of {taken} bytes", received.len());
        assert_same(&received, &sent[..received.len()]);
    });
}
