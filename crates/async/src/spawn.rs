//! The ways to start a task.

use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::task::{Poll, Waker};

use handbell_core::driver::RequestScope;
use handbell_core::{Context, LoopClosed, LoopHandle, driver};
use handbell_net::{Conn, ConnHandle, ContextExt, EndWatch, TaskOwner};

use crate::JoinHandle;
use crate::executor::{Executor, TaskFuture, TaskWaker, poll_unbudgeted};
use crate::join::Completer;

/// Work and its completer. Fields are dropped in order, so a task that is cancelled before its first
/// poll is reported finished only once its work has been dropped.
struct Unstarted<F, T>(F, Completer<T>);

/// A task that gives the result of `work` to `completer`. `None` counts as cancelled.
fn reporting<T: 'static>(
    work: impl Future<Output = Option<T>> + 'static,
    completer: Completer<T>,
) -> TaskFuture {
    let unstarted = Unstarted(work, completer);
    Box::pin(async move {
        let Unstarted(work, completer) = { unstarted };
        if let Some(value) = work.await {
            completer.complete(value);
        }
        Ok(())
    })
}

/// Makes a shutdown wait for `task`, and for the tasks that it spawns, if it works for a request.
fn scoped(cx: &mut Context, is_for_request: bool, mut task: TaskFuture) -> TaskFuture {
    if !is_for_request {
        return task;
    }
    let unfinished = driver::start_request_task(cx);
    Box::pin(poll_fn(move |waker| {
        let (_unfinished, _request) = (&unfinished, RequestScope::enter());
        task.as_mut().poll(waker)
    }))
}

/// Runs `future` as a task on this loop, starting soon after the current callback has returned.
/// Inside a task, get the context from [`with_context`](crate::with_context).
///
/// If an HTTP route spawns the task, directly or through other tasks, the server's shutdown waits
/// for it until its deadline. Any other task runs in the background, and is dropped when the loop
/// quits. A task's panic is logged and counted, and ends nothing else.
pub fn spawn<F: Future + 'static>(cx: &mut Context, future: F) -> JoinHandle<F::Output> {
    let task = TaskWaker::new(cx.handle());
    let (handle, completer) = JoinHandle::new(task.clone());
    let work = reporting(async { Some(future.await) }, completer);
    Executor::of(cx).spawn(task, None, scoped(cx, RequestScope::is_entered(), work));
    handle
}

/// As [`spawn`], from any thread. `make` runs on the loop `target`, so the future does not have to
/// be `Send`.
///
/// # Errors
/// If `target` has quit.
pub fn spawn_on<F>(
    target: &LoopHandle,
    make: impl FnOnce() -> F + Send + 'static,
) -> Result<JoinHandle<F::Output>, LoopClosed>
where
    F: Future<Output: Send> + 'static,
{
    let task = TaskWaker::new(target.clone());
    let (handle, completer) = JoinHandle::new(task.clone());
    let is_for_request = RequestScope::is_entered();
    target.queue_in_loop(move |cx| {
        let work = reporting(async { Some(make().await) }, completer);
        Executor::of(cx).spawn(task, None, scoped(cx, is_for_request, work));
    })?;
    Ok(handle)
}

/// The hold that a connection's task keeps, whatever its future does with its own clone.
struct OwedReply<H> {
    hold: H,
    conn: ConnHandle,
    home: LoopHandle,
    is_done: bool,
}

impl<H> OwedReply<H> {
    fn finish(&mut self) {
        self.is_done = true;
    }
}

impl<H> Drop for OwedReply<H> {
    /// A connection that has moved can outlive the task's loop. Its peer must not take the stream
    /// without the reply for complete.
    fn drop(&mut self) {
        if !self.is_done && driver::has_quit(&self.home) {
            // This fails only if the connection is gone.
            let _ = self.conn.abort();
        }
    }
}

/// Starts a task that belongs to `conn`, which is a [`Conn`], a `TcpConnection` or a `WsConnection`. `make`
/// runs in the task, and gets a [`Hold`](handbell_net::Hold) or a `WsHold` through which to send.
///
/// An orderly close waits for the task, as it does for any hold. The task is dropped when the
/// connection ends, and its panic resets the connection. If the connection is handed over or moved,
/// the task stays on this loop and still belongs to the connection.
///
/// ```
/// use std::time::Duration;
/// use handbell::{TcpConnection, task};
///
/// fn answer_slowly(conn: &mut TcpConnection) {
///     task::spawn_for(conn, async |reply| {
///         task::sleep(Duration::from_secs(1)).await;
///         reply.send("42\n")
///     });
///     conn.close();
/// }
/// ```
pub fn spawn_for<H: Clone + 'static, F: Future + 'static>(
    conn: &mut impl TaskOwner<Hold = H>,
    make: impl FnOnce(H) -> F + 'static,
) -> JoinHandle<F::Output> {
    let (hold, id, cx) = conn.hold_for_task();
    spawn_holding(&mut cx.connection(id).expect("it was lent to the caller"), hold, make)
}

fn spawn_holding<H: Clone + 'static, F: Future + 'static>(
    conn: &mut Conn,
    hold: H,
    make: impl FnOnce(H) -> F + 'static,
) -> JoinHandle<F::Output> {
    let task = TaskWaker::new(conn.context().handle());
    let (handle, completer) = JoinHandle::new(task.clone());
    let end = EndWatch::new(conn.handle(), task.clone().into());
    let home = conn.context().handle();
    let mut owed = OwedReply { hold, conn: conn.handle(), home, is_done: false };
    let work = async move {
        let hold = owed.hold.clone();
        let mut future = pin!(async { make(hold).await });
        let output = poll_fn(|task| match end.has_ended() {
            true => Poll::Ready(None),
            false => future.as_mut().poll(task).map(Some),
        })
        .await;
        owed.finish();
        output
    };
    let owner = Some(conn.id());
    Executor::of(conn.context()).spawn(task, owner, reporting(work, completer));
    handle
}

/// Polls `future` once, inside the running callback, as if it were a task. That saves a task for a future
/// which is usually ready at once. If it is pending, nothing will wake it until you [`spawn`] it.
pub fn poll_now<F: Future + ?Sized>(cx: &mut Context, future: Pin<&mut F>) -> Poll<F::Output> {
    Executor::of(cx).lend(cx, || poll_unbudgeted(future, Waker::noop()))
}

/// Lets the loop finish its turn, and goes on in the next. Use it to cut up long work.
pub async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|task| {
        if mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
