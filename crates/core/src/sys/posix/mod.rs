//! What every Unix does in the same way.

mod as_macos;
mod datagram;
mod descriptors;
mod ends;
pub(super) mod files;
mod keepalive;
mod options;
pub(super) mod pages;
#[cfg(portable)]
pub(super) mod pipe;
#[cfg(not(target_os = "freebsd"))]
pub(super) mod pktinfo;
mod poll;
mod select;
mod socket;

pub use datagram::{ReplyPath, receive_datagram, record_destinations, send_reply};
pub use descriptors::{
    DESCRIPTORS_PER_MESSAGE, receive_descriptors, reserve_descriptors, send_descriptors,
};
pub(super) use ends::WithEnds;
pub use keepalive::{KeepAlive, set_keepalive};
pub use options::{check_same_user, set_timeouts};
pub use pages::Pages;
pub(super) use poll::PollSelector;
pub(super) use select::SelectSelector;
pub use select::check_selectable;
#[cfg(not(portable))]
pub(super) use socket::RECEIVE_FLAGS;
pub(super) use socket::SEND_FLAGS;
pub use socket::is_out_of_descriptors;
pub use socket::{is_in_progress, is_transient, peek, receive, send, send_blocking, unread_bytes};
