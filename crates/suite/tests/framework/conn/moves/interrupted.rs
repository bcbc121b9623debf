//! Whatever meets a connection on its way, it is not lost silently.

use std::sync::mpsc;
use std::time::Duration;

use handbell::prelude::*;
use handbell::{LoopHandle, Stats};
use suite::{PATIENCE, wait_until};

use super::{final_reason, home, move_to, obedient, obey, post, with_conn};
use suite::rig::*;

/// A deadline that the test does not live to see.
const DISTANT: Duration = Duration::from_secs(3600);

/// Leaves the connection waiting in the queue of `target`, until the result is dropped.
fn begin_move(server: &Server, handle: &ConnHandle, target: LoopHandle) -> mpsc::Sender<()> {
    let blocked = hold(&target);
    move_to(handle, target);
    wait_until("it has left", || server.stats().open() == 0);
    assert_eq!(server.next_close(), CloseKind::Moved);
    blocked
}

/// Calls `move_to`, and stays in that callback until the result is dropped. Then it runs `last`.
fn stop_after_the_call(
    handle: &ConnHandle,
    target: LoopHandle,
    last: impl FnOnce(&mut TcpConnection) + Send + 'static,
) -> mpsc::Sender<()> {
    let ((release, held), (called, call)) = (mpsc::channel(), mpsc::channel());
    post(handle, move |conn| {
        called.send(conn.move_to(&target, obedient)).unwrap();
        let _ = held.recv_timeout(PATIENCE);
        last(conn);
    });
    next(&call).unwrap();
    release
}

fn a_shutdown_waits_for_it_and_tells_the_new_handler(setup: Setup) {
    let (server, target) = (setup.serve(obey), loop_thread(setup.0));
    let (mut client, handle) = server.accept();
    client.ping();
    let blocked = begin_move(&server, &handle, target.handle());
    client.send("on the way");
    server.server.shutdown(DISTANT);
    ask(&server.thread.handle(), |_| ());
    assert!(server.stopped.try_recv().is_err());
    drop(blocked);
    client.expect_last("on the way");
    client.half_close();
    assert_eq!(final_reason(&handle).kind(), CloseKind::Shutdown);
    next(&server.stopped);
}

