//! Bytes on their way in and out. Nothing here does I/O on a socket.

mod fifo;
mod input;
mod output;
mod payload;
mod pool;

pub(crate) use fifo::Fifo;
pub use input::Input;
pub(crate) use input::Unread;
pub(crate) use output::{FileRange, Output, PIECE_OVERHEAD};
pub use payload::Payload;
pub(crate) use pool::Pool;
