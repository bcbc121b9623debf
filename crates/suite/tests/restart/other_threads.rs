//! Broadcasts and sends through handles that meet a restart.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use handbell::prelude::*;
use handbell::{Backend, LoopHandle};
use suite::{PATIENCE, on_every_backend};

use crate::relay::{Kind, Relay, STEPS};
use crate::support::*;

on_every_backend!(
    a_thread_that_keeps_sending_loses_nothing_that_was_accepted,
    a_broadcast_reaches_everyone_or_no_one,
);

/// Sends numbered lines until one is refused or it is told to stop.
struct Counting(mpsc::Sender<()>, JoinHandle<u32>);

impl Counting {
    fn start(handle: ConnHandle) -> Self {
        let (stop, stopped) = mpsc::channel();
        let send = move |number: &u32| {
            stopped.recv_timeout(Duration::from_micros(100)) == Err(mpsc::RecvTimeoutError::Timeout)
                && handle.send(format!("{number}\n")).is_ok()
        };
        Self(stop, thread::spawn(|| (0..100_000).take_while(send).count() as u32))
    }

    /// Checks that `client` gets each line that was accepted, once and in order.
    fn check(self, client: &mut Client) {
        drop(self.0);
        (0..self.1.join().unwrap())
            .for_each(|number| assert_eq!(client.line(), number.to_string()));
    }
}

fn a_thread_that_keeps_sending_loses_nothing_that_was_accepted(backend: Backend) {
    let site = Site::new(backend);
    let old = site.start("old", App::usual);
    let mut client = old.client();
    let counting = Counting::start(old.run(&mut client, |_, conn| conn.handle()));
    let _new = site.start("new", App::usual);
    assert_eq!(old.wait(), [CloseKind::Moved]);
    counting.check(&mut client);
    assert_eq!(client.server(), "new");
}

#[test]
fn a_thread_that_keeps_sending_loses_nothing_when_the_restart_fails() {
    for step in STEPS {
        let site = Site::new(suite::PLAIN_BACKEND);
        let old = site.start("old", App::usual);
        let mut client = old.client();
        let counting = Counting::start(old.run(&mut client, |_, conn| conn.handle()));
        failure(Relay::until(step, &site, App::usual).cut());
        assert_eq!(old.client().server(), "old");
        counting.check(&mut client);
        assert_eq!(client.server(), "old");
    }
}

#[test]
fn a_send_after_the_snapshot_moves_and_one_at_the_commit_is_refused() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let mut client = old.client();
    let handle = old.run(&mut client, |_, conn| conn.handle());
    let mut relay = Relay::until(Kind::Ready, &site, App::usual);
    handle.send("late\n").unwrap();
    relay.advance_to(Kind::Commit);
    assert_eq!(handle.send("too late\n").unwrap_err().reason().kind(), CloseKind::Moved);
    let _new = relay.finish();
    assert_eq!(client.line(), "late");
    assert_eq!(client.server(), "new");
    old.wait();
    assert_eq!(handle.close_reason().unwrap().kind(), CloseKind::Moved);
}

#[test]
fn after_a_failed_commit_only_a_handle_that_was_refused_stays_refused() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let mut clients = old.clients(2);
    let [quiet, refused] = [0, 1].map(|it| old.run(&mut clients[it], |_, conn| conn.handle()));
    let relay = Relay::until(Kind::Commit, &site, App::usual);
    refused.send("first\n").unwrap_err();
    failure(relay.cut());
    old.assert_goes_on(&mut clients);
    refused.send("this would follow a hole\n").unwrap_err();
    quiet.send("ding\n").unwrap();
    assert_eq!(clients[0].line(), "ding");
    assert_eq!(clients[1].server(), "old");
}

#[test]
fn a_close_after_the_snapshot_keeps_the_connection_behind() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let (mut moving, mut closed) = (old.clients(3), old.client());
    let handle = old.run(&mut closed, |_, conn| conn.handle());
    let relay = Relay::until(Kind::Ready, &site, App::usual);
    handle.send("last\n").and(handle.close()).unwrap();
    let new = relay.finish();
    assert_eq!(closed.rest(), "last\n");
    assert_served_by("new", &mut moving);
    assert_eq!(new.app.opened.lock().unwrap().len(), 3);
}

