//! `WithEnds`: adds to poll or select the ends and errors that they cannot wait for.
//!
//! Neither can wait for a reset without also waking for unread input, except for poll on Linux.
//! So a descriptor that is not being read also sits in a nested epoll set or kqueue, which is watched
//! as one descriptor. A reset makes that set readable, and unread input does not.

use std::collections::HashSet;
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use crate::readiness::{Ready, Trigger};
use crate::sys::os::{NestedSelector, POLL_PEER_CLOSED};
use crate::sys::selector::{Selector, Token, Watch};

const NESTED: Token = Token(u64::MAX - 2);

pub struct WithEnds<S> {
    outer: S,
    nested: NestedSelector,
    /// The descriptors that are in `nested`.
    members: HashSet<RawFd>,
    ends: Vec<(Token, Ready)>,
}

impl<S> WithEnds<S> {
    pub(in crate::sys) fn new(mut outer: S) -> io::Result<Self>
    where
        S: Selector,
    {
        let nested = NestedSelector::new()?;
        let (interest, trigger) = (Ready::READ, Trigger::Level);
        outer.add(Watch { fd: nested.fd(), token: NESTED, interest, trigger })?;
        Ok(Self { outer, nested, members: HashSet::new(), ends: Vec::new() })
    }

    fn nest_if_needed(&mut self, watch: Watch) -> io::Result<()> {
        let interest = watch.interest & Ready::PEER_CLOSED;
        let misses_peer_end = !interest.is_empty() && POLL_PEER_CLOSED.is_none();
        if misses_peer_end || !watch.interest.contains(Ready::READ) {
            self.nested.add(Watch { interest, trigger: Trigger::Level, ..watch })?;
            self.members.insert(watch.fd);
        }
        Ok(())
    }

    fn unnest(&mut self, fd: RawFd) {
        if self.members.remove(&fd) {
            self.nested.remove(fd);
        }
    }
}

impl<S: Selector> Selector for WithEnds<S> {
    fn add(&mut self, watch: Watch) -> io::Result<()> {
        self.outer.add(watch)?;
        self.nest_if_needed(watch).inspect_err(|_| self.outer.remove(watch.fd))
    }

    fn modify(&mut self, watch: Watch) -> io::Result<()> {
        self.outer.modify(watch)?;
        self.unnest(watch.fd);
        match self.nest_if_needed(watch) {
            // A regular file cannot hang up, and the outer selector reports it as always ready.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            nested => nested,
        }
    }

    fn remove(&mut self, fd: RawFd) {
        self.outer.remove(fd);
        self.unnest(fd);
    }

    fn wait(
        &mut self,
        timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()> {
        self.outer.wait(timeout, found)?;
        let Some(place) = found.iter().position(|&(token, _)| token == NESTED) else {
            return Ok(());
        };
        found.remove(place);
        self.nested.wait(Some(Duration::ZERO), &mut self.ends)?;
        for (token, end) in self.ends.drain(..) {
            match found.iter_mut().find(|(other, _)| *other == token) {
                // poll on macOS calls the end of one direction a hang-up.
                Some((_, ready)) => *ready = (*ready - Ready::HANG_UP) | end,
                None => found.push((token, end)),
            }
        }
        Ok(())
    }
}
