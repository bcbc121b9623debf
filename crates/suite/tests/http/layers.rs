//! HTTP and the user's code leave each other's timers, pauses and limits alone.

use std::sync::mpsc;
use std::time::Duration;

use handbell::Backend;
use handbell::http::Http;
use handbell::prelude::*;
use handbell::testing::TestLoop;
use suite::MIB;

use crate::rig::*;
use suite::http::*;

suite::on_every_backend!(
    a_users_timer_leaves_the_heads_deadline_alone,
    a_users_pause_outlasts_a_later_reply,
);

const SECOND: Duration = Duration::from_secs(1);

fn a_users_timer_leaves_the_heads_deadline_alone(backend: Backend) {
    let rig = Setup::plain(backend).listen(|| {
        let http = Http::new(|_, mut reply| {
            let id = reply.connection().id();
            // This runs once HTTP has seen the half head that follows the request.
            reply.context().defer(move |cx| {
                cx.connection(id).unwrap().set_timer(TimerKey(0), 600 * SECOND);
            });
            reply.text("set");
        });
        wrapped(http.head_timeout(SECOND / 5))
    });
    assert_eq!(statuses(&rig.client(get("/") + "GET / HT").replies()), [200, 408]);
}

fn a_users_pause_outlasts_a_later_reply(backend: Backend) {
    let (sender, paused) = mpsc::channel();
    let rig = Setup::plain(backend).listen(move || {
        let sender = sender.clone();
        wrapped(Http::new(move |request, reply| match request.path() {
            "/later" => reply.later(|later, conn| {
                conn.pause_read();
                sender.send(conn.id()).unwrap();
                later.finish(|reply| reply.text("late"));
            }),
            _ => mirror(request, reply),
        }))
    });
    let mut client = rig.client(get("/later") + &get("/next"));
    assert_eq!(client.reply().text(), "late");
    let (id, (report, was_paused)) = (next(&paused), mpsc::channel());
    let resume = move |cx: &mut Context| {
        let mut conn = cx.connection(id).unwrap();
        report.send(conn.is_read_paused()).unwrap();
        conn.resume_read();
    };
    rig.server.loops()[0].queue_in_loop(resume).unwrap();
    assert!(next(&was_paused));
    assert_eq!(client.reply().text(), "/next");
}

#[test]
fn the_user_neither_sees_nor_ends_the_pause_for_a_reply() {
    let (test, held) = (TestLoop::new(), Held::default());
    let client = test.connect(held.http());
    client.send(get("/later") + &get("/"));
    test.with(|cx| {
        let mut conn = cx.connection(client.id()).unwrap();
        assert!(!conn.is_read_paused());
        conn.pause_read();
        conn.resume_read();
    });
    held.take().finish(|reply| reply.text("late"));
    assert_eq!(texts(&client), ["late", "/"]);
}

#[test]
fn a_large_max_body_raises_the_cap_on_input_and_never_lowers_it() {
    let test = TestLoop::new();
    for (cap, is_kept) in [(100 * MIB, true), (16 * MIB, false)] {
        let limits = Limits::new().max_input(cap);
        let client = test.connect_with(limits.clone(), Http::new(mirror).max_body(20 * MIB));
        let found = test.with(|cx| cx.connection(client.id()).unwrap().limits());
        assert_eq!(found == limits, is_kept, "{found:?}");
    }
}
