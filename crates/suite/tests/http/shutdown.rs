//! A shutdown serves the requests that had arrived, and waits for the work that they began.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use handbell::http::{Http, Interrupt};
use handbell::testing::TestLoop;
use handbell::{Backend, WorkerPool, task};
use suite::MIB;

use crate::rig::*;
use suite::http::*;

suite::on_every_backend!(
    clients_that_came_while_the_server_was_busy_are_served,
    a_pipeline_is_served_and_only_its_last_reply_says_close,
    a_client_has_a_second_to_send_its_first_request,
    the_owner_of_a_stream_is_told_and_ends_it_cleanly,
    a_job_whose_client_has_reset_is_waited_for,
    a_task_whose_request_has_ended_is_waited_for,
    an_endless_task_is_waited_for_only_if_a_request_began_it_and_only_until_the_deadline,
);

const SECOND: Duration = Duration::from_secs(1);
/// Longer than a test waits, so a server that needs its deadline to stop fails the test.
const DEADLINE: Duration = Duration::from_secs(600);

#[track_caller]
fn assert_only_the_last_closes(replies: &[Response], count: usize) {
    assert_eq!(statuses(replies), vec![200; count]);
    let first = replies.iter().position(|reply| reply.header("Connection") == Some("close"));
    assert_eq!(first, Some(count - 1));
}

fn clients_that_came_while_the_server_was_busy_are_served(backend: Backend) {
    let rig = Setup::plain(backend).listen(|| wrapped(Http::new(mirror)));
    let held = rig.block();
    let clients = Vec::from_iter((0..20).map(|_| rig.client(get("/"))));
    rig.server.shutdown(DEADLINE);
    drop(held);
    for client in clients {
        assert_only_the_last_closes(&client.replies(), 1);
    }
    rig.wait_until_stopped();
}

fn a_pipeline_is_served_and_only_its_last_reply_says_close(backend: Backend) {
    let upload = post("/", 2) + "ab";
    for (request, tail) in [(get("/"), ""), (upload, "\r\n")] {
        let later = Setup::plain(backend)
            .listen(|| wrapped(Http::new(mirror_later).stream_bodies(|_| true)));
        let direct = Setup::plain(backend).listen(|| wrapped(Http::new(mirror)));
        for (rig, tail) in [(later, ""), (direct, tail)] {
            let held = rig.block();
            let client = rig.client(request.repeat(5) + tail);
            rig.server.shutdown(DEADLINE);
            drop(held);
            assert_only_the_last_closes(&client.replies(), 5);
            rig.wait_until_stopped();
        }
    }

    // The first request is with its route, the second is stored, and the third is in the kernel.
    let (sender, owed) = mpsc::channel();
    let rig = Setup::plain(backend).listen(move || {
        let sender = sender.clone();
        Http::new(move |request, reply| match request.path() {
            "/later" => reply.later(|later, _| sender.send(later).unwrap()),
            _ => mirror(request, reply),
        })
    });
    let mut client = rig.client(get("/later") + &get("/"));
    let later = next(&owed);
    client.send(get("/"));
    rig.server.shutdown(DEADLINE);
    assert_eq!(next(&interrupts(&later.watch())), Interrupt::Shutdown);
    // This one comes too late.
    client.send(get("/"));
    later.finish(|reply| reply.text("late"));
    assert_only_the_last_closes(&client.replies(), 3);
}

fn a_client_has_a_second_to_send_its_first_request(backend: Backend) {
    let rig = Setup::plain(backend).listen(|| Http::new(mirror));
    let (mut slow, silent, mut served) = (rig.client(""), rig.client(""), rig.client(get("/")));
    assert_eq!(served.reply().status, 200);
    let began = Instant::now();
    rig.server.shutdown(DEADLINE);
    // The close of the idle connection shows that the shutdown has begun.
    assert_eq!(served.replies(), []);
    slow.send(get("/"));
    assert_only_the_last_closes(&slow.replies(), 1);
    assert_eq!(silent.replies(), []);
    assert!(began.elapsed() >= SECOND, "the silent client was closed early");
    rig.wait_until_stopped();
}

