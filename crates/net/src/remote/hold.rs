//! `Hold`: keeps a connection's output open for a reply that is still being made.

use std::ops::Deref;
use std::sync::Arc;
use std::thread;

use super::mailbox::Mailbox;
use super::{Command, ConnHandle};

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

impl Hold {
    /// The connection must have counted this hold already.
    pub(crate) fn new(handle: ConnHandle) -> Self {
        Self(handle.into_holding())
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

/// Ends a hold when it is dropped.
pub(super) struct Release(pub Arc<Mailbox>);

impl Drop for Release {
    fn drop(&mut self) {
        // This fails only if the connection is gone.
        let _ = self.0.post(Command::ReleaseHold);
    }
}
