//! Clients of the chat example.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};

/// A member of a room that speaks lines.
pub struct Member {
    pub name: String,
    pub reader: BufReader<TcpStream>,
}

impl Member {
    /// Connects, and reads the greeting.
    pub fn join(room: SocketAddr) -> Self {
        let mut member = Self { name: String::new(), reader: BufReader::new(suite::connect(room)) };
        let greeting = member.line();
        let name = greeting.strip_prefix("* welcome, ").and_then(|rest| rest.split(':').next());
        member.name = name.expect("a greeting").into();
        member
    }

    /// The name of the guest who joins this many places after this one.
    pub fn later_guest(&self, places: u64) -> String {
        format!("guest{}", self.name["guest".len()..].parse::<u64>().unwrap() + places)
    }

    pub fn stream(&self) -> &TcpStream {
        self.reader.get_ref()
    }

    pub fn say(&self, line: &str) {
        self.stream().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.reader.read_line(&mut line).unwrap();
        line.strip_suffix('\n').expect("a whole line").into()
    }

    /// The next line that is not the server's own.
    #[track_caller]
    pub fn speech(&mut self) -> String {
        loop {
            let line = self.line();
            if !line.starts_with("* ") {
                return line;
            }
        }
    }

    /// Reads on until the server itself says something with `words` in it.
    #[track_caller]
    pub fn notice(&mut self, words: &str) {
        while !self.line().strip_prefix("* ").is_some_and(|notice| notice.contains(words)) {}
    }
}

/// A message in muduo's chat protocol.
pub fn frame(body: impl AsRef<[u8]>) -> Vec<u8> {
    [&(body.as_ref().len() as u32).to_be_bytes(), body.as_ref()].concat()
}
