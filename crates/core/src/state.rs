//! `LoopState`: a value on each of several loops, and the typed key to it.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::kept::Kept;
use crate::{Context, LoopClosed, LoopHandle};

#[derive(Clone, Copy, PartialEq)]
struct StateId(u64);

/// A loop's values. One that is lent out, or being made, leaves `None` in its place.
#[derive(Default)]
pub(crate) struct States(Vec<(StateId, Option<Box<dyn Any>>)>);

type Make<S> = dyn Fn(&mut Context, &LoopState<S>) -> S + Send + Sync;

type Waiting<S> = Box<dyn FnOnce(&LoopState<S>) + Send>;

/// What the clones of one key share.
struct Definition<S> {
    id: StateId,
    loops: OnceLock<Vec<LoopHandle>>,
    make: Box<Make<S>>,
    /// What is to be posted once the loops are known. It is `None` after that has been done.
    waiting: Mutex<Option<Vec<Waiting<S>>>>,
    /// Whether the waiting posts have been made. This saves each later post the lock of `waiting`.
    has_started: AtomicBool,
    kept: Kept,
    /// The names that belong to another loop than their hash gives, with that loop's index.
    pinned: Mutex<HashMap<String, usize>>,
}

/// Collects the loops' answers to one question, and passes them on when it is dropped.
struct Answers<R, F: FnOnce(Vec<R>)> {
    by_loop: Vec<Option<R>>,
    then: Option<F>,
}

impl<R, F: FnOnce(Vec<R>)> Drop for Answers<R, F> {
    fn drop(&mut self) {
        if let Some(then) = self.then.take() {
            then(self.by_loop.drain(..).flatten().collect());
        }
    }
}

