//! The budget bounds output, whoever sends it and wherever it waits.

use std::io::{Read, Write};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use handbell::prelude::*;
use suite::{MIB, Process, pattern, wait_until};

use crate::measure::*;
use suite::child::in_child;
use suite::rig::*;

on_every_setup!(
    sends_from_threads_count,
    sends_from_threads_count_while_the_loop_is_blocked,
    tiny_sends_from_threads_count_while_the_loop_is_blocked,
    a_callback_that_keeps_sending_meets_the_budget,
    a_shared_payload_counts_once,
    readers_that_stall_near_the_end_cost_only_the_rest,
    mostly_empty_buffers_shrink_within_a_second_under_the_budget,
);

/// A server whose kernel buffers take little, and which runs `reply` for each message.
fn serve(
    setup: Setup,
    budget: usize,
    reply: impl Fn(&mut TcpConnection, &[u8]) + Clone + Send + Sync + 'static,
) -> Server {
    let limits = Limits::new().max_output(budget / 2);
    setup.serve_with(
        move |server| server.buffer_budget(budget).limits(limits),
        move |on, conn| {
            match on {
                On::Open => conn.set_send_buffer_size(64 << 10)?,
                On::Message(input) => reply(conn, input.take_all()),
                other => echo(other, conn)?,
            }
            Ok(())
        },
    )
}

/// Two threads send pieces of `len` bytes to clients that do not read, until all are dropped.
fn flood_from_threads(setup: Setup, len: usize, is_blocked: bool) {
    let budget = size(16, 64) * MIB;
    let server = serve(setup, budget, |_, _| {});
    let (_clients, handles): (Vec<_>, Vec<_>) = (0..size(40, 200)).map(|_| server.accept()).unzip();
    let (baseline, piece) = (Baseline::take(), vec![7; len]);
    let blocked = is_blocked.then(|| hold(&server.thread.handle()));
    thread::scope(|scope| {
        for half in handles.chunks(handles.len() / 2) {
            scope.spawn(|| {
                let mut left = half.to_vec();
                while !left.is_empty() {
                    left.retain(|handle| handle.send(&piece).is_ok());
                }
            });
        }
    });
    drop(blocked);
    let kinds: Vec<_> = handles.iter().map(|_| server.next_close()).collect();
    let limits = [CloseKind::BufferBudget, CloseKind::OutputLimit];
    assert!(kinds.contains(&limits[0]) && kinds.iter().all(|it| limits.contains(it)), "{kinds:?}");
    baseline.assert_within(budget);
}

fn sends_from_threads_count(setup: Setup) {
    in_child(|| flood_from_threads(setup, 1024, false));
}

fn sends_from_threads_count_while_the_loop_is_blocked(setup: Setup) {
    in_child(|| flood_from_threads(setup, 1024, true));
}

fn tiny_sends_from_threads_count_while_the_loop_is_blocked(setup: Setup) {
    in_child(|| flood_from_threads(setup, 8, true));
}

fn a_callback_that_keeps_sending_meets_the_budget(setup: Setup) {
    in_child(|| {
        let budget = size(16, 128) * MIB;
        let server = serve(setup, budget, move |conn, request| {
            let total = if request == b"much" { budget / 4 * 3 } else { 14 * budget };
            (0..total / 128).for_each(|_| conn.send([7; 128]));
        });
        let (mut modest, mut greedy) = (server.connect(), server.connect());
        let baseline = Baseline::take();
        greedy.send("far too much");
        greedy.expect_reset();
        assert_eq!(server.next_close(), CloseKind::BufferBudget);
        // This reply is past `max_output`, which does not refuse it.
        modest.send("much");
        skip(&mut modest, budget / 4 * 3);
        baseline.assert_within(budget);
    });
}

