//! Everything that is `unsafe` or particular to an operating system.
//!
//! The names that this file exports are the contract that a system must meet. Each is an operation
//! that is safe to call, and none takes or gives a system's own flags or error numbers.
//!
//! - [`Poller`] waits for descriptors, for its [`Waker`] and for a deadline.
//! - [`Batch`] makes many receives or sends at once, where the system can.
//! - [`Pages`] is memory that goes back to the system when it is dropped.
//! - [`Pipe`] moves bytes between sockets without a copy. Where the system cannot, none can be made.
//! - [`FileRoot`] opens the files beneath a directory, and [`read_file`] and [`prefetch`] read them. Each
//!   can be told not to block.
//! - [`SigpipeGuard`] makes many calls of [`send_file`] cheaper, where that has to block `SIGPIPE`.
//! - The other functions are socket calls that never raise `SIGPIPE`, and block only if they say so. Every socket that
//!   they make is non-blocking and close-on-exec.
//!
//! `posix` has what every Unix does in the same way, and `os` has the rest. On Linux that is
//! `linux`. Elsewhere it is `portable`, which keeps to POSIX where it can, and otherwise asks
//! `system`. The build script sets the `portable` and `kqueue` flags.

mod any_box;
#[cfg(not(target_os = "linux"))]
mod bsd;
#[cfg(kqueue)]
mod kqueue;
#[cfg(not(portable))]
mod linux;
#[cfg(portable)]
mod portable;
mod posix;
mod selector;
mod spliced;
#[cfg(all(portable, target_os = "linux"))]
#[path = "linux/beyond_posix.rs"]
mod system;
mod ticks;

pub(crate) use any_box::AnyBox;
#[cfg(not(target_os = "linux"))]
use bsd as system;
#[cfg(not(portable))]
use linux as os;
#[cfg(portable)]
use portable as os;

pub use os::SigpipeGuard;
pub(crate) use os::{BACKENDS, Poller, Waker};
pub use os::{
    Batch, PLAIN_BACKEND, accept, is_failed_connection, pin_thread, reset_shared, send_file,
    stream_pair, stream_socket, unsent_bytes, wake_other_acceptors,
};
pub use os::{Blocking, FileError, FileRoot, prefetch, read_file};
pub use os::{Pipe, Splicer};
pub use os::{bind_private, check_abstract_names, is_listener, share_port};
pub use os::{memory_limit, release_freed_memory};
pub use posix::is_out_of_descriptors;
pub use posix::{
    DESCRIPTORS_PER_MESSAGE, receive_descriptors, reserve_descriptors, send_descriptors,
};
pub use posix::{KeepAlive, Pages, check_same_user, set_keepalive, set_timeouts};
pub use posix::{ReplyPath, receive_datagram, record_destinations, send_reply};
pub use posix::{
    check_selectable, is_in_progress, is_transient, peek, receive, send, send_blocking,
    unread_bytes,
};
pub use selector::Token;
pub(crate) use selector::Watch;
pub use spliced::Spliced;
pub(crate) use ticks::ticks;
