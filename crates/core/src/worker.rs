//! `WorkerPool`: threads for work that would block a loop.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{error::Error, fmt, io, thread};

use crossbeam_channel::Sender;

use crate::Context;
use crate::error::{explain, panic_text};

/// The queue is allocated in full at the start.
const MAX_CAPACITY: usize = 1 << 20;

/// Threads for blocking work, such as reading a file, behind a bounded queue.
///
/// Clones share the threads. When the last is dropped, they finish what is queued and end; the
/// drop does not wait for that.
///
/// ```
/// use handbell::{EventLoop, WorkerPool};
///
/// let mut event_loop = EventLoop::new()?;
/// let workers = WorkerPool::new(2, 100)?;
/// workers.submit(event_loop.context(), || 6 * 7, |answer, cx| {
///     println!("back on the loop with {answer:?}");
///     cx.quit();
/// })?;
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct WorkerPool {
    jobs: Sender<Box<dyn FnOnce() + Send>>,
}

/// Why a job given to a [`WorkerPool`] has no result.
///
/// ```
/// use handbell::WorkerError;
///
/// fn status(error: &WorkerError) -> u16 {
///     if *error == WorkerError::Full { 503 } else { 500 }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WorkerError {
    /// The queue was full, so the job was not accepted.
    Full,
    /// The job panicked, with this message. Its thread goes on.
    Panicked(String),
    /// The caller's loop quit before the job was done.
    LoopClosed,
}

impl WorkerPool {
    /// Starts `threads` threads, with room for `capacity` jobs that wait.
    ///
    /// # Errors
    /// If either number is zero, `capacity` is over 1,048,576, or a thread cannot be started.
    pub fn new(threads: usize, capacity: usize) -> io::Result<Self> {
        if threads == 0 || !(1..=MAX_CAPACITY).contains(&capacity) {
            let message = format!(
                "a worker pool needs at least one thread, and room for 1 to {MAX_CAPACITY} jobs"
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let (jobs, queue) = crossbeam_channel::bounded::<Box<dyn FnOnce() + Send>>(capacity);
        for number in 0..threads {
            let queue = queue.clone();
            thread::Builder::new()
                .name(format!("worker-{number}"))
                .spawn(move || queue.into_iter().for_each(|job| job()))
                .map_err(|error| explain("cannot start a worker thread", error))?;
        }
        Ok(Self { jobs })
    }

    /// Runs `job` on a worker, and then `done`, which need not be `Send`, on the caller's loop.
    ///
    /// # Errors
    /// [`WorkerError::Full`], at once. Then neither closure runs.
    pub fn submit<T: Send + 'static>(
        &self,
        cx: &mut Context,
        job: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(Result<T, WorkerError>, &mut Context) + 'static,
    ) -> Result<(), WorkerError> {
        let (key, completer) = cx.start_job(|outcome, cx| {
            done(outcome.unwrap_or(Err(WorkerError::LoopClosed)), cx);
        });
        let job = move || {
            let outcome = catch_unwind(AssertUnwindSafe(job));
            completer.complete(outcome.map_err(|p| WorkerError::Panicked(panic_text(&*p).into())));
        };
        if self.jobs.try_send(Box::new(job)).is_err() {
            cx.cancel_job(key);
            return Err(WorkerError::Full);
        }
        Ok(())
    }
}

impl fmt::Display for WorkerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("the workers' queue is full"),
            Self::Panicked(message) => write!(f, "the job panicked: {message:?}"),
            Self::LoopClosed => f.write_str("the event loop quit before the job was done"),
        }
    }
}

impl Error for WorkerError {}

impl From<WorkerError> for io::Error {
    fn from(error: WorkerError) -> Self {
        Self::other(error)
    }
}
