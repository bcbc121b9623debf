//! Gives a connection to another handler, on this loop or on another.

use std::io;

use handbell_core::driver::{self, Key};
use handbell_core::{Context, LoopHandle};

use super::timers::{self, Timer};
use super::{
    Detached, Entry, Handler, TcpConnection, attach, call, commands, entry, notices, relay,
};
use crate::conn::Pause;
use crate::remote::Ticket;
use crate::{CloseKind, CloseReason};

type MakeHandler = Box<dyn FnOnce(&mut Context) -> Box<dyn Handler> + Send>;

/// Who takes a connection over.
pub(super) enum Successor {
    Here(Box<dyn Handler>),
    Elsewhere((LoopHandle, MakeHandler)),
    /// A relay, which keeps the present handler behind it.
    Relay,
}

impl TcpConnection<'_> {
    /// Replaces the connection's handler with `successor`. Unread input, queued output and handles
    /// are kept, timers are cancelled, and any pause ends. The present handler gets no more input,
    /// not even the rest of what its running callback was given, and its `on_close` runs. The new
    /// one gets `on_open`. If TLS has just been started, both wait for the handshake.
    pub fn hand_over(&mut self, successor: impl Handler + 'static) {
        self.add_successor(Successor::Here(Box::new(successor)));
    }

    /// Moves the connection to the loop `target`, where `make` creates its next handler. The
    /// present handler's `on_close` gets [`CloseKind::Moved`]. To change the handler without
    /// changing loops, use [`hand_over`](Self::hand_over).
    ///
    /// The socket, any TLS session, unread input, queued output, limits and subscriptions all move,
    /// and the connection stays part of its server. Handles and holds go on working, and what they
    /// send stays in order. Its timers are cancelled, any pause ends, and it gets a new
    /// [`ConnId`](crate::ConnId).
    ///
    /// ```
    /// use handbell::prelude::*;
    /// use handbell::LoopHandle;
    /// # struct Player(String);
    /// # impl Handler for Player {
    /// #     fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> { Ok(()) }
    /// # }
    ///
    /// fn join(conn: &mut TcpConnection, table: &LoopHandle, name: String) -> io::Result<()> {
    ///     conn.move_to(table, move |_| Player(name))
    /// }
    /// ```
    ///
    /// # Errors
    /// If `target` has quit, or the connection is not open, is moving already, or belongs to a
    /// [`TcpClient`](crate::TcpClient). It then stays as it was. If `target` quits after this call,
    /// the connection is closed with [`CloseKind::Shutdown`] and an error.
    pub fn move_to<H: Handler + 'static>(
        &mut self,
        target: &LoopHandle,
        make: impl FnOnce(&mut Context) -> H + Send + 'static,
    ) -> io::Result<()> {
        let entry = self.entry();
        let refusal = if !entry.state.is_open() {
            "it is not open"
        } else if entry.owner().is_some() {
            "it belongs to a TcpClient"
        } else if entry.extra.as_ref().is_some_and(|extra| extra.is_moving) {
            "it is moving already"
        } else if driver::has_quit(target) {
            return Err(target_has_quit());
        } else {
            self.entry_mut().extra().is_moving = true;
            let make: MakeHandler = Box::new(|cx| Box::new(make(cx)));
            self.add_successor(Successor::Elsewhere((target.clone(), make)));
            return Ok(());
        };
        let message = format!("cannot move the connection: {refusal}");
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }

    pub(super) fn add_successor(&mut self, successor: Successor) {
        self.withhold_input();
        let entry = self.entry_mut();
        entry.extra().successors.push_back(successor);
        entry.state.pause(Pause::HAND_OVER);
    }
}

fn target_has_quit() -> io::Error {
    driver::explain("cannot move the connection", driver::LOOP_CLOSED.into())
}

