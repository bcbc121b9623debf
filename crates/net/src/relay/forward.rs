//! `Forward`: the handler of one side of a relay. It stands in front of the user's.

use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use handbell_core::Context;
use handbell_core::driver::Key;

use super::{Relays, is_started, splice};
use crate::conn::{Pause, Sender};
use crate::reactor::{Callbacks, ConnRef, entry, run_on_close};
use crate::{CloseKind, CloseReason, ConnEvent, Input};

/// In a shutdown, a relay that has been quiet for this long is reset.
const SHUTDOWN_IDLE: Duration = Duration::from_secs(1);

pub(super) struct Forward {
    /// The user's handler, or `None` once that has had its `on_close`.
    user: Option<Box<dyn Callbacks>>,
}

impl Forward {
    pub fn new(user: Option<Box<dyn Callbacks>>) -> Self {
        Self { user }
    }
}

/// The other side, if there still is one.
#[inline]
fn other_side(cx: &mut Context, key: Key) -> Option<ConnRef<'_>> {
    Some(ConnRef { key: Relays::of(cx).other(key)?, cx })
}

#[inline]
fn started_other_side(cx: &mut Context, key: Key) -> Option<ConnRef<'_>> {
    other_side(cx, key).filter(|other| is_started(other.entry()))
}

/// Whether anything is on its way through the relay, although this side has been idle.
fn has_bytes_in_transit(conn: &mut ConnRef) -> bool {
    let (can_send, unsent) = (conn.state().accepts(Sender::Ordinary), conn.unacknowledged_bytes());
    let (has_input, queued, undelivered) =
        other_side(conn.cx, conn.key).map_or((false, 0, 0), |other| {
            let has_input = other.state().has_input_to_relay(other.kernel_queues());
            (has_input, other.queued_bytes(), other.unacknowledged_bytes())
        });
    let side = &mut Relays::of(conn.cx).sides[conn.key];
    // The write-stall deadline watches the bytes that are queued. Those in the kernel must keep
    // moving, except in a shutdown, whose own deadline bounds the wait for a slow reader.
    let has_moved = mem::replace(&mut side.undelivered, undelivered) != undelivered;
    let awaits_reader = conn.state().is_shutting_down() && unsent + undelivered > 0;
    (has_input && can_send) || queued > 0 || has_moved || awaits_reader
}

fn reset_if_quiet(conn: &mut ConnRef) {
    if has_bytes_in_transit(conn) {
        return;
    }
    let kind = if conn.state().is_shutting_down() { CloseKind::Shutdown } else { CloseKind::Idle };
    let reason = CloseReason::because(
        kind,
        io::Error::new(io::ErrorKind::TimedOut, "a quiet relay was reset"),
    );
    if let Some(mut other) = other_side(conn.cx, conn.key) {
        other.state_mut().fail(reason.clone());
    }
    conn.state_mut().fail(reason);
}

/// If the other side has yet to start, the end comes again when it has.
fn pass_on_end(cx: &mut Context, key: Key) {
    if let Some(mut other) = started_other_side(cx, key) {
        other.state_to_end().end_output();
        Relays::of(cx).sides[key].has_passed_end = true;
    }
}

/// A relay cannot know where a stream may end, so it never sends a FIN of its own. It lets transfers
/// finish, and resets those that have gone quiet.
fn shut_down(conn: &mut ConnRef) {
    let limits = conn.state().limits().clone();
    if limits.idle_timeout.is_none_or(|timeout| timeout > SHUTDOWN_IDLE) {
        conn.state_mut().set_limits(Arc::new(limits.idle_timeout(SHUTDOWN_IDLE)));
    }
}

impl Callbacks for Forward {
    fn handler_kind(&self) -> &'static str {
        self.user.as_ref().map_or("a relay", |user| user.handler_kind())
    }

    fn on_message(&mut self, cx: &mut Context, key: Key, input: &mut Input) -> io::Result<()> {
        // What arrived ahead of a reset cannot wait, since a pause would lose it.
        let (can_wait, len) = (!entry(cx, key).state.is_broken(), input.len());
        let must_pause = match other_side(cx, key) {
            Some(mut other)
                if (is_started(other.entry()) || !can_wait)
                    && other.state().accepts(Sender::Ordinary) =>
            {
                other.send(input.take_all());
                can_wait && other.state().is_output_full()
            }
            // The input stays here, where a relay to another connection would find it.
            _ => true,
        };
        if must_pause {
            ConnRef { cx, key }.state_mut().pause(Pause::PROTOCOL);
        } else if len >= splice::LARGE {
            splice::begin_if_possible(cx, key);
        }
        Ok(())
    }

    fn on_write_complete(&mut self, cx: &mut Context, key: Key) -> io::Result<()> {
        if let Some(mut other) = started_other_side(cx, key)
            && other.state().is_paused(Pause::PROTOCOL)
        {
            other.state_mut().resume(Pause::PROTOCOL);
        }
        Ok(())
    }

    fn on_event(&mut self, cx: &mut Context, key: Key, event: ConnEvent) -> io::Result<()> {
        let conn = &mut ConnRef { cx, key };
        match event {
            ConnEvent::WriteComplete => return self.on_write_complete(cx, key),
            ConnEvent::Eof(left) if left.is_empty() => pass_on_end(cx, key),
            ConnEvent::Idle => reset_if_quiet(conn),
            ConnEvent::Shutdown => shut_down(conn),
            ConnEvent::CloseRequest => conn.state_to_end().close_normally(),
            ConnEvent::Timer(_) | ConnEvent::Notify(_) | ConnEvent::Closing(_) => {
                if let ConnEvent::Closing(_) = event {
                    // What arrived ahead of a reset is passed on too.
                    conn.state_mut().resume(Pause::PROTOCOL);
                }
                return self.user.as_mut().map_or(Ok(()), |user| user.on_event(cx, key, event));
            }
            ConnEvent::Close(reason) => {
                if let Some(user) = self.user.take() {
                    // This contains a panic, which must not keep the other side from hearing of the end.
                    run_on_close(cx, key, user, reason);
                }
                super::end(cx, key, reason);
            }
            ConnEvent::Open
            | ConnEvent::Eof(_)
            | ConnEvent::HighWater
            | ConnEvent::Deadline
            | ConnEvent::PeerEnd => {}
        }
        Ok(())
    }

    #[cfg(feature = "restart")]
    fn save(&self, cx: &mut Context, key: Key) -> Option<(&'static str, crate::Saved)> {
        self.user.as_ref()?.save(cx, key)
    }
}
