//! The settings of a loop.

use std::time::Duration;

use crate::Backend;

/// What a loop does after a callback has panicked. Either way the panic is logged and counted.
///
/// ```
/// use handbell::{EventLoop, PanicPolicy};
///
/// let mut event_loop = EventLoop::builder().on_panic(PanicPolicy::Stop).build()?;
/// event_loop.context().defer(|_| panic!("a bug"));
/// assert!(event_loop.run().is_err());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PanicPolicy {
    /// Keep running. The callback's connection is reset, or its timer, channel or hook is removed.
    #[default]
    Contain,
    /// Quit, which stops the servers that use the loop. `run` returns an error.
    Stop,
}

/// The settings of an [`EventLoop`](crate::EventLoop). A thread pool takes those of the loop that
/// starts it.
///
/// ```
/// use handbell::{Backend, EventLoop};
///
/// let event_loop = EventLoop::builder().backend(Backend::Poll).turn_budget(256).build()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build` or `spawn`"]
pub struct LoopBuilder {
    pub(crate) backend: Backend,
    pub(crate) busy_poll: Duration,
    pub(crate) on_panic: PanicPolicy,
    pub(crate) turn_budget: usize,
    pub(crate) slow_turn: Duration,
}

impl LoopBuilder {
    pub(crate) fn new() -> Self {
        Self {
            backend: Backend::Auto,
            busy_poll: Duration::ZERO,
            on_panic: PanicPolicy::Contain,
            turn_budget: 1024,
            slow_turn: Duration::from_millis(250),
        }
    }

    /// Chooses the back end. The default is [`Backend::Auto`].
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Keeps polling for `spin` after the last event, and only then sleeps. This trades a core
    /// for lower latency. The default is zero.
    pub fn busy_poll(self, spin: Duration) -> Self {
        Self { busy_poll: spin, ..self }
    }

    /// Says what follows a panic. The default is [`PanicPolicy::Contain`].
    pub fn on_panic(self, on_panic: PanicPolicy) -> Self {
        Self { on_panic, ..self }
    }

    /// The most timers, functors, deferred tasks and polls of futures that one turn runs. Each kind has its own
    /// count, and the rest wait for the next turn. The default is 1,024, and the least is 1.
    pub fn turn_budget(self, callbacks: usize) -> Self {
        Self { turn_budget: callbacks.max(1), ..self }
    }

    /// Logs a warning, at most once in ten seconds, when callbacks keep the loop from polling for
    /// this long. The warning names the longest callback. The default is 250 ms.
    pub fn slow_turn(self, slow_turn: Duration) -> Self {
        Self { slow_turn, ..self }
    }
}