/// Sends `line` to every connection of `app`, with one post to each loop.
fn broadcast(app: &Arc<App>, loops: &[LoopHandle], line: usize) {
    for target in loops {
        let members = app.opened.lock().unwrap().clone();
        let send = move |cx: &mut Context| {
            for id in members {
                cx.connection(id).into_iter().for_each(|mut conn| conn.send(format!("{line}\n")));
            }
            // Together, the posts take longer than the restart's short deadline for them.
            thread::sleep(Duration::from_micros(50));
        };
        target.queue_in_loop(send).unwrap();
    }
}

/// Restarts while the second loop is in a callback, which runs `work` once the others have stopped.
fn restart_around(
    site: &Site,
    old: &Generation,
    work: impl FnOnce() + Send + 'static,
) -> Generation {
    let (release, released) = mpsc::channel::<()>();
    let (enter, entered) = mpsc::channel();
    let busy = move |_: &mut Context| {
        enter.send(()).unwrap();
        released.recv_timeout(PATIENCE).unwrap();
        work();
    };
    old.server.loops()[1].queue_in_loop(busy).unwrap();
    entered.recv_timeout(PATIENCE).unwrap();
    let mut relay = Relay::until(Kind::Accept, site, App::usual);
    thread::scope(|scope| {
        scope.spawn(|| relay.advance_to(Kind::State));
        // The tests hold without this pause, but the other loops would seldom have stopped.
        thread::sleep(Duration::from_millis(100));
        release.send(()).unwrap();
    });
    relay.finish()
}

fn a_broadcast_reaches_everyone_or_no_one(backend: Backend) {
    const LINES: usize = 5000;
    let site = Site::new(backend);
    let old = site.start("old", App::usual);
    let mut clients = old.clients(4);
    let (app, loops) = (old.app.clone(), old.server.loops().to_vec());
    let _new = restart_around(&site, &old, move || {
        (0..LINES).for_each(|line| broadcast(&app, &loops, line))
    });
    for client in &mut clients {
        client.send("ping\n");
        (0..LINES).for_each(|line| assert_eq!(client.line(), line.to_string()));
        assert_eq!(client.reply_to("ping"), "new");
    }
}

#[test]
fn a_post_to_a_loop_that_has_stopped_already_is_run() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let mut client = old.client();
    let (app, first_loop) = (old.app.clone(), [old.server.loops()[0].clone()]);
    let _new = restart_around(&site, &old, move || broadcast(&app, &first_loop, 7));
    client.send("ping\n");
    assert_eq!(client.line(), "7");
    assert_eq!(client.reply_to("ping"), "new");
}

#[test]
fn a_connection_that_moves_to_a_foreign_loop_as_the_loops_stop_is_not_left_behind() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let (foreign, ()) = EventLoop::builder().spawn("foreign", |_| Ok(())).unwrap();
    let old = site.start("old", App::usual);
    let mut client = old.client();
    let (id, next) = old.run(&mut client, |session, conn| (conn.id(), session.app.session()));
    let (target, home) = (foreign.handle(), old.server.loops()[0].clone());
    let leave =
        move |cx: &mut Context| cx.connection(id).unwrap().move_to(&target, |_| next).unwrap();
    let _new = restart_around(&site, &old, move || home.queue_in_loop(leave).unwrap());
    assert_eq!(client.line(), "hello");
    client.lines = 0;
    assert_eq!(client.server(), "new");
}

#[test]
fn a_post_that_posts_itself_for_ever_does_not_hold_up_a_restart() {
    fn again(cx: &mut Context) {
        thread::sleep(Duration::from_millis(1));
        let _ = cx.handle().queue_in_loop(again);
    }
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let mut clients = old.clients(2);
    old.server.loops()[0].queue_in_loop(again).unwrap();
    let _new = site.start("new", App::usual);
    assert_served_by("new", &mut clients);
}

#[test]
fn a_send_during_the_restart_does_not_follow_the_end_of_the_output() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let mut client = old.client();
    let handle = old.run(&mut client, |_, conn| {
        conn.shutdown();
        conn.handle()
    });
    assert_eq!(std::io::Read::read(&mut client.stream, &mut [0]).unwrap(), 0);
    let relay = Relay::until(Kind::End, &site, App::usual);
    let _ = handle.send("too late\n");
    let new = relay.finish();
    assert_eq!(old.wait(), [CloseKind::Moved]);
    // A write behind the FIN would have failed, and reset the connection.
    assert!(new.run(&mut client, |_, conn| conn.is_open() && conn.queued_bytes() == 0));
}
