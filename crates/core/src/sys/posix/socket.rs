//! Single socket calls, and what their errors mean.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::libc;

use crate::sys::os::LONGEST_SEND;

pub const RECEIVE_FLAGS: libc::c_int = libc::MSG_DONTWAIT;
/// With these, a send neither blocks nor raises `SIGPIPE`.
pub const SEND_FLAGS: libc::c_int = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;

/// Receives what has arrived. Zero bytes mean that the peer has ended its output.
#[inline]
pub fn receive(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    let (to, len) = (buffer.as_mut_ptr().cast(), buffer.len());
    // SAFETY: the kernel writes at most `len` bytes, all inside `buffer`.
    let received = unsafe { libc::recv(socket.as_raw_fd(), to, len, RECEIVE_FLAGS) };
    usize::try_from(received).map_err(|_| io::Error::last_os_error())
}

/// As [`receive`], but the bytes stay in the kernel, to be received again.
pub fn peek(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    let (to, len, flags) =
        (buffer.as_mut_ptr().cast(), buffer.len(), RECEIVE_FLAGS | libc::MSG_PEEK);
    // SAFETY: the kernel writes at most `len` bytes, all inside `buffer`.
    let received = unsafe { libc::recv(socket.as_raw_fd(), to, len, flags) };
    usize::try_from(received).map_err(|_| io::Error::last_os_error())
}

/// Sends as much of `bytes` as the kernel has room for.
#[inline]
pub fn send(socket: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    send_with(socket, bytes, SEND_FLAGS)
}

/// As [`send`], but it waits for room if `socket` is a blocking one.
pub fn send_blocking(socket: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    send_with(socket, bytes, SEND_FLAGS & !libc::MSG_DONTWAIT)
}

#[inline]
#[allow(clippy::unnecessary_min_or_max, reason = "only some systems limit the length")]
fn send_with(socket: BorrowedFd<'_>, bytes: &[u8], flags: libc::c_int) -> io::Result<usize> {
    let (from, len) = (bytes.as_ptr().cast(), bytes.len().min(LONGEST_SEND));
    // SAFETY: the kernel reads at most `len` bytes, all inside `bytes`.
    let sent = unsafe { libc::send(socket.as_raw_fd(), from, len, flags) };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}

/// How many bytes have arrived on the socket and wait to be received.
pub fn unread_bytes(socket: BorrowedFd<'_>) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int` through the pointer.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::FIONREAD, &raw mut bytes) })?;
    Ok(bytes as usize)
}

/// Whether a call that failed this way should be made again when its descriptor is next ready.
pub fn is_transient(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR | libc::ENOBUFS | libc::ENOMEM))
}

/// Whether a call failed this way because the process or the system has no descriptor to spare.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Whether a non-blocking `connect` that failed this way goes on in the background.
pub fn is_in_progress(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EINTR))
}
