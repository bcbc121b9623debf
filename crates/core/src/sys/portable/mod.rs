//! The contract of `sys`, met with POSIX calls where POSIX has them, and through `system` where not.
//!
//! macOS and FreeBSD use this. So does Linux with `HANDBELL_SYS=portable`, in order to test it.

mod batch;
mod poller;
mod remap;
mod socket;
mod timed;

pub use batch::Batch;
pub(crate) use poller::{Poller, Waker};
#[cfg(kqueue)]
pub(super) use poller::{Waiter, Wake};
pub(super) use remap::remap;
pub use socket::{
    SigpipeGuard, accept, bind_private, reset_shared, send_file, stream_pair, stream_socket,
    wake_other_acceptors,
};
#[cfg(not(kqueue))]
use without_kqueue as best;

#[cfg(kqueue)]
use super::kqueue as best;
pub use super::posix::files::{Blocking, FileError, FileRoot, prefetch, read_file};
pub use super::posix::pipe::{Pipe, Splicer};
pub(super) use super::system::{IPV4_OPTION_ON_IPV6, NestedSelector, ipv4_info};
pub use super::system::{
    check_abstract_names, is_failed_connection, is_listener, memory_limit, peer_user, pin_thread,
    release_freed_memory, share_port, unsent_bytes,
};
use crate::Backend;

/// The back ends that this system has, apart from `Auto`.
pub(crate) const BACKENDS: &[Backend] = best::BACKENDS;
/// The best back end that makes one call for each receive or send.
pub const PLAIN_BACKEND: Backend = BACKENDS[0];
/// macOS refuses a longer send, where others send a part.
pub(super) const LONGEST_SEND: usize = i32::MAX as usize;
/// POSIX's `poll` has no bit for the end of a peer's output.
pub(super) const POLL_PEER_CLOSED: Option<nix::libc::c_short> = None;
/// macOS's `recvmsg` has no flag for descriptors that are close-on-exec.
pub(super) const RECEIVE_CLOSE_ON_EXEC: Option<nix::libc::c_int> = None;

#[cfg(not(kqueue))]
mod without_kqueue {
    use super::{Backend, Poller};

    pub const BACKENDS: &[Backend] = &[Backend::Poll, Backend::Select];

    pub fn poller() -> std::io::Result<Poller> {
        Poller::new(Backend::Poll)
    }
}
