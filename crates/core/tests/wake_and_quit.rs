//! Has loom try every interleaving of posting, sleeping and quitting, on the gate that ships.
//!
//! The channel is modelled as a count and the eventfd as a flag. A lost wake-up is a deadlock,
//! which loom reports.

#[path = "../src/queue/gate.rs"]
mod gate;

use gate::{Gate, Wake};
use loom::sync::atomic::{AtomicU64, Ordering};
use loom::sync::{Arc, Condvar, Mutex};
use loom::thread;

#[derive(Default)]
struct Model {
    gate: Gate,
    sent: AtomicU64,
    waker: Mutex<bool>,
    woken: Condvar,
}

impl Model {
    fn post(&self) -> bool {
        let Some(wake) = self.gate.admit() else { return false };
        self.sent.fetch_add(1, Ordering::Release);
        self.wake(wake);
        true
    }

    fn wake(&self, wake: Wake) {
        if wake == Wake::Needed {
            *self.waker.lock().unwrap() = true;
            self.woken.notify_one();
        }
    }

    /// Sleeps if the gate allows it, and then takes what has been admitted.
    fn turn(&self, taken: u64) -> u64 {
        if self.gate.try_sleep(taken) {
            let mut waker = self.waker.lock().unwrap();
            while !*waker {
                waker = self.woken.wait(waker).unwrap();
            }
            *waker = false;
        }
        self.gate.wake_up();
        self.gate.admitted()
    }
}

fn check(scenario: impl Fn(Arc<Model>) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || scenario(Arc::default()));
}

fn spawn<T: 'static>(model: &Arc<Model>, work: fn(&Model) -> T) -> thread::JoinHandle<T> {
    let model = model.clone();
    thread::spawn(move || work(&model))
}

#[test]
fn the_loop_never_sleeps_through_a_post() {
    check(|model| {
        let posters =
            [spawn(&model, Model::post), spawn(&model, |model| model.post() && model.post())];
        let mut taken = 0;
        while taken < 3 {
            taken = model.turn(taken);
        }
        assert!(posters.into_iter().all(|poster| poster.join().unwrap()));
    });
}

#[test]
fn a_quit_wakes_the_loop_which_then_waits_for_exactly_the_accepted_posts() {
    check(|model| {
        let poster = spawn(&model, |model| u64::from(model.post()) + u64::from(model.post()));
        let quitter = spawn(&model, |model| model.wake(model.gate.request_quit()));
        let mut taken = 0;
        while !model.gate.quit_requested() {
            taken = model.turn(taken);
        }
        let awaited = model.gate.close();
        assert!(!model.post());
        assert_eq!(poster.join().unwrap(), awaited);
        assert_eq!(model.sent.load(Ordering::Acquire), awaited);
        quitter.join().unwrap();
    });
}
