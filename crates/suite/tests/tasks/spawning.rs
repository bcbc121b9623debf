//! Tasks that belong only to a loop.

use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use handbell::prelude::*;
use handbell::task::{self, JoinError};
use handbell::testing::TestLoop;
use handbell::{Backend, PanicPolicy, Stats, Turn, WorkerError, WorkerPool};
use tokio::sync::mpsc;

use crate::rig::*;
use suite::rig::{MILLISECOND, ask, assert_sleeps, event_loop, loop_thread, run_until};

suite::on_every_backend!(
    another_thread_can_spawn_await_and_cancel,
    no_wake_from_another_thread_is_lost,
    a_loop_whose_tasks_all_wait_sleeps,
    a_panic_ends_only_its_task,
    a_task_that_always_yields_starves_nobody,
);

fn another_thread_can_spawn_await_and_cancel(backend: Backend) {
    let (first, second) = (loop_thread(backend), loop_thread(backend));
    let make = async || {
        let not_send = Rc::new(42);
        task::sleep(MILLISECOND).await;
        *not_send
    };
    let answer = task::spawn_on(&first.handle(), make).unwrap();
    assert_eq!(run_on(&second.handle(), || answer), Ok(42));

    let endless = task::spawn_on(&first.handle(), pending::<()>).unwrap();
    endless.cancel();
    assert_eq!(join(endless), Err(JoinError::Cancelled));

    let (handle, endless) = (first.handle(), task::spawn_on(&first.handle(), pending::<()>));
    drop(first);
    assert_eq!(join(endless.unwrap()), Err(JoinError::Cancelled));
    assert!(task::spawn_on(&handle, pending::<()>).is_err());
}

fn no_wake_from_another_thread_is_lost(backend: Backend) {
    let (thread, (sender, mut numbers)) = (loop_thread(backend), mpsc::channel(1));
    let producer = thread::spawn(move || (0..500).for_each(|n| sender.blocking_send(n).unwrap()));
    let sum = run_on(&thread.handle(), async move || {
        let mut sum = 0;
        while let Some(number) = numbers.recv().await {
            sum += number;
        }
        sum
    });
    assert_eq!(sum, (0..500).sum::<i32>());
    producer.join().unwrap();
}

fn a_loop_whose_tasks_all_wait_sleeps(backend: Backend) {
    let thread = loop_thread(backend);
    let waiting = task::spawn_on(&thread.handle(), || task::sleep(Duration::MAX)).unwrap();
    // The timers of these timeouts would wake the loop, if they were left behind.
    run_on(&thread.handle(), async || {
        for step in 0..40 {
            let limit = (10 + 2 * step) * MILLISECOND;
            task::timeout(limit, task::yield_now()).await.unwrap();
        }
    });
    assert_sleeps(&thread.handle());
    assert!(!waiting.is_finished());
}

fn a_panic_ends_only_its_task(backend: Backend) {
    let thread = loop_thread(backend);
    let inside_a_borrow = async || task::with_context(|_| panic_quietly());
    let failed = task::spawn_on(&thread.handle(), inside_a_borrow).unwrap();
    assert_eq!(join(failed), Err(JoinError::Panicked));
    run_on(&thread.handle(), || task::sleep(MILLISECOND));
    assert_eq!(ask(&thread.handle(), |cx| cx.backend()), backend);
    assert_eq!(Stats::of(&thread.handle()).panics(), 1);
}

fn a_task_that_always_yields_starves_nobody(backend: Backend) {
    let (mut event_loop, polls) = (event_loop(backend), Rc::new(Cell::new(0)));
    let counted = polls.clone();
    task::spawn(event_loop.context(), async move {
        loop {
            counted.set(counted.get() + 1);
            task::yield_now().await;
        }
    });
    let nap = task::spawn(event_loop.context(), task::sleep(MILLISECOND));
    run_until(&mut event_loop, || nap.is_finished());
    assert_eq!(polls.get(), Stats::of(&event_loop.handle()).turns());
}

