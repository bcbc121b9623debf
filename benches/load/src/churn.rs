//! Connections that each connect, have one message echoed, and close.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use io_uring::{opcode, squeue::Flags, types::Fd};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::connect::same;
use crate::ring::{Ring, outcome};
use crate::round::{Driver, Round};

const MESSAGE_BYTES: usize = 64;
/// A closed connection holds its port in TIME_WAIT. Each loopback source address brings a fresh range of ports.
const SOURCES: u64 = 250;

struct Visit {
    socket: Option<Socket>,
    request: [u8; MESSAGE_BYTES],
    reply: [u8; MESSAGE_BYTES],
    intended: Instant,
}

pub struct Churn {
    ring: Ring,
    address: Box<SockAddr>,
    visits: Vec<Visit>,
    opened: u64,
}

impl Churn {
    pub fn new(address: SocketAddr, at_once: usize) -> Result<Self> {
        ensure!(
            address.is_ipv4() && address.ip().is_loopback(),
            "{address} is not an IPv4 loopback address"
        );
        let visit = |_| Visit {
            socket: None,
            request: [b'.'; MESSAGE_BYTES],
            reply: [0; MESSAGE_BYTES],
            intended: Instant::now(),
        };
        let visits = (0..at_once).map(visit).collect();
        Ok(Self { ring: Ring::new(at_once)?, address: Box::new(address.into()), visits, opened: 0 })
    }

    /// Queues a connect, a send and a receive as one chain, which completes once unless it fails.
    fn begin(&mut self, index: usize, intended: Instant) -> Result<()> {
        self.opened += 1;
        let visit = &mut self.visits[index];
        let source = Ipv4Addr::new(127, 0, 1, 1 + (self.opened % SOURCES) as u8);
        let socket = Fd(visit.socket.insert(socket_from(source)?).as_raw_fd());
        visit.request[..8].copy_from_slice(&self.opened.to_be_bytes());
        visit.intended = intended;

        let quiet = Flags::IO_LINK | Flags::SKIP_SUCCESS;
        let length = MESSAGE_BYTES as u32;
        let chain = [
            opcode::Connect::new(socket, self.address.as_ptr().cast(), self.address.len())
                .build()
                .flags(quiet),
            opcode::Send::new(socket, visit.request.as_ptr(), length)
                .flags(libc::MSG_NOSIGNAL)
                .build()
                .flags(quiet),
            opcode::Recv::new(socket, visit.reply.as_mut_ptr(), length)
                .flags(libc::MSG_WAITALL)
                .build(),
        ];
        // SAFETY: the address and the visit are on the heap, rest until the chain ends, and are dropped after the ring.
        Ok(unsafe { self.ring.push(&chain.map(|step| step.user_data(index as u64))) }?)
    }
}

impl Driver for Churn {
    fn batch(&self) -> usize {
        1
    }

    fn drive(&mut self, round: &mut Round) -> Result<()> {
        let mut free: Vec<_> = (0..self.visits.len()).collect();
        let mut completions = Vec::new();
        while round.is_open() || free.len() < self.visits.len() {
            while let Some(&index) = free.last()
                && let Some(intended) = round.due()
            {
                free.pop();
                self.begin(index, intended)?;
            }
            self.ring.turn(round, &mut completions)?;
            for completion in completions.drain(..) {
                let index = completion.user_data() as usize;
                let visit = &mut self.visits[index];
                let length = outcome(&completion).context("a short connection failed")?;
                same(&visit.reply[..length], &visit.request)?;
                visit.socket = None;
                round.record(visit.intended, 1)?;
                free.push(index);
            }
        }
        Ok(())
    }
}

/// A socket bound to `source`, whose port is left for `connect` to choose.
fn socket_from(source: Ipv4Addr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    let on: libc::c_int = 1;
    let (value, size) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
    // SAFETY: `value` points to `size` bytes that outlive the call.
    if unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_IP,
            libc::IP_BIND_ADDRESS_NO_PORT,
            value,
            size,
        )
    } < 0
    {
        return Err(io::Error::last_os_error());
    }
    socket.bind(&SocketAddr::from((source, 0)).into())?;
    Ok(socket)
}
