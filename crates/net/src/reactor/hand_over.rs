//! Gives a connection to another handler, on this loop or on another.

use std::io;

use handbell_core::driver::{self, Key};
use handbell_core::{Context, LoopHandle};

use super::entry::{Detached, Entry, Handlers, MakeHandler, NextHandler};
use super::table::{ConnRef, Reactor, entry, mark_dirty};
use super::{attach, call, notices};
use crate::conn::Pause;
use crate::remote::Ticket;
use crate::{CloseKind, CloseReason};

/// How many handlers that hand over from `on_open` are gone through at once.
const LONGEST_CHAIN: usize = 8;

impl ConnRef<'_> {
    pub fn move_to(&mut self, target: &LoopHandle, make: MakeHandler) -> io::Result<()> {
        let entry = self.entry();
        let refusal = if !entry.state.is_open() {
            "it is not open"
        } else if entry.owner().is_some() {
            "it belongs to a TcpClient"
        } else if entry.handlers().is_some_and(Handlers::is_moving) {
            "it is moving already"
        } else if driver::has_quit(target) {
            return Err(target_has_quit());
        } else {
            let make = match driver::LoopChoice::take(target) {
                None => make,
                Some(choice) => Box::new(move |cx: &mut Context| {
                    let handler = make(cx);
                    Reactor::of(cx).arrival = Some(choice);
                    handler
                }),
            };
            self.hand_over(NextHandler::Elsewhere(target.clone(), make));
            return Ok(());
        };
        let message = format!("cannot move the connection: {refusal}");
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }

    /// Has `next` take over at the flush.
    pub fn hand_over(&mut self, next: NextHandler) {
        self.withhold_input();
        Reactor::of(self.cx).hand_overs.push(self.key);
        let entry = self.entry_mut();
        entry.handlers_mut().push(next);
        entry.state.pause(Pause::HAND_OVER);
    }
}

/// Carries out a hand-over to a handler on this loop now, if it is ready.
pub(crate) fn finish_hand_over(cx: &mut Context, key: Key) {
    let is_ready = |entry: &mut Entry| {
        let next = entry.handlers().and_then(Handlers::first);
        matches!(next, Some(NextHandler::Here(_))) && entry.state.is_ready_for_hand_over()
    };
    for _ in 0..LONGEST_CHAIN {
        if !mark_dirty(cx, key).is_some_and(is_ready) {
            break;
        }
        run(cx, key);
    }
}

/// Opens this turn's next handlers before anything is written. A peer that sees the reply to its login or
/// upgrade can then count on what `on_open` has done, such as a subscription.
pub(super) fn finish_before_write(cx: &mut Context) {
    let mut keys = std::mem::take(&mut Reactor::of(cx).hand_overs);
    keys.sort_unstable();
    keys.dedup();
    keys.into_iter().for_each(|key| finish_hand_over(cx, key));
}

fn target_has_quit() -> io::Error {
    driver::explain("cannot move the connection", driver::LOOP_CLOSED.into())
}

/// Carries out the commands that were left for the next loop of a connection which has begun to
/// close, and so stays here. Their posts have run already.
pub(super) fn call_off_move(cx: &mut Context, key: Key) {
    if entry(cx, key).handlers().is_some_and(Handlers::is_moving) {
        notices::deliver_mail(cx, key, Ticket::ALL);
    }
}

/// Lets the next handler take over.
pub(super) fn run(cx: &mut Context, key: Key) {
    notices::deliver_last(cx, key);
    // Those callbacks may have closed the connection, or started TLS.
    if !entry(cx, key).state.is_ready_for_hand_over() {
        return;
    }
    let next = entry(cx, key).handlers().and_then(Handlers::first);
    if matches!(next, Some(NextHandler::Elsewhere(target, _)) if driver::has_quit(target)) {
        let reason = CloseReason::because(CloseKind::Shutdown, target_has_quit());
        return ConnRef { cx, key }.state_to_end().close(reason);
    }
    match entry(cx, key).take_next_handler().expect("it is paused for one") {
        NextHandler::Here(handler) => {
            release_handler(cx, key, CloseKind::HandedOver);
            entry(cx, key).put_handler(handler);
            notices::run_on_open(cx, key);
        }
        NextHandler::Elsewhere(target, make) => return depart(cx, key, &target, make),
        NextHandler::Relay => {
            (Reactor::of(cx).relay_hooks().start)(cx, key);
            resume_unless_more_follow(&mut ConnRef { cx, key });
        }
    }
    // An upgraded connection should idle as cheaply as one that began with the new handler.
    ConnRef { cx, key }.disarm();
    let entry = entry(cx, key);
    entry.state.release_deadlines();
    entry.shrink();
}

/// Runs the present handler's `on_close`, and clears what was its own.
fn release_handler(cx: &mut Context, key: Key, kind: CloseKind) {
    let released = entry(cx, key);
    released.handlers_mut().begin_release(kind);
    if let Some(handler) = released.take_handler() {
        call::run_on_close(cx, key, handler, &CloseReason::new(kind));
    }
    let mut conn = ConnRef { cx, key };
    let entry = conn.entry_mut();
    entry.handlers_mut().end_release();
    entry.state.change_handler();
    // A protocol that frames messages goes on under the next handler, as a WebSocket does.
    let mut format = entry.format();
    if format.refuses_messages() {
        format.is_reserved = false;
        conn.set_format(format);
    }
    resume_unless_more_follow(&mut conn);
}

fn resume_unless_more_follow(conn: &mut ConnRef) {
    let entry = conn.entry_mut();
    if entry.handlers().and_then(Handlers::first).is_none() {
        entry.state.resume(Pause::HAND_OVER);
    }
}

fn depart(cx: &mut Context, key: Key, target: &LoopHandle, make: MakeHandler) {
    release_handler(cx, key, CloseKind::Moved);
    // Handlers that were to follow on this loop cannot have the connection.
    while let Some(NextHandler::Here(handler)) = entry(cx, key).take_next_handler() {
        entry(cx, key).put_handler(handler);
        release_handler(cx, key, CloseKind::Moved);
    }
    let mut detached = attach::detach(cx, key, target);
    if let Some(membership) = &mut detached.conn.membership {
        membership.move_to(target);
    }

    let mut transit = InTransit(Some(detached));
    let arrive = move |cx: &mut Context| {
        let detached = transit.0.take().expect("it arrives once");
        match driver::contain(cx, "a handler factory", make) {
            Some(handler) => _ = attach::attach(cx, detached, Some(handler), None),
            None => detached.abort(&CloseReason::new(CloseKind::Panicked)),
        }
    };
    // If the target has quit in this very moment, the closure is dropped, and with it users' values.
    driver::contain(cx, "a handler", |_| target.queue_in_loop(arrive));
}

/// Resets a connection that never arrives.
struct InTransit(Option<Detached>);

impl Drop for InTransit {
    fn drop(&mut self) {
        if let Some(detached) = self.0.take() {
            let reason = CloseReason::because(CloseKind::Shutdown, target_has_quit());
            log::warn!("{}: {reason}", detached.peer());
            detached.abort(&reason);
        }
    }
}