/// Whether the next flush takes the connection off this loop.
pub(super) fn is_leaving(entry: &Entry) -> bool {
    let next = entry.extra.as_ref().and_then(|extra| extra.successors.front());
    matches!(next, Some(Successor::Elsewhere(_)))
        && entry.state.is_open()
        && !entry.state.is_handshaking()
}

/// Carries out the commands that were left for the next loop of a connection which has begun to
/// close, and so stays here. Their posts have run already.
pub(super) fn call_off_move(cx: &mut Context, key: Key) {
    if entry(cx, key).extra.as_ref().is_some_and(|extra| extra.is_moving) {
        commands::deliver(cx, key, Ticket::ALL);
    }
}

/// Carries out a hand-over to a handler on this loop now, rather than at the flush.
#[cfg(feature = "restart")]
pub(super) fn run_if_staying(cx: &mut Context, key: Key) {
    let Entry { state, extra, .. } = entry(cx, key);
    let next = extra.as_ref().and_then(|extra| extra.successors.front());
    if matches!(next, Some(Successor::Here(_))) && state.is_ready_for_hand_over() {
        run(cx, key);
    }
}

/// Lets the next successor take over.
pub(super) fn run(cx: &mut Context, key: Key) {
    notices::deliver_last(cx, key);
    // Those callbacks may have closed the connection, or started TLS.
    if !entry(cx, key).state.is_ready_for_hand_over() {
        return;
    }
    match entry(cx, key).extra().successors.pop_front().expect("it is paused for one") {
        Successor::Here(handler) => {
            release_handler(cx, key, CloseKind::HandedOver);
            entry(cx, key).handler = Some(handler);
            call::run_on_open(cx, key);
            release_unused(cx, key);
        }
        Successor::Elsewhere((target, make)) if driver::has_quit(&target) => {
            let reason = CloseReason::because(CloseKind::Shutdown, target_has_quit());
            TcpConnection { cx, key }.state_to_end().close(reason);
            driver::contain(cx, "a handler", |_| drop(make));
        }
        Successor::Elsewhere((target, make)) => depart(cx, key, &target, make),
        Successor::Relay => {
            relay::start(cx, key);
            resume_unless_more_follow(&mut TcpConnection { cx, key });
            release_unused(cx, key);
        }
    }
}

/// Runs the present handler's `on_close`, and clears what was its own.
fn release_handler(cx: &mut Context, key: Key, kind: CloseKind) {
    let released = entry(cx, key);
    released.extra().is_changing_handler = true;
    if let Some(handler) = released.handler.take() {
        call::run_on_close(cx, key, handler, &CloseReason::new(kind));
    }
    let mut conn = TcpConnection { cx, key };
    let entry = conn.entry_mut();
    entry.extra().is_changing_handler = false;
    entry.extra().protocol_memory = None;
    entry.state.change_handler();
    resume_unless_more_follow(&mut conn);
}

fn resume_unless_more_follow(conn: &mut TcpConnection) {
    let entry = conn.entry_mut();
    if entry.extra().successors.is_empty() {
        entry.state.resume(Pause::HAND_OVER);
    }
}

/// Frees what only the old handler needed, so that an upgraded connection idles as cheaply as one
/// that began with the new handler.
fn release_unused(cx: &mut Context, key: Key) {
    if matches!(entry(cx, key).extra().timer, Timer::Set(..)) {
        timers::disarm(cx, key);
    }
    let entry = entry(cx, key);
    entry.state.release_deadlines();
    entry.extra.take_if(|extra| extra.is_empty());
}

fn depart(cx: &mut Context, key: Key, target: &LoopHandle, make: MakeHandler) {
    release_handler(cx, key, CloseKind::Moved);
    // Handlers that were to follow on this loop cannot have the connection.
    while let Some(Successor::Here(handler)) = entry(cx, key).extra().successors.pop_front() {
        entry(cx, key).handler = Some(handler);
        release_handler(cx, key, CloseKind::Moved);
    }
    let mut detached = attach::detach(cx, key, target);
    detached.membership.iter_mut().for_each(|membership| membership.move_to(target));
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
