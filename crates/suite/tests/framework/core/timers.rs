//! Loop timers, on the real clock and against a model.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use handbell::prelude::*;
use handbell::testing::TestLoop;
use handbell::{Backend, TimerId};
use proptest::prelude::*;

use suite::rig::*;

suite::on_every_backend!(
    timers_from_another_thread_fire_in_order_and_never_early,
    a_cancelled_timer_never_starts,
    a_timer_cancelled_from_another_thread_never_starts,
    a_late_loop_skips_the_runs_that_it_missed,
);

fn timers_from_another_thread_fire_in_order_and_never_early(backend: Backend) {
    let (looper, (sender, fired)) = (loop_thread(backend), mpsc::channel());
    let handle = looper.handle();
    handle.run_after(Duration::MAX, |_| unreachable!()).unwrap();
    let start = Instant::now();
    for delay in [1, 2, 2, 7, 30] {
        let (sender, due) = (sender.clone(), start + delay * MILLISECOND);
        handle.run_at(due, move |_| sender.send((delay, Instant::now() >= due)).unwrap()).unwrap();
    }
    assert_eq!([(); 5].map(|()| next(&fired)), [1, 2, 2, 7, 30].map(|delay| (delay, true)));

    let start = Instant::now();
    let ticker = handle.run_every(3 * MILLISECOND, move |_| _ = sender.send((0, true))).unwrap();
    (0..5).for_each(|_| _ = next(&fired));
    assert!(start.elapsed() >= 15 * MILLISECOND);
    handle.cancel(ticker);
    assert_sleeps(&handle);
}

fn a_cancelled_timer_never_starts(backend: Backend) {
    let mut event_loop = event_loop(backend);
    let log = Rc::new(RefCell::new(Vec::new()));
    let timer = |name, victim: &Rc<Cell<Option<TimerId>>>| {
        let (log, victim) = (log.clone(), victim.clone());
        move |cx: &mut Context| {
            log.borrow_mut().push(name);
            victim.get().into_iter().for_each(|victim| cx.cancel(victim));
        }
    };
    let [twin, itself, nobody] = [(); 3].map(|()| Rc::new(Cell::new(None)));
    let cx = event_loop.context();
    let due = cx.now();
    let spent = cx.run_at(due, timer("first", &twin));
    twin.set(Some(cx.run_at(due, timer("twin", &nobody))));
    itself.set(Some(cx.run_every(MILLISECOND, timer("repeating", &itself))));
    run_until(&mut event_loop, || log.borrow().len() >= 2);

    let cx = event_loop.context();
    (0..3).for_each(|_| _ = cx.run_after(10 * MILLISECOND, timer("newer", &nobody)));
    [spent, twin.get().unwrap(), itself.get().unwrap()].into_iter().for_each(|id| cx.cancel(id));
    run_until(&mut event_loop, || log.borrow().len() >= 5);
    assert_eq!(*log.borrow(), ["first", "repeating", "newer", "newer", "newer"]);
}

fn a_timer_cancelled_from_another_thread_never_starts(backend: Backend) {
    let mut event_loop = event_loop(backend);
    let (handle, fired) = (event_loop.handle(), Rc::new(Cell::new(0)));
    let (cx, victim) = (event_loop.context(), Rc::new(Cell::new(None)));
    let (target, count) = (victim.clone(), fired.clone());
    // Both are due in one turn, and the cancellation comes between them.
    cx.run_at(cx.now(), move |_| {
        let target = target.get().unwrap();
        std::thread::spawn(move || handle.cancel(target)).join().unwrap();
    });
    victim.set(Some(cx.run_at(cx.now(), move |_| count.set(1))));
    event_loop.run_once(None).unwrap();
    assert_eq!(fired.get(), 0);
}

fn a_late_loop_skips_the_runs_that_it_missed(backend: Backend) {
    let (mut event_loop, runs) = (event_loop(backend), Rc::new(RefCell::new(Vec::new())));
    let (period, log) = (5 * MILLISECOND, runs.clone());
    event_loop.context().run_every(period, move |cx| log.borrow_mut().push(cx.now()));
    std::thread::sleep(10 * period);
    run_until(&mut event_loop, || runs.borrow().len() >= 4);
    let runs = runs.borrow();
    assert!(runs[3] - runs[0] >= 2 * period, "the runs came in a burst");
}

#[derive(Clone, Debug)]
enum Step {
    Once(u32),
    Every(u32),
    Cancel(prop::sample::Index),
    Advance(u32),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        (1..50u32).prop_map(Step::Once),
        (1..50u32).prop_map(Step::Every),
        any::<prop::sample::Index>().prop_map(Step::Cancel),
        (0..30u32).prop_map(Step::Advance),
    ]
}

proptest! {
    #![proptest_config(suite::seeded(64))]

    #[test]
    fn timers_fire_when_a_list_of_deadlines_says(steps in prop::collection::vec(step(), 1..60)) {
        let test = TestLoop::new();
        let (start, fired) = (test.with(|cx| cx.now()), Rc::new(RefCell::new(Vec::new())));
        // Each timer's next deadline, its period, and its id.
        let mut model: Vec<(Option<u32>, Option<u32>, TimerId)> = Vec::new();
        let (mut now, mut expected) = (0, Vec::new());
        for step in steps {
            let (log, number) = (fired.clone(), model.len());
            let note = move |cx: &mut Context| log.borrow_mut().push((cx.now() - start, number));
            match step {
                Step::Once(delay) => {
                    model.push((Some(now + delay), None, test.with(|cx| cx.run_after(delay * MILLISECOND, note))));
                }
                Step::Every(period) => {
                    let id = test.with(|cx| cx.run_every(period * MILLISECOND, note));
                    model.push((Some(now + period), Some(period), id));
                }
                Step::Cancel(_) if model.is_empty() => {}
                Step::Cancel(which) => {
                    let (due, _, id) = which.get_mut(&mut model);
                    *due = None;
                    test.with(|cx| cx.cancel(*id));
                }
                Step::Advance(time) => {
                    test.advance(time * MILLISECOND);
                    for tick in now + 1..=now + time {
                        for (number, (due, period, _)) in model.iter_mut().enumerate() {
                            if *due == Some(tick) {
                                expected.push((tick * MILLISECOND, number));
                                *due = period.map(|period| tick + period);
                            }
                        }
                    }
                    now += time;
                }
            }
        }
        prop_assert!(fired.borrow().is_sorted_by_key(|&(time, _)| time));
        fired.borrow_mut().sort();
        prop_assert_eq!(fired.take(), expected);
    }
}
