//! `Hold`: keeps a connection's output open for a reply that is still being made.

use std::ops::Deref;
use std::sync::Arc;
use std::thread;

use handbell_core::Context;

use super::mailbox::Mailbox;
use super::{Command, ConnHandle};

/// A [`ConnHandle`] that keeps the connection open for a later reply. `close` and `shutdown` wait
/// until the hold and its clones are dropped. Meanwhile holds can still send, and nothing else can.
///
/// The same goes for a close that is caused by the peer's half-close, a server's shutdown, the idle
/// deadline or an `Err`. A close still stops the handler's callbacks, so give the hold to whatever
/// makes the reply: a hold that the handler keeps would only delay the close until the [hold
/// deadline](crate::Limits::hold_timeout). If a panic drops a hold, the connection is reset, so
/// that the peer can tell that a reply is missing.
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

    /// A hold that keeps nothing open, and whose sends are dropped as a plain handle's would be.
    pub(crate) fn too_late(handle: ConnHandle) -> Self {
        Self(handle)
    }

    /// As [`ConnHandle::when_drained`]. The hold lasts meanwhile.
    pub fn when_drained(self, resume: impl FnOnce(Self, &mut Context) + Send + 'static) {
        self.0.clone().when_drained(|_, cx| resume(self, cx));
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
