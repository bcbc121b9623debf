//! Has loom try every interleaving of waking, cancelling and polling, on the flags that ship.
//!
//! The loop's queue, which core's model covers, is a count here. A lost wake-up is a deadlock, which
//! loom reports.

#[path = "../src/executor/flags.rs"]
mod flags;

use flags::Flags;
use loom::sync::atomic::{AtomicU8, Ordering};
use loom::sync::{Arc, Condvar, Mutex};
use loom::thread;

struct Model {
    flags: Flags,
    /// What the task waits for. It is relaxed, so only the flags can make it visible.
    events: AtomicU8,
    queued: Mutex<u8>,
    changed: Condvar,
}

impl Model {
    fn queue_if(&self, needed: bool) {
        if needed {
            let mut queued = self.queued.lock().unwrap();
            assert_eq!(*queued, 0, "the task is in the queue twice");
            *queued += 1;
            self.changed.notify_one();
        }
    }

    fn wake(&self) {
        self.events.fetch_add(1, Ordering::Relaxed);
        self.queue_if(self.flags.wake());
    }

    /// Waits until the task is queued, and gives what its poll sees, or `None` if it is cancelled.
    fn poll(&self) -> Option<u8> {
        let mut queued = self.queued.lock().unwrap();
        while *queued == 0 {
            queued = self.changed.wait(queued).unwrap();
        }
        *queued -= 1;
        drop(queued);
        self.flags.begin_poll().then(|| self.events.load(Ordering::Relaxed))
    }
}

fn check(others: [fn(&Model); 2], on_loop: fn(&Model)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let (flags, events) = (Flags::scheduled(), AtomicU8::new(0));
        let model =
            Arc::new(Model { flags, events, queued: Mutex::new(1), changed: Condvar::new() });
        let threads = others.map(|work| {
            let model = model.clone();
            thread::spawn(move || work(&model))
        });
        on_loop(&model);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn every_wake_is_followed_by_a_poll_that_sees_its_cause() {
    check([Model::wake, Model::wake], |model| while model.poll().unwrap() < 2 {});
}

#[test]
fn a_cancellation_is_not_lost_beside_a_wake() {
    check([Model::wake, |model| model.queue_if(model.flags.cancel())], |model| {
        while model.poll().is_some() {}
        model.flags.finish();
        assert!(!model.flags.wake(), "a task that is over was queued");
    });
}
