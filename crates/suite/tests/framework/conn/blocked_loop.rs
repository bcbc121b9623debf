//! Time that the server took is not held against a peer.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use handbell::prelude::*;
use handbell::{Acceptor, Backend};
use suite::{MIB, pattern, wait_until};

use suite::rig::*;

on_every_setup!(
    a_paused_reader_is_not_idle_while_input_waits,
    requests_that_came_in_time_beat_the_idle_deadline,
    a_login_that_came_in_time_behind_several_reads_beats_the_protocols_deadline,
    a_connect_that_succeeded_in_time_is_kept,
    a_reply_that_came_in_time_beats_the_hold_deadline,
    a_reader_that_kept_up_has_not_stalled,
    a_close_that_came_in_time_beats_the_linger,
);
suite::on_every_backend!(hellos_that_came_in_time_beat_the_handshake_deadline);

const TIMEOUT: Duration = Duration::from_millis(400);
const TOO_LONG: Duration = Duration::from_millis(600);

/// Lets the server start its deadlines, and blocks it until they have passed. `peers` runs
/// meanwhile.
fn while_blocked<T>(server: &Server, peers: impl FnOnce() -> T) -> T {
    let event_loop = server.thread.handle();
    (0..2).for_each(|_| ask(&event_loop, |_| ()));
    let _blocked = hold(&event_loop);
    let result = peers();
    thread::sleep(TOO_LONG);
    result
}

fn a_login_that_came_in_time_behind_several_reads_beats_the_protocols_deadline(setup: Setup) {
    let server = setup.serve(|on, conn| {
        match on {
            On::Open => conn.set_recv_buffer_size(MIB)?,
            On::Message(input) => match input.take_all().last() {
                Some(b'?') => conn.send("ready"),
                Some(b'!') => {
                    conn.protocol().set_deadline(None);
                    conn.send("welcome");
                }
                _ => {}
            },
            On::Notify(_) => conn.protocol().set_deadline(TIMEOUT),
            _ => {}
        }
        Ok(())
    });
    let (mut client, handle) = server.accept();
    // This widens the window, so that the kernel can take the whole login.
    client.send([&[0; 4 * MIB][..], b"?"].concat());
    client.expect("ready");
    handle.notify(()).unwrap();
    while_blocked(&server, || client.send([&[0; 150_000][..], b"!"].concat()));
    client.expect("welcome");
}

fn a_paused_reader_is_not_idle_while_input_waits(setup: Setup) {
    let mut has_paused = false;
    let server = setup.serve(move |on, conn| {
        match on {
            On::Message(_) if !std::mem::replace(&mut has_paused, true) => conn.pause_read(),
            On::Notify(pauses) if pauses.is::<bool>() => {
                has_paused = true;
                conn.pause_read();
            }
            On::Notify(_) => {
                conn.set_limits(Limits::new().idle_timeout(A_WHILE));
                conn.set_timer(TimerKey(0), TIMEOUT);
            }
            On::Timer(_) => conn.resume_read(),
            other => echo(other, conn)?,
        }
        Ok(())
    });
    // The input waits in the kernel for the first client, and in our buffer for the second.
    let (mut clients, bytes) = ([server.accept(), server.accept()], pattern(1, 50_000));
    clients[0].1.notify(true).unwrap();
    ask(&server.thread.handle(), |_| ());
    for (client, handle) in &clients {
        client.send(&bytes);
        handle.notify(()).unwrap();
    }
    clients.iter_mut().for_each(|(client, _)| client.expect_last(&bytes));
}

