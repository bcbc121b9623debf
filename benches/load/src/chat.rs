//! One speaker and many listeners in a chat room. A message is one line reaching one listener.

use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::connect::{self, excerpt};
use crate::round::{Driver, Round};
use crate::wire::Wire;

const SPEAKER: usize = 0;
/// How the server's own lines start.
const NOTICE: &[u8] = b"* ";

#[derive(Clone, Default)]
struct Member {
    unfinished: Vec<u8>,
    /// How many lines of the window have come.
    heard: usize,
}

impl Member {
    /// Checks `bytes` against the `endings` of the window's lines, and returns how many lines they complete.
    fn receive(&mut self, bytes: &[u8], endings: &[String]) -> Result<usize> {
        let before = self.heard;
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            let mut line = &bytes[start..=end];
            if !self.unfinished.is_empty() {
                self.unfinished.extend_from_slice(line);
                line = &self.unfinished;
            }
            if !line.starts_with(NOTICE) {
                let ending = endings
                    .get(self.heard)
                    .with_context(|| format!("{} was not due", excerpt(line)))?;
                ensure!(
                    line.ends_with(ending.as_bytes()),
                    "{} does not end in {ending:?}",
                    excerpt(line)
                );
                self.heard += 1;
            }
            self.unfinished.clear();
            start = end + 1;
        }
        self.unfinished.extend_from_slice(&bytes[start..]);
        Ok(self.heard - before)
    }
}

/// The speaker says a window of lines in one write, and the next once every listener has them all.
pub struct Chat {
    wire: Wire,
    members: Vec<Member>,
    window: usize,
    said: u64,
}

impl Chat {
    pub fn open(address: SocketAddr, listeners: usize, window: usize) -> Result<Self> {
        let streams = (0..=listeners).map(|_| join(address)).collect::<Result<_>>()?;
        let wire = Wire::new(streams, Vec::new(), window * 128)?;
        Ok(Self { wire, members: vec![Member::default(); listeners + 1], window, said: 0 })
    }

    /// Sends the next window, and returns how each of its lines must end, after the speaker's name.
    fn speak(&mut self) -> Result<Vec<String>> {
        let lines: Vec<_> =
            (self.said..).take(self.window).map(|serial| format!("{serial:063}\n")).collect();
        self.said += self.window as u64;
        self.members.iter_mut().for_each(|member| member.heard = 0);
        self.wire.send(SPEAKER, |output| {
            output.extend_from_slice(lines.concat().as_bytes());
            Ok(())
        })?;
        Ok(lines.iter().map(|line| format!(": {line}")).collect())
    }
}

impl Driver for Chat {
    fn batch(&self) -> usize {
        self.window * (self.members.len() - 1)
    }

    fn drive(&mut self, round: &mut Round) -> Result<()> {
        let (mut owed, mut intended, mut endings) = (0, Instant::now(), Vec::new());
        while round.is_open() || owed > 0 {
            if owed == 0
                && let Some(due) = round.due()
            {
                (owed, intended, endings) = (self.batch(), due, self.speak()?);
            }
            self.wire.turn(round, |round, index, bytes| {
                let lines = self.members[index]
                    .receive(bytes, if index == SPEAKER { &[] } else { &endings })?;
                owed -= lines;
                if lines > 0 { round.record(intended, lines) } else { Ok(()) }
            })?;
        }
        Ok(())
    }
}

/// Connects, and reads the greeting, which shows that the member is in the room.
fn join(address: SocketAddr) -> Result<TcpStream> {
    let mut stream = connect::open(address)?;
    connect::expect(&mut stream, NOTICE)?;
    let mut byte = [0];
    while byte != *b"\n" {
        stream.read_exact(&mut byte).context("the greeting did not end")?;
    }
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notices_are_skipped_and_lines_must_come_in_order() {
        let endings = [": one\n", ": two\n"].map(String::from);
        let mut member = Member::default();
        assert_eq!(member.receive(b"* guest2 joined\nguest1: o", &endings).unwrap(), 0);
        assert_eq!(member.receive(b"ne\nguest1: two\n", &endings).unwrap(), 2);
        assert!(Member::default().receive(b"guest1: two\n", &endings).is_err());
    }
}
