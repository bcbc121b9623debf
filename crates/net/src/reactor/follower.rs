//! `Follower`: state of a higher layer that stays with a connection, whatever its handler or loop.

use std::any::Any;

use handbell_core::Context;
use handbell_core::driver::Key;

use super::{Detached, TcpConnection, call, entry};

/// It is dropped with its connection.
pub(crate) trait Follower: Any + Send {
    /// The connection is leaving its loop.
    fn depart(&mut self);
    /// The connection has been put on a loop, and its handler has yet to run there.
    fn arrive(&mut self, conn: &mut TcpConnection);
    /// Queues the output that is on its way to the connection, and must come before something.
    fn catch_up(&mut self, conn: &mut TcpConnection, before: Before);
}

/// What must not overtake a follower's output.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Before {
    /// A direct send, which may be the middle of a message that takes several.
    Send,
    /// The end of the output, or of a subscription.
    End,
}

pub(super) fn arrive(cx: &mut Context, key: Key, mut follower: Box<dyn Follower>) {
    follower.arrive(&mut TcpConnection { cx, key });
    entry(cx, key).extra().follower = Some(follower);
}

impl TcpConnection<'_> {
    /// See [`Follower::catch_up`].
    #[inline(never)]
    pub(crate) fn catch_up(&mut self, before: Before) {
        let extra = entry(self.cx, self.key).extra.as_mut();
        if let Some(mut follower) = extra.and_then(|extra| extra.follower.take()) {
            follower.catch_up(self, before);
            entry(self.cx, self.key).extra().follower = Some(follower);
        }
    }

    pub(crate) fn follower<F: Follower>(&self) -> Option<&F> {
        let follower: &dyn Any = self.entry().extra.as_ref()?.follower.as_deref()?;
        follower.downcast_ref()
    }

    /// The connection's follower, which is made if need be.
    pub(crate) fn follower_mut<F: Follower + Default>(&mut self) -> &mut F {
        let slot = &mut entry(self.cx, self.key).extra().follower;
        let follower: &mut dyn Any = &mut **slot.get_or_insert_with(|| Box::new(F::default()));
        follower.downcast_mut().expect("a connection has one follower")
    }

    /// Runs `on_notify` at once. No handler may be running.
    pub(crate) fn notify_now(self, value: impl Any) {
        call::run_on_notify(self.cx, self.key, Box::new(value));
    }
}

impl Detached {
    #[cfg_attr(not(feature = "restart"), expect(dead_code))]
    pub fn set_follower(&mut self, follower: impl Follower) {
        self.follower = Some(Box::new(follower));
    }
}
