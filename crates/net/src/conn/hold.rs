//! `Hold`: keeps a connection's output open for a reply that is still being made.

use std::ops::Deref;
use std::thread;

use super::{ConnHandle, TcpConnection};

/// A [`ConnHandle`] for a reply that is owed: until it is dropped, no close ends the output.
///
/// That covers the closes that follow the peer's half-close, a shutdown, the idle deadline and an
/// `Err`. They still stop the handler's callbacks, so send the reply through the hold itself. A
/// reset or a shutdown's deadline does not wait. A hold that a panic drops resets the connection,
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
#[derive(Debug)]
#[must_use = "dropping it lets the connection close"]
pub struct Hold(ConnHandle);

impl TcpConnection<'_> {
    /// Promises more output, from any thread. Take one hold for each reply.
    pub fn hold(&mut self) -> Hold {
        let handle = self.handle();
        self.entry().link().holds += 1;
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
        // These fail only if the connection is gone.
        if thread::panicking() {
            let _ = self.0.abort();
        }
        let _ = self.0.post(|conn| {
            let entry = conn.entry();
            entry.link().holds -= 1;
            if !entry.link().is_held() && entry.reason().is_some() {
                entry.end_output();
            }
        });
    }
}
