//! What the black-box tests share. The tests themselves are in `tests/`.

mod certs;
mod process;
mod system;

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use certs::Certs;
pub use process::{Process, Usage, example};
use proptest::test_runner::{Config, RngSeed};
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
    let stream = TcpStream::connect_timeout(&address, PATIENCE).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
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
