//! The ring floor: an echo server with no framework that does everything through io_uring.
//!
//! It has one multishot accept, and one multishot receive for each connection, with buffers that the kernel picks. A
//! turn is one system call. It has no back-pressure, and relies on the client to wait for each reply.

use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::os::fd::{AsRawFd, RawFd};

use anyhow::Result;
use io_uring::{IoUring, cqueue, opcode, squeue, types::Fd};
use load::buffers::{Buffers, GROUP};

const ENTRIES: u32 = 4096;

#[derive(Clone, Copy)]
enum Operation {
    Accept,
    Receive(RawFd),
    /// It sends from the buffer with this id.
    Send(u16),
    Close,
}

impl Operation {
    fn pack(self) -> u64 {
        match self {
            Self::Accept => 0,
            Self::Receive(socket) => 1 << 32 | socket as u64,
            Self::Send(buffer) => 2 << 32 | u64::from(buffer),
            Self::Close => 3 << 32,
        }
    }

    fn unpack(data: u64) -> Self {
        match data >> 32 {
            0 => Self::Accept,
            1 => Self::Receive(data as RawFd),
            2 => Self::Send(data as u16),
            _ => Self::Close,
        }
    }
}

pub fn echo(listener: TcpListener, buffer_bytes: usize) -> Result<()> {
    let mut ring: IoUring =
        IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(ENTRIES)?;
    // Leaked, so that they outlive any operation that an error leaves in the ring.
    let buffers =
        Box::leak(Box::new(Buffers::register(&ring.submitter(), 256, buffer_bytes + 64)?));
    let accept = opcode::AcceptMulti::new(Fd(listener.as_raw_fd()))
        .build()
        .user_data(Operation::Accept.pack());
    let receive = |socket| {
        opcode::RecvMulti::new(Fd(socket), GROUP)
            .build()
            .user_data(Operation::Receive(socket).pack())
    };
    let (mut next, mut sends) = (vec![accept.clone()], 0);
    loop {
        // SAFETY: a send reads a buffer that is released only at its completion, and no buffer is ever freed.
        unsafe { ring.submission().push_multiple(&next)? };
        next.clear();
        // The sends complete at once, so the same call can wait for what follows them.
        match ring.submit_and_wait(1 + std::mem::take(&mut sends)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
            _ => {}
        }
        for done in ring.completion() {
            let (result, has_ended) = (done.result(), !cqueue::more(done.flags()));
            match Operation::unpack(done.user_data()) {
                Operation::Accept if result < 0 => {
                    return Err(io::Error::from_raw_os_error(-result).into());
                }
                Operation::Accept => {
                    next.push(receive(result));
                    next.extend(has_ended.then(|| accept.clone()));
                }
                Operation::Receive(socket) if result > 0 || result == -libc::ENOBUFS => {
                    if let Some(id) = cqueue::buffer_select(done.flags()) {
                        let bytes = buffers.filled(id, result as usize);
                        let send = opcode::Send::new(Fd(socket), bytes.as_ptr(), result as u32);
                        let send = send.flags(libc::MSG_WAITALL | libc::MSG_NOSIGNAL).build();
                        next.push(send.user_data(Operation::Send(id).pack()));
                        sends += 1;
                    }
                    next.extend(has_ended.then(|| receive(socket)));
                }
                Operation::Receive(socket) => {
                    cqueue::buffer_select(done.flags()).inspect(|&id| buffers.release(id));
                    let close =
                        opcode::Close::new(Fd(socket)).build().flags(squeue::Flags::SKIP_SUCCESS);
                    next.push(close.user_data(Operation::Close.pack()));
                }
                Operation::Send(id) => buffers.release(id),
                Operation::Close => {}
            }
        }
    }
}
