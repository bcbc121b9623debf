//! Awaits a job on a `WorkerPool`.

use handbell_core::{WorkerError, WorkerPool};

use crate::oneshot::Oneshot;
use crate::with_context;

/// Runs `job` on one of `workers`, and waits for its result. A job that has been accepted runs to
/// its end even if this future is dropped, and a server's shutdown waits for it.
///
/// # Errors
/// If the workers' queue is full, or the job panics.
///
/// # Panics
/// If it is polled outside a task.
pub async fn offload<T: Send + 'static>(
    workers: &WorkerPool,
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<T, WorkerError> {
    let outcome = Oneshot::new();
    let sender = outcome.clone();
    with_context(|cx| workers.submit(cx, job, move |outcome, _| sender.send(outcome)))?;
    outcome.receive().await
}
