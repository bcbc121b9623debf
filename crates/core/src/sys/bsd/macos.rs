//! The calls in which macOS differs from FreeBSD.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, mem};

use nix::errno::Errno;
use nix::libc::{self, c_int, off_t};
use socket2::Socket;

pub(in crate::sys) use crate::sys::posix::pktinfo as ipv4_info;

/// Fails, because macOS lets no thread choose its CPU.
pub fn pin_thread(_nth: usize) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "macOS cannot keep a thread on one CPU"))
}

/// Fails, because with `SO_REUSEPORT` one socket would get every connection.
pub fn share_port(_: &Socket) -> io::Result<()> {
    let message = "reuse_port is unavailable, because macOS does not spread connections with it";
    Err(io::Error::new(io::ErrorKind::Unsupported, message))
}

/// How much of what was written to the socket the peer has yet to acknowledge.
pub fn unsent_bytes(socket: BorrowedFd<'_>) -> io::Result<usize> {
    let (mut bytes, mut len): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
    let (fd, to) = (socket.as_raw_fd(), (&raw mut bytes).cast());
    // SAFETY: the pointer and the length describe `bytes`.
    Errno::result(unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_NWRITE, to, &mut len)
    })?;
    Ok(bytes as usize)
}

/// The outcome of `sendfile`, and how many bytes it sent.
pub fn send_file(
    socket: BorrowedFd<'_>,
    file: &File,
    offset: off_t,
    len: usize,
) -> (nix::Result<()>, off_t) {
    let len = off_t::try_from(len).unwrap_or(off_t::MAX);
    nix::sys::sendfile::sendfile(file, socket, offset, Some(len), None, None)
}

/// `struct socket_fdinfo` of `<sys/proc_info.h>`, with names only up to the socket's options.
#[repr(C)]
struct SocketInfo {
    file: [u64; 3],
    stat: libc::vinfo_stat,
    handles: [u64; 2],
    type_protocol_family: [c_int; 3],
    options: libc::c_short,
    /// The kernel refuses a buffer that is shorter than the whole structure, but not a longer one.
    rest: [u8; 2048],
}

/// Whether `listen` has been called on the socket. `getsockopt` does not know `SO_ACCEPTCONN` here.
pub fn is_listener(socket: &Socket) -> io::Result<bool> {
    const PROC_PIDFDSOCKETINFO: c_int = 3;
    // SAFETY: the structure consists of integers, for which zero is valid.
    let mut info: SocketInfo = unsafe { mem::zeroed() };
    let (to, len) = ((&raw mut info).cast(), size_of::<SocketInfo>() as c_int);
    // SAFETY: the pointer and the length describe `info`.
    let written = unsafe {
        libc::proc_pidfdinfo(libc::getpid(), socket.as_raw_fd(), PROC_PIDFDSOCKETINFO, to, len)
    };
    if written <= 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(c_int::from(info.options) & libc::SO_ACCEPTCONN != 0)
}
