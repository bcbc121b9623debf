//! What these tests share: clients that misbehave, and ways to watch a process.

mod member;
mod network;
mod redis;
mod servers;
mod web_chat;

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

pub use member::{Member, frame};
pub use network::Network;
pub use redis::{Redis, array};
pub use servers::{Example, each_server};
use socket2::{Domain, SockRef, Socket, Type};
pub use suite::Browser;
use suite::{MIB, PATIENCE, Process, example, wait_until};
pub use web_chat::WebChat;

/// The flag that picks `backend`.
pub fn using(backend: handbell::Backend) -> String {
    format!("--backend={backend}")
}

/// The example `name`, started by a shell that first runs `script`.
pub fn after_script(script: &str, name: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.env_remove("RUST_LOG").args(["-c", &format!("{script}; exec \"$0\" \"$@\"")]);
    shell.arg(example(name).get_program());
    shell
}

/// A loopback port that refuses connections. Only a server that asks for it by number gets it.
pub struct ReservedPort {
    pub address: SocketAddr,
    _holder: Socket,
}

impl ReservedPort {
    pub fn new() -> Self {
        let holder = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        holder.set_reuse_address(true).unwrap();
        holder.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self { address: holder.local_addr().unwrap().as_socket().unwrap(), _holder: holder }
    }
}

/// A listener on a free loopback port, and its address.
pub fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    SockRef::from(&listener).set_read_timeout(Some(PATIENCE)).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// The next connection, whose reads and writes give up after [`PATIENCE`].
pub fn accept(listener: &TcpListener) -> TcpStream {
    let (stream, _) = listener.accept().unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

pub fn reset(stream: TcpStream) {
    SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
}

#[track_caller]
pub fn read_all(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Checks that these bytes come next.
#[track_caller]
pub fn expect(mut stream: impl Read, wanted: impl AsRef<[u8]>) {
    let wanted = wanted.as_ref();
    let mut got = vec![0; wanted.len()];
    stream.read_exact(&mut got).unwrap();
    assert_same(&got, wanted);
}

/// As `assert_eq`, but shows only where the bytes part.
#[track_caller]
pub fn assert_same(got: &[u8], wanted: &[u8]) {
    if got != wanted {
        let at = got.iter().zip(wanted).take_while(|(got, wanted)| got == wanted).count();
        let near = |all: &[u8]| {
            all[at.saturating_sub(60)..all.len().min(at + 100)].escape_ascii().to_string()
        };
        panic!("the bytes part at {at}\n   got: {}\nwanted: {}", near(got), near(wanted));
    }
}

/// Reads on until the connection ends, and checks that it ends in a reset.
#[track_caller]
pub fn expect_reset(mut stream: &TcpStream) {
    let end = std::io::copy(&mut stream, &mut std::io::sink()).map_err(|error| error.kind());
    assert_eq!(end, Err(ErrorKind::ConnectionReset));
}

/// Writes `block` over and over until the peer takes no more, and returns what it took.
pub fn write_until_held_back(mut stream: &TcpStream, block: &[u8]) -> Vec<u8> {
    stream.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
    let mut sent = 0;
    loop {
        match stream.write(&block[sent % block.len()..]) {
            Ok(written) => sent += written,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => panic!("cannot write: {error}"),
        }
        assert!(sent < 128 * MIB, "the writer is never held back");
    }
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    let mut taken = block.repeat(sent.div_ceil(block.len()));
    taken.truncate(sent);
    taken
}

/// Waits until no thread of `process` has run for a whole `window`.
#[track_caller]
pub fn wait_until_asleep(process: &Process, window: Duration) {
    wait_until("the process sleeps", || {
        let before = process.usage();
        thread::sleep(window);
        let after = process.usage();
        (after.wakeups, after.cpu) == (before.wakeups, before.cpu)
    });
}

/// Its standard error, without the warning that a busy machine can cause by taking its CPU away.
pub fn complaints(process: &Process) -> Vec<String> {
    let stderr = process.stderr();
    stderr.lines().filter(|line| !line.contains("callbacks blocked loop")).map(Into::into).collect()
}
