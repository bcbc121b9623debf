//! The contract of a back end: watch descriptors, and say which are ready.

mod epoll;
mod poll;
mod select;

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

use nix::poll::PollTimeout;

use crate::backend::Backend;
use crate::readiness::{Interest, Ready, Trigger};

/// Comes back with a descriptor's events. The poller gives it no meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token(pub u64);

/// One watched descriptor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Watch {
    pub fd: RawFd,
    pub token: Token,
    pub interest: Interest,
    /// `OneShot` is the channel's work, and counts as `Level` here.
    pub trigger: Trigger,
}

/// A watched descriptor reports hang-ups and errors whatever its interest, and a closed peer
/// along with read interest. Its owner removes it before closing it.
pub(crate) trait Poller {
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

pub(crate) fn new(backend: Backend) -> io::Result<Box<dyn Poller>> {
    Ok(match backend {
        Backend::Auto | Backend::Uring | Backend::Epoll => Box::new(epoll::EpollPoller::new()?),
        Backend::Poll => Box::new(poll::PollPoller::default()),
        Backend::Select => Box::new(select::SelectPoller::new()?),
    })
}

/// Rounds up, so that a wait never ends early.
fn in_milliseconds(timeout: Option<Duration>) -> PollTimeout {
    timeout.map_or(PollTimeout::NONE, |timeout| {
        PollTimeout::try_from(timeout.as_nanos().div_ceil(1_000_000)).unwrap_or(PollTimeout::MAX)
    })
}

fn borrow<'a>(fd: RawFd) -> BorrowedFd<'a> {
    // SAFETY: a watched descriptor stays open until its owner has removed it.
    unsafe { BorrowedFd::borrow_raw(fd) }
}
