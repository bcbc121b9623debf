//! Signals and the log: what the library does to its process, and what it leaves alone.

use std::sync::mpsc;
use std::{fs, thread};

use handbell::prelude::*;
use handbell::{Backend, Signal, WhenFull};
use log::{Level, LevelFilter};
use nix::sys::signal::{self, SigHandler};
use suite::MIB;

use suite::child::*;
use suite::rig::*;

on_every_setup!(no_kind_of_write_to_a_reset_peer_raises_sigpipe);
suite::on_every_backend!(signals_come_as_callbacks_and_only_when_asked_for);

#[allow(unsafe_code)]
fn no_kind_of_write_to_a_reset_peer_raises_sigpipe(setup: Setup) {
    let writes: [fn(&mut TcpConnection); 4] = [
        |conn| conn.send("one piece"),
        |conn| {
            conn.send("two");
            conn.send_owned(vec![0; 1000]);
        },
        |conn| conn.shutdown(),
        |conn| {
            let file = tempfile::tempfile().unwrap();
            file.set_len(MIB as u64).unwrap();
            conn.send_file(file, 0..MIB as u64);
        },
    ];
    in_child(|| {
        // SAFETY: this installs no handler.
        unsafe { signal::signal(signal::SIGPIPE, SigHandler::SigDfl) }.unwrap();
        let server = setup.serve(move |on, conn| match on {
            On::Notify(kind) => {
                writes[*kind.downcast::<usize>().unwrap()](conn);
                Ok(())
            }
            On::Eof => {
                conn.send("ended");
                Ok(())
            }
            other => echo(other, conn),
        });
        for (kind, together) in (0..writes.len()).flat_map(|kind| [(kind, 1), (kind, 3)]) {
            let (mut clients, handles): (Vec<_>, Vec<_>) =
                (0..together).map(|_| server.accept()).unzip();
            // A reset after a FIN makes the next write fail with EPIPE, which is what signals.
            clients.iter_mut().for_each(|client| {
                client.half_close();
                client.expect("ended");
            });
            let (release, held) = mpsc::channel::<()>();
            let (entered, entry) = mpsc::channel();
            let wait_mid_turn = move |_: &mut Context| _ = (entered.send(()), held.recv());
            let gate = hold(&server.thread.handle());
            server.thread.handle().queue_in_loop(wait_mid_turn).unwrap();
            handles.iter().for_each(|handle| handle.notify(kind).unwrap());
            drop(gate);
            // The loop has polled, so it learns of the resets only by writing.
            next(&entry);
            clients.into_iter().for_each(Client::reset);
            drop(release);
            (0..together).for_each(|_| _ = server.next_close());
        }
        server.connect().ping();
    });
}

/// What the process does with each signal, and its limits.
fn dispositions() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let signals =
        status.lines().filter(|line| line.starts_with("SigIgn") || line.starts_with("SigCgt"));
    signals.collect::<String>() + &fs::read_to_string("/proc/self/limits").unwrap()
}

fn signals_come_as_callbacks_and_only_when_asked_for(backend: Backend) {
    suite::needs!(Proc);
    in_child(|| {
        // The C library takes a signal for itself when the first thread starts.
        thread::spawn(|| {}).join().unwrap();
        let before = dispositions();
        let server = Setup(backend, Transport::Tls).serve_with(|server| server.threads(1), echo);
        server.connect().ping();
        assert_eq!((dispositions(), log::max_level()), (before, LevelFilter::Off));
        assert!(rustls::crypto::CryptoProvider::get_default().is_none());

        let (sender, caught) = mpsc::channel();
        let catch = move |cx: &mut Context| sender.send(cx.handle().is_in_loop_thread()).unwrap();
        ask(&server.thread.handle(), |cx| cx.on_signal(Signal::User1, catch)).unwrap();
        (0..2).for_each(|_| signal::raise(signal::SIGUSR1).unwrap());
        assert!(next(&caught) && next(&caught));
    });
}

#[test]
fn the_log_has_each_turns_events_and_repeats_no_warning() {
    in_child(|| {
        let journal = Journal::install(LevelFilter::Trace);
        let mut event_loop = EventLoop::builder().slow_turn(MILLISECOND).build().unwrap();
        for _ in 0..3 {
            event_loop.context().defer(|_| thread::sleep(2 * MILLISECOND));
            event_loop.run_once(None).unwrap();
        }
        journal.assert_once(Level::Warn, "callbacks blocked loop");

        let full = |server: handbell::ServerBuilder| {
            server.max_connections(1, WhenFull::Refuse("".into()))
        };
        let server = Setup::plain(suite::PLAIN_BACKEND).serve_with(full, |on, _| match on {
            On::Message(_) => std::panic::resume_unwind(Box::new("cracked\n\x1b[2J")),
            _ => Ok(()),
        });
        let (client, _) = server.accept();
        (0..5).for_each(|_| server.connect().expect_last(""));
        client.send("!");
        server.next_close();
        journal.assert_once(Level::Warn, "refusing connections");
        journal.assert_once(Level::Error, r#"a handler panicked: "cracked\n\u{1b}[2J""#);
        assert!(
            journal.lines(Level::Trace).iter().any(|line| line.contains("is ready: {\"read\"}"))
        );
    });
}
