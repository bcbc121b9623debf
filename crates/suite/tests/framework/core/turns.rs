//! Running, quitting, hooks and panics.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use handbell::prelude::*;
use handbell::{Backend, PanicPolicy, Stats, Turn};

use suite::rig::*;

suite::on_every_backend!(
    one_turn_waits_as_long_as_it_is_told,
    a_turn_has_its_phases_in_order,
    a_thread_runs_one_loop_at_a_time,
    a_quit_before_the_run_is_kept,
    pools_come_and_go_on_one_cpu,
    a_loop_thread_has_its_name_and_its_own_state,
    a_panic_removes_its_source_and_the_loop_goes_on,
    a_panic_can_stop_the_loop_and_its_pool,
    busy_polling_spins_and_then_sleeps,
);

fn one_turn_waits_as_long_as_it_is_told(backend: Backend) {
    let mut event_loop = event_loop(backend);
    assert_eq!(event_loop.context().backend(), backend);
    assert_eq!(event_loop.run_once(Some(Duration::ZERO)).unwrap(), Turn::Idle);
    let start = Instant::now();
    assert_eq!(event_loop.run_once(Some(20 * MILLISECOND)).unwrap(), Turn::Idle);
    assert!(start.elapsed() >= 20 * MILLISECOND);

    let handle = event_loop.handle();
    assert!(handle.is_in_loop_thread());
    let quitter = thread::spawn(move || {
        handle.quit();
        handle.is_in_loop_thread()
    });
    event_loop.run().unwrap();
    assert!(!quitter.join().unwrap());
    assert_eq!(event_loop.run_once(None).unwrap(), Turn::Quit);
}

fn a_turn_has_its_phases_in_order(backend: Backend) {
    let mut event_loop = event_loop(backend);
    let log = Rc::new(RefCell::new(Vec::new()));
    let note = |phase| {
        let log = log.clone();
        move |cx: &mut Context| log.borrow_mut().push((phase, cx.now()))
    };
    let cx = event_loop.context();
    cx.before_sleep(note("before sleep"));
    cx.defer(note("deferred"));
    cx.run_at(cx.now(), note("timer"));
    cx.after_wake(note("after wake"));
    let before = Instant::now();
    assert_eq!(event_loop.run_once(None).unwrap(), Turn::Busy);

    let (phases, times): (Vec<_>, Vec<_>) = log.take().into_iter().unzip();
    assert_eq!(phases, ["after wake", "timer", "deferred", "before sleep"]);
    assert!(times.iter().all(|&time| time == times[0] && time >= before));
}

fn a_thread_runs_one_loop_at_a_time(backend: Backend) {
    let thread = loop_thread(backend);
    let nested = ask(&thread.handle(), move |_| event_loop(backend).run());
    assert!(nested.unwrap_err().to_string().contains("this thread is running one"));
}

fn a_quit_before_the_run_is_kept(backend: Backend) {
    let mut event_loop = event_loop(backend);
    event_loop.handle().quit();
    assert_eq!(event_loop.run_once(None).unwrap(), Turn::Quit);
}

fn pools_come_and_go_on_one_cpu(backend: Backend) {
    #[cfg(target_os = "linux")]
    {
        use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
        let mut one = CpuSet::new();
        one.set(sched_getcpu().unwrap()).unwrap();
        sched_setaffinity(nix::unistd::Pid::from_raw(0), &one).unwrap();
    }
    let mut event_loop = event_loop(backend);
    for _ in 0..20 {
        let loops = EventLoopThreadPool::start(event_loop.context(), 3).unwrap().loops().to_vec();
        assert!(loops.iter().all(|gone| gone.queue_in_loop(|_| {}).is_err()));
    }
    assert_ne!(event_loop.run_once(Some(Duration::ZERO)).unwrap(), Turn::Quit);
}

fn a_loop_thread_has_its_name_and_its_own_state(backend: Backend) {
    let (thread, state) = EventLoop::builder()
        .backend(backend)
        .spawn("ringer", |cx| Ok(LoopState::new(&[cx.handle()], |_, _| Rc::new(thread::current()))))
        .unwrap();
    let name =
        ask(&thread.handle(), move |cx| state.with(cx, |maker, _| maker.name().map(String::from)));
    assert_eq!(name.as_deref(), Some("ringer"));
    thread.stop().unwrap();

    let failed =
        EventLoop::builder().spawn("ringer", |_| Err::<(), _>(io::Error::other("no rope")));
    assert_eq!(failed.unwrap_err().to_string(), "no rope");
}

fn a_panic_removes_its_source_and_the_loop_goes_on(backend: Backend) {
    let mut event_loop = event_loop(backend);
    let (handle, later) = (event_loop.handle(), Rc::new(Cell::new(false)));
    let cx = event_loop.context();
    cx.run_every(MILLISECOND, |_| panic!("in a timer"));
    cx.before_sleep(|_| panic!("in a hook"));
    cx.defer(|_| panic!("in a task"));
    handle.queue_in_loop(|_| panic!("in a functor")).unwrap();
    let always_ready = tempfile::tempfile().unwrap();
    handbell::Channel::new(always_ready).register(cx, |_, _, _| panic!("in a channel")).unwrap();
    let flag = later.clone();
    cx.run_after(20 * MILLISECOND, move |_| flag.set(true));
    run_until(&mut event_loop, || later.get());
    assert_eq!(
        event_loop.run_once(Some(5 * MILLISECOND)).map(|_| Stats::of(&handle).panics()).unwrap(),
        5
    );
}

fn a_panic_can_stop_the_loop_and_its_pool(backend: Backend) {
    let mut event_loop =
        EventLoop::builder().backend(backend).on_panic(PanicPolicy::Stop).build().unwrap();
    let pool = EventLoopThreadPool::start(event_loop.context(), 2).unwrap();
    pool.loops()[1].queue_in_loop(|_| panic!("cracked")).unwrap();
    assert!(event_loop.run().unwrap_err().to_string().contains("cracked"));
}

fn busy_polling_spins_and_then_sleeps(backend: Backend) {
    let start =
        |spin| EventLoop::builder().backend(backend).busy_poll(spin).spawn("spinner", |_| Ok(()));
    let (endless, ()) = start(suite::PATIENCE).unwrap();
    suite::wait_until("it spins", || Stats::of(&endless.handle()).turns() > 100);
    drop(endless);

    let (brief, ()) = start(MILLISECOND).unwrap();
    ask(&brief.handle(), |_| {});
    suite::wait_until("it sleeps", || {
        let before = Stats::of(&brief.handle()).turns();
        thread::sleep(A_WHILE);
        Stats::of(&brief.handle()).turns() == before
    });
}

#[test]
fn a_back_end_is_named_in_any_letter_case() {
    assert_eq!("EPoll".parse::<Backend>().unwrap(), Backend::Epoll);
    assert!("iocp".parse::<Backend>().unwrap_err().to_string().contains("iocp"));
}

#[test]
fn a_hook_that_panics_again_when_dropped_is_contained() {
    struct Brittle;

    impl Drop for Brittle {
        fn drop(&mut self) {
            panic!("in a drop");
        }
    }

    let (mut event_loop, brittle) = (event_loop(suite::PLAIN_BACKEND), Brittle);
    event_loop.context().before_sleep(move |_| panic!("in a hook that owns {:p}", &brittle));
    event_loop.run_once(Some(Duration::ZERO)).unwrap();
    assert_eq!(Stats::of(&event_loop.handle()).panics(), 2);
}
