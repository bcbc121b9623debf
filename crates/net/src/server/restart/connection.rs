//! Copies a connection for another process, and lets go of it once that process has taken over.

use std::sync::Arc;
use std::{fmt, io};

use handbell_core::Context;
use handbell_core::driver::{self};

use crate::buffer::Output;
use crate::reactor::{Callbacks, ConnRef, Detached, Reactor, attach, entry};
use crate::{Limits, Payload};

/// All of a connection but its socket and its address.
pub(crate) struct Snapshot {
    pub limits: Arc<Limits>,
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    /// What the handler has saved.
    pub handler: Vec<u8>,
}

/// Why a connection cannot move to another process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WhyStay {
    Transport,
    Listener,
    Topics,
    Busy,
    Size,
    File,
    Handler,
}

impl fmt::Display for WhyStay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Transport => "TLS, or a PROXY header that had yet to arrive",
            Self::Listener => "an address that the new process does not serve in plain",
            Self::Topics => "a subscription to topics that Restart::topics was not given",
            Self::Busy => "a close, a hold, a job, a notify or a hand-over that was under way",
            Self::Size => "too many buffered bytes",
            Self::File => "a file that was being sent",
            Self::Handler => "a handler whose save gave None",
        })
    }
}

impl ConnRef<'_> {
    pub(crate) fn is_plain(&self) -> bool {
        self.entry().transport.is_plain()
    }

    /// Fails if the connection must stay in this process. That includes one with more than `most`
    /// bytes in its buffers. This changes nothing.
    pub(crate) fn snapshot(&mut self, most: usize) -> Result<Snapshot, WhyStay> {
        let has_notices = Reactor::of(self.cx).notices.count(self.key) > 0;
        let (key, entry_now) = (self.key, self.entry());
        let has_jobs = entry_now.handlers().is_some_and(|it| it.has_jobs());
        let state = &entry_now.state;
        let queued = state.output().map_or(0, Output::len);
        if !self.is_plain() {
            return Err(WhyStay::Transport);
        } else if !state.can_restart() || has_jobs || has_notices {
            return Err(WhyStay::Busy);
        } else if queued + state.unread_input().len() as u64 > most as u64 {
            return Err(WhyStay::Size);
        }
        let reactor = Reactor::of(self.cx);
        let state = &reactor.table.entries[key].state;
        let slices = state.output().into_iter().flat_map(|output| output.slices(&reactor.arena));
        let output = slices.collect::<Vec<_>>().concat();
        // The slices stop at a file, whose bytes are not ours to copy.
        if output.len() as u64 != queued {
            return Err(WhyStay::File);
        }
        let (limits, input) = (state.shared_limits().clone(), state.unread_input().to_vec());
        let save = |cx: &mut Context| entry(cx, key).handler()?.save();
        let handler = driver::contain(self.cx, "a handler", save).flatten();
        Ok(Snapshot { limits, input, output, handler: handler.ok_or(WhyStay::Handler)? })
    }

    /// Makes its handles fail from now on, and returns what they have sent since the snapshot. If
    /// they have asked for anything else, this gives `None`, and the connection must stay.
    pub(crate) fn suspend_handles(&mut self) -> Option<Vec<u8>> {
        entry(self.cx, self.key).mailbox().map_or(Some(Vec::new()), |mailbox| mailbox.suspend())
    }

    /// Undoes [`suspend_handles`](Self::suspend_handles), because the restart has failed.
    pub(crate) fn resume_handles(&mut self) {
        entry(self.cx, self.key).mailbox().into_iter().for_each(|mailbox| mailbox.resume());
    }
}

impl Detached {
    /// Gives a connection from another process its buffers, and gives `handler` what was saved.
    pub fn restore(
        &mut self,
        cx: &Context,
        handler: &mut dyn Callbacks,
        (input, output, saved): (&[u8], Payload, &[u8]),
    ) -> io::Result<()> {
        // After the commit it would be too late to find that the loop cannot watch the socket.
        self.socket.iter().try_for_each(|socket| driver::check_watchable(cx, socket))?;
        self.conn.state.restore_input(input);
        self.conn.state.restore_output(output);
        handler.restore(saved)
    }

    /// Puts it on this loop, and runs `on_open`. If that hands the connection over, as `Http` does
    /// for an upgraded one, the next handler is opened too. No input is delivered yet.
    pub fn start_restored(self, cx: &mut Context, handler: Box<dyn Callbacks>) {
        if let Some(conn) = attach(cx, self, Some(handler), None).find(cx) {
            conn.finish_hand_over();
        }
    }

    pub fn restore_more_output(&mut self, output: Payload) {
        self.conn.state.restore_output(output);
    }
}
