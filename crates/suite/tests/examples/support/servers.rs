//! The five servers, for the tests of what they have in common.

use std::io::{self, Read, Write};
use std::process::Command;
use std::thread;

use suite::{Process, example};

pub struct Example {
    pub name: &'static str,
    /// What it cannot start without.
    flags: Vec<String>,
    question: &'static str,
    /// How its answer ends.
    answer: &'static str,
}

impl Example {
    pub fn command(&self) -> Command {
        self.with_flags(example(self.name))
    }

    pub fn with_flags(&self, mut command: Command) -> Command {
        command.args(&self.flags);
        command
    }

    pub fn start(&self, flags: &[&str]) -> (Process, std::net::SocketAddr) {
        let own = self.flags.iter().map(String::as_str);
        Process::serve(self.name, &own.chain(flags.iter().copied()).collect::<Vec<_>>())
    }

    /// Asks it something, and reads the whole answer.
    pub fn converse(&self, mut stream: impl Read + Write) -> io::Result<()> {
        stream.write_all(self.question.as_bytes())?;
        let mut heard = Vec::new();
        while !heard.ends_with(self.answer.as_bytes()) {
            let mut byte = [0];
            stream.read_exact(&mut byte)?;
            heard.extend(byte);
        }
        Ok(())
    }
}

/// Runs `check` for each server at once, on a thread with the server's name.
pub fn each_server(check: impl Fn(&Example) + Sync) {
    let (_upstream, upstream) = Process::serve("echo", &["--threads=0"]);
    let servers = [
        ("echo", None, "ring", "ring"),
        ("echo", Some("--async".into()), "ring", "ring"),
        ("chat", None, "/ring\n", "type /say /ring\n"),
        ("http", None, "GET / HTTP/1.1\r\nHost: test\r\n\r\n", "Hello, World!"),
        ("kv", None, "PING\r\n", "+PONG\r\n"),
        ("proxy", Some(format!("--upstream={upstream}")), "ring", "ring"),
    ];
    thread::scope(|scope| {
        for (name, flag, question, answer) in servers {
            let server = Example { name, flags: Vec::from_iter(flag), question, answer };
            let check = &check;
            let named = thread::Builder::new().name(name.into());
            named.spawn_scoped(scope, move || check(&server)).unwrap();
        }
    });
}
