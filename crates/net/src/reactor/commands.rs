//! Carries out what other threads have put in a connection's mailbox, and ends the output behind that.

use std::any::Any;

use super::callbacks::Before;
use super::memory;
use super::send::Source;
use super::table::{ConnRef, Reactor};
use crate::conn::{Connection, Sender};
use crate::remote::{Command, Ticket};
use crate::{CloseKind, CloseReason};

impl ConnRef<'_> {
    /// The state machine, to end the output in order. What its handles have sent, and what was
    /// published to it, is queued first.
    pub fn state_to_end(&mut self) -> &mut Connection {
        let entry = self.entry();
        if entry.has_ties() && entry.state.accepts(Sender::Ordinary) {
            self.run_commands_before_end();
            self.catch_up(Before::End);
        }
        self.state_mut()
    }

    /// Closes the connection for someone other than its handler. If the handler's protocol has
    /// reserved the output, it is asked to close in its own way.
    pub fn request_close(&mut self) {
        if self.state().is_output_reserved() {
            self.state_mut().request_close();
        } else {
            self.state_to_end().close_normally();
        }
    }

    /// Sends `bytes` behind all that the present holds send, and drops every other send from now on.
    pub fn send_last(&mut self, bytes: &[u8]) {
        if !self.state_to_end().accepts(Sender::Ordinary) {
            return;
        }
        if self.state().holds() > 0 && !bytes.is_empty() {
            memory::mailbox(self.cx, self.key).last_bytes = Some(bytes.into());
        } else {
            self.send(bytes);
        }
        self.state_mut().end_sends();
    }

    /// If one of the commands is what ends the output, those behind it come too late.
    fn run_commands_before_end(&mut self) {
        let mailbox = self.entry_mut().mailbox().filter(|mailbox| !mailbox.is_running_command);
        let Some(last) = mailbox.map(|mailbox| mailbox.latest()) else { return };
        // A callback may be running, so each value waits for the post that came with it.
        while let Some(value) = self.run_commands(last) {
            Reactor::of(self.cx).notices.push(self.key, value);
        }
    }

    /// Carries out the commands up to `last`. It stops at a value for `on_notify`, and returns that.
    pub(super) fn run_commands(&mut self, last: Ticket) -> Option<Box<dyn Any>> {
        loop {
            match self.entry_mut().mailbox()?.next(last) {
                Ok(command) => {
                    let command = command?;
                    memory::mailbox(self.cx, self.key).is_running_command = true;
                    let value = self.run(command);
                    memory::mailbox(self.cx, self.key).is_running_command = false;
                    if value.is_some() {
                        return value;
                    }
                }
                Err(_) => memory::answer_demand(self.cx, self.key),
            }
        }
    }

    fn run(&mut self, command: Command) -> Option<Box<dyn Any>> {
        match command {
            Command::Send(sender, _) | Command::SendCopy(sender, _)
                if !self.state().accepts(sender) =>
            {
                memory::mailbox(self.cx, self.key).refuse(sender);
            }
            Command::Send(_, payload) if payload.unsent().is_empty() => {}
            // The mailbox has charged the budget for it already.
            Command::Send(sender, payload) => {
                self.queue(Source::Posted(sender), 0, |output, _| output.push_payload(payload));
            }
            Command::SendCopy(_, bytes) if bytes.is_empty() => {}
            Command::SendCopy(sender, bytes) => {
                self.queue(Source::Posted(sender), 0, |output, _| output.push_copy(&bytes));
            }
            // After a close, that send would have been dropped anyway.
            Command::OverCap(sender) if !self.state().accepts(sender) => {}
            Command::OverCap(_) => self.state_mut().fail(CloseReason::new(CloseKind::OutputLimit)),
            Command::Shutdown => self.state_to_end().end_output(),
            Command::Close => self.state_to_end().close_normally(),
            Command::RequestClose => self.request_close(),
            Command::Abort => self.state_mut().fail(CloseReason::new(CloseKind::Aborted)),
            Command::Notify(value) => return Some(value),
            Command::WhenDrained(resume) => memory::mailbox(self.cx, self.key).await_drain(resume),
            Command::ReleaseHold => self.release_hold(),
        }
        None
    }

    fn release_hold(&mut self) {
        let is_last = self.state().holds() == 1;
        if let Some(bytes) = memory::mailbox(self.cx, self.key).last_bytes.take_if(|_| is_last) {
            self.send_copy(Source::Posted(Sender::Hold), &bytes);
        }
        self.state_mut().release_hold();
    }
}
