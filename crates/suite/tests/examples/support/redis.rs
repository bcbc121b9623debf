//! A real redis-server.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::Command;

use suite::{Process, connect, wait_until};
use tempfile::TempDir;

use super::ReservedPort;

/// It keeps its port while it is stopped.
pub struct Redis {
    port: ReservedPort,
    process: Option<Process>,
    home: TempDir,
}

impl Redis {
    /// `None` if Redis is not installed, and so the test is skipped.
    pub fn stopped() -> Option<Self> {
        suite::have(&["redis-server"]).then(|| Self {
            port: ReservedPort::new(),
            process: None,
            home: TempDir::new().unwrap(),
        })
    }

    pub fn running() -> Option<Self> {
        let mut redis = Self::stopped()?;
        redis.start();
        Some(redis)
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    pub fn start(&mut self) {
        let mut command = Command::new("redis-server");
        command.current_dir(&self.home).args(["--bind", "127.0.0.1", "--save", "", "--port"]);
        let process = Process::spawn(command.arg(self.address().port().to_string()));
        while !process.next_line().contains("Ready to accept connections") {}
        self.process = Some(process);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// The first line of the reply.
    pub fn ask(&self, words: &[&[u8]]) -> String {
        let mut stream = connect(self.address());
        stream.write_all(&array(words)).unwrap();
        BufReader::new(stream).lines().next().unwrap().unwrap()
    }

    pub fn wait_for_subscribers(&self, topic: &str, count: usize) {
        let reached = || self.ask(&[b"PUBLISH", topic.as_bytes(), b""]);
        wait_until("the servers subscribe", || reached() == format!(":{count}"));
    }
}

/// A request as Redis's clients send it.
pub fn array(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut request = format!("*{}\r\n", words.len()).into_bytes();
    for word in words.iter().map(AsRef::as_ref) {
        request.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    request
}
