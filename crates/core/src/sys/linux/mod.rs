//! The contract of `sys`, as Linux meets it.

mod affinity;
mod allocator;
mod batch;
mod cgroup;
mod credentials;
mod epoll;
mod files;
mod pipe;
mod poller;
mod remap;
mod ring;
mod sigpipe;
mod socket;

pub use affinity::pin_thread;
pub use allocator::release_freed_memory;
pub use batch::Batch;
pub use cgroup::memory_limit;
pub use credentials::{bind_private, peer_user};
/// A set of descriptors that is itself readable when one of them is ready.
pub(super) use epoll::EpollSelector as NestedSelector;
pub use files::{Blocking, FileError, FileRoot, prefetch, read_file};
pub use pipe::{Pipe, Splicer};
pub(crate) use poller::{Poller, Waker};
pub(super) use remap::remap;
pub use sigpipe::SigpipeGuard;
pub use socket::{
    accept, check_abstract_names, is_failed_connection, is_listener, reset_shared, send_file,
    share_port, stream_pair, stream_socket, unsent_bytes, wake_other_acceptors,
};

pub(super) use super::posix::pktinfo as ipv4_info;
use crate::Backend;

/// The back ends that this system has, apart from `Auto`.
pub(crate) const BACKENDS: &[Backend] =
    &[Backend::Uring, Backend::Epoll, Backend::Poll, Backend::Select];
/// The best back end that makes one call for each receive or send.
pub const PLAIN_BACKEND: Backend = Backend::Epoll;
/// Whether an IPv6 socket takes the option that records an IPv4 datagram's destination.
pub(super) const IPV4_OPTION_ON_IPV6: bool = true;
/// The most bytes that one send may be offered.
pub(super) const LONGEST_SEND: usize = usize::MAX;
/// The bit with which `poll` asks for, and reports, the end of a peer's output.
pub(super) const POLL_PEER_CLOSED: Option<nix::libc::c_short> = Some(nix::libc::POLLRDHUP);
/// Makes `recvmsg` give descriptors that are close-on-exec.
pub(super) const RECEIVE_CLOSE_ON_EXEC: Option<nix::libc::c_int> =
    Some(nix::libc::MSG_CMSG_CLOEXEC);
