//! `Queue`: one kqueue, and the two ways in which `kevent` is called on it.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;
use std::{io, mem, ptr};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::time::TimeSpec;

use super::abi::{self, kevent};

/// The longest timeout or timer. macOS refuses a timeout past 2³¹ s, and a wait may end early.
pub const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// An event or a change, with every other field zero.
pub fn event(ident: usize, filter: i16, flags: u16) -> kevent {
    // SAFETY: it consists of integers and a raw pointer, for which zero is valid.
    let mut event: kevent = unsafe { mem::zeroed() };
    (event.ident, event.filter, event.flags) = (ident, filter, flags);
    event
}

#[derive(Debug)]
pub struct Queue(OwnedFd);

impl Queue {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it opens.
        let fd = unsafe { OwnedFd::from_raw_fd(Errno::result(abi::kqueue())?) };
        // A forked child does not inherit a kqueue, but a plain `exec` on FreeBSD would keep it.
        fcntl(&fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        Ok(Self(fd))
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Makes one change at once. Keeping it for the next wait would save a call, but its error would
    /// come late, and its descriptor might be closed by then.
    pub fn change(&self, change: kevent) -> nix::Result<()> {
        // SAFETY: the call reads one change. With no room for events, it does not wait.
        let done = unsafe { abi::kevent(self.fd(), &change, 1, ptr::null_mut(), 0, ptr::null()) };
        Errno::result(done).map(drop)
    }

    /// Waits for at most `timeout`, and returns the part of `events` that it has filled.
    pub fn wait<'a>(
        &self,
        timeout: Option<Duration>,
        events: &'a mut [kevent],
    ) -> io::Result<&'a mut [kevent]> {
        let timeout = timeout.map(|timeout| TimeSpec::from(timeout.min(LONGEST_WAIT)));
        let timeout = timeout.as_ref().map_or(ptr::null(), |time| ptr::from_ref(time.as_ref()));
        let (to, room) = (events.as_mut_ptr(), events.len() as _);
        // SAFETY: the call writes at most `room` events, and the timeout is null or alive.
        let count = unsafe { abi::kevent(self.fd(), ptr::null(), 0, to, room, timeout) };
        Ok(&mut events[..Errno::result(count)? as usize])
    }
}
