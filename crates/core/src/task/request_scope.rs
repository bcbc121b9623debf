//! `RequestScope`: marks the code that serves a request, so that the tasks it spawns are known.

use std::cell::Cell;

thread_local! {
    static IS_ENTERED: Cell<bool> = const { Cell::new(false) };
}

/// While one exists, its thread works for a request. A task that is spawned meanwhile is expected
/// to end, unlike one that runs in the background, so a shutdown can wait for it.
#[derive(Debug)]
#[must_use = "the scope ends when this is dropped"]
pub struct RequestScope {
    was_entered: bool,
}

impl RequestScope {
    /// Begins a scope, which may be inside another.
    #[inline]
    pub fn enter() -> Self {
        Self { was_entered: IS_ENTERED.replace(true) }
    }

    /// Whether this thread is inside a scope.
    #[must_use]
    pub fn is_entered() -> bool {
        IS_ENTERED.get()
    }
}

impl Drop for RequestScope {
    #[inline]
    fn drop(&mut self) {
        IS_ENTERED.set(self.was_entered);
    }
}
