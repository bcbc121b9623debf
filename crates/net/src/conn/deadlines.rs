//! A connection's deadlines and keyed timers, all on one loop timer.
//!
//! That timer is set again only when a deadline comes *sooner* than it. When it fires early, it
//! finds nothing due and sets itself for the rest, so activity costs no timer operation.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use handbell_core::driver::{self, Key};
use handbell_core::{Context, TimerId};

use super::call::call;
use super::state::{Conn, Exit, Outbound, Phase};
use super::table::Table;
use super::{Seat, TcpConnection, dial};
use crate::{CloseKind, CloseReason};

/// A stall is looked for this many times within its timeout.
const PROBES: u32 = 4;
/// However short the linger, the kernel is not asked more often than this whether it has drained.
const LINGER_PROBE: Duration = Duration::from_millis(10);
/// A server that is shutting down lingers no longer than this.
const SHUTDOWN_LINGER: Duration = Duration::from_secs(1);

/// Names one of a connection's timers. Choose the numbers yourself.
///
/// ```
/// use std::time::Duration;
/// use handbell::{TcpConnection, TimerKey};
///
/// const HEARTBEAT: TimerKey = TimerKey(0);
///
/// fn schedule(conn: &mut TcpConnection) {
///     conn.set_timer(HEARTBEAT, Duration::from_secs(30));
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TimerKey(pub u32);

#[derive(Default)]
pub(super) struct Deadlines {
    armed: Option<(Instant, TimerId)>,
    keyed: Vec<(Instant, TimerKey)>,
    draining: Option<Draining>,
    /// What the kernel held when the idle deadline last passed.
    unsent_when_idle: usize,
}

/// Kept while output waits, or a closed connection lingers or waits for a hold.
#[derive(Clone, Copy)]
struct Draining {
    progress: Instant,
    probed: Instant,
    /// What the kernel held at the last probe. It reports room only when a third of its buffer is
    /// free, so a slow reader makes progress long before the next write.
    unsent: Option<usize>,
}

impl Deadlines {
    pub fn cancel_keyed(&mut self) {
        self.keyed.clear();
    }
}

impl TcpConnection<'_> {
    /// Calls [`on_timer`](crate::Handler::on_timer) with `key` once, `delay` from now, in place of
    /// any timer with that key. Putting a timer off is cheap enough to do for every message.
    pub fn set_timer(&mut self, key: TimerKey, delay: Duration) {
        self.cancel_timer(key);
        let due = driver::clock(self.cx).checked_add(delay);
        self.entry().extra().deadlines.keyed.extend(due.map(|due| (due, key)));
    }

    /// Makes sure that the timer with this key does not fire.
    pub fn cancel_timer(&mut self, key: TimerKey) {
        if let Some(extra) = &mut self.entry().extra {
            extra.deadlines.keyed.retain(|&(_, other)| other != key);
        }
    }
}

impl Conn {
    #[inline]
    pub(super) fn note_progress(&mut self, now: Instant) {
        self.last_active = now;
        if let Some(extra) = &mut self.extra {
            extra.deadlines.draining = None;
        }
    }

    fn lingers(&self) -> bool {
        self.phase == Phase::Closing && self.outbound == Outbound::Ended
    }

    fn awaits_hold(&self) -> bool {
        self.phase == Phase::Closing && self.outbound == Outbound::Held && self.backlog == 0
    }

    fn unsent(&self) -> usize {
        self.socket.as_ref().and_then(|s| driver::unsent_bytes(s.as_fd()).ok()).unwrap_or(0)
    }

    fn linger_timeout(&self) -> Duration {
        let hurried = self.seat.as_ref().is_some_and(Seat::is_shutting_down);
        self.limits.linger_timeout.min(if hurried { SHUTDOWN_LINGER } else { Duration::MAX })
    }

    fn idle_deadline(&self) -> Option<Instant> {
        let timeout = self.limits.idle_timeout.filter(|_| self.phase == Phase::Open)?;
        self.last_active.checked_add(timeout).filter(|_| self.backlog == 0)
    }

    fn next_probe(&self, draining: Draining) -> Option<Instant> {
        let stall = self.limits.write_stall_timeout / PROBES;
        match draining.unsent {
            _ if self.awaits_hold() => draining.progress.checked_add(self.limits.hold_timeout),
            _ if !self.lingers() => draining.probed.checked_add(stall),
            Some(0) => draining.progress.checked_add(self.linger_timeout()),
            _ => draining
                .probed
                .checked_add(stall.min(LINGER_PROBE.max(self.linger_timeout() / PROBES))),
        }
    }

