//! What handbell's other crates need from a loop, beyond what users get. None of this is stable, and nothing
//! else in this crate imports it.
//!
//! These are functions rather than methods, so that they do not show on the types that `handbell`
//! re-exports.

use std::any::Any;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Instant;

pub use crate::error::{copy_error, explain};
pub use crate::event_loop::is_running_a_loop;
pub use crate::handle::LoopId;
pub use crate::health::{Counter, Health, LogLimit, SlowTurn, TURN_BUCKETS};
pub use crate::io::{Driver, Io, Key, SocketId, Sockets};
pub use crate::kept::{Kept, LoopChoice, Place};
pub use crate::queue::PostMeter;
pub use crate::readiness::Ready;
pub use crate::spare::SpareDescriptors;
pub use crate::sys::*;
pub use crate::task::{DropGuard, RequestScope};
use crate::{Backend, ChannelId, Context, LoopBuilder, LoopClosed, LoopHandle, LoopState};

/// The loop's driver, which is made if need be, and its means of I/O.
#[inline]
pub fn get_mut<D: Driver>(cx: &mut Context) -> (&mut D, &mut Io) {
    (cx.driver.get_or_install(&cx.handle), &mut cx.io)
}

/// The loop's driver, if it has been made, and its means of I/O.
#[inline]
pub fn get<D: Driver>(cx: &Context) -> Option<(&D, &Io)> {
    Some((cx.driver.get()?, &cx.io))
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

/// How many callbacks of one kind may run in a turn.
#[inline]
pub fn turn_budget(cx: &Context) -> usize {
    cx.settings.turn_budget
}

/// A context to swap with `cx`, so that `cx` can be lent by value. It only fills that place, and cannot run as
/// a loop.
pub fn placeholder(cx: &Context) -> Context {
    cx.placeholder()
}

/// Runs users' code, named by `what`. A panic is logged and counted, and gives `None`.
#[inline]
pub fn contain<R>(cx: &mut Context, what: &str, work: impl FnOnce(&mut Context) -> R) -> Option<R> {
    cx.contain(what, work)
}

/// As [`contain`], and also returns whether this was the turn's longest callback so far. If it was, the
/// caller must [`blame`] it.
#[inline(always)]
pub fn contain_and_time<R>(
    cx: &mut Context,
    what: &str,
    work: impl FnOnce(&mut Context) -> R,
) -> (Option<R>, bool) {
    (cx.contain_untimed(what, work), cx.stopwatch.lap())
}

/// Times the present turn from now, since the loop has waited on purpose and no callback is to blame.
pub fn excuse_delay(cx: &mut Context) {
    cx.timers.update_now();
    cx.handle.shared.health.turn_began.set(cx.stopwatch.start_turn());
}

/// Names the callback that has just run, for the warning about a slow turn.
pub fn blame(cx: &mut Context, culprit: std::fmt::Arguments) {
    cx.stopwatch.blame(culprit);
}

/// As [`LoopBuilder::spawn`], with a thread that is named for its loop's number.
pub fn spawn_numbered<T: Send + 'static>(
    settings: LoopBuilder,
    setup: impl FnOnce(&mut Context) -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<(crate::EventLoopThread, T)> {
    let id = LoopId::next();
    settings.spawn_as(id, &format!("loop-{id}"), setup)
}

/// As [`Context::defer`], but no [`PostMeter`] counts it. So a task that captures nothing takes no
/// allocation.
pub fn defer_uncounted(cx: &mut Context, task: impl FnOnce(&mut Context) + 'static) {
    cx.defer_uncounted(task);
}

/// Has the loop hold a guard from `make` whenever it is running, in place of any earlier one.
pub fn hold_while_running(cx: &mut Context, make: impl Fn() -> Box<dyn Any> + 'static) {
    cx.run_guard.set(Box::new(make));
}

/// Quits the loop, and makes its `run` return `error`.
pub fn fail(cx: &mut Context, error: std::io::Error) {
    cx.fail(error);
}

/// Whether the channel is still on the loop, with read interest.
pub fn is_reading(cx: &Context, channel: ChannelId) -> bool {
    cx.channels.is_reading(channel)
}

/// Runs a channel's callback now, whatever its interest. It must not be running already.
pub fn run_channel(cx: &mut Context, channel: ChannelId) {
    cx.run_channel(channel);
}

/// Fails if the loop's back end could not watch `socket`.
pub fn check_watchable(cx: &Context, socket: &impl AsRawFd) -> std::io::Result<()> {
    if cx.backend() == Backend::Select { check_selectable(socket.as_raw_fd()) } else { Ok(()) }
}

/// From inside a functor, runs the other functors and the deferred tasks that are waiting, and then
/// flushes. Returns whether there was anything to do.
pub fn run_posts(cx: &mut Context) -> bool {
    let any_ran = cx.run_functors() | cx.tasks.has_deferred();
    cx.run_deferred();
    let flushed = cx.driver.has_work();
    cx.flush_driver();
    any_ran || flushed
}

/// The error that the loop's `run` is going to return, if any.
pub fn failure(cx: &Context) -> Option<std::io::Error> {
    cx.failure().map(copy_error)
}

/// Whether the loop has been told to quit.
pub fn has_quit(handle: &LoopHandle) -> bool {
    handle.has_quit()
}

/// The error that a post to a loop gives once that has quit.
pub const LOOP_CLOSED: LoopClosed = LoopClosed::QUIT;

/// Whether a job that the loop gave to a worker has yet to come back.
pub fn has_jobs(cx: &Context) -> bool {
    cx.has_jobs()
}

/// Counts a task from a [`RequestScope`] as work of the loop's, until the guard is dropped.
pub fn start_request_task(cx: &mut Context) -> DropGuard {
    cx.start_request_task()
}

/// Whether the loop has a job with a worker, or a request's task that has not ended.
pub fn has_work(cx: &Context) -> bool {
    cx.has_work()
}

/// Runs `task` once the loop has no such [work](has_work).
pub fn after_work(cx: &mut Context, task: impl FnOnce(&mut Context) + 'static) {
    cx.after_work(task);
}

/// Whether `state` knows its loops.
#[inline]
pub fn is_bound<S: 'static>(state: &LoopState<S>) -> bool {
    state.is_bound()
}

/// Gives `state` its loops, unless it has some already. Returns whether it now has exactly these.
pub fn bind<S: 'static>(state: &LoopState<S>, loops: &[LoopHandle]) -> bool {
    state.bind(loops)
}

/// Stops the loop's clock at `time`. From now on, only this function moves it.
pub fn freeze_clock(cx: &mut Context, time: Instant) {
    cx.timers.freeze(time);
}

/// When the first timer is due.
pub fn next_timer(cx: &Context) -> Option<Instant> {
    cx.timers.next_due()
}

/// The part that `state` has in restarts.
pub fn kept<S: 'static>(state: &LoopState<S>) -> &Kept {
    state.kept()
}

/// Has [`LoopState::loop_for`] give `home` for `name` from now on.
pub fn pin<S: 'static>(state: &LoopState<S>, name: &str, home: &LoopHandle) {
    state.pin(name, home);
}
