//! `Link`: what an async connection and its handler share. It holds no bytes.

use std::cell::{Cell, OnceCell, RefCell};
use std::task::Waker;

use handbell_net::CloseReason;

use super::shutdown::{Shutdown, Transfer};

#[derive(Default)]
pub(super) struct Link {
    pub has_opened: Cell<bool>,
    pub has_peer_ended: Cell<bool>,
    pub last_transfer: Cell<Option<Transfer>>,
    pub shutdown: Shutdown,
    /// Something was sent since the last `on_write_complete`.
    pub is_unflushed: Cell<bool>,
    /// The handler has had `on_closing`, so the connection has a reason of its own for ending.
    pub is_closing: Cell<bool>,
    /// What `on_close` was told. After a hand-over the id is still good, but no longer ours.
    pub ended: OnceCell<CloseReason>,
    pub readers: Waiters,
    /// The tasks that wait for room, for a flush, or for the connection to open.
    pub writers: Waiters,
    /// The task that serves the connection, which must hear of its end whatever it awaits.
    pub server: Cell<Option<Waker>>,
}

impl Link {
    /// Whether a task serves the connection, and so closes it by returning an error.
    pub fn is_served(&self) -> bool {
        let server = self.server.take();
        let is_served = server.is_some();
        self.server.set(server);
        is_served
    }
}

/// The tasks that wait for one kind of event.
#[derive(Default)]
pub(super) struct Waiters {
    /// Most connections have one task, for which this saves an allocation.
    first: RefCell<Option<Waker>>,
    others: RefCell<Vec<Waker>>,
}

impl Waiters {
    pub fn add(&self, waker: &Waker) {
        if self.is_empty() {
            self.first.replace(Some(waker.clone()));
        } else if !self.contains(waker) {
            self.others.borrow_mut().push(waker.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.first.borrow().is_none()
    }

    pub fn contains(&self, waker: &Waker) -> bool {
        self.first.borrow().iter().chain(&*self.others.borrow()).any(|it| it.will_wake(waker))
    }

    /// Returns whether anybody was waiting.
    pub fn wake(&self) -> bool {
        let Some(first) = self.first.take() else { return false };
        first.wake();
        self.others.take().into_iter().for_each(Waker::wake);
        true
    }
}
