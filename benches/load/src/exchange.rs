//! Requests and replies over lasting connections, each with one batch in flight.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::connect::{self, Target};
use crate::protocol::{Protocol, Script};
use crate::round::{Driver, Round};
use crate::tls::Tls;
use crate::wire::Wire;

struct Connection {
    script: Script,
    tls: Option<Tls>,
    /// Replies still to come.
    owed: usize,
    intended: Instant,
}

impl Connection {
    /// Returns how many replies `bytes` complete.
    fn receive(&mut self, bytes: &[u8]) -> Result<usize> {
        let mut replies = 0;
        let mut check = |text: &[u8]| self.script.receive(text).map(|count| replies += count);
        match &mut self.tls {
            Some(tls) => tls.open(bytes, check)?,
            None => check(bytes)?,
        }
        self.owed = self.owed.checked_sub(replies).context("more replies than requests")?;
        Ok(replies)
    }
}

pub struct Exchange {
    wire: Wire,
    connections: Vec<Connection>,
    /// The connections that are owed nothing, longest waiting first.
    free: VecDeque<usize>,
    depth: usize,
}

impl Exchange {
    pub fn open(
        target: &Target,
        protocol: Protocol,
        depth: usize,
        ids: Range<usize>,
        idle: usize,
    ) -> Result<Self> {
        let idle = connect::idle_connections(target.address, idle)?;
        let (mut streams, mut connections) = (Vec::new(), Vec::new());
        for id in ids {
            let mut stream = connect::open(target.address)?;
            let tls =
                target.trust.as_ref().map(|trust| trust.handshake(&mut stream)).transpose()?;
            let script = Script::new(protocol, id, depth, &mut stream)?;
            connections.push(Connection { script, tls, owed: 0, intended: Instant::now() });
            streams.push(stream);
        }
        let wire = Wire::new(streams, idle, (depth * protocol.reply_bytes()).min(128 << 10))?;
        Ok(Self { wire, free: (0..connections.len()).collect(), connections, depth })
    }
}

impl Driver for Exchange {
    fn batch(&self) -> usize {
        self.depth
    }

    fn drive(&mut self, round: &mut Round) -> Result<()> {
        while round.is_open() || self.free.len() < self.connections.len() {
            while let Some(&index) = self.free.front()
                && let Some(intended) = round.due()
            {
                self.free.pop_front();
                let connection = &mut self.connections[index];
                (connection.owed, connection.intended) = (self.depth, intended);
                self.wire.send(index, |output| {
                    connection.script.request(output);
                    connection.tls.as_mut().map_or(Ok(()), |tls| tls.seal(output))
                })?;
            }
            self.wire.turn(round, |round, index, bytes| {
                let connection = &mut self.connections[index];
                let replies = connection.receive(bytes)?;
                if replies > 0 {
                    round.record(connection.intended, replies)?;
                    if connection.owed == 0 {
                        self.free.push_back(index);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
