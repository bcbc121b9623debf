//! What the tests of tasks share.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use handbell::LoopHandle;
use handbell::prelude::*;
use handbell::task::{self, AsyncConnection, JoinError, JoinHandle};
use suite::wait_until;

use suite::rig::{Configure, Server, Setup};

pub const SECOND: Duration = Duration::from_secs(1);

/// The result of a task that has finished.
#[track_caller]
pub fn result<T>(mut task: JoinHandle<T>) -> Result<T, JoinError> {
    match Pin::new(&mut task).poll(&mut std::task::Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => panic!("the task has not finished"),
    }
}

/// Waits for a task on another thread.
#[track_caller]
pub fn join<T>(task: JoinHandle<T>) -> Result<T, JoinError> {
    wait_until("the task finishes", || task.is_finished());
    result(task)
}

/// Runs a task on another thread's loop, and waits for it.
#[track_caller]
pub fn run_on<F>(target: &LoopHandle, make: impl FnOnce() -> F + Send + 'static) -> F::Output
where
    F: Future<Output: Send> + 'static,
{
    join(task::spawn_on(target, make).unwrap()).unwrap()
}

/// Panics without printing anything.
pub fn panic_quietly() {
    std::panic::resume_unwind(Box::new("planned"));
}

/// What tasks on the test's own thread have seen, in order.
#[derive(Clone, Default)]
pub struct Notes(Rc<RefCell<Vec<String>>>);

impl Notes {
    pub fn add(&self, note: impl ToString) {
        self.0.borrow_mut().push(note.to_string());
    }

    pub fn take(&self) -> Vec<String> {
        self.0.take()
    }

    /// A value that adds `note` when it is dropped.
    pub fn on_drop(&self, note: &'static str) -> impl Sized + use<> {
        struct Guard(Notes, &'static str);
        impl Drop for Guard {
            fn drop(&mut self) {
                self.0.add(self.1);
            }
        }
        Guard(self.clone(), note)
    }
}

pub async fn echo(conn: AsyncConnection) -> io::Result<()> {
    while let Some(bytes) = conn.read_bytes().await? {
        conn.send(bytes).await?;
    }
    Ok(())
}

pub fn serve_async<F>(setup: Setup, function: F) -> Server
where
    F: AsyncFnOnce(AsyncConnection) -> io::Result<()> + Clone + Send + Sync + 'static,
{
    serve_async_with(setup, |builder| builder, function)
}

pub fn serve_async_with<F>(setup: Setup, configure: impl Configure, function: F) -> Server
where
    F: AsyncFnOnce(AsyncConnection) -> io::Result<()> + Clone + Send + Sync + 'static,
{
    setup.listen_with(configure, move || task::serve(function.clone()))
}
