//! Sends that macOS refuses and Linux allows. The portable build on Linux refuses them too, so that
//! its tests reach the code that copes. In any other build, these checks do nothing.

use std::net::UdpSocket;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::errno::Errno;

use super::descriptors::wait_for_room;

const APPLIES: bool = cfg!(all(portable, target_os = "linux"));

/// A Unix socket with a full buffer refuses descriptors, even if it is a blocking one.
pub fn check_room_for_descriptors(socket: BorrowedFd<'_>) -> nix::Result<()> {
    if APPLIES && !wait_for_room(socket, Duration::ZERO)? { Err(Errno::EMSGSIZE) } else { Ok(()) }
}

/// A connected UDP socket refuses a destination, even that of its own peer.
pub fn check_unconnected(socket: &UdpSocket) -> nix::Result<()> {
    if APPLIES && socket.peer_addr().is_ok() { Err(Errno::EISCONN) } else { Ok(()) }
}
