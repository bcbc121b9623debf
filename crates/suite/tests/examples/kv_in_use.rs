//! kv with large values, deep pipelines, expiry, and Redis's own clients.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use handbell::Backend;
use suite::{MIB, Process, connect, pattern, wait_until};

use crate::support::*;

suite::on_every_backend!(a_value_of_many_mib_comes_back, a_deep_pipeline_may_be_written_first);

/// The first line of the reply.
fn ask(mut stream: &TcpStream, request: &str) -> String {
    stream.write_all(format!("{request}\r\n").as_bytes()).unwrap();
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

fn bulk(value: &[u8]) -> Vec<u8> {
    array(&[value]).split_off("*1\r\n".len())
}

fn a_value_of_many_mib_comes_back(backend: Backend) {
    let (_kv, address) = Process::serve("kv", &[&using(backend)]);
    // Past the default cap on unread input, and the five replies past the one on output.
    let (mut client, value) = (connect(address), pattern(1, 20 * MIB));
    client.write_all(&array(&[&b"SET"[..], b"big", &value])).unwrap();
    client.write_all("GET big\r\n".repeat(5).as_bytes()).unwrap();
    expect(&client, "+OK\r\n");
    let reply = bulk(&value);
    (0..5).for_each(|_| expect(&client, &reply));
}

fn a_deep_pipeline_may_be_written_first(backend: Backend) {
    let (_kv, address) = Process::serve("kv", &[&using(backend)]);
    let (mut client, text) = (connect(address), pattern(2, 2000));
    let (mut requests, mut replies) = (Vec::new(), Vec::new());
    let (echo, echoed) = (array(&[&b"ECHO"[..], &text]), bulk(&text));
    for number in 1..=12_000 {
        requests.extend_from_slice(&[&echo[..], b"INCR n\r\n"].concat());
        replies.extend_from_slice(&[&echoed, format!(":{number}\r\n").as_bytes()].concat());
    }
    client.write_all(&requests).unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    assert_same(&read_all(client), &replies);
}

#[test]
fn an_announced_size_allocates_nothing() {
    suite::needs!(Proc);
    let (kv, address) = Process::serve("kv", &[]);
    let address_space = || {
        let figures = std::fs::read_to_string(format!("/proc/{}/statm", kv.child.id())).unwrap();
        figures.split(' ').next().unwrap().parse::<usize>().unwrap() * 4096
    };
    assert_eq!(ask(&connect(address), "PING"), "+PONG");
    let before = address_space();
    let clients = [(); 40].map(|()| connect(address));
    for client in &clients[..20] {
        assert_eq!(ask(client, "PING\r\n*2147483647\r\n$536870912\r\nstart"), "+PONG");
    }
    // These announce the most words that are allowed, so kv goes on waiting for them.
    for client in &clients[20..] {
        assert_eq!(ask(client, "PING\r\n*1048576\r\n$536870912\r\nstart"), "+PONG");
    }
    assert_eq!(ask(&connect(address), "PING"), "+PONG");
    assert!(address_space() < before + 16 * MIB);
}

#[test]
fn keys_expire_untouched_and_then_the_server_sleeps() {
    suite::needs!(Proc);
    let (kv, address) = Process::serve("kv", &[]);
    let (client, start) = (connect(address), Instant::now());
    for request in ["SET brief 1 PX 200", "SET kept 1 PX 60000", "SET kept 1", "SET late 1 EX 900"]
    {
        assert_eq!(ask(&client, request), "+OK");
    }
    wait_until("the brief key has gone", || ask(&client, "DBSIZE") == ":2");
    assert!(start.elapsed() >= Duration::from_millis(199));
    let left: u64 = ask(&client, "TTL late")[1..].parse().unwrap();
    assert!((899 - start.elapsed().as_secs()..=900).contains(&left), "{left}");
    assert_eq!(ask(&client, "DEL late"), ":1");
    wait_until_asleep(&kv, Duration::from_millis(300));
    assert_eq!(ask(&client, "EXISTS brief kept"), ":1");
}

#[test]
fn tcp_and_unix_clients_share_the_keys_and_the_maximum() {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("socket");
    let listen = format!("--listen=unix:{}", path.display());
    let (_kv, address) = Process::serve("kv", &[&listen, "--max-conns=2", "--threads=0"]);
    let (tcp, mut unix) = (connect(address), UnixStream::connect(&path).unwrap());
    assert_eq!(ask(&tcp, "SET bell rings"), "+OK");
    unix.set_read_timeout(Some(suite::PATIENCE)).and(unix.write_all(b"GET bell\r\n")).unwrap();
    expect(&unix, "$5\r\nrings\r\n");
    assert_eq!(ask(&connect(address), "PING"), "-ERR max number of clients reached");
}

/// Runs a shell command, with kv's port as `$0`, and returns what it prints.
fn output_of(script: &str, kv: SocketAddr) -> String {
    let mut shell = Command::new("timeout");
    let output = shell.args(["60", "sh", "-ec", script, &kv.port().to_string()]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn redis_cli_and_redis_benchmark_work() {
    if !suite::have(&["redis-cli", "redis-benchmark"]) {
        return;
    }
    let (_kv, kv) = Process::serve("kv", &[]);
    let said = output_of("printf 'set a \"b c\"\\nget a\\n' | redis-cli -p $0", kv);
    assert_eq!(said, "OK\nb c\n");
    let said = output_of("yes 'INCR n' | head -1000 | redis-cli -p $0 --pipe", kv);
    assert!(said.ends_with("errors: 0, replies: 1000\n"), "{said}");
    assert!(output_of("redis-cli -p $0 info", kv).contains("db0:keys=2,expires=0"));

    output_of("redis-benchmark -p $0 -q -n 1000 -c 10 -P 4 -t ping,set,get,incr,mset", kv);
    let counted = output_of("redis-cli -p $0 get counter:__rand_int__", kv);
    assert!(counted.trim().parse::<u32>().unwrap() >= 1000);
}

#[test]
fn redis_py_works() {
    // Debian's packages are for Debian's interpreter, which need not be first in the path.
    let found = Command::new("/usr/bin/python3").args(["-c", "import redis"]).output();
    if !found.is_ok_and(|output| output.status.success()) {
        return suite::skip("redis-py is not installed");
    }
    let (_kv, kv) = Process::serve("kv", &[]);
    let script = r#"/usr/bin/python3 -c "if True:
        import redis
        kv = redis.Redis('127.0.0.1', $0)
        print(kv.ping(), kv.set('a', bytes([0, 255]), ex=900), kv.set('a', 1, nx=True), kv.mget('a', 'b'))
        print(kv.pipeline(transaction=False).incr('n').incr('n', 4).expire('n', 900).execute())
        print(kv.info()['db0']['expires'], kv.delete('a', 'b'), kv.flushall(), kv.dbsize())
    ""#;
    assert_eq!(
        output_of(script, kv),
        "True True None [b'\\x00\\xff', None]\n[1, 5, True]\n2 1 True 0\n"
    );
}
