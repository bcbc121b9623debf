//! A load client that batches its calls through io_uring, checks every reply and records latency.
//!
//! A [`Client`] opens the connections that a [`Traffic`] asks for, keeps them, and loads them one round at a time.
//! Its threads spin while they wait, so a server never pays for waking them, and each needs a core to itself.

pub mod buffers;
mod chat;
mod churn;
mod client;
mod connect;
mod exchange;
mod file;
mod handshakes;
mod http;
mod protocol;
mod ring;
mod round;
mod tls;
mod trickle;
mod websocket;
mod wire;

pub use client::{Client, Core, Traffic};
pub use connect::{Duplex, Target, round_trips, split_connections, used_connections};
pub use file::{file_content, file_path};
pub use protocol::Protocol;
pub use round::{Pace, Tally};
pub use tls::Trust;
pub use websocket::{Content, idle_websockets};
