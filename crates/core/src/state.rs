//! `LoopState`: a value on each of several loops, and the typed key to it.

use std::any::Any;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Context, LoopClosed, LoopHandle};

#[derive(Clone, Copy, PartialEq)]
struct StateId(u64);

/// A loop's values. One that is lent out, or being made, leaves `None` in its place.
#[derive(Default)]
pub(crate) struct States(Vec<(StateId, Option<Box<dyn Any>>)>);

type Make<S> = dyn Fn(&mut Context, &LoopState<S>) -> S + Send + Sync;

/// What the clones of one key share.
struct Definition<S> {
    id: StateId,
    loops: Vec<LoopHandle>,
    make: Box<Make<S>>,
}

/// State that the connections of a loop share: each of the given loops has its own value of `S`. A
/// `LoopState` is the key to those values. It is `Send` and cheap to clone. `S` stays on its loop,
/// so it needs neither `Send` nor a lock. Each value lives as long as its loop.
///
/// ```
/// use handbell::{EventLoop, LoopState};
///
/// let mut event_loop = EventLoop::new()?;
/// let visits = LoopState::new(&[event_loop.handle()], |_, _| 0);
/// visits.broadcast(|visits, cx| {
///     *visits += 1;
///     cx.quit();
/// })?;
/// event_loop.run()?;
/// assert_eq!(visits.with(event_loop.context(), |visits, _| *visits), 1);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct LoopState<S>(Arc<Definition<S>>);

impl<S: 'static> LoopState<S> {
    /// Has each of `loops` call `make` on its own thread: in its next turn, or at the first use if
    /// that is sooner. `make` also gets this key, for the timers and clients that it starts.
    pub fn new(
        loops: &[LoopHandle],
        make: impl Fn(&mut Context, &Self) -> S + Send + Sync + 'static,
    ) -> Self {
        static STATES: AtomicU64 = AtomicU64::new(0);
        let id = StateId(STATES.fetch_add(1, Ordering::Relaxed));
        let state = Self(Arc::new(Definition { id, loops: loops.to_vec(), make: Box::new(make) }));
        // A loop that has quit needs no value.
        let _ = state.broadcast(|_, _| {});
        state
    }

    /// The loops that have a value.
    #[must_use]
    pub fn loops(&self) -> &[LoopHandle] {
        &self.0.loops
    }

    /// The loop for whatever has this name, such as a room. Names are spread evenly over
    /// [`loops`](Self::loops), and within one process a name always gives the same loop.
    ///
    /// # Panics
    /// If the state has no loops.
    #[must_use]
    pub fn loop_for(&self, name: &str) -> &LoopHandle {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        &self.0.loops[hasher.finish() as usize % self.0.loops.len()]
    }

    /// Lends this loop's value to `work`.
    ///
    /// # Panics
    /// If the loop is not one of [`loops`](Self::loops), or the value is already borrowed, as it is
    /// during a callback of a handler that uses this state. In such a callback, use its `state`
    /// argument, or [`Context::defer`].
    #[inline]
    pub fn with<R>(&self, cx: &mut Context, work: impl FnOnce(&mut S, &mut Context) -> R) -> R {
        let place = cx.states.0.iter().position(|(id, _)| *id == self.0.id);
        let place = place.unwrap_or_else(|| self.make(cx));
        let mut value = cx.states.0[place]
            .1
            .take()
            .expect("the loop state is lent out already, or making it panicked");
        let state = value.downcast_mut().expect("a key has one type");
        // The value goes back even after a panic, since the loop's other connections need it.
        let result = catch_unwind(AssertUnwindSafe(|| work(state, cx)));
        cx.states.0[place].1 = Some(value);
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    #[cold]
    fn make(&self, cx: &mut Context) -> usize {
        self.assert_lives_on(&cx.handle);
        let place = cx.states.0.len();
        cx.states.0.push((self.0.id, None));
        cx.states.0[place].1 = Some(Box::new((self.0.make)(cx, self)));
        place
    }

    fn assert_lives_on(&self, target: &LoopHandle) {
        assert!(self.0.loops.contains(target), "this LoopState was not made for {target:?}");
    }

    /// Queues `work` to run with the value on `target`.
    ///
    /// # Panics
    /// If `target` is not one of [`loops`](Self::loops).
    pub fn queue_in_loop(
        &self,
        target: &LoopHandle,
        work: impl FnOnce(&mut S, &mut Context) + Send + 'static,
    ) -> Result<(), LoopClosed> {
        self.assert_lives_on(target);
        self.post(target, work)
    }

    /// Queues a clone of `work` on each loop, the caller's included. Every loop runs one thread's
    /// broadcasts in the order in which they were made.
    ///
    /// # Errors
    /// If any of the loops has quit. The others still run `work`.
    pub fn broadcast(
        &self,
        work: impl FnOnce(&mut S, &mut Context) + Clone + Send + 'static,
    ) -> Result<(), LoopClosed> {
        let mut outcome = Ok(());
        for target in &self.0.loops {
            outcome = self.post(target, work.clone()).and(outcome);
        }
        outcome
    }

    fn post(
        &self,
        target: &LoopHandle,
        work: impl FnOnce(&mut S, &mut Context) + Send + 'static,
    ) -> Result<(), LoopClosed> {
        let state = self.clone();
        target.queue_in_loop(move |cx| state.with(cx, work))
    }
}

impl<S> Clone for LoopState<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> fmt::Debug for LoopState<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoopState").field("loops", &self.0.loops).finish_non_exhaustive()
    }
}
