//! Every method from every callback, and a panic in each.

use std::io::Write;
use std::sync::{Arc, Once, mpsc};
use std::time::Duration;

use handbell::prelude::*;
use suite::MIB;

use suite::rig::*;

on_every_setup!(any_method_can_be_called_from_any_callback, a_panic_closes_only_its_own_connection);

const CALLBACKS: [&str; 10] = [
    "Open",
    "Message",
    "Eof",
    "HighWater",
    "WriteComplete",
    "Timer",
    "Notify",
    "Idle",
    "Shutdown",
    "Close",
];

/// Starts a server whose first connection gets to each callback in turn, and runs `act` in the
/// one named `target`. Returns that connection's close reason, once a bystander has been served.
fn provoke(setup: Setup, target: &'static str, act: fn(&mut TcpConnection)) -> (CloseReason, u64) {
    let (sender, acted) = mpsc::channel();
    let (mut done, mut chosen) = (false, false);
    let first = Arc::new(Once::new());
    let connected = Arc::new(Once::new());
    let gate = connected.clone();
    let limits = Limits::new().high_water(1000).linger_timeout(MILLISECOND);
    let server = setup.serve_with(
        |server| server.limits(limits),
        move |on, conn| {
            first.call_once(|| chosen = true);
            // A reset that came sooner would fail the client's connect.
            gate.wait();
            if !chosen {
                return if let On::Shutdown = on { Ok(()) } else { echo(on, conn) };
            }
            if format!("{on:?}").starts_with(target) && !std::mem::replace(&mut done, true) {
                sender.send(()).unwrap();
                act(conn);
            }
            match on {
                On::Open if target == "Idle" => {
                    conn.set_limits(conn.limits().idle_timeout(MILLISECOND))
                }
                On::Open if target == "HighWater" => conn.send(vec![0; 8 * MIB]),
                On::Open => {
                    conn.send("!");
                    conn.notify(());
                    conn.set_timer(TimerKey(0), Duration::ZERO);
                }
                other => echo(other, conn)?,
            }
            Ok(())
        },
    );
    let client = server.connect();
    connected.call_once(|| {});
    let (handle, (mut bystander, _)) = (next(&server.opened), server.accept());
    match target {
        "Message" => client.send("!"),
        "Eof" => client.half_close(),
        "Shutdown" => server.server.shutdown(suite::PATIENCE),
        "Close" => handle.abort().unwrap(),
        _ => {}
    }
    next(&acted);
    let _ = handle.abort();
    let reason = next(&server.closed);
    bystander.ping();
    assert!(server.closed.try_recv().is_err(), "{target}: a second close");
    (reason, server.stats().panics())
}

fn call_everything(conn: &mut TcpConnection) {
    let (id, handle, key) = (conn.id(), conn.handle(), TimerKey(1));
    write!(conn, "{}", conn.queued_bytes()).unwrap();
    conn.send_owned(format!("{conn:?} {:?} {}", conn.local_addr(), conn.is_output_full()));
    conn.send_frame(format!("{:?} {:?} {}", conn.tls(), conn.socket(), conn.is_read_paused()));
    conn.send_file(tempfile::tempfile().unwrap(), 0..0);
    let _ = (
        conn.set_nodelay(true),
        conn.set_keepalive(None),
        conn.set_send_buffer_size(MIB),
        conn.set_recv_buffer_size(MIB),
    );
    conn.set_limits(conn.limits());
    conn.set_timer(key, Duration::ZERO);
    conn.cancel_timer(key);
    conn.pause_read();
    conn.resume_read();
    conn.notify(());
    let _ = (handle.send("!"), handle.notify(()), handle.shutdown(), handle.close());
    conn.connect("unix:", Script::new(echo));

    let cx = conn.context();
    cx.connection(id).unwrap().send_shared(&"itself".into());
    let timer = cx.run_every(Duration::ZERO, |_| {});
    cx.cancel(timer);
    cx.defer(move |cx| _ = cx.connection(id));
    cx.handle().run_in_loop(cx, move |cx| cx.connection(id).unwrap().send("again")).unwrap();
    drop(conn.hold());
    let _ = conn.start_tls_server(server_tls());
    conn.hand_over(Script::new(echo));
    conn.shutdown();
    conn.close_as_idle();
    conn.close();
    conn.abort();
}

fn any_method_can_be_called_from_any_callback(setup: Setup) {
    for callback in CALLBACKS {
        let (reason, panics) = provoke(setup, callback, call_everything);
        assert_eq!((reason.kind(), panics), (CloseKind::Aborted, 0), "{callback}");
    }
}

fn a_panic_closes_only_its_own_connection(setup: Setup) {
    for callback in CALLBACKS {
        // Unlike `panic!`, this does not stop to print a backtrace.
        let (reason, panics) =
            provoke(setup, callback, |_| std::panic::resume_unwind(Box::new("cracked")));
        let expected = if callback == "Close" { CloseKind::Aborted } else { CloseKind::Panicked };
        assert_eq!((reason.kind(), panics), (expected, 1), "{callback}");
    }
}
