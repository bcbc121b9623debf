//! Readiness from select(2).
//!
//! select knows only "readable" and "writable", which is less than the contract asks. So a poll
//! that does not wait tells hang-ups and errors apart afterwards; and descriptors without read
//! interest also sit in an epoll set, where a reset shows although unread input does not.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use nix::poll::PollFd;
use nix::sys::select::{FD_SETSIZE, FdSet, select};
use nix::sys::time::{TimeVal, TimeValLike};

use super::epoll::EpollPoller;
use super::{Poller, Token, Watch, borrow, in_milliseconds, poll};
use crate::readiness::{Interest, Ready, Trigger};

pub(super) struct SelectPoller {
    watches: BTreeMap<RawFd, Watch>,
    unread: EpollPoller,
    requests: Vec<PollFd<'static>>,
    tokens: Vec<Token>,
}

fn check_limit(fd: RawFd) -> io::Result<()> {
    if fd as usize >= FD_SETSIZE {
        let message = format!("descriptor {fd} is past select's limit of {FD_SETSIZE}");
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    Ok(())
}

impl SelectPoller {
    pub fn new() -> io::Result<Self> {
        let unread = EpollPoller::new()?;
        check_limit(unread.fd())?;
        Ok(Self { watches: BTreeMap::new(), unread, requests: Vec::new(), tokens: Vec::new() })
    }
}

impl Poller for SelectPoller {
    fn add(&mut self, watch: Watch) -> io::Result<()> {
        poll::check_trigger(watch)?;
        check_limit(watch.fd)?;
        if self.watches.contains_key(&watch.fd) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        if !watch.interest.reads() {
            self.unread.add(Watch {
                interest: Interest::None,
                trigger: Trigger::Level,
                ..watch
            })?;
        }
        self.watches.insert(watch.fd, watch);
        Ok(())
    }

    fn modify(&mut self, watch: Watch) -> io::Result<()> {
        self.remove(watch.fd);
        self.add(watch)
    }

    fn remove(&mut self, fd: RawFd) {
        if self.watches.remove(&fd).is_some_and(|watch| !watch.interest.reads()) {
            self.unread.remove(fd);
        }
    }

    fn wait(
        &mut self,
        timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()> {
        let (mut read, mut write) = (FdSet::new(), FdSet::new());
        read.insert(borrow(self.unread.fd()));
        for watch in self.watches.values() {
            if watch.interest.reads() {
                read.insert(borrow(watch.fd));
            }
            if watch.interest.writes() {
                write.insert(borrow(watch.fd));
            }
        }
        let mut timeout =
            timeout.map(|_| TimeVal::milliseconds(i32::from(in_milliseconds(timeout)).into()));
        if select(None, &mut read, &mut write, None, &mut timeout)? == 0 {
            return Ok(());
        }

        let some_failed = read.contains(borrow(self.unread.fd()));
        self.requests.clear();
        self.tokens.clear();
        for watch in self.watches.values() {
            let fd = borrow(watch.fd);
            if read.contains(fd) || write.contains(fd) || (some_failed && !watch.interest.reads()) {
                self.requests.push(poll::request(*watch));
                self.tokens.push(watch.token);
            }
        }
        poll::collect(&mut self.requests, &self.tokens, Some(Duration::ZERO), found)
    }
}
