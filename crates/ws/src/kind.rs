//! The name under which a restart saves a WebSocket, and the inspector shows it.

use std::cell::RefCell;
use std::sync::{Mutex, PoisonError};

/// A `WsHandler`'s own kind, and that of a WebSocket around it.
type Kinds = Vec<(&'static str, &'static str)>;

/// Returns `WebSocket<handler>`. A type that is both a `Handler` and a `WsHandler` thus has two kinds.
pub(crate) fn around(handler: &'static str) -> &'static str {
    static OF_PROCESS: Mutex<Kinds> = Mutex::new(Vec::new());
    // An inspector asks at each callback, so each thread has a copy that needs no lock.
    thread_local!(static OF_THREAD: RefCell<Kinds> = const { RefCell::new(Vec::new()) });

    OF_THREAD.with_borrow_mut(|kinds| {
        find_or_add(kinds, handler, || {
            let mut kinds = OF_PROCESS.lock().unwrap_or_else(PoisonError::into_inner);
            find_or_add(&mut kinds, handler, || format!("WebSocket<{handler}>").leak())
        })
    })
}

fn find_or_add(
    kinds: &mut Kinds,
    handler: &'static str,
    make: impl FnOnce() -> &'static str,
) -> &'static str {
    if let Some(&(_, kind)) = kinds.iter().find(|(known, _)| *known == handler) {
        return kind;
    }
    let kind = make();
    kinds.push((handler, kind));
    kind
}
