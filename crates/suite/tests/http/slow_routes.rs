//! Routes that await, their deadlines, and their cancellation.

use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use handbell::http::{Http, Interrupt, Reply, Request};
use handbell::testing::TestLoop;
use handbell::{WorkerPool, task};

use crate::rig::*;
use suite::http::*;

const SECOND: Duration = Duration::from_secs(1);

/// Answers `/N` after N seconds. Its futures hold a clone of `work`.
fn sleepy(work: &Rc<()>) -> Http<impl FnMut(&Request, Reply) + use<>> {
    let work = Rc::downgrade(work);
    Http::new(move |request, reply| {
        let (seconds, work) = (request.path()[1..].parse::<u32>().unwrap(), work.upgrade());
        let nap = async move {
            task::sleep(seconds * SECOND).await;
            work
        };
        reply.spawn(nap, move |_, reply| reply.text(seconds.to_string()));
    })
}

#[test]
fn routes_that_await_keep_their_order_and_a_shutdown_waits_for_them() {
    let test = TestLoop::new();
    let client = test.connect(wrapped(sleepy(&Rc::new(()))));
    client.send(get("/3") + &get("/1"));
    test.shutdown(10 * SECOND);
    test.advance(2 * SECOND);
    assert_eq!(client.take_text(), "");
    test.advance(2 * SECOND);
    assert_eq!(texts(&client), ["3", "1"]);
    assert!(client.saw_eof());
}

#[test]
fn a_future_that_panics_gives_500() {
    let (_server, address) =
        serve(|| Http::new(|_, reply| reply.spawn(async { panic!() }, |(), _| {})));
    assert_eq!(statuses(&ask(address, get("/") + &get("/"))), [500, 500]);
}

#[test]
fn a_deadline_gives_504_and_drops_the_future_and_the_connection_goes_on() {
    let (test, work) = (TestLoop::new(), Rc::new(()));
    let client = test.connect(sleepy(&work).every_reply(|_, reply| reply.timeout(3 * SECOND)));
    client.send(get("/2") + &get("/2") + &get("/9"));
    test.advance(6 * SECOND);
    assert_eq!((statuses(&replies(&client)), Rc::strong_count(&work)), (vec![200, 200], 2));
    test.advance(SECOND);
    assert_eq!((only_reply(&client).status, Rc::strong_count(&work)), (504, 1));
    client.send(get("/1"));
    test.advance(9 * SECOND);
    assert_eq!(texts(&client), ["1"]);
}

#[test]
fn a_late_answer_is_not_taken_for_the_next_requests() {
    let (test, held) = (TestLoop::new(), Held::default());
    let client = test.connect(held.http().every_reply(|_, reply| reply.timeout(SECOND)));
    client.send(get("/later") + &get("/later"));
    let first = held.take();
    test.advance(SECOND);
    assert_eq!(first.watch().interrupted(), Some(Interrupt::Closed));
    first.finish(|reply| reply.text("first"));
    let second = held.take();
    assert_eq!(second.watch().interrupted(), None);
    second.finish(|reply| reply.text("second"));
    assert_eq!(texts(&client), ["504 Gateway Timeout\n", "second"]);
}

#[test]
fn a_deadline_covers_a_job_but_not_a_later_request() {
    let (test, (release, released)) = (TestLoop::new(), mpsc::channel::<()>());
    let (workers, mut released) = (WorkerPool::new(1, 1).unwrap(), Some(released));
    let client = test.connect(Http::new(move |_, reply| match released.take() {
        Some(released) => {
            reply.timeout(SECOND).offload(
                &workers,
                move || released.recv(),
                |_, it| it.text("job"),
            );
        }
        None => reply.spawn(task::sleep(5 * SECOND), |(), reply| reply.text("next")),
    }));
    client.send(get("/") + &get("/"));
    test.advance(SECOND);
    drop(release);
    test.wait_for_workers();
    test.advance(5 * SECOND);
    assert_eq!(texts(&client), ["504 Gateway Timeout\n", "next"]);
}

#[test]
fn a_deadline_during_a_streamed_upload_ends_the_connection() {
    let test = TestLoop::new();
    let http = Http::new(|request, reply| mirror_later(request, reply.timeout(SECOND)));
    let client = test.connect(http.stream_bodies(|_| true));
    client.send(post("/", 9) + "part");
    test.advance(SECOND);
    assert_eq!(last_status(&client), 504);
}

#[test]
fn a_deadline_ends_when_a_stream_begins() {
    let (test, (sender, streams)) = (TestLoop::new(), mpsc::channel());
    let client = test.connect(Http::new(move |_, reply| {
        let sender = sender.clone();
        reply.timeout(SECOND).spawn(async {}, move |(), it| sender.send(it.stream()).unwrap());
    }));
    client.send(get("/"));
    test.advance(5 * SECOND);
    next(&streams).finish();
    assert_eq!(only_reply(&client).status, 200);
}

#[test]
fn a_client_that_leaves_cancels_the_future() {
    for (grace, resets, is_cancelled) in [(9, true, true), (0, false, true), (9, false, false)] {
        let (test, work) = (TestLoop::new(), Rc::new(()));
        let client = test.connect(wrapped(sleepy(&work).half_close_timeout(grace * SECOND)));
        client.send(get("/5"));
        assert_eq!(Rc::strong_count(&work), 2);
        if resets {
            client.reset()
        } else {
            client.half_close()
        }
        test.advance(SECOND / 10);
        assert_eq!(Rc::strong_count(&work) == 1, is_cancelled, "{grace} s, resets: {resets}");
        test.advance(5 * SECOND);
        assert_eq!(replies(&client).is_empty(), is_cancelled);
    }
}

#[test]
fn a_reply_is_finished_on_its_own_loop_with_an_rc() {
    let (test, held, text) = (TestLoop::new(), Held::default(), Rc::<str>::from("local"));
    let client = test.connect(wrapped(held.http()));
    client.send(get("/later") + &get("/next"));
    test.with(|cx| held.take().finish_local(cx, move |reply| reply.text(&*text)));
    assert_eq!(texts(&client), ["local", "/next"]);
}

#[test]
#[should_panic(expected = "belongs to another loop")]
fn a_local_finish_on_another_loop_panics() {
    let held = Held::default();
    let _client = sent(held.http(), get("/later"));
    TestLoop::new().with(|cx| held.take().finish_local(cx, |reply| reply.text("")));
}

#[test]
fn the_test_kit_waits_for_a_reply_from_another_thread() {
    let (test, (release, released)) = (TestLoop::new(), mpsc::channel());
    let held = Held::default();
    let client = test.connect_from("[2001:db8::1]:9".parse().unwrap(), held.http());
    client.send(head("GET /later", "Connection: close\r\n"));
    let later = held.take();
    thread::spawn(move || {
        released.iter().take(3).for_each(|()| {});
        later.finish(|reply| {
            let peer = reply.connection().peer_addr().to_string();
            reply.text(peer);
        });
    });
    test.wait_until(|| {
        let _ = release.send(());
        client.saw_eof()
    });
    assert_eq!(texts(&client), ["[2001:db8::1]:9"]);
}
