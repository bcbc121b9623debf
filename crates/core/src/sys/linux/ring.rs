//! One non-blocking socket call, and the io_uring that makes many of them at once.
//!
//! With `MSG_DONTWAIT` the kernel completes an operation inside `io_uring_enter`. `O_NONBLOCK`
//! alone, a link, `IOSQE_ASYNC` or `SQPOLL` would leave it pending, with a pointer to our buffer.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use io_uring::{IoUring, opcode, squeue, types::Fd};
use nix::errno::Errno;
use nix::libc;

use crate::sys::posix::{RECEIVE_FLAGS, SEND_FLAGS};

#[derive(Clone, Copy)]
pub(super) enum Call {
    Receive(*mut u8, usize),
    Send(*const u8, usize),
    Gather(*const libc::msghdr),
}

pub(super) struct Operation {
    socket: RawFd,
    pub call: Call,
    /// The flags of a send.
    send_flags: libc::c_int,
    outcome: Option<Result<usize, Errno>>,
}

impl Operation {
    #[inline]
    pub fn new(socket: RawFd, call: Call) -> Self {
        Self { socket, call, send_flags: SEND_FLAGS, outcome: None }
    }

    /// Lets the kernel hold a send's last segment back, to fill it from the socket's next write.
    pub fn expect_more(&mut self) {
        self.send_flags |= libc::MSG_MORE;
    }

    pub fn is_done(&self) -> bool {
        self.outcome.is_some()
    }

    #[inline]
    pub fn outcome(&self) -> io::Result<usize> {
        Ok(self.outcome.expect("every operation of a batch has run")?)
    }

    /// # Safety
    /// The pointers in `call` must be valid for it.
    pub unsafe fn run_directly(&mut self) {
        // SAFETY: the caller vouches for the pointers.
        let returned = unsafe {
            match self.call {
                Call::Receive(to, len) => libc::recv(self.socket, to.cast(), len, RECEIVE_FLAGS),
                Call::Send(from, len) => libc::send(self.socket, from.cast(), len, self.send_flags),
                Call::Gather(header) => libc::sendmsg(self.socket, header, self.send_flags),
            }
        };
        self.outcome = Some(Errno::result(returned).map(|bytes| bytes as usize));
    }

    fn entry(&self) -> squeue::Entry {
        let socket = Fd(self.socket);
        let clamp = |len: usize| len.min(i32::MAX as usize) as u32;
        match self.call {
            Call::Receive(to, len) => {
                opcode::Recv::new(socket, to, clamp(len)).flags(RECEIVE_FLAGS).build()
            }
            Call::Send(from, len) => {
                opcode::Send::new(socket, from, clamp(len)).flags(self.send_flags).build()
            }
            Call::Gather(header) => {
                opcode::SendMsg::new(socket, header).flags(self.send_flags as u32).build()
            }
        }
    }
}

pub(super) struct Ring(IoUring);

impl Ring {
    /// Small, because rings count against `RLIMIT_MEMLOCK`: 8 MiB holds 1,024 of this size.
    pub const ENTRIES: usize = 64;

    /// Makes a ring for the calling thread, and checks that it does not wait for data.
    pub fn new() -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_single_issuer().setup_defer_taskrun().setup_submit_all().dontfork();
        let mut ring = Self(builder.build(Self::ENTRIES as u32)?);

        let (empty, _peer) = UnixStream::pair()?;
        // If the kernel did keep this receive, it would still need its buffer; so that is leaked
        // on every path but the good one.
        let byte = Box::into_raw(Box::new(0));
        let probe = Operation::new(empty.as_raw_fd(), Call::Receive(byte, 1));
        // SAFETY: `byte` stays allocated until the receive has completed.
        unsafe { ring.0.submission().push(&probe.entry()) }.map_err(io::Error::other)?;
        ring.0.submit()?;
        if ring.0.completion().next().map(|done| done.result()) != Some(-libc::EAGAIN) {
            return Err(io::Error::other("an empty receive did not give EAGAIN"));
        }
        // SAFETY: `byte` came from a box, and the kernel is done with it.
        drop(unsafe { Box::from_raw(byte) });
        Ok(ring)
    }

    /// Runs up to `ENTRIES` operations. After an error, those without an outcome never started,
    /// but are still queued: the ring must be dropped.
    ///
    /// # Safety
    /// The pointers in `operations` must be valid for their calls.
    pub unsafe fn run(&mut self, operations: &mut [Operation]) -> io::Result<()> {
        let mut queue = self.0.submission();
        for (index, operation) in operations.iter().enumerate() {
            // SAFETY: the caller vouches for the pointers, and all that starts is reaped below.
            unsafe { queue.push(&operation.entry().user_data(index as u64)) }
                .expect("the queue is empty between batches");
        }
        drop(queue);

        let mut unreaped = operations.len();
        while unreaped > 0 {
            let entered = self.0.submit_and_wait(unreaped);
            let before = unreaped;
            for done in self.0.completion() {
                let outcome = usize::try_from(done.result());
                let outcome = outcome.map_err(|_| Errno::from_raw(-done.result()));
                operations[done.user_data() as usize].outcome = Some(outcome);
                unreaped -= 1;
            }
            // While the kernel holds one of our buffers, the only safe course is to wait for it.
            if unreaped == before && unreaped == self.0.submission().len() {
                match entered {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                    Ok(_) => return Err(io::Error::other("the kernel took no entry")),
                }
            }
        }
        Ok(())
    }
}
