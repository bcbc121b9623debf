//! Socket calls without `accept4`, `SOCK_NONBLOCK` or any other flag that saves a call.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::sys::posix::send;
use crate::sys::system;

/// Makes a TCP or Unix stream socket.
pub fn stream_socket(domain: Domain) -> io::Result<Socket> {
    // socket2 makes it close-on-exec, and on macOS sets `SO_NOSIGPIPE`.
    let socket = Socket::new(domain, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Makes two Unix stream sockets that are connected to each other.
pub fn stream_pair() -> io::Result<(Socket, Socket)> {
    let (one, other) = Socket::pair(Domain::UNIX, Type::STREAM, None)?;
    one.set_nonblocking(true)?;
    other.set_nonblocking(true)?;
    Ok((one, other))
}

/// Takes the next connection from a listener's backlog.
pub fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    // This uses `accept4` for close-on-exec where there is one, and else a second call.
    let (socket, peer) = listener.accept()?;
    if peer.len() == 0 {
        // macOS gives no address for a connection that was reset in the backlog.
        return Err(Errno::ECONNABORTED.into());
    }
    // Whether it inherits this from the listener differs between systems.
    socket.set_nonblocking(true)?;
    Ok((socket, peer))
}

/// Does nothing, because a new connection wakes every process that waits on the listener.
pub fn wake_other_acceptors(_: &Socket) {}

/// Binds a Unix socket to a file with the mode 0600. The mode comes a moment after the file, but
/// nobody can connect until the caller listens.
pub fn bind_private(socket: &Socket, address: &SockAddr) -> io::Result<()> {
    let path = address.as_pathname().ok_or(io::ErrorKind::InvalidInput)?;
    socket.bind(address)?;
    let mode = Mode::S_IRUSR | Mode::S_IWUSR;
    Ok(fchmodat(AT_FDCWD, path, mode, FchmodatFlags::NoFollowSymlink)?)
}

/// Stands in for Linux's guard against `SIGPIPE`. No call here can raise that signal.
#[derive(Debug)]
#[must_use]
pub struct SigpipeGuard(());

impl SigpipeGuard {
    /// Does nothing.
    pub fn block() -> Self {
        Self(())
    }
}

/// Sends up to `len` bytes of `file` from `offset`, and never raises `SIGPIPE`.
pub fn send_file(
    socket: BorrowedFd<'_>,
    file: &File,
    offset: u64,
    len: usize,
) -> io::Result<usize> {
    match system::send_file(socket, file, offset, len) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => copy(socket, file, offset, len),
        sent => sent,
    }
}

/// Reads and sends until the socket is full. An error after some progress is left for the next call.
fn copy(socket: BorrowedFd<'_>, file: &File, offset: u64, len: usize) -> io::Result<usize> {
    let (mut buffer, mut total) = ([0; 32 * 1024], 0);
    while total < len {
        let wanted = buffer.len().min(len - total);
        let read = file.read_at(&mut buffer[..wanted], offset + total as u64);
        match read.and_then(|read| if read == 0 { Ok(0) } else { send(socket, &buffer[..read]) }) {
            Ok(sent) if sent == wanted => total += sent,
            Ok(sent) => return Ok(total + sent),
            Err(_) if total > 0 => break,
            Err(error) => return Err(error),
        }
    }
    Ok(total)
}

/// Ends a connection now, where a close would wait for other processes to close their copies. POSIX
/// has no way to send a reset for that, so the peer gets an orderly end.
pub fn reset_shared(socket: &Socket) {
    let _ = socket.shutdown(std::net::Shutdown::Both);
}
