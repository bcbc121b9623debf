//! What the black-box tests share. The tests themselves are in `tests/`.

#![allow(missing_docs, missing_debug_implementations, reason = "only the tests use this crate")]

mod browser;
mod certs;
pub mod child;
pub mod http;
mod process;
pub mod relay;
pub mod rig;
mod system;

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use browser::Browser;
pub use certs::{Certs, TlsStream, connect_tls};
use nix::poll::{PollFd, PollFlags, poll};
pub use process::{Process, Usage, example};
use proptest::test_runner::{Config, RngSeed};
use socket2::{Domain, SockRef, Socket, Type};
pub use system::{BACKENDS, Facility, PLAIN_BACKEND, allows, has};

/// How long a test waits for something that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// 2²⁰ bytes.
pub const MIB: usize = 1 << 20;

/// The root of the repository.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().into()
}

/// Waits until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Says that the test is skipped. With `HANDBELL_NO_SKIP` set, as in CI, it fails instead.
pub fn skip(why: &str) {
    let test = thread::current().name().unwrap_or("a test").to_owned();
    assert!(env::var_os("HANDBELL_NO_SKIP").is_none(), "{test} may not be skipped: {why}");
    // Not `eprintln!`, which the harness hides for a test that passes.
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {why}");
}

/// Whether all these programs are installed. If not, the test is [skipped](skip), and should return.
pub fn have(programs: &[&str]) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let missing =
        programs.iter().find(|name| !env::split_paths(&path).any(|dir| dir.join(name).is_file()));
    missing.inspect(|name| skip(&format!("{name} is not installed"))).is_none()
}

/// A blocking client whose reads and writes give up after [`PATIENCE`].
pub fn connect(address: SocketAddr) -> TcpStream {
    connect_socket(Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap(), address)
}

/// As [`connect`], with a socket that the caller has made.
///
/// A server can reset a connection before `connect` has returned. So that the outcome does not
/// depend on that race, any error is left in the socket for the first read or write to report.
pub fn connect_socket(socket: Socket, address: SocketAddr) -> TcpStream {
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket.set_tcp_nodelay(true).unwrap();
    socket.set_nonblocking(true).unwrap();
    if let Err(error) = socket.connect(&address.into()) {
        assert_eq!(error.raw_os_error(), Some(nix::libc::EINPROGRESS), "{address}: {error}");
    }
    wait_until("the connection is made", || {
        poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], 1000_u16) == Ok(1)
    });
    socket.set_nonblocking(false).unwrap();
    socket.into()
}

/// How long the kernel takes to give up on the silent peer of `socket`, if keep-alive is on.
pub fn keepalive_limit(socket: impl AsFd) -> Option<Duration> {
    let socket = SockRef::from(&socket);
    let probing =
        socket.tcp_keepalive_interval().unwrap() * socket.tcp_keepalive_retries().unwrap();
    socket.keepalive().unwrap().then(|| socket.tcp_keepalive_time().unwrap() + probing)
}

/// Bytes in which a lost, repeated or swapped piece shows.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    // A prime length, so that no power of two lines up with the repeat.
    let mut block = vec![0; len.min(65_521)];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut bytes = block.repeat(len.div_ceil(65_521));
    bytes.truncate(len);
    bytes
}

/// Settings for a property test that runs the same cases every time.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2007), failure_persistence: None, ..Config::default() }
}

#[cfg(doctest)]
#[doc = include_str!(concat!(env!("OUT_DIR"), "/manual.md"))]
struct Manual;
