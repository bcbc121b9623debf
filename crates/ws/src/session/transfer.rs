//! Passes a `Session` from a handler to the one that follows it, on any loop.
//!
//! The old handler can still send after it has asked to hand over, so the session travels only in
//! its `on_close`. That always runs before the next handler's first callback.

use std::mem;
use std::sync::{Arc, Mutex, Weak};

use super::{Notified, Session};
use crate::WsConfig;
use crate::handshake::Agreement;

/// Where the session waits between two handlers. All that follow on one connection share it.
type Slot = Mutex<Option<Session>>;

/// A session's part in a hand-over.
pub(super) enum Transfer {
    /// This session is the real one, and goes here at `on_close` if a handler still waits for it.
    To(Weak<Slot>),
    /// This session stands in for the one that will be found here.
    From(Arc<Slot>),
}

impl Session {
    fn stand_in(&self) -> Self {
        Self::new(&WsConfig(self.settings.clone()), self.role, Agreement::default())
    }

    fn destination(&self) -> Option<Arc<Slot>> {
        match &self.extra.as_ref()?.transfer {
            Some(Transfer::To(slot)) => slot.upgrade(),
            _ => None,
        }
    }

    /// The session for the next handler, which becomes this one when it [arrives](Self::arrive).
    pub fn for_next_handler(&mut self) -> Self {
        let slot = self.destination().unwrap_or_default();
        self.extra().transfer = Some(Transfer::To(Arc::downgrade(&slot)));
        let mut next = self.stand_in();
        next.extra().transfer = Some(Transfer::From(slot));
        next
    }

    /// Passes the session on, if a handler waits for it.
    pub fn pass_on(&mut self) {
        if let Some(slot) = self.destination() {
            let stand_in = self.stand_in();
            let session = mem::replace(self, stand_in);
            *slot.lock().expect("nothing panics under the lock") = Some(session);
        }
    }

    /// Shows `look` the real session, which is another one if this one has yet to [arrive](Self::arrive).
    pub fn with_real<R>(&self, look: impl FnOnce(&Self) -> R) -> R {
        let Some(Transfer::From(slot)) =
            self.extra.as_ref().and_then(|extra| extra.transfer.as_ref())
        else {
            return look(self);
        };
        look(slot.lock().expect("nothing panics under the lock").as_ref().unwrap_or(self))
    }

    /// Puts the real session in the place of one that stands in for it.
    pub fn arrive(&mut self) {
        let Some(extra) = &mut self.extra else { return };
        let from = extra.transfer.take_if(|transfer| matches!(transfer, Transfer::From(_)));
        let Some(Transfer::From(slot)) = from else { return };
        // There is none after a panic in the old handler's `on_close`, which ends the connection.
        let Some(session) = slot.lock().expect("nothing panics under the lock").take() else {
            return;
        };
        *self = Self { notified: Notified::Nothing, ..session };
        if Arc::strong_count(&slot) == 1 {
            self.extra().transfer = None;
            self.release_extra_if_empty();
        }
    }
}
