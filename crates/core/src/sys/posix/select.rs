//! Readiness from select(2).
//!
//! select knows only "readable" and "writable", which is less than the contract asks. Two things
//! make up for that. After each wait, a poll that does not block tells hang-ups and errors apart.
//! And descriptors without read interest also sit in a nested set, which select watches as one
//! descriptor. A reset makes that set readable, and unread input does not.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use nix::poll::PollFd;
use nix::sys::select::{FD_SETSIZE, FdSet, select};
use nix::sys::time::{TimeVal, TimeValLike};

use super::poll;
use crate::readiness::{Ready, Trigger};
use crate::sys::os::NestedSelector;
use crate::sys::selector::{Selector, Token, Watch, borrow, in_milliseconds};

pub struct SelectSelector {
    watches: BTreeMap<RawFd, Watch>,
    not_reading: NestedSelector,
    requests: Vec<PollFd<'static>>,
    tokens: Vec<Token>,
}

/// Fails if `select` cannot watch a descriptor with this number.
pub fn check_selectable(fd: RawFd) -> io::Result<()> {
    if fd as usize >= FD_SETSIZE {
        let message = format!("descriptor {fd} is past select's limit of {FD_SETSIZE}");
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    Ok(())
}

impl SelectSelector {
    pub fn new() -> io::Result<Self> {
        let not_reading = NestedSelector::new()?;
        check_selectable(not_reading.fd())?;
        Ok(Self { watches: BTreeMap::new(), not_reading, requests: Vec::new(), tokens: Vec::new() })
    }
}

impl Selector for SelectSelector {
    fn add(&mut self, watch: Watch) -> io::Result<()> {
        poll::check_trigger(watch)?;
        check_selectable(watch.fd)?;
        if self.watches.contains_key(&watch.fd) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        if !watch.interest.contains(Ready::READ) {
            let interest = watch.interest & Ready::PEER_CLOSED;
            match self.not_reading.add(Watch { interest, trigger: Trigger::Level, ..watch }) {
                // A regular file cannot hang up, and select reports it as always ready.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                added => added?,
            }
        }
        self.watches.insert(watch.fd, watch);
        Ok(())
    }

    fn modify(&mut self, watch: Watch) -> io::Result<()> {
        self.remove(watch.fd);
        self.add(watch)
    }

    fn remove(&mut self, fd: RawFd) {
        if self.watches.remove(&fd).is_some_and(|watch| !watch.interest.contains(Ready::READ)) {
            self.not_reading.remove(fd);
        }
    }

    fn wait(
        &mut self,
        timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()> {
        let (mut read, mut write) = (FdSet::new(), FdSet::new());
        read.insert(borrow(self.not_reading.fd()));
        for watch in self.watches.values() {
            if watch.interest.contains(Ready::READ) {
                read.insert(borrow(watch.fd));
            }
            if watch.interest.contains(Ready::WRITE) {
                write.insert(borrow(watch.fd));
            }
        }
        let mut timeout =
            timeout.map(|_| TimeVal::milliseconds(i32::from(in_milliseconds(timeout)).into()));
        if select(None, &mut read, &mut write, None, &mut timeout)? == 0 {
            return Ok(());
        }

        let some_failed = read.contains(borrow(self.not_reading.fd()));
        self.requests.clear();
        self.tokens.clear();
        for watch in self.watches.values() {
            let fd = borrow(watch.fd);
            if read.contains(fd)
                || write.contains(fd)
                || (some_failed && !watch.interest.contains(Ready::READ))
            {
                self.requests.push(poll::request(*watch));
                self.tokens.push(watch.token);
            }
        }
        poll::collect(&mut self.requests, &self.tokens, Some(Duration::ZERO), found)
    }
}
