//! What kv holds in memory stays in proportion to its live keys and its unread input.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::thread;
use std::time::Duration;

use handbell::Backend;
use suite::{MIB, Process, connect, wait_until};

use crate::support::*;

suite::on_every_backend!(
    a_request_of_too_many_words_is_refused_from_its_count,
    an_inline_request_is_limited_even_if_it_arrives_whole,
    a_request_of_many_words_leaves_no_scratch_space,
    writes_remove_dead_keys_as_fast_as_they_add_them,
    a_flood_of_brief_keys_takes_little_memory_and_leaves_none_behind,
    the_memory_of_a_burst_of_half_requests_goes_back_to_the_system,
);

const MAX_WORDS: usize = 1 << 20;

/// A server that has answered one client, and its resident bytes at that point.
fn started(backend: Backend) -> (Process, SocketAddr, usize) {
    let (kv, address) = Process::serve("kv", &[&using(backend)]);
    exchange(&connect(address), format!("SET k {}\r\n", "v".repeat(128)), "+OK\r\n");
    let resident = kv.usage().resident;
    (kv, address, resident)
}

#[track_caller]
fn exchange(mut client: &TcpStream, requests: impl AsRef<[u8]>, replies: impl AsRef<[u8]>) {
    client.write_all(requests.as_ref()).unwrap();
    expect(client, replies);
}

fn a_request_of_too_many_words_is_refused_from_its_count(backend: Backend) {
    suite::needs!(Proc);
    let (kv, address, before) = started(backend);
    for words in [MAX_WORDS + 1, 14_000_001] {
        let (mut client, start) = (connect(address), format!("*{words}\r\n$4\r\nMGET\r\n"));
        exchange(&client, start, "-ERR Protocol error: too many words in one request\r\n");
        assert_eq!(read_all(&client), b"");
        // The client may send the keys all the same, until the server stops discarding them.
        let keys = "$1\r\nk\r\n".repeat(100_000);
        let _ = (0..words / 100_000).try_for_each(|_| client.write_all(keys.as_bytes()));
    }
    exchange(&connect(address), "EXISTS k\r\n", ":1\r\n");
    assert!(kv.usage().peak_resident < before + 32 * MIB, "{:?}", kv.usage());
}

fn an_inline_request_is_limited_even_if_it_arrives_whole(backend: Backend) {
    suite::needs!(Proc);
    let (_kv, address, _) = started(backend);
    let client = connect(address);
    exchange(&client, format!("PING\r\nEXISTS{}", " k".repeat(32_000)), "+PONG\r\n");
    // The bytes that take the line past its limit come together with its end.
    let refusal = "-ERR Protocol error: too big inline request\r\n";
    exchange(&client, " k".repeat(1000) + "\r\n", refusal);
}

fn a_request_of_many_words_leaves_no_scratch_space(backend: Backend) {
    suite::needs!(Proc);
    let (kv, address, before) = started(backend);
    let keys = "$0\r\n\r\n".repeat(MAX_WORDS - 2);
    let request = format!("*{MAX_WORDS}\r\n$6\r\nEXISTS\r\n{keys}$1\r\nk\r\n");
    // A table of the words would take 16 MiB for each client.
    let clients = [(); 4].map(|()| connect(address));
    clients.iter().for_each(|client| exchange(client, &request, ":1\r\n"));
    assert!(kv.usage().resident < before + 40 * MIB, "{:?}", kv.usage());
}

/// Sets a key for each of the numbers, in one pipeline. `rest` is the value and the options.
fn set_all(client: &TcpStream, numbers: Range<usize>, rest: &[&str]) {
    let replies = "+OK\r\n".repeat(numbers.len());
    let set = |number: usize| array(&[&["SET", &number.to_string()], rest].concat());
    exchange(client, numbers.map(set).collect::<Vec<_>>().concat(), replies);
}

fn key_count(mut client: &TcpStream) -> usize {
    client.write_all(b"DBSIZE\r\n").unwrap();
    BufReader::new(client).lines().next().unwrap().unwrap()[1..].parse().unwrap()
}

/// This holds at any speed, which a sweep that runs only on a timer cannot promise.
fn writes_remove_dead_keys_as_fast_as_they_add_them(backend: Backend) {
    const BATCH: usize = 500;
    let (_kv, address) = Process::serve("kv", &[&using(backend)]);
    let client = connect(address);
    for round in 0..20 {
        set_all(&client, round * BATCH..(round + 1) * BATCH, &["v", "PX", "1"]);
        let keys = key_count(&client);
        assert!(keys <= BATCH, "{keys} keys after round {round}");
        // Every key so far has expired after this.
        thread::sleep(Duration::from_millis(3));
    }
}

fn a_flood_of_brief_keys_takes_little_memory_and_leaves_none_behind(backend: Backend) {
    suite::needs!(Proc);
    let (kv, address, before) = started(backend);
    let (client, value) = (connect(address), "v".repeat(8 << 10));
    // The values come to 160 MiB.
    for first in (0..20_000).step_by(500) {
        set_all(&client, first..first + 500, &[&value, "PX", "1"]);
    }
    assert!(kv.usage().peak_resident < before + 48 * MIB, "{:?}", kv.usage());
    // These expire after the last write, and are more than one sweep removes.
    set_all(&client, 0..10_000, &["v", "PX", "500"]);
    wait_until("only the lasting key is left", || key_count(&client) == 1);
    wait_until_asleep(&kv, Duration::from_millis(300));
}

fn the_memory_of_a_burst_of_half_requests_goes_back_to_the_system(backend: Backend) {
    suite::needs!(Proc);
    const CLIENTS: usize = 300;
    let (kv, address, before) = started(backend);
    let half = format!("*2\r\n$4\r\nECHO\r\n$200000\r\n{}", "x".repeat(120_000));
    let (mut clients, lasting) = (Vec::new(), connect(address));
    for number in 0..CLIENTS {
        clients.push(connect(address));
        clients[number].write_all(half.as_bytes()).unwrap();
        // Values that stay between the buffers keep the allocator from shrinking its heap by itself.
        set_all(&lasting, number..number + 1, &[&"v".repeat(2000)]);
    }
    clients.iter().for_each(|mut client| client.write_all(b"x").unwrap());
    wait_until("the requests are held", || kv.usage().resident > before + CLIENTS * 100_000);
    drop(clients);
    wait_until("the memory is back", || kv.usage().resident < before + 12 * MIB);
    wait_until_asleep(&kv, Duration::from_millis(1500));
}
