//! What `handbell-net` needs from a loop, beyond what users get. None of this is stable.
//!
//! These are functions rather than methods, so that they do not show on the types that `handbell`
//! re-exports.

mod continuation;
mod io;

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

pub use crate::handle::LoopId;
use crate::health::Health;
pub use crate::health::{Counter, LogLimit};
pub use crate::queue::PostMeter;
pub use crate::readiness::Ready;
pub use crate::slots::{Key, Slots};
pub use crate::sys::{
    ACCEPT_FLAGS, Batch, Pages, SEND_FLAGS, is_in_progress, is_transient, pin_thread, send_file,
    unsent_bytes,
};
use crate::{ChannelId, Context, LoopBuilder, LoopHandle};
pub(crate) use continuation::Continuation;
pub use continuation::{Completer, continue_with};
pub(crate) use io::Source;
pub use io::{Io, explain};

/// The owner of a loop's sockets, which takes their events in batches. A loop has at most one.
pub trait Driver: Any {
    /// Makes the driver, when it is first used.
    fn new(handle: &LoopHandle) -> Self;
    /// Handles the events of one poll.
    fn dispatch(cx: &mut Context, events: &[(Key, Ready)]);
    /// Ends a turn.
    fn flush(cx: &mut Context);
    /// Whether the next `flush` has something to do, so that the loop must not sleep.
    fn has_work(&self) -> bool;
    /// Ends the loop.
    fn close(cx: &mut Context);
}

pub(crate) struct Hooks {
    pub dispatch: fn(&mut Context, &[(Key, Ready)]),
    pub flush: fn(&mut Context),
    pub close: fn(&mut Context),
    has_work: fn(&dyn Any) -> bool,
}

pub(crate) struct Installed {
    state: Box<dyn Any>,
    pub hooks: Hooks,
}

impl Installed {
    #[cold]
    fn new<D: Driver>(handle: &LoopHandle) -> Self {
        let has_work = |state: &dyn Any| state.downcast_ref().is_some_and(D::has_work);
        let hooks = Hooks { dispatch: D::dispatch, flush: D::flush, close: D::close, has_work };
        Self { state: Box::new(D::new(handle)), hooks }
    }

    pub fn has_work(&self) -> bool {
        (self.hooks.has_work)(&*self.state)
    }
}

/// The loop's driver, which is made if need be, and its means of I/O.
#[inline]
pub fn get_mut<D: Driver>(cx: &mut Context) -> (&mut D, &mut Io) {
    let installed = cx.driver.get_or_insert_with(|| Installed::new::<D>(&cx.handle));
    (installed.state.downcast_mut().expect("a loop has one driver"), &mut cx.io)
}

/// The loop's driver, if it has been made.
#[inline]
pub fn get<D: Driver>(cx: &Context) -> Option<&D> {
    cx.driver.as_ref()?.state.downcast_ref()
}

/// The one value that a loop's driver shares with other threads.
pub fn published<T: Default + Send + Sync + 'static>(handle: &LoopHandle) -> Arc<T> {
    let value = handle.shared.published.get_or_init(|| Arc::new(T::default()));
    value.clone().downcast().expect("a loop has one driver")
}

/// The loop's own counters.
pub fn health(handle: &LoopHandle) -> &Health {
    &handle.shared.health
}

/// Which loop this is.
#[inline]
pub fn loop_id(cx: &Context) -> LoopId {
    cx.handle.id()
}

/// The settings that the loop was made with.
pub fn settings(cx: &Context) -> LoopBuilder {
    cx.settings.clone()
}

/// Runs users' code, named by `what`. A panic is logged and counted, and gives `None`.
#[inline]
pub fn contain<R>(cx: &mut Context, what: &str, work: impl FnOnce(&mut Context) -> R) -> Option<R> {
    cx.contain(what, work)
}

/// Quits the loop, and makes its `run` return `error`.
pub fn fail(cx: &mut Context, error: std::io::Error) {
    cx.fail(error);
}

/// Whether the channel is still on the loop, with read interest.
pub fn is_reading(cx: &Context, channel: ChannelId) -> bool {
    cx.channels.is_reading(channel)
}

/// The error that the loop's `run` is going to return, if any.
pub fn failure(cx: &Context) -> Option<&std::io::Error> {
    cx.failure.as_ref()
}

/// Whether the loop has been told to quit.
pub fn has_quit(cx: &Context) -> bool {
    cx.handle.shared.inlet.quit_requested()
}

/// Whether a job that the loop gave to a worker has yet to come back.
pub fn has_jobs_out(cx: &Context) -> bool {
    cx.jobs > 0
}

/// The time now, where [`Context::now`] is the start of the turn.
#[inline]
pub fn clock(cx: &Context) -> Instant {
    cx.clock.read()
}

/// Stops the loop's clock at `time`. From now on, only this function moves it.
pub fn freeze_clock(cx: &mut Context, time: Instant) {
    cx.clock.frozen = Some(time);
    cx.now = time;
}

/// When the first timer is due.
pub fn next_timer(cx: &Context) -> Option<Instant> {
    cx.timers.next_due()
}
