//! `Handlers`: what a connection knows of its present handler, and of those that wait to follow it.

use std::collections::VecDeque;
use std::rc::Rc;

use handbell_core::driver::PostMeter;
use handbell_core::{Context, LoopHandle};

use crate::CloseKind;
use crate::reactor::callbacks::{Callbacks, Owner};

pub(crate) type MakeHandler = Box<dyn FnOnce(&mut Context) -> Box<dyn Callbacks> + Send>;

/// Who takes a connection over.
pub(crate) enum NextHandler {
    Here(Box<dyn Callbacks>),
    /// The next handler runs on another loop.
    Elsewhere(LoopHandle, MakeHandler),
    /// A relay, which keeps the present handler behind it.
    Relay,
}

/// The memory that the present handler's protocol keeps in buffers of its own.
#[derive(Default)]
struct ProtocolMemory {
    bytes: usize,
    free: Option<Box<dyn FnOnce()>>,
}

#[derive(Default)]
pub(crate) struct Handlers {
    next: VecDeque<NextHandler>,
    /// While the `on_close` of a handler that has given the connection up is running, its reason.
    releasing: Option<CloseKind>,
    owner: Option<Rc<dyn Owner>>,
    /// Counts the posts that the callbacks have made.
    meter: Option<PostMeter>,
    memory: Option<Box<ProtocolMemory>>,
}

impl Handlers {
    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self { next, releasing: None, owner: None, meter: None, memory: None } if next.is_empty())
    }

    pub fn push(&mut self, next: NextHandler) {
        self.next.push_back(next);
    }

    pub(super) fn pop(&mut self) -> Option<NextHandler> {
        self.next.pop_front()
    }

    pub fn first(&self) -> Option<&NextHandler> {
        self.next.front()
    }

    pub fn is_moving(&self) -> bool {
        self.releasing == Some(CloseKind::Moved)
            || self.next.iter().any(|it| matches!(it, NextHandler::Elsewhere(..)))
    }

    /// Whether the present handler has given the connection up, by a hand-over or a move.
    pub fn is_changing(&self) -> bool {
        self.is_releasing() || self.next.iter().any(|it| !matches!(it, NextHandler::Relay))
    }

    /// Whether a relay has yet to take its place in front of the handler.
    #[inline]
    pub fn awaits_relay(&self) -> bool {
        self.next.iter().any(|it| matches!(it, NextHandler::Relay))
    }

    pub fn is_releasing(&self) -> bool {
        self.releasing.is_some()
    }

    pub fn begin_release(&mut self, kind: CloseKind) {
        self.releasing = Some(kind);
    }

    /// Forgets what belonged to the handler that has gone.
    pub fn end_release(&mut self) {
        (self.releasing, self.memory) = (None, None);
    }

    #[inline]
    pub fn owner(&self) -> Option<&Rc<dyn Owner>> {
        self.owner.as_ref()
    }

    pub fn set_owner(&mut self, owner: Rc<dyn Owner>) {
        self.owner = Some(owner);
    }

    #[inline]
    pub(super) fn take_meter(&mut self) -> Option<PostMeter> {
        self.meter.take()
    }

    pub fn put_meter(&mut self, meter: PostMeter) {
        self.meter = Some(meter);
    }

    /// Whether a job that a callback gave to a worker has yet to come back.
    #[cfg(feature = "restart")]
    pub fn has_jobs(&self) -> bool {
        self.meter.as_ref().is_some_and(PostMeter::has_jobs)
    }

    pub fn memory(&self) -> usize {
        self.memory.as_ref().map_or(0, |memory| memory.bytes)
    }

    pub fn set_memory(&mut self, bytes: usize) {
        self.memory.get_or_insert_default().bytes = bytes;
    }

    pub fn set_eviction(&mut self, free: Box<dyn FnOnce()>) {
        self.memory.get_or_insert_default().free = Some(free);
    }

    /// Stops counting the protocol's memory, and has the protocol free it.
    pub fn evict(&mut self) {
        if let Some(free) = self.memory.take().and_then(|memory| memory.free) {
            free();
        }
    }
}
