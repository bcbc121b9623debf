//! `ConnInfo`: one connection, as an operator wants to see it.

use std::time::Duration;

use crate::conn::NotRead;
use crate::{Address, Conn};

/// A connection's figures at one moment, from [`Conn::info`].
///
/// Its age and its byte counts take memory, so a loop keeps them only while its server has an
/// [inspector](crate::ServerBuilder::inspect). They start again after a restart.
///
/// ```
/// use handbell::prelude::*;
///
/// fn log_large_holders(cx: &mut Context) {
///     for id in cx.connections() {
///         let Some(info) = cx.connection(id).map(|conn| conn.info()) else { continue };
///         if info.memory > 1 << 20 {
///             println!("{} holds {} bytes", info.peer, info.memory);
///         }
///     }
/// }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnInfo {
    /// Who is at the other end.
    pub peer: Address,
    /// The handler's [kind](crate::Handler::kind). It is `None` during the connection's own callbacks.
    pub handler: Option<&'static str>,
    /// The time since the connection came to this process.
    pub age: Option<Duration>,
    /// The bytes that were read from its socket.
    pub bytes_received: Option<u64>,
    /// The bytes that were written to its socket.
    pub bytes_sent: Option<u64>,
    /// The memory that the connection holds for input and output, including that of TLS and of its protocol. A
    /// shared payload counts for each connection that has it queued.
    pub memory: usize,
    /// The input that its handler has yet to consume, in bytes.
    pub unread_bytes: usize,
    /// The output that waits for room in the kernel, in bytes.
    pub queued_bytes: u64,
    /// Why its socket is not being read, if it is not.
    pub not_read: Option<NotRead>,
}

impl Conn<'_> {
    /// The connection's figures.
    #[must_use]
    pub fn info(&self) -> ConnInfo {
        let entry = self.0.entry();
        let traffic = entry.traffic();
        ConnInfo {
            peer: entry.peer.clone(),
            handler: entry.handler().map(|handler| handler.handler_kind()),
            age: traffic.map(|it| self.0.cx.now().saturating_duration_since(it.since)),
            bytes_received: traffic.map(|it| it.received),
            bytes_sent: traffic.map(|it| it.sent),
            memory: self.0.memory(),
            unread_bytes: entry.state.unread_len(),
            queued_bytes: self.0.queued_bytes(),
            not_read: entry.state.why_not_read(),
        }
    }
}
