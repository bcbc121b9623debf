//! What every Unix does in the same way.

mod descriptors;
pub(super) mod files;
#[cfg_attr(target_os = "linux", allow(dead_code, reason = "Linux has a pipe of its own"))]
pub(super) mod pipe;
mod poll;
mod select;
mod socket;

pub use descriptors::{
    DESCRIPTORS_PER_MESSAGE, receive_descriptors, reserve_descriptors, send_descriptors,
};
pub(super) use poll::PollSelector;
pub(super) use select::SelectSelector;
pub use select::check_selectable;
pub use socket::is_out_of_descriptors;
pub(super) use socket::{RECEIVE_FLAGS, SEND_FLAGS};
pub use socket::{is_in_progress, is_transient, peek, receive, send, send_blocking, unread_bytes};
