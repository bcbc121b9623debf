//! Futures that wait for the loop's timers.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use handbell_core::{LoopHandle, TimerId};

use crate::executor::clean_up;
use crate::oneshot::Oneshot;
use crate::with_context;

/// Cancels a timer when it is dropped, so that an abandoned sleep leaves nothing on the loop.
struct Timer(LoopHandle, TimerId);

impl Drop for Timer {
    fn drop(&mut self) {
        let id = self.1;
        clean_up(&self.0, move |cx| cx.cancel(id));
    }
}

/// Waits for `delay` on the loop's clock, counted from the first poll.
///
/// # Panics
/// If it is polled outside a task.
pub async fn sleep(delay: Duration) {
    let fired = Oneshot::new();
    let _timer = with_context(|cx| {
        let fired = fired.clone();
        Timer(cx.handle(), cx.run_after(delay, move |_| fired.send(())))
    });
    fired.receive().await;
}

/// Waits for `future`, and drops it if it is not ready within `limit`. The future is polled before
/// the deadline is checked, so a result that is ready is never lost.
///
/// # Errors
/// [`io::ErrorKind::TimedOut`].
///
/// # Panics
/// If it has to wait outside a task.
pub async fn timeout<F: IntoFuture>(limit: Duration, future: F) -> io::Result<F::Output> {
    let (mut future, mut expiry) = (pin!(future.into_future()), pin!(sleep(limit)));
    poll_fn(|task| match future.as_mut().poll(task) {
        Poll::Ready(output) => Poll::Ready(Ok(output)),
        Poll::Pending => expiry.as_mut().poll(task).map(|()| {
            Err(io::Error::new(io::ErrorKind::TimedOut, format!("timed out after {limit:?}")))
        }),
    })
    .await
}
