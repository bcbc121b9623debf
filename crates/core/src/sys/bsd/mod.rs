//! What `portable` takes from macOS and FreeBSD, because POSIX has no equivalent.

#[cfg_attr(target_os = "freebsd", path = "freebsd.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod kernel;

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;

pub(super) use kernel::ipv4_info;
pub use kernel::{is_listener, pin_thread, share_port, unsent_bytes};
use nix::errno::Errno;
use nix::libc;
use nix::unistd::{Uid, getpeereid};
use socket2::Socket;

/// A set of descriptors that is itself readable when one of them is ready.
pub(super) use super::kqueue::KqueueSelector as NestedSelector;

/// An IPv6 socket refuses IPv4's options, and reports an IPv4 destination as a mapped address.
pub(super) const IPV4_OPTION_ON_IPV6: bool = false;

/// Whether this error from `accept` concerns one connection only, so that the next can be accepted
/// at once.
pub fn is_failed_connection(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ECONNABORTED | libc::EINTR))
}

/// Fails, because a Unix socket's name must be a file's.
pub fn check_abstract_names() -> Result<(), &'static str> {
    Err("only Linux has abstract names for Unix sockets")
}

/// The user at the other end of a Unix socket.
pub fn peer_user(socket: &Socket) -> io::Result<Uid> {
    Ok(getpeereid(socket)?.0)
}

/// Does nothing, and leaves freed pages to the system's allocator.
pub fn release_freed_memory() {}

/// Gives none, because neither system has control groups.
pub fn memory_limit() -> Option<u64> {
    None
}

/// Sends up to `len` bytes of `file` from `offset`. It fails with `Unsupported` for a file that
/// must be copied instead. Neither kernel raises `SIGPIPE` here.
pub fn send_file(
    socket: BorrowedFd<'_>,
    file: &File,
    offset: u64,
    len: usize,
) -> io::Result<usize> {
    if len == 0 {
        // To the kernel, that would mean the whole file.
        return Ok(0);
    }
    let offset = libc::off_t::try_from(offset).map_err(|_| Errno::EOVERFLOW)?;
    match kernel::send_file(socket, file, offset, len) {
        (Ok(()), sent) => Ok(sent as usize),
        // The count is to be trusted with these errors only.
        (Err(Errno::EAGAIN | Errno::EINTR), sent @ 1..) => Ok(sent as usize),
        (Err(error), _) if [libc::ENOTSUP, libc::EOPNOTSUPP].contains(&(error as i32)) => {
            Err(io::ErrorKind::Unsupported.into())
        }
        // A connection that was reset counts as not connected, and a send says what happened to it.
        (Err(Errno::EINVAL | Errno::ENOTCONN), _) => Err(io::ErrorKind::Unsupported.into()),
        (Err(error), _) => Err(error.into()),
    }
}
