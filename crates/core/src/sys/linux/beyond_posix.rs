//! What a portable build still takes from Linux, because POSIX has no equivalent. `bsd` has the
//! same names.

mod affinity;
mod allocator;
mod cgroup;
#[allow(dead_code, reason = "`portable` has its own way to bind")]
mod credentials;
mod epoll;
#[allow(dead_code, reason = "only `send_file` in `socket` needs it")]
mod sigpipe;
#[allow(dead_code, reason = "`portable` has its own way to make and accept sockets")]
mod socket;

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;

pub use affinity::pin_thread;
pub use allocator::release_freed_memory;
pub use cgroup::memory_limit;
pub use credentials::peer_user;
/// libkqueue's descriptor is not readable when it has events, so it cannot be nested.
pub(super) use epoll::EpollSelector as NestedSelector;
pub use socket::{check_abstract_names, is_failed_connection, is_listener, share_port};
use socket2::SockRef;

use super::portable::Batch;
pub(super) use super::posix::pktinfo as ipv4_info;

pub(super) const IPV4_OPTION_ON_IPV6: bool = true;

/// Linux's `sendfile` is left out, so that the copy which takes its place is tested.
pub fn send_file(_: BorrowedFd<'_>, _: &File, _: u64, _: usize) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}

/// As on macOS and FreeBSD, this is zero for a Unix socket, whose writes go straight to the peer's
/// buffer.
pub fn unsent_bytes(fd: BorrowedFd<'_>) -> io::Result<usize> {
    if SockRef::from(&fd).local_addr()?.is_unix() { Ok(0) } else { socket::unsent_bytes(fd) }
}