fn requests_that_came_in_time_beat_the_idle_deadline(setup: Setup) {
    let server = setup.serve(|on, conn| {
        match on {
            On::Notify(_) => conn.set_limits(Limits::new().idle_timeout(TIMEOUT)),
            other => echo(other, conn)?,
        }
        Ok(())
    });
    // These are more than one batch of reads.
    let (mut clients, handles): (Vec<_>, Vec<_>) = (0..80).map(|_| server.accept()).unzip();
    let mut silent = clients.pop().unwrap();
    // Activity in the turn that sets the limit makes the deadlines start together.
    let together = hold(&server.thread.handle());
    handles.iter().for_each(|handle| handle.notify(()).and(handle.send("go")).unwrap());
    drop(together);
    while_blocked(&server, || clients.iter().for_each(|client| client.send("request")));
    clients.iter_mut().for_each(|client| client.expect("gorequest"));
    silent.expect_last("go");
}

fn hellos_that_came_in_time_beat_the_handshake_deadline(backend: Backend) {
    let tls = server_tls().clone().handshake_timeout(TIMEOUT);
    let acceptor = Acceptor::new("127.0.0.1:0").tls(&tls);
    let server = Setup::plain(backend)
        .serve_with(|server| server.listen(acceptor, |_| Script::new(echo)), echo);
    let address = server.server.local_addrs()[1].as_inet().unwrap();
    let sockets = [(); 8].map(|()| suite::connect(address));
    wait_until("all are accepted", || server.stats().accepted() == 8);
    let clients = while_blocked(&server, || {
        sockets.map(|socket| thread::spawn(|| Client::new(socket, Transport::Tls).ping()))
    });
    clients.into_iter().for_each(|client| client.join().unwrap());
}

fn a_connect_that_succeeded_in_time_is_kept(setup: Setup) {
    let (server, dialler) = (setup.serve(echo), loop_thread(setup.0));
    let connector = setup.connector(server.address).timeout(A_WHILE);
    let (sender, outcomes) = mpsc::channel();
    ask(&dialler.handle(), move |cx| {
        let dial = move |cx: &mut Context| {
            let report = Script::new(move |on, _| {
                _ = sender.send(format!("{on:?}"));
                Ok(())
            });
            cx.connect(connector, report);
        };
        dial.clone()(cx);
        // The second block comes after a flush, when the second attempt's deadline is running.
        thread::sleep(2 * A_WHILE);
        cx.run_after(Duration::ZERO, move |cx| {
            dial.clone()(cx);
            cx.run_after(Duration::ZERO, |_| thread::sleep(2 * A_WHILE));
        });
    });
    assert_eq!([next(&outcomes), next(&outcomes)], ["Open", "Open"]);
}

fn a_reply_that_came_in_time_beats_the_hold_deadline(setup: Setup) {
    let (sender, holds) = mpsc::channel();
    let server = setup.serve(move |on, conn| {
        if let On::Open = on {
            conn.set_limits(Limits::new().hold_timeout(TIMEOUT));
            sender.send(conn.hold()).unwrap();
            conn.close();
        }
        Ok(())
    });
    let (mut client, reply) = (server.connect(), next(&holds));
    while_blocked(&server, || reply.send("first ").unwrap());
    client.expect("first ");
    reply.send("second").unwrap();
    drop(reply);
    client.expect_last("second");
}

fn a_reader_that_kept_up_has_not_stalled(setup: Setup) {
    let bytes = Payload::from(pattern(2, 2 * MIB));
    let reply = bytes.clone();
    let server = setup.serve(move |on, conn| {
        if let On::Open = on {
            conn.set_limits(Limits::new().write_stall_timeout(TIMEOUT));
            conn.set_send_buffer_size(64 << 10)?;
            conn.send_shared(&reply);
        }
        Ok(())
    });
    let (mut client, _) = server.accept();
    let read = move || bytes.chunks(64 << 10).for_each(|chunk| client.expect(chunk));
    while_blocked(&server, || thread::spawn(read)).join().unwrap();
}

fn a_close_that_came_in_time_beats_the_linger(setup: Setup) {
    let limits = Limits::new().linger_timeout(TIMEOUT);
    let server = setup.serve_with(|server| server.limits(limits), echo);
    let (mut client, handle) = server.accept();
    handle.close().unwrap();
    client.expect_last("");
    while_blocked(&server, || client.half_close());
    assert_eq!(server.next_close(), CloseKind::Closed);
}
