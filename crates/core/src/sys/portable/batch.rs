//! Receives and sends on many sockets, with one system call for each.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::{fmt, io, mem};

use nix::libc;

use super::LONGEST_SEND;
use crate::sys::posix::{SEND_FLAGS, receive};

/// Makes a batch of socket calls, one by one.
#[derive(Default)]
pub struct Batch {
    slices: Vec<libc::iovec>,
    sent: Vec<io::Result<usize>>,
}

impl Batch {
    /// The number of sockets that a loop handles together.
    pub const SIZE: usize = 64;
    /// The number of slices that one send can gather (`IOV_MAX`).
    const MAX_SLICES: usize = 1024;

    pub(crate) fn with_ring() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn has_ring(&self) -> bool {
        false
    }

    /// Whether so many calls cost less as a batch than one by one.
    #[inline]
    pub fn is_worthwhile(&self, _calls: usize) -> bool {
        false
    }

    /// Receives from each socket into its buffer, and appends the outcomes in the same order.
    pub fn receive<'a>(
        &mut self,
        sockets: impl Iterator<Item = (BorrowedFd<'a>, &'a mut [u8])>,
        outcomes: &mut Vec<io::Result<usize>>,
    ) {
        outcomes.extend(sockets.map(|(socket, buffer)| receive(socket, buffer)));
    }

    /// Starts a batch of sends. Give it each socket at most once: a second send could succeed
    /// after a short first one, and leave a hole in the stream.
    pub fn sends(&mut self) -> Sends<'_> {
        self.sent.clear();
        Sends(self)
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").finish_non_exhaustive()
    }
}

/// Sends whose outcomes have yet to be collected.
#[derive(Debug)]
pub struct Sends<'a>(&'a mut Batch);

impl<'a> Sends<'a> {
    /// Makes one send of as many of `slices` as it can gather, and returns their length in bytes.
    pub fn push(
        &mut self,
        socket: BorrowedFd<'a>,
        slices: impl Iterator<Item = &'a [u8]>,
    ) -> usize {
        let Batch { slices: gathered, sent } = &mut *self.0;
        gathered.clear();
        let mut bytes = 0;
        for slice in slices.take(Batch::MAX_SLICES) {
            let iov_len = slice.len().min(LONGEST_SEND - bytes);
            gathered.push(libc::iovec { iov_base: slice.as_ptr().cast_mut().cast(), iov_len });
            bytes += iov_len;
        }
        // SAFETY: all zeroes is a valid `msghdr`: no address and no control data.
        let mut header: libc::msghdr = unsafe { mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (gathered.as_mut_ptr(), gathered.len() as _);
        // SAFETY: the header points to slices that are borrowed for `'a`, and the call only reads.
        let count = unsafe { libc::sendmsg(socket.as_raw_fd(), &header, SEND_FLAGS) };
        sent.push(usize::try_from(count).map_err(|_| io::Error::last_os_error()));
        bytes
    }

    /// Says that another write follows the last send. POSIX has no way to tell the kernel that.
    pub fn expect_more(&mut self) {}

    /// Appends the outcomes of the sends, in the same order.
    pub fn submit(self, outcomes: &mut Vec<io::Result<usize>>) {
        outcomes.append(&mut self.0.sent);
    }
}
