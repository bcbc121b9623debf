//! The HTTP/1.1 wire format: parses requests, and writes the heads and chunks of replies.
//!
//! Everything here works on bytes. Nothing knows a connection or imports from `server`.

pub(crate) mod body;
pub(crate) mod body_encoder;
pub(crate) mod conditions;
pub(crate) mod event;
pub(crate) mod head;
pub(crate) mod head_buffer;
pub(crate) mod headers;
mod method;
mod status;
pub(crate) mod syntax;

pub use method::Method;
pub(crate) use status::Refusal;
pub use status::Status;
