//! Carries out what other threads have put in a connection's mailbox.

use handbell_core::driver::Key;
use handbell_core::{Context, LoopHandle};

use super::api::Source;
use super::{TcpConnection, call, hand_over, mark_dirty, memory};
use crate::conn::{Phase, Sender};
use crate::remote::{Command, Route, Ticket};
use crate::{CloseKind, CloseReason};

/// The way to a connection that is on `home` under `key`, or on its way there.
pub(super) fn route(home: LoopHandle, key: Option<Key>) -> Route {
    Route { home, key, deliver }
}

/// Carries out the commands up to `last`.
pub(super) fn deliver(cx: &mut Context, key: Key, last: Ticket) {
    // The commands for a connection that is about to move wait for its new loop.
    while let Some(entry) = mark_dirty(cx, key).filter(|entry| !hand_over::is_leaving(entry)) {
        match entry.mailbox().map(|mailbox| mailbox.next(last)) {
            Some(Ok(Some(command))) => run_in_turn(&mut TcpConnection { cx, key }, command),
            Some(Err(_)) => memory::answer_demand(cx, key),
            Some(Ok(None)) | None => return,
        }
    }
}

/// Carries out the commands that are waiting, since the output is about to end. If one of them is
/// what ends it, those behind it come too late.
pub(super) fn run_before_end(conn: &mut TcpConnection) {
    let mailbox = conn.entry_mut().mailbox().filter(|mailbox| !mailbox.is_running_command);
    let Some(last) = mailbox.map(|mailbox| mailbox.latest()) else { return };
    loop {
        match memory::mailbox(conn.cx, conn.key).next(last) {
            // A callback may be running.
            Ok(Some(Command::Notify(value))) => conn.notify(value),
            Ok(Some(command)) => run_in_turn(conn, command),
            Err(_) => memory::answer_demand(conn.cx, conn.key),
            Ok(None) => return,
        }
    }
}

fn run_in_turn(conn: &mut TcpConnection, command: Command) {
    memory::mailbox(conn.cx, conn.key).is_running_command = true;
    run(conn, command);
    memory::mailbox(conn.cx, conn.key).is_running_command = false;
}

fn run(conn: &mut TcpConnection, command: Command) {
    match command {
        Command::Send(sender, _) | Command::SendCopy(sender, _)
            if !conn.state().accepts(sender) =>
        {
            memory::mailbox(conn.cx, conn.key).refuse(sender);
        }
        Command::Send(_, payload) if payload.unsent().is_empty() => {}
        // The mailbox has charged the budget for it already.
        Command::Send(sender, payload) => {
            conn.queue(Source::Posted(sender), 0, |output, _| output.push_payload(payload));
        }
        Command::SendCopy(_, bytes) if bytes.is_empty() => {}
        Command::SendCopy(sender, bytes) => {
            conn.queue(Source::Posted(sender), 0, |output, _| output.push_copy(&bytes))
        }
        // After a close, that send would have been dropped anyway.
        Command::OverCap(sender) if !conn.state().accepts(sender) => {}
        Command::OverCap(_) => conn.state_mut().fail(CloseReason::new(CloseKind::OutputLimit)),
        Command::Shutdown => conn.shutdown(),
        Command::Close => conn.close(),
        Command::Abort => conn.abort(),
        Command::Notify(value) if conn.state().phase() < Phase::Open => conn.notify(value),
        Command::Notify(value) => call::run_on_notify(conn.cx, conn.key, value),
        Command::ReleaseHold => release_hold(conn),
    }
}

fn release_hold(conn: &mut TcpConnection) {
    let is_last = conn.state().holds() == 1;
    if let Some(bytes) = memory::mailbox(conn.cx, conn.key).last_bytes.take_if(|_| is_last) {
        conn.queue(Source::Posted(Sender::Hold), bytes.len(), |output, _| output.push_copy(&bytes));
    }
    conn.state_mut().release_hold();
}