fn a_reset_reaches_the_new_handler(setup: Setup) {
    let (server, target) = (setup.serve(obey), loop_thread(setup.0));
    let (client, handle) = server.accept();
    let (blocked, there, (on_close, closed)) =
        (hold(&target.handle()), target.handle(), mpsc::channel());
    let report = move |on: On, _: &mut TcpConnection| {
        if let On::Close(reason) = on {
            on_close.send(reason.kind()).unwrap();
        }
        Ok(())
    };
    with_conn(&handle, move |conn| conn.move_to(&there, |_| Script::new(report))).unwrap();
    assert_eq!(server.next_close(), CloseKind::Moved);
    client.reset();
    drop(blocked);
    assert_eq!(next(&closed), CloseKind::Reset);
    assert_eq!(closed.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    assert_eq!(Stats::of(&target.handle()).open(), 0);
}

fn a_target_that_has_quit_is_an_error_and_the_connection_stays(setup: Setup) {
    let server = setup.serve(obey);
    let gone = loop_thread(setup.0).handle();
    let (mut client, handle) = server.accept();
    let error = with_conn(&handle, move |conn| conn.move_to(&gone, obedient)).unwrap_err();
    assert!(error.to_string().starts_with("cannot move the connection: "), "{error}");
    client.ping();
    assert_eq!(home(&handle), server.thread.handle());
}

fn a_target_that_quits_after_the_call_closes_it_with_an_error(setup: Setup) {
    let (server, target) = (setup.serve(obey), loop_thread(setup.0));
    let (mut client, handle) = server.accept();
    let stopped = stop_after_the_call(&handle, target.handle(), |conn| conn.send("queued"));
    target.stop().unwrap();
    drop(stopped);
    client.expect_last("queued");
    client.half_close();
    let reason = next(&server.closed);
    assert_eq!((reason.kind(), reason.is_clean()), (CloseKind::Shutdown, false));
}

fn a_target_that_quits_with_it_on_the_way_resets_it(setup: Setup) {
    let (server, target) = (setup.serve(obey), loop_thread(setup.0));
    let (mut client, handle) = server.accept();
    let blocked = begin_move(&server, &handle, target.handle());
    target.handle().quit();
    drop(blocked);
    client.expect_reset();
    let reason = final_reason(&handle);
    assert_eq!((reason.kind(), reason.is_clean()), (CloseKind::Shutdown, false));
    server.server.shutdown(DISTANT);
    next(&server.stopped);
}

fn a_closure_that_panics_resets_only_its_connection(setup: Setup) {
    let (server, target) = (setup.serve(obey), loop_thread(setup.0));
    let ((mut client, handle), there) = (server.accept(), target.handle());
    let make = |cx: &mut Context| Some(obedient(cx)).filter(|_| false).expect("planned");
    with_conn(&handle, move |conn| conn.move_to(&there, make)).unwrap();
    client.expect_reset();
    assert_eq!(final_reason(&handle).kind(), CloseKind::Panicked);
    let stats = ask(&target.handle(), |cx| Stats::of(&cx.handle()));
    assert_eq!((stats.panics(), stats.open()), (1, 0));
    server.server.shutdown(DISTANT);
    next(&server.stopped);
}

on_every_setup!(
    a_shutdown_waits_for_it_and_tells_the_new_handler,
    a_reset_reaches_the_new_handler,
    a_target_that_has_quit_is_an_error_and_the_connection_stays,
    a_target_that_quits_after_the_call_closes_it_with_an_error,
    a_target_that_quits_with_it_on_the_way_resets_it,
    a_closure_that_panics_resets_only_its_connection,
);

fn a_move_that_is_called_off_still_delivers_a_holds_reply(setup: Setup) {
    for target_quits in [true, false] {
        let (server, target) = (setup.serve(obey), loop_thread(setup.0));
        let (mut client, handle) = server.accept();
        let (reply, id) = with_conn(&handle, |conn| (conn.hold(), conn.id()));
        let (here, there) = (server.thread.handle(), target.handle());
        // All of these posts run in one turn, before the flush that would move the connection.
        let blocked = hold(&here);
        let called = post(&handle, move |conn| conn.move_to(&there, obedient));
        reply.send("reply").unwrap();
        drop(reply);
        let call_off = move |cx: &mut Context| match target_quits {
            true => target.stop().unwrap(),
            false => cx.connection(id).unwrap().close(),
        };
        here.queue_in_loop(call_off).unwrap();
        drop(blocked);
        next(&called).unwrap();
        client.expect_last("reply");
    }
}

on_every_setup!(a_move_that_is_called_off_still_delivers_a_holds_reply);

fn a_shutdown_finds_it_on_a_loop_that_the_server_had_never_used(setup: Setup) {
    let (server, target) = (setup.serve(obey), loop_thread(setup.0));
    let (mut client, handle) = server.accept();
    client.ping();
    // The server's loop moves the connection, and then waits until that has arrived before it
    // hears of the shutdown.
    let (arrived, arrival) = mpsc::channel();
    let (there, ((called, call), (release, held))) =
        (target.handle(), (mpsc::channel(), mpsc::channel::<()>()));
    post(&handle, move |conn| {
        let make = move |cx: &mut Context| {
            cx.defer(move |_| arrived.send(()).unwrap());
            obedient(cx)
        };
        conn.move_to(&there, make).unwrap();
        let here = conn.context().handle();
        conn.context().defer(move |_| {
            here.queue_in_loop(move |_| next(&arrival)).unwrap();
            called.send(()).unwrap();
            let _ = held.recv_timeout(PATIENCE);
        });
    });
    next(&call);
    server.server.shutdown(DISTANT);
    drop(release);
    client.expect_last("");
    client.half_close();
    next(&server.stopped);
    assert_eq!(final_reason(&handle).kind(), CloseKind::Shutdown);
}

on_every_setup!(a_shutdown_finds_it_on_a_loop_that_the_server_had_never_used);

fn sends_are_kept_for_a_connection_that_leaves_a_quitting_loop(setup: Setup) {
    let (server, quitting) = (setup.serve(obey), loop_thread(setup.0));
    let (mut client, handle) = server.accept();
    move_to(&handle, quitting.handle());
    let reply = with_conn(&handle, |conn| conn.hold());
    // Once the arrival is over, what is posted in the last turn runs after the queue has closed.
    ask(&quitting.handle(), |_| ());
    let ((entered, entry), (release, held)) = (mpsc::channel(), mpsc::channel::<()>());
    let back = server.thread.handle();
    post(&handle, move |conn| {
        conn.context().quit();
        post(&conn.handle(), move |conn| {
            entered.send(conn.move_to(&back, obedient)).unwrap();
            let _ = held.recv_timeout(PATIENCE);
        });
    });
    next(&entry).unwrap();
    assert!(quitting.handle().queue_in_loop(|_| {}).is_err());
    reply.send("first ").unwrap();
    drop((reply, release));
    quitting.stop().unwrap();
    handle.send("second").unwrap();
    handle.close().unwrap();
    client.expect_last("first second");
}

on_every_setup!(sends_are_kept_for_a_connection_that_leaves_a_quitting_loop);