#[test]
fn tasks_that_wake_each_other_share_a_turn_up_to_its_budget() {
    let mut event_loop = EventLoop::builder().turn_budget(10).build().unwrap();
    let (first, second) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let hops = Rc::new(Cell::new(0));
    first.0.send(()).unwrap();
    for (mut from, to) in [(first.1, second.0), (second.1, first.0)] {
        let hops = hops.clone();
        task::spawn(event_loop.context(), async move {
            while from.recv().await.is_some() && to.send(()).is_ok() {
                hops.set(hops.get() + 1);
            }
        });
    }
    for turn in 1..=3 {
        assert_eq!(event_loop.run_once(None).unwrap(), Turn::Busy);
        assert_eq!(hops.get(), 10 * turn);
    }
}

#[test]
fn the_test_kits_clock_drives_sleeps_and_timeouts() {
    let (test, notes) = (TestLoop::new(), Notes::default());
    let guard = notes.on_drop("dropped");
    let slow = async move {
        let _guard = guard;
        task::sleep(60 * SECOND).await;
    };
    let late = test.with(|cx| task::spawn(cx, task::timeout(10 * SECOND, slow)));
    let tie = test.with(|cx| task::spawn(cx, task::timeout(10 * SECOND, task::sleep(10 * SECOND))));
    test.advance(10 * SECOND - MILLISECOND);
    assert!(!late.is_finished() && !tie.is_finished());
    test.advance(MILLISECOND);
    assert_eq!(result(late).unwrap().unwrap_err().kind(), io::ErrorKind::TimedOut);
    assert!(result(tie).unwrap().is_ok());
    assert_eq!(notes.take(), ["dropped"]);
}

#[test]
fn a_task_outlives_its_handle_but_not_a_cancel_or_its_loop() {
    let (test, notes) = (TestLoop::new(), Notes::default());
    let start = |name| {
        let guard = notes.on_drop(name);
        let endless = async move {
            let _guard = guard;
            task::sleep(SECOND).await;
        };
        test.with(|cx| task::spawn(cx, endless))
    };
    drop(start("detached"));
    let cancelled = start("cancelled");
    test.with(|_| cancelled.cancel());
    assert_eq!(notes.take(), ["cancelled"]);
    assert_eq!(result(cancelled), Err(JoinError::Cancelled));
    drop(test);
    assert_eq!(notes.take(), ["detached"]);
}

#[test]
fn two_loops_on_one_thread_keep_their_tasks_apart() {
    let (first, second) = (TestLoop::new(), TestLoop::new());
    let nap = first.with(|cx| task::spawn(cx, task::sleep(SECOND)));
    let waiter = second.with(|cx| task::spawn(cx, nap));
    second.advance(2 * SECOND);
    first.advance(SECOND);
    assert!(!waiter.is_finished());
    second.with(|_| {});
    assert_eq!(result(waiter), Ok(Ok(())));
}

#[test]
fn a_task_borrows_loop_state_between_awaits() {
    let test = TestLoop::new();
    let total = LoopState::new(&test.loops(), |_, _| 0);
    for amount in [1, 20] {
        let total = total.clone();
        let add_twice = async move {
            task::with_state(&total, |total, _| *total += amount);
            task::sleep(SECOND).await;
            task::with_state(&total, |total, _| *total += amount);
        };
        test.with(|cx| task::spawn(cx, add_twice));
    }
    assert_eq!(test.with(|cx| total.with(cx, |total, _| *total)), 21);
    test.advance(SECOND);
    assert_eq!(test.with(|cx| total.with(cx, |total, _| *total)), 42);
}

#[test]
fn a_task_awaits_a_workers_result_or_its_panic() {
    let (test, workers) = (TestLoop::new(), WorkerPool::new(1, 4).unwrap());
    let both = async move {
        (task::offload(&workers, || 42).await, task::offload(&workers, panic_quietly).await)
    };
    let task = test.with(|cx| task::spawn(cx, both));
    test.wait_for_workers();
    assert_eq!(result(task), Ok((Ok(42), Err(WorkerError::Panicked("planned".into())))));
}

#[test]
fn a_tasks_panic_obeys_the_loops_policy() {
    let mut event_loop = EventLoop::builder().on_panic(PanicPolicy::Stop).build().unwrap();
    task::spawn(event_loop.context(), async { panic_quietly() });
    assert_eq!(event_loop.run().unwrap_err().to_string(), "a task panicked: \"planned\"");
}

#[test]
#[should_panic = "this is not a handbell task"]
fn the_loop_cannot_be_borrowed_outside_a_task() {
    task::with_context(|cx| cx.quit());
}
