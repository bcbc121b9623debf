//! The functor queue and the wake-up.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use handbell::prelude::*;
use handbell::{Backend, Stats};

use suite::rig::*;

suite::on_every_backend!(
    no_wake_up_is_lost,
    run_in_loop_overtakes_the_queue_only_on_its_own_loop,
    many_posts_cost_one_wake_up,
    every_accepted_functor_runs_though_the_loop_is_dropped,
    a_quit_from_on_close_still_runs_what_is_queued,
    work_that_renews_itself_starves_nothing,
    broadcasts_reach_every_loop_in_order,
);

fn no_wake_up_is_lost(backend: Backend) {
    let looper = loop_thread(backend);
    let handle = looper.handle();
    let post_and_wait = || {
        let (sender, answers) = mpsc::channel();
        for round in 0..500 {
            let sender = sender.clone();
            let answer = move |_: &mut Context| sender.send(round).unwrap();
            handle.queue_in_loop(move |cx| cx.handle().queue_in_loop(answer).unwrap()).unwrap();
            assert_eq!(next(&answers), round);
        }
    };
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(post_and_wait))));
}

fn run_in_loop_overtakes_the_queue_only_on_its_own_loop(backend: Backend) {
    let (mut home, mut other) = (event_loop(backend), event_loop(backend));
    let (sender, log) = mpsc::channel();
    let note = |name| {
        let sender = sender.clone();
        move |_: &mut Context| sender.send(name).unwrap()
    };
    let handle = home.handle();
    handle.queue_in_loop(note("queued")).unwrap();
    handle.run_in_loop(other.context(), note("from another loop")).unwrap();
    handle.run_in_loop(home.context(), note("at once")).unwrap();
    home.run_once(None).unwrap();
    assert_eq!(log.try_iter().collect::<Vec<_>>(), ["at once", "queued", "from another loop"]);
}

fn many_posts_cost_one_wake_up(backend: Backend) {
    suite::needs!(Proc);
    let writes = || {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("syscw: ")?.parse::<u64>().ok()).unwrap()
    };
    let looper = loop_thread(backend);
    let (handle, (release, held)) = (looper.handle(), mpsc::channel::<()>());
    assert_sleeps(&handle);
    let before = writes();
    handle.queue_in_loop(move |_| _ = held.recv()).unwrap();
    (0..1000).for_each(|_| handle.queue_in_loop(|_| {}).unwrap());
    assert!(writes() - before <= 1);
    drop(release);
}

fn every_accepted_functor_runs_though_the_loop_is_dropped(backend: Backend) {
    for _ in 0..20 {
        let (event_loop, ran) = (event_loop(backend), Arc::new(AtomicUsize::new(0)));
        let posters = [(); 2].map(|()| {
            let (handle, ran) = (event_loop.handle(), ran.clone());
            let post = move |_: &_| {
                let ran = ran.clone();
                handle.queue_in_loop(move |_| _ = ran.fetch_add(1, SeqCst)).is_ok()
            };
            thread::spawn(move || (0..2000).take_while(post).count())
        });
        let handle = event_loop.handle();
        thread::yield_now();
        drop(event_loop);
        let accepted: usize = posters.into_iter().map(|poster| poster.join().unwrap()).sum();
        assert_eq!(ran.load(SeqCst), accepted);
        assert!(
            handle.queue_in_loop(|_| {}).is_err()
                && handle.run_after(Duration::ZERO, |_| {}).is_err()
        );
    }
}

fn a_quit_from_on_close_still_runs_what_is_queued(backend: Backend) {
    let (sender, ran) = mpsc::channel();
    let server = Setup::plain(backend).serve(move |on, conn| {
        if let On::Close(_) = on {
            for number in 0..2000 {
                let sender = sender.clone();
                let _ =
                    conn.context().handle().queue_in_loop(move |_| sender.send(number).unwrap());
            }
            conn.context().quit();
        }
        echo(on, conn)
    });
    let ((mut bystander, _), (leaver, _)) = (server.accept(), server.accept());
    drop(leaver);
    assert!((0..2000).all(|number| next(&ran) == number));
    bystander.expect_reset();
    assert_eq!(
        [server.next_close(), server.next_close()],
        [CloseKind::PeerClosed, CloseKind::Shutdown]
    );
}

fn work_that_renews_itself_starves_nothing(backend: Backend) {
    fn timer(cx: &mut Context) {
        cx.run_after(Duration::ZERO, timer);
    }
    fn functor(cx: &mut Context) {
        let _ = cx.handle().queue_in_loop(functor);
    }
    fn task(cx: &mut Context) {
        cx.defer(task);
    }
    let server = Setup::plain(backend).serve(echo);
    let handle = server.thread.handle();
    [timer, functor, task].into_iter().for_each(|endless| handle.queue_in_loop(endless).unwrap());
    let fired = Arc::new(AtomicBool::new(false));
    let flag = fired.clone();
    handle.run_after(MILLISECOND, move |_| flag.store(true, SeqCst)).unwrap();
    server.connect().ping();
    suite::wait_until("the timer fires", || fired.load(SeqCst));
    server.thread.stop().unwrap();
}

fn broadcasts_reach_every_loop_in_order(backend: Backend) {
    let mut event_loop = event_loop(backend);
    let pool = EventLoopThreadPool::start(event_loop.context(), 3).unwrap();
    let [heard, untouched] = [(); 2].map(|()| LoopState::new(pool.loops(), |_, _| Vec::new()));
    (0..500).for_each(|number| heard.broadcast(move |heard, _| heard.push(number)).unwrap());
    for target in pool.loops() {
        let both = [heard.clone(), untouched.clone()];
        let lists = ask(target, move |cx| both.map(|state| state.with(cx, |list, _| list.clone())));
        assert_eq!(lists, [(0..500).collect(), Vec::new()]);
    }
}

#[test]
#[should_panic(expected = "was not made for")]
fn a_state_is_not_lent_on_a_foreign_loop() {
    let (mut here, there) = (event_loop(suite::PLAIN_BACKEND), loop_thread(suite::PLAIN_BACKEND));
    LoopState::new(&[there.handle()], |_, _| ()).with(here.context(), |_, _| ());
}

#[test]
#[should_panic(expected = "lent out already")]
fn a_state_is_not_lent_twice() {
    let mut event_loop = event_loop(suite::PLAIN_BACKEND);
    let state = LoopState::new(&[event_loop.handle()], |_, _| ());
    state.with(event_loop.context(), |_, cx| state.with(cx, |_, _| ()));
}

#[test]
fn a_turn_runs_no_more_than_its_budget() {
    let mut event_loop = EventLoop::builder().turn_budget(10).build().unwrap();
    let (handle, ran) = (event_loop.handle(), Arc::new(Mutex::new([0; 2])));
    let count = |kind: usize| {
        let ran = ran.clone();
        move |_: &mut Context| ran.lock().unwrap()[kind] += 1
    };
    for _ in 0..25 {
        handle.queue_in_loop(count(0)).unwrap();
        event_loop.context().run_after(Duration::ZERO, count(1));
    }
    for expected in [10, 20, 25] {
        event_loop.run_once(None).unwrap();
        assert_eq!(*ran.lock().unwrap(), [expected; 2]);
    }
    assert_eq!(Stats::of(&handle).turns(), 3);
}
