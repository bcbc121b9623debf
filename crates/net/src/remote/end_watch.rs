//! `EndWatch`: wakes a task when a connection ends, on whichever loop that happens.

use std::task::Waker;

use super::ConnHandle;

/// Wakes a waker when a connection ends, unless it is dropped first.
#[derive(Debug)]
pub struct EndWatch {
    handle: ConnHandle,
    /// The waker's place in the mailbox. `None` if the connection had ended already.
    slot: Option<usize>,
}

impl EndWatch {
    /// If the connection has ended already, `waker` is not woken.
    pub fn new(handle: ConnHandle, waker: Waker) -> Self {
        let mut state = handle.mailbox.state.lock();
        let is_alive = state.reason.is_none();
        let slot = is_alive.then(|| state.end_wakers.get_or_insert_default().insert(waker));
        drop(state);
        Self { handle, slot }
    }

    /// Whether the connection has ended.
    #[must_use]
    pub fn has_ended(&self) -> bool {
        self.handle.mailbox.state.lock().reason.is_some()
    }
}

impl Drop for EndWatch {
    fn drop(&mut self) {
        let mut state = self.handle.mailbox.state.lock();
        if let Some((wakers, slot)) = state.end_wakers.as_mut().zip(self.slot) {
            wakers.remove(slot);
        }
        state.end_wakers.take_if(|wakers| wakers.is_empty());
    }
}
