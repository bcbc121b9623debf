//! `QueuedFiles`: bounds the descriptors that one client's pipelined requests keep open.

use std::mem;

use handbell_net::TcpConnection;

/// With two, the next file is ready when the kernel has taken the one before it.
const MAX_FILES: u8 = 2;

/// How many files have been queued since the connection's output was last empty.
#[derive(Debug, Default)]
pub(crate) struct QueuedFiles(u8);

impl QueuedFiles {
    #[inline]
    pub fn add(&mut self) {
        self.0 = self.0.saturating_add(1);
    }

    /// Whether the next request must wait for the output to drain.
    #[inline]
    pub fn is_full(&self, conn: &TcpConnection) -> bool {
        self.0 >= MAX_FILES && conn.queued_bytes() > 0
    }

    /// Records that the output has drained, and returns whether a request may have waited for that.
    #[inline]
    pub fn drained(&mut self) -> bool {
        mem::take(&mut self.0) >= MAX_FILES
    }
}
