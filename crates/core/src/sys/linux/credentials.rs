//! Keeps a Unix socket to its own user.

use std::io;

use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::Uid;
use socket2::{SockAddr, Socket};

/// Binds a Unix socket to a file that has the mode 0600 from its first moment.
pub fn bind_private(socket: &Socket, address: &SockAddr) -> io::Result<()> {
    // The file takes its mode from the socket's own inode.
    fchmod(socket, Mode::S_IRUSR | Mode::S_IWUSR)?;
    socket.bind(address)
}

/// The user at the other end of a Unix socket.
pub fn peer_user(socket: &Socket) -> io::Result<Uid> {
    Ok(getsockopt(socket, sockopt::PeerCredentials)?.uid().into())
}
