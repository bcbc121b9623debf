//! The socket calls that Linux makes in its own way.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::libc;
use nix::sys::sendfile::sendfile64;
use socket2::{Domain, SockAddr, Socket, Type};

use super::sigpipe::without_sigpipe;

/// Makes a TCP or Unix stream socket.
pub fn stream_socket(domain: Domain) -> io::Result<Socket> {
    Socket::new(domain, Type::STREAM.nonblocking(), None)
}

/// Makes two Unix stream sockets that are connected to each other.
pub fn stream_pair() -> io::Result<(Socket, Socket)> {
    Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None)
}

/// Takes the next connection from a listener's backlog.
pub fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
}

/// Whether this error from [`accept`] concerns one connection only, so that the next can be
/// accepted at once. Linux reports a new connection's own network errors there: see accept(2).
pub fn is_failed_connection(error: &io::Error) -> bool {
    use libc::{
        ECONNABORTED, EHOSTDOWN, EHOSTUNREACH, EINTR, ENETDOWN, ENETUNREACH, ENONET, ENOPROTOOPT,
        EOPNOTSUPP, EPROTO,
    };
    let network = [ENETDOWN, EPROTO, ENOPROTOOPT, EHOSTDOWN, ENONET, EHOSTUNREACH, ENETUNREACH];
    error.raw_os_error().is_some_and(|code| {
        network.contains(&code) || [EOPNOTSUPP, ECONNABORTED, EINTR].contains(&code)
    })
}

/// Wakes every process that waits on `listener`. A new connection wakes only one of them, so that
/// one calls this when it leaves connections in the backlog.
pub fn wake_other_acceptors(listener: &Socket) {
    // A listener has no output to end, so all that the kernel does is to wake its waiters.
    let _ = listener.shutdown(Shutdown::Write);
}

/// Whether `listen` has been called on the socket.
pub fn is_listener(socket: &Socket) -> io::Result<bool> {
    socket.is_listener()
}

/// Lets other sockets bind the same port, and has the kernel spread the connections over them.
pub fn share_port(socket: &Socket) -> io::Result<()> {
    socket.set_reuse_port(true)
}

/// Fails if a Unix socket's name must be a file's.
pub fn check_abstract_names() -> Result<(), &'static str> {
    Ok(())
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
    let mut offset = i64::try_from(offset).map_err(|_| Errno::EOVERFLOW)?;
    Ok(without_sigpipe(len, || sendfile64(socket, file, Some(&mut offset), len))?)
}

/// Resets a connection now, where a close would wait for other processes to close their copies.
pub fn reset_shared(socket: &Socket) {
    let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
    // SAFETY: The pointer and the length describe `nowhere`, which outlives the call.
    if unsafe { libc::connect(socket.as_raw_fd(), &nowhere, size_of_val(&nowhere) as _) } != 0 {
        // A Unix socket has no reset.
        let _ = socket.shutdown(Shutdown::Both);
    }
}
