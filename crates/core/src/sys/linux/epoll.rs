//! Readiness from epoll.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::Batch;
use crate::readiness::{Ready, Trigger};
use crate::sys::selector::{Selector, Token, Watch, borrow, in_milliseconds};

pub struct EpollSelector {
    epoll: Epoll,
    /// A wait reports at most one batch, so that a socket is still in the CPU's cache when its
    /// reply is sent. This is fair, since the kernel moves what it reports to the back of its list.
    events: [EpollEvent; Batch::SIZE],
}

impl EpollSelector {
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
    flags.set(EpollFlags::EPOLLIN, watch.interest.contains(Ready::READ));
    flags.set(EpollFlags::EPOLLOUT, watch.interest.contains(Ready::WRITE));
    // The kernel refuses these two together.
    flags.set(EpollFlags::EPOLLRDHUP, watch.interest.contains(Ready::PEER_CLOSED) && !exclusive);
    flags.set(EpollFlags::EPOLLEXCLUSIVE, exclusive);
    flags.set(EpollFlags::EPOLLET, watch.trigger == Trigger::Edge);
    EpollEvent::new(flags, watch.token.0)
}

impl Selector for EpollSelector {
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
        for event in self.events.iter().take(count) {
            let ready = match event.events() {
                EpollFlags::EPOLLIN => Ready::READ,
                flags => conditions(flags),
            };
            found.push((Token(event.data()), ready));
        }
        Ok(())
    }
}

#[inline(never)]
fn conditions(flags: EpollFlags) -> Ready {
    Ready::empty()
        .with(Ready::READ, flags.contains(EpollFlags::EPOLLIN))
        .with(Ready::WRITE, flags.contains(EpollFlags::EPOLLOUT))
        .with(Ready::PEER_CLOSED, flags.contains(EpollFlags::EPOLLRDHUP))
        .with(Ready::HANG_UP, flags.contains(EpollFlags::EPOLLHUP))
        .with(Ready::ERROR, flags.contains(EpollFlags::EPOLLERR))
}
