//! What the tests of tasks share.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::mpsc;
use std::task::{Poll, Waker};
use std::time::Duration;

use handbell::prelude::*;
use handbell::task::{self, AsyncConnection, JoinError, JoinHandle};
use handbell::{EventLoopThread, LoopHandle, ServerBuilder, Stats};
use suite::wait_until;

use crate::support::{Client, Setup};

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

pub struct AsyncServer {
    pub server: TcpServer,
    pub address: SocketAddr,
    pub stopped: mpsc::Receiver<()>,
    pub thread: EventLoopThread,
    setup: Setup,
}

impl AsyncServer {
    pub fn start<F>(setup: Setup, function: F) -> Self
    where
        F: AsyncFnOnce(AsyncConnection) -> io::Result<()> + Clone + Send + Sync + 'static,
    {
        Self::start_with(setup, |builder| builder, function)
    }

    pub fn start_with<F>(
        setup: Setup,
        configure: impl FnOnce(ServerBuilder) -> ServerBuilder + Send + 'static,
        function: F,
    ) -> Self
    where
        F: AsyncFnOnce(AsyncConnection) -> io::Result<()> + Clone + Send + Sync + 'static,
    {
        let (on_stop, stopped) = mpsc::channel();
        let start = move |cx: &mut Context| {
            let acceptor = setup.acceptor("127.0.0.1:0".into());
            configure(TcpServer::builder().listen(acceptor, move |_| task::serve(function.clone())))
                .on_stopped(move |_| _ = on_stop.send(()))
                .start(cx)
        };
        let (thread, server) =
            EventLoop::builder().backend(setup.0).spawn("server", start).unwrap();
        let address = server.local_addr().as_inet().unwrap();
        Self { server, address, stopped, thread, setup }
    }

    pub fn connect(&self) -> Client {
        Client::new(suite::connect(self.address), self.setup.1)
    }

    pub fn stats(&self) -> Stats {
        Stats::of(&self.thread.handle())
    }

    #[track_caller]
    pub fn wait_for_close(&self, kind: CloseKind) {
        wait_until(&format!("a connection ends as {kind:?}"), || {
            self.stats().closes().any(|(closed, count)| closed == kind && count > 0)
        });
    }
}
