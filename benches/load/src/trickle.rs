//! One large `SET` that arrives in small pieces. A message is one piece, so a linear parser costs the same per message
//! at any size.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::connect;
use crate::protocol::{STORED, command};
use crate::round::{Driver, Round};

const PIECE_BYTES: usize = 4096;
/// Long enough for a server to read each piece by itself.
const GAP: Duration = Duration::from_micros(30);

pub struct Trickle {
    stream: TcpStream,
    frame: Vec<u8>,
}

impl Trickle {
    pub fn open(address: SocketAddr, bytes: usize) -> Result<Self> {
        Ok(Self {
            stream: connect::open(address)?,
            frame: command(&["SET", "large", &"v".repeat(bytes)]),
        })
    }

    fn send_frame(&mut self, round: &mut Round) -> Result<()> {
        for piece in self.frame.chunks(PIECE_BYTES) {
            let next = Instant::now() + GAP;
            self.stream.write_all(piece).context("cannot send the next piece of a large frame")?;
            round.tick()?;
            while Instant::now() < next {
                round.tick_idle()?;
            }
        }
        connect::expect(&mut self.stream, STORED)
    }
}

impl Driver for Trickle {
    fn batch(&self) -> usize {
        self.frame.len().div_ceil(PIECE_BYTES)
    }

    fn drive(&mut self, round: &mut Round) -> Result<()> {
        while round.is_open() {
            if let Some(intended) = round.due() {
                self.send_frame(round)?;
                round.tick()?;
                round.record(intended, self.batch())?;
            }
            round.tick_idle()?;
        }
        Ok(())
    }
}
