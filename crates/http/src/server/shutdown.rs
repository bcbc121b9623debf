//! `ShutdownQuota`: which requests a connection still serves once its server is shutting down.

use handbell_net::TcpConnection;

/// How many bytes of the input that had arrived before the shutdown have yet to be consumed. A
/// request that begins within them is served. Later ones are not, so a client that goes on
/// pipelining cannot hold the server up.
#[derive(Debug, Default)]
pub(crate) struct ShutdownQuota(Option<u32>);

impl ShutdownQuota {
    /// Whether the shutdown has been noticed.
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.0.is_some()
    }

    /// Records that `bytes` of input were consumed.
    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        if let Some(left) = &mut self.0 {
            *left = left.saturating_sub(saturate(bytes));
        }
    }

    /// Whether another request is still to be served. `lent` is the unconsumed input that the
    /// running callback has. The first call sets the quota.
    pub fn has_more(&mut self, conn: &mut TcpConnection, lent: &[u8]) -> bool {
        let elsewhere = conn.protocol().waiting_input();
        let left = *self.0.get_or_insert(saturate(lent.len() + elsewhere));
        // Some clients send an empty line after a body, and that begins no request.
        left > 0 && (elsewhere > 0 || lent.iter().any(|byte| !matches!(byte, b'\r' | b'\n')))
    }
}

fn saturate(bytes: usize) -> u32 {
    bytes.try_into().unwrap_or(u32::MAX)
}
