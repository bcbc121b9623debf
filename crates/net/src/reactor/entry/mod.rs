//! `Entry`: one connection in its loop's table.
//!
//! It has three parts. `portable` is what travels with the connection to another loop or process,
//! `handlers` is who handles it now and next, and `setup` is what it waits for before it opens.

mod handlers;
mod portable;
mod setup;

use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::time::Instant;

use handbell_core::TimerId;
use handbell_core::driver::{PostMeter, SocketId};

use super::callbacks::{Callbacks, Owner};
pub(crate) use handlers::{Handlers, MakeHandler, NextHandler};
pub(crate) use portable::{Detached, Portable};
pub(crate) use setup::{Attempt, Setup};

/// The one loop timer on which all of a connection's deadlines run.
#[derive(Clone, Copy, Default)]
pub(crate) enum Timer {
    #[default]
    Unset,
    Set(Instant, TimerId),
    /// The timer has fired, and a post is on its way to judge the peer.
    Judging,
}

/// One connection in its loop's table. It is kept small, since every idle connection costs one.
pub(crate) struct Entry {
    portable: Portable,
    /// `None` while a name is looked up, and in `on_close`.
    pub socket: Option<SocketId>,
    /// `None` while the handler runs, and while a preamble is read.
    handler: Option<Box<dyn Callbacks>>,
    /// `None` while every field of `Local` is at its default, as for most connections.
    local: Option<Box<Local>>,
    /// The connection is in the list for the next flush.
    is_dirty: bool,
}

/// What belongs to the connection's stay on this loop.
#[derive(Default)]
struct Local {
    timer: Timer,
    handlers: Option<Box<Handlers>>,
    setup: Option<Box<Setup>>,
}

impl Entry {
    pub fn new(
        portable: Portable,
        socket: Option<SocketId>,
        handler: Option<Box<dyn Callbacks>>,
    ) -> Self {
        Self { portable, socket, handler, local: None, is_dirty: false }
    }

    pub fn into_portable(self) -> Portable {
        self.portable
    }

    /// Returns whether it was dirty before.
    #[inline]
    pub fn set_dirty(&mut self, is_dirty: bool) -> bool {
        std::mem::replace(&mut self.is_dirty, is_dirty)
    }

    #[inline]
    pub fn handler(&self) -> Option<&dyn Callbacks> {
        self.handler.as_deref()
    }

    #[inline]
    pub fn take_handler(&mut self) -> Option<Box<dyn Callbacks>> {
        self.handler.take()
    }

    #[inline]
    pub fn put_handler(&mut self, handler: Box<dyn Callbacks>) {
        debug_assert!(self.handler.is_none());
        self.handler.get_or_insert(handler);
    }

    /// `None` if there is nothing to know beyond the present handler.
    #[inline]
    pub fn handlers(&self) -> Option<&Handlers> {
        self.local.as_ref()?.handlers.as_deref()
    }

    pub fn handlers_mut(&mut self) -> &mut Handlers {
        self.local.get_or_insert_default().handlers.get_or_insert_default()
    }

    #[inline]
    pub fn owner(&self) -> Option<&Rc<dyn Owner>> {
        self.handlers()?.owner()
    }

    /// Takes the count of the posts that its callbacks have made, for the time of one callback.
    #[inline]
    pub fn take_meter(&mut self) -> Option<PostMeter> {
        self.local.as_mut()?.handlers.as_mut()?.take_meter()
    }

    /// Takes the first of the handlers that wait for the connection.
    pub fn take_next_handler(&mut self) -> Option<NextHandler> {
        self.local.as_mut()?.handlers.as_mut()?.pop()
    }

    pub fn is_reading_preamble(&self) -> bool {
        self.local
            .as_ref()
            .is_some_and(|local| matches!(local.setup.as_deref(), Some(Setup::Preamble(_))))
    }

    pub fn set_setup(&mut self, setup: Setup) {
        self.local.get_or_insert_default().setup = Some(Box::new(setup));
    }

    pub fn take_setup(&mut self) -> Setup {
        self.local.as_mut().and_then(|local| local.setup.take()).map_or(Setup::Done, |setup| *setup)
    }

    pub fn timer(&self) -> Timer {
        self.local.as_ref().map_or(Timer::Unset, |local| local.timer)
    }

    pub fn set_timer(&mut self, timer: Timer) {
        self.local.get_or_insert_default().timer = timer;
    }

    /// Frees the parts that hold nothing.
    pub fn shrink(&mut self) {
        self.local.take_if(|local| {
            local.handlers.take_if(|handlers| handlers.is_empty());
            matches!(**local, Local { timer: Timer::Unset, handlers: None, setup: None })
        });
    }
}

impl Deref for Entry {
    type Target = Portable;

    #[inline(always)]
    fn deref(&self) -> &Portable {
        &self.portable
    }
}

impl DerefMut for Entry {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Portable {
        &mut self.portable
    }
}
