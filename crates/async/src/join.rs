//! `JoinHandle`: a task's result, and the means to cancel it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{error::Error, fmt, io, mem, thread};

use parking_lot::Mutex;

use crate::executor::TaskWaker;

/// A future for a task's result. Dropping it lets the task go on.
///
/// It is `Send` if the result is, and any executor can await it.
pub struct JoinHandle<T> {
    task: Arc<TaskWaker>,
    state: Arc<Mutex<JoinState<T>>>,
}

/// Why a task has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinError {
    /// The task was cancelled, or its connection or its loop ended first.
    Cancelled,
    /// The task panicked. The loop has logged the message.
    Panicked,
}

enum JoinState<T> {
    Running(Option<Waker>),
    Finished(Result<T, JoinError>),
    Taken,
}

/// The task's end of a [`JoinHandle`]. Dropping it unused gives that an error.
pub(crate) struct Completer<T>(Option<Arc<Mutex<JoinState<T>>>>);

impl<T> Completer<T> {
    pub fn complete(mut self, value: T) {
        self.finish(Ok(value));
    }

    fn finish(&mut self, outcome: Result<T, JoinError>) {
        let Some(state) = self.0.take() else { return };
        let before = mem::replace(&mut *state.lock(), JoinState::Finished(outcome));
        if let JoinState::Running(Some(waker)) = before {
            waker.wake();
        }
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        self.finish(Err(if thread::panicking() {
            JoinError::Panicked
        } else {
            JoinError::Cancelled
        }));
    }
}

impl<T> JoinHandle<T> {
    pub(crate) fn new(task: Arc<TaskWaker>) -> (Self, Completer<T>) {
        let state = Arc::new(Mutex::new(JoinState::Running(None)));
        (Self { task, state: state.clone() }, Completer(Some(state)))
    }

    /// Cancels the task: the loop drops its future instead of polling it again. A task that has
    /// already finished keeps its result.
    pub fn cancel(&self) {
        self.task.cancel();
    }

    /// Whether the task's future has been dropped, with or without a result.
    #[must_use]
    pub fn is_finished(&self) -> bool {
        !matches!(*self.state.lock(), JoinState::Running(_))
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(self: Pin<&mut Self>, task: &mut Context) -> Poll<Self::Output> {
        let mut state = self.state.lock();
        match mem::replace(&mut *state, JoinState::Taken) {
            JoinState::Finished(outcome) => Poll::Ready(outcome),
            JoinState::Running(_) => {
                *state = JoinState::Running(Some(task.waker().clone()));
                Poll::Pending
            }
            JoinState::Taken => panic!("a JoinHandle was polled after it gave its result"),
        }
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cancelled => "the task was cancelled",
            Self::Panicked => "the task panicked",
        })
    }
}

impl Error for JoinError {}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> Self {
        Self::other(error)
    }
}
