//! Readiness from epoll.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::{Poller, Token, Watch, borrow, in_milliseconds};
use crate::readiness::{Ready, Trigger};
use crate::sys::Batch;

pub(super) struct EpollPoller {
    epoll: Epoll,
    /// One batch a turn, so that a socket is still in the cache when its reply is sent. The
    /// kernel moves what it reports to the back of its ready list, which keeps this fair.
    events: [EpollEvent; Batch::SIZE],
}

impl EpollPoller {
    pub fn new() -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self { epoll, events: [EpollEvent::empty(); Batch::SIZE] })
    }

    pub fn fd(&self) -> RawFd {
        self.epoll.0.as_raw_fd()
    }
}

fn request(watch: Watch) -> EpollEvent {
    let exclusive = watch.trigger == Trigger::Exclusive;
    let mut flags = EpollFlags::empty();
    flags.set(EpollFlags::EPOLLIN, watch.interest.reads());
    flags.set(EpollFlags::EPOLLOUT, watch.interest.writes());
    // The kernel refuses these two together.
    flags.set(EpollFlags::EPOLLRDHUP, watch.interest.reads() && !exclusive);
    flags.set(EpollFlags::EPOLLEXCLUSIVE, exclusive);
    flags.set(EpollFlags::EPOLLET, watch.trigger == Trigger::Edge);
    EpollEvent::new(flags, watch.token.0)
}

impl Poller for EpollPoller {
    fn add(&mut self, watch: Watch) -> io::Result<()> {
        Ok(self.epoll.add(borrow(watch.fd), request(watch))?)
    }

    fn modify(&mut self, watch: Watch) -> io::Result<()> {
        if watch.trigger == Trigger::Exclusive {
            // An exclusive entry cannot be changed in place.
            self.remove(watch.fd);
            return self.add(watch);
        }
        Ok(self.epoll.modify(borrow(watch.fd), &mut request(watch))?)
    }

    fn remove(&mut self, fd: RawFd) {
        // Closing is not enough: a duplicate, or a forked child, would keep the entry alive.
        let _ = self.epoll.delete(borrow(fd));
    }

    fn wait(
        &mut self,
        timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()> {
        let count = self.epoll.wait(&mut self.events, in_milliseconds(timeout))?;
        found.extend(self.events[..count].iter().map(|event| {
            let has = |flag| event.events().contains(flag);
            let ready = Ready::default()
                .with(Ready::READ, has(EpollFlags::EPOLLIN))
                .with(Ready::WRITE, has(EpollFlags::EPOLLOUT))
                .with(Ready::PEER_CLOSED, has(EpollFlags::EPOLLRDHUP))
                .with(Ready::HANG_UP, has(EpollFlags::EPOLLHUP))
                .with(Ready::ERROR, has(EpollFlags::EPOLLERR));
            (Token(event.data()), ready)
        }));
        Ok(())
    }
}
