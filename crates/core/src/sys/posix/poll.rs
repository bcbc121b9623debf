//! Readiness from poll(2).

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};

use crate::readiness::{Ready, Trigger};
use crate::sys::os::POLL_PEER_CLOSED;
use crate::sys::selector::{Selector, Token, Watch, borrow, in_milliseconds};

#[derive(Default)]
pub struct PollSelector {
    requests: Vec<PollFd<'static>>,
    /// The token of each request, in the same order.
    tokens: Vec<Token>,
    places: HashMap<RawFd, usize>,
}

/// Refuses what neither poll nor select can do.
pub(super) fn check_trigger(watch: Watch) -> io::Result<()> {
    if watch.trigger == Trigger::Edge {
        let message = "edge triggering needs the epoll, uring or kqueue back end";
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    Ok(())
}

pub(super) fn request(watch: Watch) -> PollFd<'static> {
    let mut flags = PollFlags::empty();
    let wants = |condition| watch.interest.contains(condition);
    flags.set(PollFlags::POLLIN, wants(Ready::READ));
    flags.set(PollFlags::POLLOUT, wants(Ready::WRITE));
    if let Some(bit) = POLL_PEER_CLOSED {
        flags.set(PollFlags::from_bits_retain(bit), wants(Ready::PEER_CLOSED));
    }
    PollFd::new(borrow(watch.fd), flags)
}

/// Polls `requests`, and appends those that are ready.
pub(super) fn collect(
    requests: &mut [PollFd<'static>],
    tokens: &[Token],
    timeout: Option<Duration>,
    found: &mut Vec<(Token, Ready)>,
) -> io::Result<()> {
    let count = poll(requests, in_milliseconds(timeout))? as usize;
    let events = requests.iter().map(|request| {
        // SAFETY: `PollFd` is a transparent wrapper of `pollfd`. Its own accessor gives up when
        // it meets the bit for a closed peer, which it has no name for.
        unsafe { (*std::ptr::from_ref(request).cast::<libc::pollfd>()).revents }
    });
    let ready = events.zip(tokens).filter(|&(events, _)| events != 0).take(count);
    found.extend(ready.map(|(events, &token)| {
        let ready = Ready::empty()
            .with(Ready::READ, events & libc::POLLIN != 0)
            .with(Ready::WRITE, events & libc::POLLOUT != 0)
            .with(Ready::PEER_CLOSED, POLL_PEER_CLOSED.is_some_and(|bit| events & bit != 0))
            .with(Ready::HANG_UP, events & libc::POLLHUP != 0)
            .with(Ready::ERROR, events & (libc::POLLERR | libc::POLLNVAL) != 0);
        (token, ready)
    }));
    Ok(())
}

impl Selector for PollSelector {
    fn add(&mut self, watch: Watch) -> io::Result<()> {
        check_trigger(watch)?;
        if self.places.contains_key(&watch.fd) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        self.places.insert(watch.fd, self.requests.len());
        self.requests.push(request(watch));
        self.tokens.push(watch.token);
        Ok(())
    }

    fn modify(&mut self, watch: Watch) -> io::Result<()> {
        let &place = self.places.get(&watch.fd).ok_or(io::ErrorKind::NotFound)?;
        self.requests[place] = request(watch);
        Ok(())
    }

    fn remove(&mut self, fd: RawFd) {
        let Some(place) = self.places.remove(&fd) else { return };
        self.requests.swap_remove(place);
        self.tokens.swap_remove(place);
        if let Some(moved) = self.requests.get(place) {
            self.places.insert(moved.as_fd().as_raw_fd(), place);
        }
    }

    fn wait(
        &mut self,
        timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()> {
        collect(&mut self.requests, &self.tokens, timeout, found)
    }
}
