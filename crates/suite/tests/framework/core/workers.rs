//! The worker pool.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;

use handbell::prelude::*;
use handbell::{Backend, WorkerError, WorkerPool};

use suite::rig::*;

suite::on_every_backend!(every_job_ends_in_a_result_or_an_error_on_its_callers_loop);

fn every_job_ends_in_a_result_or_an_error_on_its_callers_loop(backend: Backend) {
    let (mut event_loop, workers) = (event_loop(backend), WorkerPool::new(1, 2).unwrap());
    let (results, home) = (Rc::new(RefCell::new(Vec::new())), thread::current().id());
    let done = || {
        let results = results.clone();
        move |result, _: &mut Context| results.borrow_mut().push(result)
    };
    let ((started, start), (release, held)) = (mpsc::channel(), mpsc::channel());
    let blocker = move || {
        started.send(()).unwrap();
        next(&held)
    };
    let cx = event_loop.context();
    workers.submit(cx, blocker, done()).unwrap();
    next(&start);
    workers.submit(cx, || panic!("out of tune"), done()).unwrap();
    workers.submit(cx, move || thread::current().id() != home, done()).unwrap();
    assert_eq!(workers.submit(cx, || true, done()), Err(WorkerError::Full));

    release.send(false).unwrap();
    run_until(&mut event_loop, || results.borrow().len() == 3);
    assert_eq!(
        results.take(),
        [Ok(false), Err(WorkerError::Panicked("out of tune".into())), Ok(true)]
    );

    let (_release, held) = mpsc::channel();
    workers.submit(event_loop.context(), move || held.recv().unwrap_or(true), done()).unwrap();
    drop(event_loop);
    assert_eq!(results.take(), [Err(WorkerError::LoopClosed)]);
    assert!(WorkerPool::new(0, 1).is_err());
}

#[test]
fn a_queue_too_large_to_allocate_is_refused() {
    assert!(WorkerPool::new(1, usize::MAX).unwrap_err().to_string().contains("1 to 1048576 jobs"));
}
