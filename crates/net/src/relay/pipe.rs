//! `SharedPipe`: the one pipe through which all of a loop's relays splice. It is open only while
//! they use it, and gives way when the process runs out of descriptors.
//!
//! A pipe asks for 512 KiB, which counts against the user's `fs.pipe-user-pages-soft`. That is 64 MiB by default, or 128
//! such pipes. If the kernel refuses, or `fs.pipe-max-size` is lower, the pipe keeps its default size of 64 KiB. A pipe
//! that is smaller still is not used.

use std::mem;
use std::time::{Duration, Instant};

use handbell_core::Context;
use handbell_core::driver::{self, Pipe};

use super::Relays;
use crate::reactor::{Group, Reactor};

/// A pipe that has gone unused from one check to the next is closed.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long relays copy after the loop could get no pipe, or has had to give it up.
const REST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct SharedPipe {
    /// `None` while it is closed, and during a run of splices.
    pipe: Option<Pipe>,
    /// The pipe has been used since the last check.
    is_used: bool,
    /// The timer for the next check is set.
    is_watched: bool,
    rests_until: Option<Instant>,
}

impl SharedPipe {
    /// Whether the pipe is open, or it is worth trying to open it.
    pub fn may_open(&self, now: Instant) -> bool {
        self.rests_until.is_none_or(|until| until <= now)
    }
}

fn shared(cx: &mut Context) -> &mut SharedPipe {
    &mut Relays::of(cx).pipe
}

/// Takes the pipe out for a run of splices, and opens it if need be. [`put_back`] must follow.
pub(super) fn take(cx: &mut Context) -> Option<Pipe> {
    let now = cx.now();
    let shared = shared(cx);
    if shared.pipe.is_some() || !shared.may_open(now) {
        return shared.pipe.take();
    }
    let opened = Pipe::new().inspect_err(|error| {
        log::debug!("relays copy for now, since there is no pipe: {error}");
        shared.rests_until = Some(now + REST);
    });
    opened.ok()
}

/// Ends a run. `None` means that the pipe has turned out to be of no use.
pub(super) fn put_back(cx: &mut Context, pipe: Option<Pipe>) {
    if pipe.is_none() {
        release_pipe(cx);
        return;
    }
    let shared = shared(cx);
    (shared.pipe, shared.is_used) = (pipe, true);
    if !mem::replace(&mut shared.is_watched, true) {
        cx.run_after(CHECK_INTERVAL, close_if_unused);
    }
}

fn close_if_unused(cx: &mut Context) {
    let shared = shared(cx);
    if mem::take(&mut shared.is_used) {
        cx.run_after(CHECK_INTERVAL, close_if_unused);
    } else {
        (shared.pipe, shared.is_watched) = (None, false);
    }
}

/// Has the loop's relays copy for a while, so that a socket can have their pipe's descriptors.
/// Returns whether that has freed any.
pub(crate) fn release_pipe(cx: &mut Context) -> bool {
    if driver::get::<Reactor>(cx).is_none() {
        return false;
    }
    let now = cx.now();
    let shared = shared(cx);
    shared.rests_until = Some(now + REST);
    shared.pipe.take().is_some()
}

/// Calls [`release_pipe`] on every loop of a server.
pub(crate) fn release_pipes(group: &Group) {
    for target in group.all_loops() {
        // A loop that has quit has no pipe.
        let _ = target.queue_in_loop(|cx| _ = release_pipe(cx));
    }
}
