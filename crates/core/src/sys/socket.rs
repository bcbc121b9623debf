//! Socket calls that neither std nor socket2 offers.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// Makes `accept4` give a socket that is non-blocking and close-on-exec.
pub const ACCEPT_FLAGS: libc::c_int = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;

/// Whether a call that failed this way should be made again when its descriptor is next ready.
pub fn is_transient(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR | libc::ENOBUFS | libc::ENOMEM))
}

/// Whether a non-blocking `connect` that failed this way goes on in the background.
pub fn is_in_progress(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EINTR))
}

/// How much of what was written to the socket the peer has yet to acknowledge.
pub fn unsent_bytes(socket: BorrowedFd<'_>) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int` through the pointer.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes as usize)
}

/// Sends up to `len` bytes of `file` from `offset`, and never raises `SIGPIPE`.
pub fn send_file(
    socket: BorrowedFd<'_>,
    file: &File,
    offset: u64,
    len: usize,
) -> io::Result<usize> {
    // sendfile has no MSG_NOSIGNAL, so this thread blocks the signal and collects it.
    let pipe = SigSet::from(Signal::SIGPIPE);
    let mut offset = i64::try_from(offset).map_err(|_| Errno::EOVERFLOW)?;
    let mask = pipe.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let sent = nix::sys::sendfile::sendfile64(socket, file, Some(&mut offset), len);
    // A call that fails part of the way raises the signal too, but reports the part.
    if sent != Ok(len) {
        let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: both pointers are to live values, and the second argument may be null.
        unsafe { libc::sigtimedwait(pipe.as_ref(), std::ptr::null_mut(), &no_wait) };
    }
    mask.thread_set_mask()?;
    Ok(sent?)
}
