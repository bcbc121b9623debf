//! `Poller`: the waiter of a back end, and its waker.

use std::os::fd::RawFd;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::{best, timed};
use crate::backend::Backend;
use crate::readiness::Ready;
use crate::sys::posix::{PollSelector, SelectSelector, WithEnds};
use crate::sys::selector::{Selector, Token, Watch};

/// Ends a [`Waiter`]'s present wait, or else its next one. It keeps open the descriptors that it
/// uses, so a late call cannot reach one that has been reused.
pub(in crate::sys) trait Wake: fmt::Debug + Send + Sync + RefUnwindSafe {
    fn wake(&self);
}

/// A selector, together with its ways to be woken and to keep a deadline.
pub(in crate::sys) trait Waiter {
    fn selector(&mut self) -> &mut dyn Selector;

    /// See [`Poller::wait`].
    fn wait(
        &mut self,
        deadline: Option<Instant>,
        timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()>;
}

/// Ends a poller's wait from any thread.
#[derive(Clone, Debug)]
pub(crate) struct Waker(Arc<dyn Wake>);

impl Waker {
    pub fn wake(&self) {
        self.0.wake();
    }
}

/// Waits until a descriptor is ready, the waker is used, or a deadline passes.
pub(crate) struct Poller {
    waiter: Box<dyn Waiter>,
    waker: Waker,
}

impl Poller {
    pub fn new(backend: Backend) -> io::Result<Self> {
        match backend {
            Backend::Auto | Backend::Kqueue => best::poller(),
            Backend::Poll => timed::poller(WithEnds::new(PollSelector::default())?),
            Backend::Select => timed::poller(WithEnds::new(SelectSelector::default())?),
            Backend::Uring | Backend::Epoll => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    pub(in crate::sys) fn from_parts(waiter: impl Waiter + 'static, wake: Arc<dyn Wake>) -> Self {
        Self { waiter: Box::new(waiter), waker: Waker(wake) }
    }

    /// A poller that is never waited on. It opens no descriptor, so making it cannot fail.
    pub fn placeholder(&self) -> Self {
        Self::from_parts(Placeholder::default(), self.waker.0.clone())
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// See [`Selector::add`].
    pub fn add(&mut self, watch: Watch) -> io::Result<()> {
        self.waiter.selector().add(watch)
    }

    pub fn modify(&mut self, watch: Watch) -> io::Result<()> {
        self.waiter.selector().modify(watch)
    }

    pub fn remove(&mut self, fd: RawFd) {
        self.waiter.selector().remove(fd);
    }

    /// Fills `found`, which must be empty, with the descriptors that are ready. The wait ends no
    /// later than `deadline` or `timeout`, each in whole milliseconds, and may end sooner.
    pub fn wait(
        &mut self,
        deadline: Option<Instant>,
        timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()> {
        self.waiter.wait(deadline, timeout, found)
    }
}

#[derive(Default)]
struct Placeholder(PollSelector);

impl Waiter for Placeholder {
    fn selector(&mut self) -> &mut dyn Selector {
        &mut self.0
    }

    fn wait(
        &mut self,
        _: Option<Instant>,
        _: Option<Duration>,
        _: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()> {
        Ok(())
    }
}
