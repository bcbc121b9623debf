//! Keeps a Unix socket to its own user.

use std::io;

use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::geteuid;
use socket2::{SockAddr, Socket};

/// Binds a Unix socket to a file that has the mode 0600 from its first moment.
pub fn bind_private(socket: &Socket, address: &SockAddr) -> io::Result<()> {
    // The file takes its mode from the socket's own inode.
    fchmod(socket, Mode::S_IRUSR | Mode::S_IWUSR)?;
    socket.bind(address)
}

/// Fails unless the other end of a Unix socket belongs to this process's user.
pub fn check_same_user(socket: &Socket) -> io::Result<()> {
    let (theirs, ours) = (getsockopt(socket, sockopt::PeerCredentials)?.uid(), geteuid().as_raw());
    if theirs != ours {
        let message = format!("the other process runs as user {theirs}, and this one as {ours}");
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
    }
    Ok(())
}
