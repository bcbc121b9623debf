//! `Selector`: the part of a poller that differs between back ends. It watches descriptors, and
//! says which are ready.

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

use nix::poll::PollTimeout;

use crate::readiness::{Ready, Trigger};

/// Comes back with a descriptor's events. A poller may keep the three highest values for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub(crate) u64);

/// One watched descriptor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Watch {
    pub fd: RawFd,
    pub token: Token,
    /// Any of `READ`, `WRITE` and `PEER_CLOSED`.
    pub interest: Ready,
    /// The channel itself disarms a `OneShot`, so here that is the same as `Level`.
    pub trigger: Trigger,
}

/// A watched descriptor reports hang-ups and errors whatever its interest is. Its owner removes it
/// before closing it.
pub(super) trait Selector {
    /// Fails with `PermissionDenied` for a descriptor that cannot be waited for, because it is
    /// always ready.
    fn add(&mut self, watch: Watch) -> io::Result<()>;

    fn modify(&mut self, watch: Watch) -> io::Result<()>;

    fn remove(&mut self, fd: RawFd);

    /// Appends what is ready, having waited for at most `timeout`. If it reports only some of the
    /// ready descriptors, the next wait starts with the others.
    fn wait(
        &mut self,
        timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()>;
}

/// Rounds up, so that a wait never ends early.
#[inline]
pub(super) fn in_milliseconds(timeout: Option<Duration>) -> PollTimeout {
    timeout.map_or(PollTimeout::NONE, |timeout| {
        PollTimeout::try_from(timeout.as_nanos().div_ceil(1_000_000)).unwrap_or(PollTimeout::MAX)
    })
}

pub(super) fn borrow<'a>(fd: RawFd) -> BorrowedFd<'a> {
    // SAFETY: a watched descriptor stays open until its owner has removed it.
    unsafe { BorrowedFd::borrow_raw(fd) }
}
