//! What `EV_EOF` means for each kind of descriptor, in the terms of [`Ready`].

use std::io::{self, IsTerminal};
use std::os::fd::RawFd;

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;

use super::abi::{EV_EOF, EVFILT_READ, kevent};
use crate::readiness::Ready;
use crate::sys::selector::borrow;

/// A kind of descriptor that can be waited for.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Socket,
    Pipe,
    Other,
}

impl Kind {
    /// Fails with `PermissionDenied` for a file. kqueue would take it, but never report its end.
    pub fn of(fd: RawFd) -> io::Result<Self> {
        match fstat(borrow(fd))?.st_mode & libc::S_IFMT {
            libc::S_IFREG | libc::S_IFDIR => Err(io::ErrorKind::PermissionDenied.into()),
            libc::S_IFSOCK => Ok(Self::Socket),
            libc::S_IFIFO => Ok(Self::Pipe),
            _ => Ok(Self::Other),
        }
    }

    /// Whether a filter that was refused with `error` shows that no call on `fd` would block.
    pub fn is_always_ready(self, fd: RawFd, error: Errno) -> bool {
        match (self, error) {
            // FreeBSD refuses to watch a pipe whose reader has gone.
            (Self::Pipe, Errno::EPIPE) => true,
            // A device such as /dev/null has no filter. Nor has /dev/tty on macOS, but it blocks.
            (Self::Other, Errno::EINVAL | Errno::ENODEV) => !borrow(fd).is_terminal(),
            _ => false,
        }
    }

    /// The ends and errors that `event` reports.
    pub fn ends(self, event: &kevent) -> Ready {
        if event.flags & EV_EOF == 0 {
            return Ready::empty();
        }
        let reads = event.filter == EVFILT_READ;
        match self {
            Self::Socket => {
                // The flag speaks for one direction only, and `fflags` is the pending error.
                let failed = event.fflags != 0;
                let other = if reads { PollFlags::POLLOUT } else { PollFlags::POLLIN };
                Ready::empty()
                    .with(Ready::PEER_CLOSED, reads)
                    .with(Ready::ERROR, failed)
                    .with(Ready::HANG_UP, failed || has_ended(event.ident as RawFd, other))
            }
            Self::Pipe if !reads => Ready::ERROR,
            Self::Pipe | Self::Other => Ready::HANG_UP,
        }
    }
}

/// Whether `direction` has ended too, on a socket whose other direction has. macOS gives `POLLHUP`
/// for the end of the direction that is asked about, and other systems for the end of both.
fn has_ended(fd: RawFd, direction: PollFlags) -> bool {
    let mut request = [PollFd::new(borrow(fd), direction)];
    poll(&mut request, PollTimeout::ZERO).is_ok()
        && request[0].revents().is_some_and(|found| found.contains(PollFlags::POLLHUP))
}
