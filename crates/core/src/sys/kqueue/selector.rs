//! Readiness from kqueue.
//!
//! A descriptor has one filter for reading and one for writing, and an end or an error comes only
//! through a filter that it has. So one that is not being read still keeps a read filter. That
//! filter is edge-triggered, so that unread input does not wake the loop again and again. Once it
//! has found an end that its owner must hear of, it becomes level-triggered.

use std::collections::HashMap;
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use super::abi::{EV_ADD, EV_CLEAR, EV_DELETE, EVFILT_READ, EVFILT_TIMER, EVFILT_WRITE, kevent};
use super::ends::Kind;
use super::queue::{Queue, event};
use crate::readiness::{Ready, Trigger};
use crate::sys::Batch;
use crate::sys::selector::{Selector, Token, Watch};

/// How the kernel has one filter of a descriptor.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Absent,
    Level,
    Edge,
}

struct Filter {
    name: i16,
    mode: Mode,
}

impl Filter {
    fn set(&mut self, queue: &Queue, fd: RawFd, mode: Mode) -> nix::Result<()> {
        // `EV_CLEAR` cannot be changed in place. And a filter that is added again reports what is
        // ready already, which a change of interest must do even when it is edge-triggered.
        if (self.mode, mode) == (Mode::Level, Mode::Level) {
            return Ok(());
        }
        if self.mode != Mode::Absent {
            // This fails only if the kernel has dropped the filter by itself.
            let _ = queue.change(event(fd as usize, self.name, EV_DELETE));
            self.mode = Mode::Absent;
        }
        if mode != Mode::Absent {
            let flags = if mode == Mode::Edge { EV_ADD | EV_CLEAR } else { EV_ADD };
            queue.change(event(fd as usize, self.name, flags))?;
            self.mode = mode;
        }
        Ok(())
    }
}

struct Entry {
    watch: Watch,
    kind: Kind,
    read: Filter,
    write: Filter,
}

impl Entry {
    /// Gives the descriptor the filters that `watch` needs.
    fn apply(&mut self, queue: &Queue, watch: Watch) -> nix::Result<()> {
        let wants = |condition| watch.interest.contains(condition);
        let asked = if watch.trigger == Trigger::Edge { Mode::Edge } else { Mode::Level };
        let read = if wants(Ready::READ) {
            asked
        } else if wants(Ready::WRITE) && !wants(Ready::PEER_CLOSED) {
            // The write filter reports a reset.
            Mode::Absent
        } else {
            Mode::Edge
        };
        // libkqueue keeps one mode for a descriptor, that of the filter which was changed last.
        self.write.set(queue, watch.fd, if wants(Ready::WRITE) { asked } else { Mode::Absent })?;
        self.read.set(queue, watch.fd, read)?;
        self.watch = watch;
        Ok(())
    }

    fn clear(&mut self, queue: &Queue) {
        for filter in [&mut self.read, &mut self.write] {
            // Only adding a filter can fail.
            let _ = filter.set(queue, self.watch.fd, Mode::Absent);
        }
    }

    /// What one event of the descriptor means to its owner.
    fn conditions(&mut self, queue: &Queue, event: &kevent) -> Ready {
        let Watch { fd, interest, trigger, .. } = self.watch;
        let reads = event.filter == EVFILT_READ;
        let found = self.kind.ends(event) | if reads { Ready::READ } else { Ready::WRITE };
        let ready = found & (interest | Ready::HANG_UP | Ready::ERROR);
        if reads && !ready.is_empty() && trigger != Trigger::Edge {
            // If this fails, the owner still hears of the end this once.
            let _ = self.read.set(queue, fd, Mode::Level);
        }
        ready
    }
}

pub struct KqueueSelector {
    queue: Arc<Queue>,
    entries: HashMap<RawFd, Entry>,
    /// A wait reports at most one batch. This is fair, since the kernel moves what it reports to
    /// the back of its list.
    events: [kevent; Batch::SIZE],
}

impl KqueueSelector {
    pub fn new() -> io::Result<Self> {
        let (queue, events) = (Arc::new(Queue::new()?), [event(0, 0, 0); Batch::SIZE]);
        Ok(Self { queue, entries: HashMap::new(), events })
    }

    #[cfg_attr(target_os = "linux", expect(dead_code, reason = "libkqueue cannot be nested"))]
    pub fn fd(&self) -> RawFd {
        self.queue.fd()
    }

    pub(super) fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    /// As [`Selector::wait`], and returns whether the queue's timer has expired.
    pub(super) fn collect(
        &mut self,
        timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<bool> {
        let events = self.queue.wait(timeout, &mut self.events)?;
        let first = found.len();
        for event in events.iter().filter(|it| matches!(it.filter, EVFILT_READ | EVFILT_WRITE)) {
            let Some(entry) = self.entries.get_mut(&(event.ident as RawFd)) else { continue };
            let (token, ready) = (entry.watch.token, entry.conditions(&self.queue, event));
            // The owner gets one event for the descriptor, even if both of its filters have one.
            let has_both = entry.read.mode != Mode::Absent && entry.write.mode != Mode::Absent;
            let earlier = if has_both { &mut found[first..] } else { &mut [] };
            match earlier.iter_mut().find(|(other, _)| *other == token) {
                Some((_, both)) => *both |= ready,
                None if ready.is_empty() => {}
                None => found.push((token, ready)),
            }
        }
        Ok(events.iter().any(|event| event.filter == EVFILT_TIMER))
    }
}

impl Selector for KqueueSelector {
    fn add(&mut self, watch: Watch) -> io::Result<()> {
        if self.entries.contains_key(&watch.fd) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let [read, write] =
            [EVFILT_READ, EVFILT_WRITE].map(|name| Filter { name, mode: Mode::Absent });
        let mut entry = Entry { watch, kind: Kind::of(watch.fd)?, read, write };
        if let Err(error) = entry.apply(&self.queue, watch) {
            entry.clear(&self.queue);
            let always_ready = entry.kind.is_always_ready(watch.fd, error);
            return Err(if always_ready {
                io::ErrorKind::PermissionDenied.into()
            } else {
                error.into()
            });
        }
        self.entries.insert(watch.fd, entry);
        Ok(())
    }

    fn modify(&mut self, watch: Watch) -> io::Result<()> {
        let entry = self.entries.get_mut(&watch.fd).ok_or(io::ErrorKind::NotFound)?;
        // After a failure, the owner takes the old interest to hold still.
        Ok(entry
            .apply(&self.queue, watch)
            .inspect_err(|_| _ = entry.apply(&self.queue, entry.watch))?)
    }

    fn remove(&mut self, fd: RawFd) {
        // Closing would remove the filters too, but the descriptor may go on to another loop.
        if let Some(mut entry) = self.entries.remove(&fd) {
            entry.clear(&self.queue);
        }
    }

    fn wait(
        &mut self,
        timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()> {
        self.collect(timeout, found).map(drop)
    }
}
