//! `Held`: the memory that a session keeps between callbacks, where the server's budget can free it.

use std::sync::{Arc, Mutex, MutexGuard};

use handbell_net::TcpConnection;

use crate::codec::{Decoder, Deflater};

/// The memory that a session keeps between callbacks. Most WebSockets need none, and then this is one empty word.
///
/// Invariant: the lock is not held across a call on a connection, since any such call can make the
/// budget free the contents. So a callback takes out what it works with, and puts that back.
#[derive(Default)]
pub(super) struct Held(Option<Arc<Shared>>);

#[derive(Default)]
struct Shared(Mutex<Contents>);

#[derive(Default)]
pub(super) struct Contents {
    /// The decoder has any incomplete message, and the peer's compression context.
    pub decoder: Decoder,
    pub deflater: Option<Box<Deflater>>,
}

impl Contents {
    fn memory(&self) -> usize {
        self.decoder.memory() + self.deflater.as_ref().map_or(0, |_| Deflater::MEMORY)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().expect("nothing panics under the lock")
    }
}

impl Held {
    pub fn new(contents: Contents) -> Self {
        Self(Some(Arc::new(Shared(contents.into()))))
    }

    /// Lends the contents, unless there have never been any.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut Contents) -> R) -> Option<R> {
        self.0.as_ref().map(|shared| work(&mut shared.lock()))
    }

    /// Changes the contents. A connection that is no longer open has no use for them.
    pub fn store(&mut self, conn: &TcpConnection, change: impl FnOnce(&mut Contents)) {
        if conn.is_open() {
            change(&mut self.0.get_or_insert_default().lock());
        }
    }

    /// Tells the server's budget how much it holds.
    pub fn report(&self, conn: &mut TcpConnection) {
        if let Some(shared) = &self.0 {
            let memory = shared.lock().memory();
            let shared = Arc::downgrade(shared);
            conn.protocol().on_eviction(move || {
                if let Some(shared) = shared.upgrade() {
                    *shared.lock() = Contents::default();
                }
            });
            conn.protocol().set_memory(memory);
        }
    }
}
