//! Readiness from select(2).
//!
//! select knows only "readable" and "writable". After each wait, a poll that does not block tells
//! hang-ups and errors apart. [`WithEnds`](super::WithEnds) adds the rest of what the contract asks.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use nix::poll::PollFd;
use nix::sys::select::{FD_SETSIZE, FdSet, select};
use nix::sys::time::{TimeVal, TimeValLike};

use super::poll;
use crate::readiness::Ready;
use crate::sys::selector::{Selector, Token, Watch, borrow, in_milliseconds};

#[derive(Default)]
pub struct SelectSelector {
    watches: BTreeMap<RawFd, Watch>,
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

impl Selector for SelectSelector {
    fn add(&mut self, watch: Watch) -> io::Result<()> {
        poll::check_trigger(watch)?;
        check_selectable(watch.fd)?;
        if self.watches.contains_key(&watch.fd) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        self.watches.insert(watch.fd, watch);
        Ok(())
    }

    fn modify(&mut self, watch: Watch) -> io::Result<()> {
        self.remove(watch.fd);
        self.add(watch)
    }

    fn remove(&mut self, fd: RawFd) {
        self.watches.remove(&fd);
    }

    fn wait(
        &mut self,
        timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()> {
        let (mut read, mut write) = (FdSet::new(), FdSet::new());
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

        self.requests.clear();
        self.tokens.clear();
        for watch in self.watches.values() {
            let fd = borrow(watch.fd);
            if read.contains(fd) || write.contains(fd) {
                self.requests.push(poll::request(*watch));
                self.tokens.push(watch.token);
            }
        }
        poll::collect(&mut self.requests, &self.tokens, Some(Duration::ZERO), found)
    }
}
