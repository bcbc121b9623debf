//! `ReplyWatch`: tells the owner of an unfinished reply what has happened to its connection.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, mem};

use handbell_core::{Context, LoopHandle};

/// Something that happened while a reply was unfinished. See [`ReplyWatch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interrupt {
    /// The server is shutting down. Finish the reply before its deadline resets the connection.
    Shutdown,
    /// The client has ended its output. Usually it has gone, but one that only half-closed can
    /// still read the reply. From now on the connection ends if nothing is sent for the
    /// [half-close time](crate::Http::half_close_timeout), or for the idle time if that is shorter.
    ClientEnded,
    /// Nothing more can be sent, because the connection has gone, the reply has no body, or its
    /// [deadline](crate::Reply::timeout) has passed. No interrupt follows this one.
    Closed,
}

/// Tells you when the work for an unfinished reply should stop: see [`Interrupt`].
///
/// Get one from the `watch` method of a [`LaterReply`](crate::LaterReply), a
/// [`BodyStream`](crate::BodyStream) or an [`EventStream`](crate::EventStream). It reports until
/// the reply is complete, even if a later reply turns into a stream. It is cheap to clone and send
/// to any thread, and dropping it does nothing.
///
/// ```
/// use std::time::Duration;
/// use handbell::http::{Http, Reply, Request};
/// use handbell::testing::TestLoop;
///
/// fn slow(_: &Request, reply: Reply) {
///     reply.later(|later, conn| {
///         let (watch, pause) = (later.watch(), Duration::from_secs(30));
///         let timer = conn.context().run_after(pause, |_| later.finish(|reply| reply.text("done")));
///         // Cancelling the timer drops the `LaterReply`, which answers 500.
///         watch.on_interrupt(move |_, cx| cx.cancel(timer));
///     });
/// }
///
/// let client = TestLoop::new().connect(Http::new(slow));
/// client.send("GET / HTTP/1.1\r\nHost: here\r\n\r\n");
/// client.half_close();
/// assert!(client.take_text().starts_with("HTTP/1.1 500"));
/// ```
///
/// A client's end is noticed even behind pipelined requests, unless they fill the socket's receive buffer.
#[derive(Clone)]
pub struct ReplyWatch(Arc<Watched>);

struct Watched {
    /// The connection's loop, on which the callbacks run.
    home: LoopHandle,
    state: Mutex<WatchState>,
    /// How many bytes of a streamed body have been queued.
    sent: AtomicU64,
}

#[derive(Default)]
struct WatchState {
    /// The interrupts so far, in order. None is repeated.
    interrupts: Vec<Interrupt>,
    callbacks: Vec<Callback>,
    /// No more interrupts can come, so callbacks are not kept.
    is_over: bool,
}

/// Each post to the loop has a clone. The lock is never contended, as only that loop takes it.
type Callback = Arc<Mutex<dyn FnMut(Interrupt, &mut Context) + Send>>;

fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ReplyWatch {
    fn new(cx: &Context) -> Self {
        let (state, sent) = Default::default();
        Self(Arc::new(Watched { home: cx.handle(), state, sent }))
    }

    pub(crate) fn home(&self) -> &LoopHandle {
        &self.0.home
    }

    pub(crate) fn sent(&self) -> u64 {
        self.0.sent.load(Ordering::Relaxed)
    }

    pub(crate) fn count_sent(&self, bytes: usize) {
        self.0.sent.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    /// The watch of a stream on which nothing can be sent.
    pub(crate) fn closed(cx: &Context) -> Self {
        let watch = Self::new(cx);
        watch.close();
        watch
    }

    /// What has interrupted the reply, if anything has. Long work can check this between its steps.
    /// If there were several, this prefers `Closed`, then `ClientEnded`, and then `Shutdown`.
    #[must_use]
    pub fn interrupted(&self) -> Option<Interrupt> {
        let state = lock(&self.0.state);
        let by_rank = [Interrupt::Closed, Interrupt::ClientEnded, Interrupt::Shutdown];
        by_rank.into_iter().find(|interrupt| state.interrupts.contains(interrupt))
    }

    /// Runs `callback` on the connection's loop once for each interrupt, in order, including those
    /// that have already happened. It never runs inside this call, or once that loop has quit. It
    /// is dropped when the reply is complete, or after `Closed`.
    ///
    /// To wake a thread, send on a channel from the callback.
    pub fn on_interrupt(&self, callback: impl FnMut(Interrupt, &mut Context) + Send + 'static) {
        let callback: Callback = Arc::new(Mutex::new(callback));
        // The guard is dropped before the callback, whose own drop may use this watch.
        let mut state = lock(&self.0.state);
        state.interrupts.iter().for_each(|&interrupt| self.post(&callback, interrupt));
        if !state.is_over {
            state.callbacks.push(callback.clone());
        }
    }

    /// The caller holds the state's lock, so that each callback's posts keep their order.
    fn post(&self, callback: &Callback, interrupt: Interrupt) {
        let callback = callback.clone();
        // This fails only if the loop has quit.
        let _ = self.0.home.queue_in_loop(move |cx| lock(&callback)(interrupt, cx));
    }

    fn raise(&self, interrupt: Interrupt) {
        let mut state = lock(&self.0.state);
        if !state.interrupts.contains(&interrupt) {
            state.interrupts.push(interrupt);
            state.callbacks.iter().for_each(|callback| self.post(callback, interrupt));
        }
    }

    fn end(&self) {
        let mut state = lock(&self.0.state);
        state.is_over = true;
        let callbacks = mem::take(&mut state.callbacks);
        // The callbacks are the user's, so they are not dropped under the lock.
        drop(state);
        drop(callbacks);
    }

    fn close(&self) {
        self.raise(Interrupt::Closed);
        self.end();
    }
}

impl fmt::Debug for ReplyWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyWatch").field("interrupt", &self.interrupted()).finish_non_exhaustive()
    }
}

/// The connection's side of its replies' watches. Dropping it reports `Closed`.
#[derive(Debug, Default)]
pub(crate) struct Interrupts {
    /// `None` unless a reply is deferred or streaming, so that other replies allocate nothing.
    current: Option<ReplyWatch>,
    client_ended: bool,
    shutting_down: bool,
}

impl Interrupts {
    pub fn has_client_ended(&self) -> bool {
        self.client_ended
    }

    /// The watch of the current reply, which knows what happened before that reply began.
    pub fn watch(&mut self, cx: &Context) -> ReplyWatch {
        let watch = self.current.get_or_insert_with(|| ReplyWatch::new(cx));
        if self.shutting_down {
            watch.raise(Interrupt::Shutdown);
        }
        if self.client_ended {
            watch.raise(Interrupt::ClientEnded);
        }
        watch.clone()
    }

    pub fn report_client_ended(&mut self) {
        self.client_ended = true;
        if let Some(watch) = &self.current {
            watch.raise(Interrupt::ClientEnded);
        }
    }

    pub fn report_shutdown(&mut self) {
        self.shutting_down = true;
        if let Some(watch) = &self.current {
            watch.raise(Interrupt::Shutdown);
        }
    }

    pub fn report_closed(&mut self) {
        if let Some(watch) = self.current.take() {
            watch.close();
        }
    }

    /// The current reply is complete, so nothing can interrupt it any more.
    pub fn end_reply(&mut self) {
        if let Some(watch) = self.current.take() {
            watch.end();
        }
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        self.report_closed();
    }
}