/// State that the connections of a loop share: each of its loops has its own value of `S`. A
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
    /// State for the loops of a server that has yet to start. `ServerBuilder::state` binds it to those
    /// loops, and so does the first callback of a handler that uses it. Each loop calls `make` on its own
    /// thread.
    pub fn per_loop(make: impl Fn(&mut Context) -> S + Send + Sync + 'static) -> Self {
        Self::per_loop_with_key(move |cx, _| make(cx))
    }

    /// As [`per_loop`](Self::per_loop). `make` also gets this key, for the timers and clients that it starts.
    pub fn per_loop_with_key(
        make: impl Fn(&mut Context, &Self) -> S + Send + Sync + 'static,
    ) -> Self {
        static STATES: AtomicU64 = AtomicU64::new(0);
        let id = StateId(STATES.fetch_add(1, Ordering::Relaxed));
        let waiting = Mutex::new(Some(Vec::new()));
        Self(Arc::new(Definition {
            id,
            loops: OnceLock::new(),
            make: Box::new(make),
            waiting,
            has_started: false.into(),
            kept: Kept::default(),
            pinned: Mutex::default(),
        }))
    }

    /// State for loops that exist already. Each calls `make` in its next turn, or at the first use if
    /// that is sooner.
    pub fn new(
        loops: &[LoopHandle],
        make: impl Fn(&mut Context, &Self) -> S + Send + Sync + 'static,
    ) -> Self {
        let state = Self::per_loop_with_key(make);
        state.bind(loops);
        state
    }

    #[inline]
    pub(crate) fn is_bound(&self) -> bool {
        self.0.loops.get().is_some()
    }

    pub(crate) fn bind(&self, loops: &[LoopHandle]) -> bool {
        // The lock keeps later posts behind those that have waited.
        let mut waiting = self.0.waiting.lock();
        let bound = self.0.loops.get_or_init(|| loops.to_vec());
        if let Some(posts) = waiting.take() {
            // A loop that has quit needs no value.
            let _ = self.post_to_all(|_, _| {});
            posts.into_iter().for_each(|post| post(self));
            self.0.has_started.store(true, Ordering::Release);
        }
        bound == loops
    }

    pub(crate) fn kept(&self) -> &Kept {
        &self.0.kept
    }

    pub(crate) fn pin(&self, name: &str, home: &LoopHandle) {
        if self.loop_for(name) != home
            && let Some(index) = self.loops().iter().position(|it| it == home)
        {
            self.0.pinned.lock().insert(name.into(), index);
        }
    }

    /// Runs `post` now, or else as soon as the loops are known.
    fn when_bound<R>(&self, post: impl FnOnce(&Self) -> R + Send + 'static) -> Option<R> {
        if !self.0.has_started.load(Ordering::Acquire)
            && let Some(waiting) = &mut *self.0.waiting.lock()
        {
            waiting.push(Box::new(|state| drop(post(state))));
            return None;
        }
        Some(post(self))
    }

    /// The loops that have a value.
    ///
    /// # Panics
    /// If the state has yet to be bound to a server's loops.
    #[must_use]
    #[track_caller]
    pub fn loops(&self) -> &[LoopHandle] {
        self.0
            .loops
            .get()
            .expect("this LoopState has no loops yet: give it to ServerBuilder::state")
    }

    /// The loop for whatever has this name, such as a room. Names are spread evenly over
    /// [`loops`](Self::loops), and within one process a name always gives the same loop.
    ///
    /// # Panics
    /// If the state has no loops yet.
    #[must_use]
    pub fn loop_for(&self, name: &str) -> &LoopHandle {
        let by_hash = || {
            let mut hasher = DefaultHasher::new();
            name.hash(&mut hasher);
            hasher.finish() as usize % self.loops().len()
        };
        let pinned = self.0.pinned.lock().get(name).copied();
        let target = &self.loops()[pinned.unwrap_or_else(by_hash)];
        self.0.kept.note_choice(name, target);
        target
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
        assert!(self.loops().contains(target), "this LoopState was not made for {target:?}");
    }

    /// Queues `work` to run with the value on `target`.
    ///
    /// # Errors
    /// If `target` has quit, or a restart has taken this state to another process. While a restart sends the
    /// state, a call from outside any loop waits for the outcome.
    ///
    /// # Panics
    /// If `target` is not one of [`loops`](Self::loops).
    pub fn queue_in_loop(
        &self,
        target: &LoopHandle,
        work: impl FnOnce(&mut S, &mut Context) + Send + 'static,
    ) -> Result<(), LoopClosed> {
        self.assert_lives_on(target);
        self.0.kept.post(|| self.post(target, work))
    }

    /// Queues a clone of `work` on each loop, the caller's included. Every loop runs one thread's
    /// broadcasts in the order in which they were made, including any from before the server started.
    ///
    /// # Errors
    /// If any of the loops has quit. The others still run `work`. After a restart, it fails as
    /// [`queue_in_loop`](Self::queue_in_loop) does.
    pub fn broadcast(
        &self,
        work: impl FnOnce(&mut S, &mut Context) + Clone + Send + 'static,
    ) -> Result<(), LoopClosed> {
        self.0.kept.post(|| self.when_bound(|state| state.post_to_all(work)).unwrap_or(Ok(())))
    }

    /// Runs `question` with the value of each loop, and gives the answers to `then`, in the order of
    /// [`loops`](Self::loops). That runs on whichever loop answers last. A loop that has quit, or on
    /// which `question` panics, gives no answer.
    ///
    /// ```
    /// use handbell::{LoopState, TcpConnection};
    ///
    /// fn count_players(conn: &mut TcpConnection, players: &LoopState<Vec<String>>) -> std::io::Result<()> {
    ///     let reply = conn.hold();
    ///     players.ask(|players, _| players.len(), move |counts| {
    ///         let _ = reply.send(format!("{} players\n", counts.iter().sum::<usize>()));
    ///     })?;
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// If a restart has taken this state to another process. Neither closure then runs.
    pub fn ask<R: Send + 'static>(
        &self,
        question: impl FnOnce(&mut S, &mut Context) -> R + Clone + Send + 'static,
        then: impl FnOnce(Vec<R>) + Send + 'static,
    ) -> Result<(), LoopClosed> {
        self.0.kept.post(|| {
            self.post_question(question, then);
            Ok(())
        })
    }

    fn post_question<R: Send + 'static>(
        &self,
        question: impl FnOnce(&mut S, &mut Context) -> R + Clone + Send + 'static,
        then: impl FnOnce(Vec<R>) + Send + 'static,
    ) {
        self.when_bound(move |state| {
            let by_loop = state.loops().iter().map(|_| None).collect();
            let answers = Arc::new(Mutex::new(Answers { by_loop, then: Some(then) }));
            // This call keeps no share of the answers, so `then` does not run inside it.
            let shares: Vec<_> = std::iter::repeat_n(answers, state.loops().len()).collect();
            for (index, (target, answers)) in state.loops().iter().zip(shares).enumerate() {
                let (state, question) = (state.clone(), question.clone());
                let _ = target.queue_in_loop(move |cx| {
                    let answer = cx.contain("a question", |cx| state.with(cx, question));
                    answers.lock().by_loop[index] = answer;
                });
            }
        });
    }

    fn post_to_all(
        &self,
        work: impl FnOnce(&mut S, &mut Context) + Clone + Send + 'static,
    ) -> Result<(), LoopClosed> {
        let mut outcome = Ok(());
        for target in self.loops() {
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
        f.debug_struct("LoopState").field("loops", &self.0.loops.get()).finish_non_exhaustive()
    }
}
