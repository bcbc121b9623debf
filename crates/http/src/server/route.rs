//! The two kinds of route: one that is lent its loop's state, and one that is not.

use std::fmt;

use handbell_net::{Input, Needs, TcpConnection};

use super::session::{Route as PlainRoute, Session};
use super::{Reply, Request};

/// A function that answers requests. Users cannot name this trait, so it can change.
#[diagnostic::on_unimplemented(
    message = "this `Http` is not a `Handler<{S}>`",
    note = "if it comes from `Http::stateful`, give it its state: `http.with_state(&state)`, where `state` is a `LoopState`"
)]
#[expect(private_interfaces, reason = "users cannot name this trait")]
pub trait Route<S> {
    /// Gives `serve` the route, with `state` bound to it.
    fn lend(&mut self, state: &mut S, serve: impl FnOnce(PlainRoute));

    fn prepare(_needs: &mut Needs) {}

    fn open(&mut self, _conn: &mut TcpConnection) {}

    /// Gives the connection to another protocol, if `input` begins one. Returns whether it has.
    #[inline]
    fn switch_protocol(
        &mut self,
        _conn: &mut TcpConnection,
        _input: &Input,
        _session: &mut Session,
    ) -> bool {
        false
    }
}

/// What a route may return. Users cannot name this trait, which is here for its message.
#[diagnostic::on_unimplemented(
    message = "a route must answer through its `Reply` and return nothing, but this one returns `{Self}`",
    label = "a route cannot be an `async fn`, or return its answer",
    note = "to await something, call `reply.spawn(future, |output, reply| ..)` in a plain `fn`"
)]
pub trait Nothing {}

impl Nothing for () {}

/// Names the type `!`, which a closure that only panics returns.
pub trait Returns {
    type Output;
}

impl<R> Returns for fn() -> R {
    type Output = R;
}

impl Nothing for <fn() -> ! as Returns>::Output {}

impl<F: FnMut(&Request, Reply) -> R, R> Route<()> for F {
    #[inline]
    fn lend(&mut self, _: &mut (), serve: impl FnOnce(PlainRoute)) {
        serve(&mut |request, reply| _ = self(request, reply));
    }
}

/// A route that also gets its loop's state, made by [`Http::stateful`](crate::Http::stateful).
///
/// The state stays borrowed during every callback of the connection. So the closure that finishes a
/// later reply must not borrow it again: move the values that it needs into it. A task runs between
/// callbacks, and can borrow the state.
///
/// ```
/// use handbell::TcpServer;
/// use handbell::http::{Http, Reply, Request};
///
/// fn count(_: &Request, reply: Reply, visits: &mut u64) {
///     *visits += 1;
///     reply.text(visits.to_string());
/// }
///
/// let mut event_loop = handbell::EventLoop::new()?;
/// TcpServer::builder()
///     .listen_with_state("127.0.0.1:0", |_, _| 0, |_, _| Http::stateful(count))
///     .start(event_loop.context())?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Stateful<F>(pub(super) F);

impl<F: FnMut(&Request, Reply, &mut S) -> R, R, S> Route<S> for Stateful<F> {
    #[inline]
    fn lend(&mut self, state: &mut S, serve: impl FnOnce(PlainRoute)) {
        serve(&mut |request, reply| _ = self.0(request, reply, state));
    }
}

impl<F> fmt::Debug for Stateful<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stateful").finish_non_exhaustive()
    }
}