#[test]
fn one_request_to_kv_cannot_take_more_than_its_budget() {
    const KEYS: usize = 1_000_000;
    let (kv, address) = Process::serve("kv", &[]);
    let mut client = Client::new(suite::connect(address), Transport::Plain);
    client.send(format!("SET k {}\r\n", "v".repeat(4000)));
    client.expect("+OK\r\n");
    let request = format!("*{}\r\n$4\r\nMGET\r\n{}", KEYS + 1, "$1\r\nk\r\n".repeat(KEYS));
    (&*client.tcp).write_all(request.as_bytes()).unwrap();
    client.expect_reset();
    let peak = kv.usage().peak_resident;
    println!("kv reached {} MiB", peak / MIB);
    assert!(peak < 256 * MIB, "{peak} bytes");

    let mut next = Client::new(suite::connect(address), Transport::Plain);
    next.send("EXISTS k\r\n");
    next.expect(":1\r\n");
}

/// Reads `len` bytes, and keeps none.
#[track_caller]
fn skip(client: &mut Client, len: usize) {
    assert_eq!(io::copy(&mut client.take(len as u64), &mut io::sink()).unwrap(), len as u64);
}

fn a_shared_payload_counts_once(setup: Setup) {
    in_child(|| {
        let (budget, len) = (size(8, 64) * MIB, size(2, 20) * MIB);
        let payload = Payload::from(pattern(1, len));
        let shared = payload.clone();
        let server = serve(setup, budget, move |conn, _| conn.send_shared(&shared));
        let mut clients: Vec<_> = (0..size(20, 200)).map(|_| server.accept().0).collect();
        let baseline = Baseline::take();
        clients.iter().for_each(|client| client.send("!"));
        let most = (clients.len() * len / 2) as u64;
        wait_until("all have it queued", || server.stats().queued_bytes() > most);
        for client in &mut clients {
            payload.chunks(64 << 10).for_each(|chunk| client.expect(chunk));
        }
        assert!(server.closed.try_recv().is_err());
        baseline.assert_within(budget);
    });
}

/// Sends `len` bytes of its own to each client: as a copy, or as a payload, as the request says.
fn serve_downloads(setup: Setup, budget: usize, len: usize) -> Server {
    serve(setup, budget, move |conn, request| match request {
        b"copy" => (0..len / 4096).for_each(|_| conn.send([7; 4096])),
        _ => conn.send_owned(vec![7; len]),
    })
}

/// Clients that have each read seven eighths of a download.
fn stall_near_the_end(server: &Server, count: usize, len: usize) -> Vec<Client> {
    let download = |number: usize| {
        let mut client = server.connect();
        // A buffer that grew by itself could take all the rest.
        socket2::SockRef::from(&*client.tcp).set_recv_buffer_size(64 << 10).unwrap();
        client.send(["payload", "copy"][number % 2]);
        skip(&mut client, len / 8 * 7);
        client
    };
    (0..count).map(download).collect()
}

fn readers_that_stall_near_the_end_cost_only_the_rest(setup: Setup) {
    in_child(|| {
        let (budget, len) = (size(24, 128) * MIB, size(4, 20) * MIB);
        let (server, baseline) = (serve_downloads(setup, budget, len), Baseline::take());
        let mut clients = stall_near_the_end(&server, size(20, 40), len);
        baseline.assert_within(budget);
        clients.iter_mut().for_each(|client| skip(client, len / 8));
    });
}

fn mostly_empty_buffers_shrink_within_a_second_under_the_budget(setup: Setup) {
    in_child(|| {
        let (count, len) = (size(4, 40), size(8, 20) * MIB);
        let (server, baseline) = (serve_downloads(setup, 1024 * MIB, len), Baseline::take());
        let mut clients = stall_near_the_end(&server, count, len);
        // The loop's own timer measures the second, so a busy machine cannot shorten it.
        let (sender, passed) = mpsc::channel();
        let event_loop = server.thread.handle();
        event_loop.run_after(Duration::from_secs(1), move |_| _ = sender.send(())).unwrap();
        next(&passed);
        let growth = ask(&event_loop, move |_| baseline.growth());
        println!("holds {} MiB, of {} MiB", growth / MIB, count * len / MIB);
        assert!(growth < count * len / 2, "{growth} bytes");
        clients.iter_mut().for_each(|client| client.expect(vec![7; len / 8]));
    });
}
