//! `Hold`: keeps a connection's output open for a reply that is still being made.

use std::ops::Deref;
use std::sync::Arc;
use std::thread;

use super::state::Outbound;
use super::{ConnHandle, TcpConnection};

/// A [`ConnHandle`] for a reply that is owed. Until it and its clones are dropped, `close` and
/// `shutdown` end the output only for everyone else.
///
/// That covers the closes that follow the peer's half-close, a server's shutdown, the idle deadline
/// and an `Err`. They still stop the handler's callbacks, so give the hold to whatever makes the
/// reply: one that the handler keeps would only wait for the
/// [hold deadline](crate::Limits::hold_timeout). A hold that a panic drops resets the connection,
/// so that the missing reply is seen.
///
/// ```
/// use handbell::TcpConnection;
///
/// fn answer_slowly(conn: &mut TcpConnection) {
///     let reply = conn.hold();
///     std::thread::spawn(move || reply.send("42\n"));
///     conn.close();
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use = "dropping it lets the connection close"]
pub struct Hold(ConnHandle);

impl TcpConnection<'_> {
    /// Promises more output, from any thread. Take one hold for each reply.
    pub fn hold(&mut self) -> Hold {
        let mut handle = self.handle();
        let entry = self.entry();
        entry.link().holds += 1;
        // Until the flush has acted on it, an earlier close can wait too.
        if entry.outbound == Outbound::Ending
            && entry.secure.as_ref().is_none_or(|secure| !secure.has_finished())
        {
            entry.outbound = Outbound::Held;
        }
        handle.hold = Some(Arc::new(Release(handle.clone())));
        Hold(handle)
    }
}

impl Deref for Hold {
    type Target = ConnHandle;

    fn deref(&self) -> &ConnHandle {
        &self.0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if thread::panicking() {
            // This fails only if the connection is gone.
            let _ = self.0.abort();
        }
    }
}

struct Release(ConnHandle);

impl Drop for Release {
    fn drop(&mut self) {
        let _ = self.0.post(|conn| {
            let entry = conn.entry();
            entry.link().holds -= 1;
            match entry.reason().cloned() {
                _ if entry.outbound != Outbound::Held => {}
                Some(reason) => entry.close(reason),
                None => entry.end_output(),
            }
        });
    }
}