    fn first_deadline(&mut self, now: Instant) -> Option<Instant> {
        if self.phase >= Phase::Open && (self.backlog > 0 || self.lingers() || self.awaits_hold()) {
            let start = Draining { progress: now, probed: now, unsent: None };
            self.extra().deadlines.draining.get_or_insert(start);
        } else if let Some(extra) = &mut self.extra {
            extra.deadlines.draining = None;
        }
        let extra = self.extra.as_deref();
        let keyed = extra.filter(|_| self.phase == Phase::Open).map(|extra| &extra.deadlines.keyed);
        [
            self.idle_deadline(),
            self.secure.as_ref().and_then(|secure| secure.handshake_deadline()),
            extra.and_then(|extra| extra.dial.as_ref()?.deadline),
            extra.and_then(|extra| self.next_probe(extra.deadlines.draining?)),
            keyed.and_then(|keyed| keyed.iter().map(|&(due, _)| due).min()),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Ends the connection if its output has stalled, or a hold or the peer has outstayed its time.
    fn probe(&mut self, now: Instant) {
        let Some(mut draining) = self.extra().deadlines.draining else { return };
        if self.next_probe(draining).is_none_or(|due| due > now) {
            return;
        }
        if self.awaits_hold() {
            return self.fail(CloseReason::new(CloseKind::HoldExpired));
        }
        let unsent = self.unsent();
        if draining.unsent.is_some_and(|before| unsent < before) {
            draining.progress = now;
        }
        (draining.probed, draining.unsent) = (now, Some(unsent));
        self.extra().deadlines.draining = Some(draining);

        let waited = now - draining.progress;
        if self.lingers() && unsent == 0 {
            if waited >= self.linger_timeout() {
                // "We closed, and the peer dawdled" says less than why we closed.
                let kept =
                    self.reason().filter(|reason| reason.kind() != CloseKind::Closed).cloned();
                self.end(Exit::Orderly, kept.unwrap_or(CloseReason::new(CloseKind::LingerExpired)));
            }
        } else if waited >= self.limits.write_stall_timeout {
            self.fail(CloseReason::new(CloseKind::WriteStalled));
        }
    }
}

/// Makes sure that the connection's timer fires no later than its first deadline.
pub(super) fn arm(conn: &mut TcpConnection) {
    let (key, now) = (conn.key, conn.cx.now());
    let entry = conn.entry_untouched();
    let Some(due) = entry.first_deadline(now) else { return };
    if entry.extra().deadlines.armed.is_none_or(|(armed, _)| due < armed) {
        disarm(conn);
        // Strictly later, so that a timeout of zero cannot keep a frozen clock's loop busy.
        let timer = conn.cx.run_at(due.max(now + Duration::from_nanos(1)), move |cx| fire(cx, key));
        conn.entry_untouched().extra().deadlines.armed = Some((due, timer));
    }
}

pub(super) fn disarm(conn: &mut TcpConnection) {
    if let Some((_, timer)) = conn.entry_untouched().extra().deadlines.armed.take() {
        conn.cx.cancel(timer);
    }
}

fn fire(cx: &mut Context, key: Key) {
    let now = cx.now();
    let is_due = |deadline: Option<Instant>| deadline.is_some_and(|due| due <= now);
    let Some(entry) = Table::of(cx).touch(key) else { return };
    entry.extra().deadlines.armed = None;
    entry.probe(now);
    if is_due(entry.secure.as_ref().and_then(|secure| secure.handshake_deadline())) {
        entry.fail(CloseReason::new(CloseKind::HandshakeTimeout));
    }
    if is_due(entry.extra().dial.as_ref().and_then(|dial| dial.deadline)) {
        return dial::time_out(cx, key);
    }

    let conn = &mut TcpConnection { cx, key };
    let mut due = conn.entry().extra().deadlines.keyed.clone();
    due.retain(|&(at, _)| at <= now && conn.is_open());
    due.sort_by_key(|&(at, _)| at);
    for timer in due {
        // An earlier callback may have cancelled it, or handed the connection over.
        let extra = conn.entry().extra();
        let place = extra.deadlines.keyed.iter().position(|&other| other == timer);
        if let Some(place) = place.filter(|_| extra.successors.is_empty()) {
            extra.deadlines.keyed.remove(place);
            call(conn.cx, key, |handler, conn| handler.on_timer(conn, &mut (), timer.1));
        }
    }
    if is_due(conn.view().idle_deadline()) {
        let entry = conn.entry();
        entry.last_active = now;
        // A peer that is still working through the kernel's buffer is not idle.
        let unsent = entry.unsent();
        let before = std::mem::replace(&mut entry.extra().deadlines.unsent_when_idle, unsent);
        if unsent == 0 || unsent == before {
            call(conn.cx, key, |handler, conn| handler.on_idle(conn, &mut ()));
        }
    }
}
