//! What every Unix does in the same way.

mod poll;
mod select;
mod socket;

pub(super) use poll::PollSelector;
pub(super) use select::SelectSelector;
pub(super) use socket::{RECEIVE_FLAGS, SEND_FLAGS};
pub use socket::{is_in_progress, is_transient, receive, send, unread_bytes};
