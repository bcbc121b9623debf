//! `Forward`: the handler of one side of a relay. It stands in front of the user's.

use std::any::Any;
use std::time::Duration;
use std::{io, mem};

use super::splice;
use crate::conn::{Pause, Sender};
use crate::reactor::{Handler, Reactor, TcpConnection, call};
use crate::{CloseKind, CloseReason, Input, TimerKey};

/// In a shutdown, a relay that has been quiet for this long is reset.
const SHUTDOWN_IDLE: Duration = Duration::from_secs(1);

pub(super) struct Forward {
    /// `None` once it has had its `on_close`.
    user: Option<Box<dyn Handler>>,
}

impl Forward {
    pub fn new(user: Option<Box<dyn Handler>>) -> Self {
        Self { user }
    }
}

/// The other side, if there still is one, and whether it has started.
#[inline]
fn other_side<'a>(conn: &'a mut TcpConnection) -> Option<(TcpConnection<'a>, bool)> {
    let (key, side) = Reactor::of(conn.cx).relays.other(conn.key)?;
    let is_started = side.is_started;
    Some((TcpConnection { cx: conn.cx, key }, is_started))
}

/// Whether anything is on its way through the relay, although this side has been idle.
fn has_bytes_in_transit(conn: &mut TcpConnection) -> bool {
    let (can_send, unsent) = (conn.state().accepts(Sender::Ordinary), conn.unacknowledged_bytes());
    let (has_input, queued, undelivered) = other_side(conn).map_or((false, 0, 0), |(other, _)| {
        let has_input = other.state().has_input_to_relay(other.kernel_queues());
        (has_input, other.queued_bytes(), other.unacknowledged_bytes())
    });
    let side = &mut Reactor::of(conn.cx).relays.sides[conn.key];
    // The write-stall deadline watches the bytes that are queued. Those in the kernel must keep
    // moving, except in a shutdown, whose own deadline bounds the wait for a slow reader.
    let has_moved = mem::replace(&mut side.undelivered, undelivered) != undelivered;
    let awaits_reader = conn.state().is_shutting_down() && unsent + undelivered > 0;
    (has_input && can_send) || queued > 0 || has_moved || awaits_reader
}

impl Handler for Forward {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        // What arrived ahead of a reset cannot wait, since a pause would lose it.
        let (can_wait, len) = (!conn.state().is_broken(), input.len());
        let must_pause = match other_side(conn) {
            Some((mut other, is_started))
                if (is_started || !can_wait) && other.state().accepts(Sender::Ordinary) =>
            {
                other.send(input.take_all());
                can_wait && other.is_output_full()
            }
            // The input stays here, where a relay to another connection would find it.
            _ => true,
        };
        if must_pause {
            conn.state_mut().pause(Pause::PROTOCOL);
        } else if len >= splice::LARGE {
            splice::begin_if_possible(conn.cx, conn.key);
        }
        Ok(())
    }

    #[inline]
    fn on_write_complete(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        if let Some((mut other, true)) = other_side(conn)
            && other.state().is_paused(Pause::PROTOCOL)
        {
            other.state_mut().resume(Pause::PROTOCOL);
        }
        Ok(())
    }

    /// If the other side has yet to start, this comes again when it has.
    fn on_eof(&mut self, conn: &mut TcpConnection, _: &mut (), left: &mut Input) -> io::Result<()> {
        if let Some((mut other, true)) = other_side(conn).filter(|_| left.is_empty()) {
            other.shutdown();
            Reactor::of(conn.cx).relays.sides[conn.key].has_passed_end = true;
        }
        Ok(())
    }

    fn on_idle(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        if !has_bytes_in_transit(conn) {
            let is_shutdown = conn.state().is_shutting_down();
            let kind = if is_shutdown { CloseKind::Shutdown } else { CloseKind::Idle };
            let error = io::Error::new(io::ErrorKind::TimedOut, "a quiet relay was reset");
            let reason = CloseReason::because(kind, error);
            if let Some((mut other, _)) = other_side(conn) {
                other.state_mut().fail(reason.clone());
            }
            conn.state_mut().fail(reason);
        }
        Ok(())
    }

    /// A relay cannot know where a stream may end, so it never sends a FIN of its own. It lets
    /// transfers finish, and resets those that have gone quiet.
    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        let limits = conn.limits();
        if limits.idle_timeout.is_none_or(|timeout| timeout > SHUTDOWN_IDLE) {
            conn.set_limits(limits.idle_timeout(SHUTDOWN_IDLE));
        }
        Ok(())
    }

    fn on_timer(&mut self, conn: &mut TcpConnection, _: &mut (), key: TimerKey) -> io::Result<()> {
        self.user.as_mut().map_or(Ok(()), |user| user.on_timer(conn, &mut (), key))
    }

    fn on_notify(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        value: Box<dyn Any>,
    ) -> io::Result<()> {
        self.user.as_mut().map_or(Ok(()), |user| user.on_notify(conn, &mut (), value))
    }

    fn on_closing(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        // What arrived ahead of a reset is passed on too.
        conn.state_mut().resume(Pause::PROTOCOL);
        self.user.iter_mut().for_each(|user| user.on_closing(conn, &mut (), reason));
    }

    fn on_close(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        if let Some(user) = self.user.take() {
            // This contains a panic, which must not keep the other side from hearing of the end.
            call::run_on_close(conn.cx, conn.key, user, reason);
        }
        super::end(conn.cx, conn.key, reason);
    }
}
