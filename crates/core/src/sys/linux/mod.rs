//! The contract of `sys`, as Linux meets it.

mod affinity;
mod allocator;
mod batch;
mod credentials;
mod datagram;
mod epoll;
mod files;
mod pages;
mod pipe;
mod poller;
mod ring;
mod sigpipe;
mod socket;

pub use affinity::pin_thread;
pub use allocator::release_freed_memory;
pub use batch::Batch;
pub use credentials::{bind_private, check_same_user};
pub use datagram::{ReplyPath, receive_datagram, record_destinations, send_reply};
/// A set of descriptors that is itself readable when one of them is ready.
pub(super) use epoll::EpollSelector as NestedSelector;
pub use files::{Blocking, FileError, FileRoot, prefetch, read_file};
pub use pages::Pages;
pub use pipe::{Pipe, Splicer};
pub(crate) use poller::{Poller, Waker};
pub use sigpipe::SigpipeGuard;
pub use socket::{
    accept, is_failed_connection, send_file, set_keepalive, stream_pair, stream_socket,
    unsent_bytes, wake_other_acceptors,
};

/// The bit with which `poll` asks for, and reports, the end of a peer's output.
pub(super) const POLL_PEER_CLOSED: nix::libc::c_short = nix::libc::POLLRDHUP;
/// Makes `recvmsg` give descriptors that are close-on-exec.
pub(super) const RECEIVE_CLOSE_ON_EXEC: nix::libc::c_int = nix::libc::MSG_CMSG_CLOEXEC;
