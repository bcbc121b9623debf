//! Lends a tokio runtime to a loop, and refuses one that could not run beside it.

use std::future::pending;
use std::io;
use std::pin::pin;
use std::task::Waker;
use std::time::{Duration, Instant};

use handbell_core::{Context, driver};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::coop;

/// How long a current-thread runtime has to show that some thread drives it.
const START_TIMEOUT: Duration = Duration::from_secs(2);

/// Lets the tasks and callbacks on this loop use libraries that need tokio. For a server, call it
/// from [`on_each_loop`](handbell_net::ServerBuilder::on_each_loop).
///
/// They still run on the loop, whose thread is inside `runtime` while the loop runs. The runtime
/// drives only the sockets, timers and tasks that the libraries give it, on a thread of its own.
///
/// If the runtime has no such thread, the loop quits, and `run` returns an error that says why.
/// That happens at once if the loop would block a thread that runs tokio's tasks, and after
/// 2 s if no thread has begun to drive a current-thread runtime.
///
/// tokio's timers do not follow the test kit's clock.
pub fn use_tokio(cx: &mut Context, runtime: &Handle) {
    if is_tokios_thread() {
        let cause = "the loop would block a thread that runs tokio's tasks. Run the loop in \
                     `spawn_blocking`, or in the `main` of a multi-thread runtime";
        return refuse(cx, cause);
    }
    if runtime.runtime_flavor() == RuntimeFlavor::CurrentThread {
        refuse_unless_driven(cx, runtime);
    }
    let runtime = runtime.clone();
    driver::hold_while_running(cx, move || Box::new(enter(runtime.clone())));
}

/// Enters `runtime` until the result is dropped. tokio's guard borrows its handle, and a suspended
/// future can own both.
fn enter(runtime: Handle) -> impl Sized {
    let mut entered = Box::pin(async move {
        let _guard = runtime.enter();
        pending::<()>().await;
    });
    is_ready(entered.as_mut());
    entered
}

/// Whether this thread runs the tasks of some runtime. Even `yield_now` would then never return.
fn is_tokios_thread() -> bool {
    let Ok(runtime) = Handle::try_current() else { return false };
    // The `block_on` of a multi-thread runtime has no task id, and runs no other task.
    let is_shared =
        runtime.runtime_flavor() == RuntimeFlavor::CurrentThread || tokio::task::try_id().is_some();
    // Only code that tokio is polling has a budget to run out of. `spawn_blocking` has none, and
    // neither has a thread that has merely entered the runtime.
    is_shared && !(0..=u8::MAX).all(|_| is_ready(coop::consume_budget()))
}

fn refuse_unless_driven(cx: &mut Context, runtime: &Handle) {
    let (probe, deadline) = (runtime.spawn(async {}), Instant::now() + START_TIMEOUT);
    cx.run_at(deadline, move |cx| {
        // The test kit's clock can be ahead of the real one.
        if !probe.is_finished() && Instant::now() >= deadline {
            refuse(cx, "no thread drives it. Use a multi-thread runtime");
        }
    });
}

fn refuse(cx: &mut Context, cause: &str) {
    let message = format!("cannot use the tokio runtime: {cause}");
    driver::fail(cx, io::Error::new(io::ErrorKind::InvalidInput, message));
}

/// Polls `future` once.
fn is_ready(future: impl Future) -> bool {
    pin!(future).poll(&mut std::task::Context::from_waker(Waker::noop())).is_ready()
}
