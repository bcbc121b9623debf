//! Bytes on their way in and out. Nothing here does I/O on a socket.

mod fifo;
mod framing;
mod input;
mod ledger;
mod output;
mod payload;
mod pool;
mod shape;

pub(crate) use fifo::Fifo;
pub use framing::Framing;
pub(crate) use framing::MessageFormat;
pub use input::Input;
pub(crate) use input::{Unread, frame_length};
pub(crate) use ledger::{Ledger, Usage};
#[cfg(feature = "restart")]
pub(crate) use output::Queued;
pub(crate) use output::{FileRange, Output, PIECE_OVERHEAD};
pub use payload::Payload;
pub(crate) use payload::QueuedPayload;
pub(crate) use pool::Pool;
pub use shape::Frame;
