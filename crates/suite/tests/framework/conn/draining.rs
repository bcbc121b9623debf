//! The time between the start of a close and its end: `on_closing` and `abort_after_drain`.

use std::sync::mpsc;
use std::thread;

use handbell::Backend;
use handbell::prelude::*;
use socket2::SockRef;
use suite::{MIB, PATIENCE, pattern};

use suite::rig::*;

on_every_setup!(
    on_closing_comes_at_once_while_output_drains,
    on_closing_comes_once_before_every_kind_of_end,
    abort_after_drain_delivers_everything_and_then_resets,
);

suite::on_every_backend!(a_reset_after_both_fins_ends_the_wait_for_a_drain);

/// Reports its last two callbacks, with their reasons and whether output was unacknowledged.
struct Reporter(mpsc::Sender<(&'static str, CloseKind, bool)>);

impl Handler for Reporter {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        match input.take_all() {
            b"fail" => {
                conn.send(pattern(1, 300_000));
                return Err(io::Error::other("refused"));
            }
            b"drain" => {
                conn.send(pattern(2, MIB));
                conn.abort_after_drain();
            }
            b"close" => conn.close(),
            b"abort" => conn.abort(),
            other => conn.send(other),
        }
        Ok(())
    }

    fn on_closing(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        _ = self.0.send(("closing", reason.kind(), conn.unacknowledged_bytes() > 0));
    }

    fn on_close(&mut self, _: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        _ = self.0.send(("close", reason.kind(), false));
    }
}

/// A server, a client of a [`Reporter`] on it, and the reports.
fn reported(setup: Setup) -> (Server, Client, mpsc::Receiver<(&'static str, CloseKind, bool)>) {
    let (sender, reports) = mpsc::channel();
    let server = setup.serve(move |on, conn| {
        if let On::Open = on {
            conn.hand_over(Reporter(sender.clone()));
        }
        Ok(())
    });
    let mut client = server.connect();
    client.ping();
    (server, client, reports)
}

fn on_closing_comes_at_once_while_output_drains(setup: Setup) {
    let (_server, mut client, reports) = reported(setup);
    client.send("fail");
    assert_eq!(next(&reports), ("closing", CloseKind::Handler, true));
    assert!(reports.recv_timeout(A_WHILE).is_err());
    client.expect_last(pattern(1, 300_000));
    client.half_close();
    assert_eq!(next(&reports), ("close", CloseKind::Handler, false));
}

fn on_closing_comes_once_before_every_kind_of_end(setup: Setup) {
    use CloseKind::{Aborted, Closed, PeerClosed, Reset, Shutdown};
    for kind in [Closed, Aborted, PeerClosed, Reset, Shutdown] {
        let (server, mut client, reports) = reported(setup);
        match kind {
            Closed => {
                client.send("close");
                client.expect_last("");
                client.half_close();
            }
            Aborted => client.send("abort"),
            PeerClosed => client.half_close(),
            Reset => client.reset(),
            _ => server.thread.handle().quit(),
        }
        let seen = [next(&reports), next(&reports)].map(|(callback, kind, _)| (callback, kind));
        assert_eq!(seen, [("closing", kind), ("close", kind)]);
    }
}

fn abort_after_drain_delivers_everything_and_then_resets(setup: Setup) {
    let (_server, mut client, reports) = reported(setup);
    client.send("drain");
    assert_eq!(next(&reports), ("closing", CloseKind::Aborted, true));
    assert!(reports.recv_timeout(A_WHILE).is_err());
    client.expect(pattern(2, MIB));
    client.expect_reset();
    assert_eq!(next(&reports), ("close", CloseKind::Aborted, false));
}

/// After both FINs the socket is no longer watched, and its count of unsent bytes outlasts a reset.
fn a_reset_after_both_fins_ends_the_wait_for_a_drain(backend: Backend) {
    let server = Setup::plain(backend).serve(|on, conn| {
        match on {
            On::Message(_) => {
                conn.set_limits(conn.limits().write_stall_timeout(2 * PATIENCE));
                conn.send(pattern(3, 300_000));
                conn.shutdown();
            }
            On::WriteComplete => conn.set_timer(TimerKey(0), MILLISECOND),
            On::Timer(_) => conn.abort_after_drain(),
            _ => {}
        }
        Ok(())
    });
    let client = server.connect();
    SockRef::from(&*client.tcp).set_recv_buffer_size(64 << 10).unwrap();
    client.send("?");
    thread::sleep(A_WHILE);
    client.half_close();
    thread::sleep(A_WHILE);
    client.reset();
    assert!(matches!(server.next_close(), CloseKind::Aborted | CloseKind::Reset));
}
