//! Moves the bytes of many open connections, with one system call a turn.

use std::net::TcpStream;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use io_uring::{cqueue, opcode, squeue, types::Fixed};

use crate::buffers::{self, Buffers};
use crate::ring::{Ring, outcome};
use crate::round::Round;

/// Set in the user data of a send, beside the index of the connection.
const SEND: u64 = 1 << 32;

pub struct Wire {
    ring: Ring,
    buffers: Buffers,
    outputs: Vec<Vec<u8>>,
    completions: Vec<cqueue::Entry>,
    /// Holds the idle connections open, when there are any.
    _idle: Option<Ring>,
}

impl Wire {
    /// Takes over the connections. `reply_bytes` is about what one of `busy` receives at a time.
    pub fn new(busy: Vec<TcpStream>, idle: Vec<TcpStream>, reply_bytes: usize) -> Result<Self> {
        let count = busy.len();
        let ring = adopt(busy)?;
        // The odd cache line keeps the buffers' first bytes out of one cache set.
        let buffers = Buffers::register(
            &ring.submitter(),
            2 * count,
            reply_bytes.next_multiple_of(128) + 64,
        )?;
        let _idle = if idle.is_empty() { None } else { Some(adopt(idle)?) };
        let mut wire = Self {
            ring,
            buffers,
            outputs: vec![Vec::new(); count],
            completions: Vec::new(),
            _idle,
        };
        (0..count).try_for_each(|connection| wire.listen(connection))?;
        Ok(wire)
    }

    /// Sends what `fill` writes. The connection's last send must have been answered in full.
    pub fn send(
        &mut self,
        connection: usize,
        fill: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let output = &mut self.outputs[connection];
        output.clear();
        fill(output)?;
        let send =
            opcode::Send::new(Fixed(connection as u32), output.as_ptr(), output.len() as u32)
                .flags(libc::MSG_WAITALL | libc::MSG_NOSIGNAL)
                .build()
                .flags(squeue::Flags::SKIP_SUCCESS)
                .user_data(SEND | connection as u64);
        // SAFETY: `output` is next touched after the reply to these bytes, and is dropped after the ring.
        Ok(unsafe { self.ring.push(&[send]) }?)
    }

    /// Submits the sends, reads the clock, and gives `receive` the bytes that have come and their connection.
    pub fn turn(
        &mut self,
        round: &mut Round,
        mut receive: impl FnMut(&mut Round, usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut completions = std::mem::take(&mut self.completions);
        self.ring.turn(round, &mut completions)?;
        for completion in completions.drain(..) {
            let connection = (completion.user_data() & !SEND) as usize;
            if completion.result() != -libc::ENOBUFS {
                let length = outcome(&completion)
                    .with_context(|| format!("connection {connection} failed"))?;
                ensure!(
                    completion.user_data() & SEND == 0,
                    "a send on connection {connection} was cut short"
                );
                ensure!(length > 0, "the server closed connection {connection}");
                let id = cqueue::buffer_select(completion.flags())
                    .context("a receive came without its buffer")?;
                receive(round, connection, self.buffers.filled(id, length))
                    .with_context(|| format!("wrong reply on connection {connection}"))?;
                self.buffers.release(id);
            }
            if !cqueue::more(completion.flags()) {
                self.listen(connection)?;
            }
        }
        self.completions = completions;
        Ok(())
    }

    /// Starts a receive that lasts until the pool runs dry.
    fn listen(&mut self, connection: usize) -> Result<()> {
        let receive = opcode::RecvMulti::new(Fixed(connection as u32), buffers::GROUP).build();
        // SAFETY: it writes only to `buffers`, which is dropped after the ring.
        Ok(unsafe { self.ring.push(&[receive.user_data(connection as u64)]) }?)
    }
}

/// Moves the sockets into a ring's file table, where an operation finds them without a descriptor.
fn adopt(streams: Vec<TcpStream>) -> Result<Ring> {
    let ring = Ring::new(streams.len())?;
    let descriptors: Vec<_> = streams.iter().map(AsRawFd::as_raw_fd).collect();
    ring.submitter()
        .register_files(&descriptors)
        .context("cannot register the sockets with io_uring")?;
    Ok(ring)
}
