//! Where a loop can run beside a tokio runtime, and the error where it cannot.

use std::cell::Cell;
use std::rc::Rc;
use std::thread;

use handbell::prelude::*;
use handbell::{Backend, task};
use suite::PATIENCE;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{mpsc, oneshot};

use suite::rig::*;

suite::on_every_backend!(a_loop_inside_block_on_never_runs_out_of_tokios_budget);

fn multi_thread(workers: usize) -> Runtime {
    Builder::new_multi_thread().worker_threads(workers).enable_all().build().unwrap()
}

fn current_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Does far more than the 128 operations that tokio allows in one poll.
async fn use_tokio_a_lot() {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    for number in 0..300 {
        let sender = sender.clone();
        tokio::spawn(async move { sender.send(number) }).await.unwrap().unwrap();
        assert_eq!(receiver.recv().await, Some(number));
        tokio::task::yield_now().await;
    }
    tokio::time::sleep(MILLISECOND).await;
}

/// Runs a server on this thread until a task from `on_started` has used `runtime`.
fn run_server(runtime: Handle, threads: usize) -> io::Result<()> {
    let is_done = Rc::new(Cell::new(false));
    let done = is_done.clone();
    TcpServer::builder()
        .threads(threads)
        .on_each_loop(move |cx| task::use_tokio(cx, &runtime))
        .listen("127.0.0.1:0", |_| Script::new(echo))
        .on_started(move |server, cx| {
            let server = server.clone();
            task::spawn(cx, async move {
                done.set(task::timeout(PATIENCE, use_tokio_a_lot()).await.is_ok());
                server.shutdown(PATIENCE);
            });
        })
        .run()?;
    assert!(is_done.get(), "the task hung");
    Ok(())
}

/// `#[tokio::main]` is such a `block_on`. The loop is inside the runtime with no `use_tokio`.
fn a_loop_inside_block_on_never_runs_out_of_tokios_budget(backend: Backend) {
    multi_thread(1).block_on(async {
        let mut event_loop = event_loop(backend);
        let work = task::spawn(event_loop.context(), use_tokio_a_lot());
        run_until(&mut event_loop, || work.is_finished());
        crate::rig::result(work).unwrap();
    });
}

#[test]
fn a_server_runs_in_the_main_of_a_multi_thread_runtime() {
    for threads in [0, 2] {
        multi_thread(1).block_on(async { run_server(Handle::current(), threads) }).unwrap();
    }
}

#[test]
fn a_server_runs_in_spawn_blocking_on_any_runtime() {
    for runtime in [current_thread(), multi_thread(1)] {
        let server = runtime.spawn_blocking(|| run_server(Handle::current(), 0));
        runtime.block_on(server).unwrap().unwrap();
    }
}

#[test]
fn a_server_can_use_a_runtime_that_another_thread_drives() {
    let (runtime, (stop, stopped)) = (current_thread(), oneshot::channel::<()>());
    thread::scope(|scope| {
        scope.spawn(|| runtime.block_on(stopped));
        let (_stop, handle) = (stop, runtime.handle());
        run_server(handle.clone(), 0).unwrap();
        let _entered = runtime.enter();
        run_server(handle.clone(), 0).unwrap();
    });
}

#[test]
fn a_server_that_would_block_its_runtime_does_not_start() {
    let start = async || {
        let (runtime, mut event_loop) = (Handle::current(), EventLoop::new().unwrap());
        let server = TcpServer::builder().on_each_loop(move |cx| task::use_tokio(cx, &runtime));
        let started =
            server.listen("127.0.0.1:0", |_| Script::new(echo)).start(event_loop.context());
        started.unwrap_err().to_string()
    };
    let mut errors = vec![current_thread().block_on(start())];
    for runtime in [current_thread(), multi_thread(1), multi_thread(2)] {
        errors.push(runtime.block_on(runtime.spawn(start())).unwrap());
    }
    for error in errors {
        assert!(error.contains("would block") && error.contains("spawn_blocking"), "{error}");
    }
}

#[test]
fn a_runtime_that_nobody_drives_is_an_error() {
    let runtime = current_thread();
    let error = run_server(runtime.handle().clone(), 0).unwrap_err().to_string();
    assert!(error.contains("no thread drives it"), "{error}");
}

/// tokio panics if the guards of a thread are dropped out of order.
#[test]
fn a_loop_is_inside_its_runtime_only_while_it_runs() {
    let runtimes = [multi_thread(1), multi_thread(1)];
    let mut loops = runtimes.each_ref().map(|runtime| {
        let (mut event_loop, _entered) = (EventLoop::new().unwrap(), runtime.enter());
        task::use_tokio(event_loop.context(), runtime.handle());
        event_loop
    });
    for (event_loop, runtime) in loops.iter_mut().zip(&runtimes) {
        let current = Rc::new(Cell::new(None));
        let seen = current.clone();
        event_loop.context().defer(move |_| seen.set(Some(Handle::current().id())));
        run_until(event_loop, || current.get() == Some(runtime.handle().id()));
        assert!(Handle::try_current().is_err());
    }
}
