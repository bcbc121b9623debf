//! Lends a loop's `Context` to the task that is being polled.
//!
//! A future cannot be passed a reference, and a thread-local cannot hold one. So the context itself
//! moves into a thread-local for the time of a poll, and a placeholder fills its place.

use std::cell::Cell;
use std::mem;

use handbell_core::{Context, LoopState, driver};

thread_local! {
    /// `None` outside a poll, and while the task has borrowed the context.
    static LENT: Cell<Option<Box<Context>>> = const { Cell::new(None) };
}

/// Keeps a loop's placeholder between polls.
#[derive(Default)]
pub(crate) struct Lender(Cell<Option<Box<Context>>>);

impl Lender {
    /// Runs `work` with `cx` within reach of [`with_context`].
    pub fn lend<R>(&self, cx: &mut Context, work: impl FnOnce() -> R) -> R {
        let mut lent = self.0.take().unwrap_or_else(|| Box::new(driver::placeholder(cx)));
        mem::swap(cx, &mut lent);
        let mut loan = Loan { lender: self, place: cx, lent: Some(lent) };
        // This fails if a loop is dropped along with its thread's locals. Then nothing is lent.
        let _ = LENT.try_with(|slot| loan.lent = slot.replace(loan.lent.take()));
        work()
    }
}

/// Puts a context back in its place, even after a panic.
struct Loan<'a> {
    lender: &'a Lender,
    place: &'a mut Context,
    /// What the thread-local held before, which is something only if a task drops another loop.
    /// If the thread-local is gone, this is the context itself.
    lent: Option<Box<Context>>,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let _ = LENT.try_with(|slot| self.lent = slot.replace(self.lent.take()));
        let mut lent = self.lent.take().expect("every borrow puts the context back");
        mem::swap(self.place, &mut lent);
        self.lender.0.set(Some(lent));
    }
}

/// The running task's context, which goes back to the thread-local when this is dropped.
pub(crate) struct Borrowed(Option<Box<Context>>);

impl Borrowed {
    /// `None` outside a poll, or if the context is borrowed already.
    #[inline]
    pub fn take() -> Option<Self> {
        LENT.try_with(Cell::take).ok().flatten().map(|cx| Self(Some(cx)))
    }

    #[inline]
    pub fn context(&mut self) -> &mut Context {
        self.0.as_mut().expect("it is there until the drop")
    }
}

impl Drop for Borrowed {
    #[inline]
    fn drop(&mut self) {
        LENT.set(self.0.take());
    }
}

/// Calls `work` with the [`Context`] of the running task's loop, to spawn, dial, set timers or find
/// a connection.
///
/// ```
/// use handbell::{EventLoop, task};
///
/// let mut event_loop = EventLoop::new()?;
/// task::spawn(event_loop.context(), async { task::with_context(|cx| cx.quit()) });
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
/// Outside a task, or inside another call that has borrowed the loop.
#[inline]
#[track_caller]
pub fn with_context<R>(work: impl FnOnce(&mut Context) -> R) -> R {
    let mut borrowed = Borrowed::take()
        .expect("cannot borrow the loop: this is not a handbell task, or it is borrowed already");
    work(borrowed.context())
}

/// Calls `work` with the value that `state` has on the running task's loop. The borrow cannot last
/// across an await.
///
/// # Panics
/// As [`with_context`] and [`LoopState::with`] do.
#[track_caller]
pub fn with_state<S: 'static, R>(
    state: &LoopState<S>,
    work: impl FnOnce(&mut S, &mut Context) -> R,
) -> R {
    with_context(|cx| state.with(cx, work))
}
