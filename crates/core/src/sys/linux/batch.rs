//! Receives and sends on many sockets at once. No call blocks or keeps a buffer.

use std::marker::PhantomData;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, io};

use nix::libc;

use super::ring::{Call, Operation, Ring};

/// Makes a batch of socket calls: in one system call with a ring, and one by one without.
#[derive(Default)]
pub struct Batch {
    ring: Option<Ring>,
    operations: Vec<Operation>,
    slices: Vec<libc::iovec>,
    /// For each gathered send: its place in `operations`, and its part of `slices`.
    gathered: Vec<(usize, Range<usize>)>,
    headers: Vec<libc::msghdr>,
}

impl Batch {
    /// The number of calls that one system call can carry.
    pub const SIZE: usize = Ring::ENTRIES;
    /// The number of slices that one send can gather (the kernel's `UIO_MAXIOV`).
    const MAX_SLICES: usize = 1024;
    /// The fewest calls that measure cheaper through the ring than one by one. A debug build takes
    /// the ring for two, so that tests with few connections cover it.
    const FEWEST: usize = if cfg!(debug_assertions) { 2 } else { 5 };

    pub(crate) fn with_ring() -> io::Result<Self> {
        Ok(Self { ring: Some(Ring::new()?), ..Self::default() })
    }

    pub(crate) fn has_ring(&self) -> bool {
        self.ring.is_some()
    }

    /// Whether so many calls cost less as a batch than one by one.
    #[inline]
    pub fn is_worthwhile(&self, calls: usize) -> bool {
        calls >= Self::FEWEST && self.has_ring()
    }

    /// Receives from each socket into its buffer, and appends the outcomes in the same order.
    pub fn receive<'a>(
        &mut self,
        sockets: impl Iterator<Item = (BorrowedFd<'a>, &'a mut [u8])>,
        outcomes: &mut Vec<io::Result<usize>>,
    ) {
        self.operations.clear();
        self.operations.extend(sockets.map(|(socket, buffer)| {
            Operation::new(socket.as_raw_fd(), Call::Receive(buffer.as_mut_ptr(), buffer.len()))
        }));
        // SAFETY: every buffer is borrowed mutably for `'a`, which outlasts this call.
        unsafe { self.run() };
        outcomes.extend(self.operations.iter().map(Operation::outcome));
    }

    /// Starts a batch of sends. Give it each socket at most once: a second send could succeed
    /// after a short first one, and leave a hole in the stream.
    pub fn sends<'a>(&'a mut self) -> Sends<'a> {
        self.operations.clear();
        self.slices.clear();
        self.gathered.clear();
        Sends { batch: self, borrowed: PhantomData }
    }

    /// # Safety
    /// The pointers in `operations` must be valid for their calls.
    unsafe fn run(&mut self) {
        // For a lone call, the ring is only overhead.
        for chunk in self.operations.chunks_mut(Self::SIZE).filter(|chunk| chunk.len() > 1) {
            let Some(ring) = &mut self.ring else { break };
            // SAFETY: the caller vouches for the pointers.
            if let Err(error) = unsafe { ring.run(chunk) } {
                // The ring still has entries that point into the callers' buffers. It goes first,
                // because the logger is users' code and may panic.
                self.ring = None;
                // Its panic must not unwind from here either, or the batch's bytes would be lost.
                let _ = catch_unwind(AssertUnwindSafe(|| {
                    log::warn!("io_uring failed, so this loop goes on with epoll alone: {error}");
                }));
            }
        }
        for operation in self.operations.iter_mut().filter(|operation| !operation.is_done()) {
            // SAFETY: the caller vouches for the pointers.
            unsafe { operation.run_directly() };
        }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("ring", &self.has_ring()).finish_non_exhaustive()
    }
}

/// Sends that have been collected but not yet made.
#[derive(Debug)]
pub struct Sends<'a> {
    batch: &'a mut Batch,
    borrowed: PhantomData<&'a mut &'a [u8]>,
}

impl<'a> Sends<'a> {
    /// Adds one send of as many of `slices` as it can gather, and returns their length in bytes.
    #[inline]
    pub fn push(
        &mut self,
        socket: BorrowedFd<'a>,
        slices: impl Iterator<Item = &'a [u8]>,
    ) -> usize {
        let batch = &mut *self.batch;
        let first = batch.slices.len();
        let mut bytes = 0;
        for slice in slices.take(Batch::MAX_SLICES) {
            bytes += slice.len();
            let iov_base = slice.as_ptr().cast_mut().cast();
            batch.slices.push(libc::iovec { iov_base, iov_len: slice.len() });
        }
        let call = if let [only] = batch.slices[first..] {
            Call::Send(only.iov_base.cast(), only.iov_len)
        } else {
            // `slices` may still move, so the header is made in `submit`.
            batch.gathered.push((batch.operations.len(), first..batch.slices.len()));
            Call::Gather(std::ptr::null())
        };
        batch.operations.push(Operation::new(socket.as_raw_fd(), call));
        bytes
    }

    /// Says that another write follows the send which was added last, so that the two can share a
    /// segment. That write must come at once, or the end of this one is delayed.
    pub fn expect_more(&mut self) {
        self.batch.operations.last_mut().expect("a send has been added").expect_more();
    }

    /// Makes the sends, and appends their outcomes in the same order.
    pub fn submit(self, outcomes: &mut Vec<io::Result<usize>>) {
        let batch = self.batch;
        batch.headers.clear();
        for (_, slices) in &batch.gathered {
            // SAFETY: all zeroes is a valid `msghdr`: no address and no control data.
            let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
            header.msg_iov = batch.slices[slices.clone()].as_ptr().cast_mut();
            header.msg_iovlen = slices.len() as _;
            batch.headers.push(header);
        }
        for ((operation, _), header) in batch.gathered.iter().zip(&batch.headers) {
            batch.operations[*operation].call = Call::Gather(header);
        }
        // SAFETY: the bytes are borrowed for `'a`, and `run` touches neither vector of pointers.
        unsafe { batch.run() };
        outcomes.extend(batch.operations.iter().map(Operation::outcome));
    }
}