fn the_owner_of_a_stream_is_told_and_ends_it_cleanly(backend: Backend) {
    let rig = Setup::plain(backend).listen(|| {
        wrapped(Http::new(|_, reply| {
            let stream = reply.stream();
            thread::spawn(move || {
                let why = next(&interrupts(&stream.watch()));
                stream.send(format!("data: {why:?}\n\n")).unwrap();
                stream.finish();
            });
        }))
    });
    let mut open = rig.client(get("/"));
    std::io::BufRead::fill_buf(&mut open.0).unwrap();
    // This stream begins only after the shutdown has.
    let held = rig.block();
    let late = rig.client(get("/"));
    rig.server.shutdown(DEADLINE);
    drop(held);
    for client in [open, late] {
        assert_eq!(client.replies()[0].text(), "data: Shutdown\n\n");
    }
    rig.wait_until_stopped();
}

fn a_job_whose_client_has_reset_is_waited_for(backend: Backend) {
    let (workers, done) = (WorkerPool::new(1, 1).unwrap(), Arc::new(AtomicBool::new(false)));
    let ((start, started), jobs_done) = (mpsc::channel(), done.clone());
    let rig = Setup::plain(backend).listen(move || {
        let (workers, start, done) = (workers.clone(), start.clone(), jobs_done.clone());
        Http::new(move |_, reply| {
            let (start, done) = (start.clone(), done.clone());
            let job = move || {
                start.send(()).unwrap();
                thread::sleep(SECOND);
                done.store(true, SeqCst);
            };
            reply.offload(&workers, job, |(), reply| reply.text("done"));
        })
    });
    let client = rig.client(get("/"));
    next(&started);
    client.reset();
    rig.server.shutdown(DEADLINE);
    rig.wait_until_stopped();
    assert!(done.load(SeqCst));
}

fn a_task_whose_request_has_ended_is_waited_for(backend: Backend) {
    for path in ["/answered", "/timed-out"] {
        let (finish, finished) = mpsc::channel();
        let rig = Setup::plain(backend).listen(move || {
            let finish = finish.clone();
            Http::new(move |request, mut reply| {
                let finish = finish.clone();
                let work = async move {
                    task::sleep(SECOND / 2).await;
                    finish.send(()).unwrap();
                };
                if request.path() == "/answered" {
                    task::spawn(reply.context(), work);
                    return reply.text("accepted");
                }
                let both = async { task::with_context(|cx| task::spawn(cx, work)).await };
                reply.timeout(SECOND / 100).spawn(both, |_, _| {});
            })
        });
        rig.client(get(path)).reply();
        rig.server.shutdown(DEADLINE);
        rig.wait_until_stopped();
        assert!(finished.try_recv().is_ok(), "{path}");
    }
}

fn an_endless_task_is_waited_for_only_if_a_request_began_it_and_only_until_the_deadline(
    backend: Backend,
) {
    let endless = |cx: &mut handbell::Context| drop(task::spawn(cx, std::future::pending::<()>()));
    for (path, deadline) in [("/spawn", SECOND / 5), ("/", DEADLINE)] {
        let rig = Setup::plain(backend).listen(move || {
            Http::new(move |request, mut reply| {
                if request.path() == "/spawn" {
                    endless(reply.context());
                }
                reply.text("");
            })
        });
        assert_eq!(rig.client(get(path)).reply().status, 200);
        rig.server.loops()[0].queue_in_loop(endless).unwrap();
        rig.server.shutdown(deadline);
        rig.wait_until_stopped();
    }
}

#[test]
fn requests_that_wait_behind_full_output_are_served() {
    let test = TestLoop::new();
    let client = test.connect(Http::new(|_, reply| reply.payload(vec![0; 4 * MIB])));
    client.stall();
    client.send(get("/").repeat(3));
    test.shutdown(10 * SECOND);
    test.advance(6 * SECOND);
    client.resume();
    assert_only_the_last_closes(&replies(&client), 3);
    assert!(client.saw_eof());
}

#[test]
fn empty_lines_do_not_hold_a_shutdown_up() {
    for tail in ["\r", "\r\n"] {
        let (test, held) = (TestLoop::new(), Held::default());
        let [idle, waiting] = [(); 2].map(|()| test.connect(held.http()));
        idle.send(get("/") + tail);
        waiting.send(get("/later") + tail);
        test.shutdown(10 * SECOND);
        held.take().finish(|reply| reply.text("done"));
        for client in [idle, waiting] {
            assert!(only_reply(&client).status == 200 && client.saw_eof(), "{tail:?}");
        }
    }
}
