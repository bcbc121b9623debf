//! Keeps a panic in the user's code from resetting the connection before the 500 is sent.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use handbell_core::driver::{self, RequestScope};
use handbell_net::TcpConnection;

/// Runs the user's code, and returns `None` if it panics. The panic is raised again for the loop to
/// catch, so that the loop still logs it, counts it and applies its panic policy.
///
/// The code runs as a request's, so a shutdown waits for any task that it spawns.
#[inline]
pub(crate) fn catch_panic<R>(
    conn: &mut TcpConnection,
    work: impl FnOnce(&mut TcpConnection) -> R,
) -> Option<R> {
    let _request = RequestScope::enter();
    catch_unwind(AssertUnwindSafe(|| work(conn))).map(Some).unwrap_or_else(|panic| {
        driver::contain(conn.context(), "an HTTP callback", |_| resume_unwind(panic))
    })
}
