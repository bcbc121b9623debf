//! `Link`: what an async connection and its handler share. It holds no bytes.

use std::cell::{Cell, OnceCell, RefCell};
use std::task::Waker;

use handbell_net::CloseReason;

/// Why no more input will be read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum InputEnd {
    Peer,
    Shutdown,
}

#[derive(Default)]
pub(super) struct Link {
    pub has_opened: Cell<bool>,
    pub input_end: Cell<Option<InputEnd>>,
    /// Something was sent since the last `on_write_complete`.
    pub is_unflushed: Cell<bool>,
    /// The handler has had `on_closing`, so the connection has a reason of its own for ending.
    pub is_closing: Cell<bool>,
    /// What `on_close` was told. After a hand-over the id is still good, but no longer ours.
    pub ended: OnceCell<CloseReason>,
    pub readers: Waiters,
    /// Those that wait for room, for a flush, or for the connection to open.
    pub writers: Waiters,
    /// The task that serves the connection, which must hear of its end whatever it awaits.
    pub server: Cell<Option<Waker>>,
}

/// The tasks that wait for one kind of event.
#[derive(Default)]
pub(super) struct Waiters {
    /// Most connections have one task, for which this saves an allocation.
    first: Cell<Option<Waker>>,
    others: RefCell<Vec<Waker>>,
}

impl Waiters {
    pub fn add(&self, waker: &Waker) {
        let first = self.first.take().unwrap_or_else(|| waker.clone());
        let mut others = self.others.borrow_mut();
        if !first.will_wake(waker) && !others.iter().any(|other| other.will_wake(waker)) {
            others.push(waker.clone());
        }
        self.first.set(Some(first));
    }

    /// Returns whether anybody was waiting.
    pub fn wake(&self) -> bool {
        let Some(first) = self.first.take() else { return false };
        first.wake();
        self.others.take().into_iter().for_each(Waker::wake);
        true
    }
}
