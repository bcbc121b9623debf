//! Whatever goes wrong before the commit, the old server goes on, and a later restart works.

use std::io::Write;
use std::net::{Shutdown, TcpListener};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use handbell::prelude::*;
use handbell::{Backend, Restart, ServerBuilder};
use log::{Level, LevelFilter};
use suite::{MIB, PATIENCE, on_every_backend, pattern, wait_until};

use crate::relay::{self, Frame, GREETING, Kind, Relay, STEPS};
use crate::support::*;
use suite::child::{Journal, in_child};

on_every_backend!(the_successor_dies_at_each_step, the_successor_stalls_at_each_step);

/// The timeout of a server that is to give up. It is also enough for a restart on a busy machine.
pub const TIMEOUT: Duration = Duration::from_secs(5);

pub fn impatient(app: &Arc<App>) -> ServerBuilder {
    app.usual().restart(app.restart().timeout(TIMEOUT))
}

/// A server with idle clients, a busy one, and one that has output waiting.
pub struct Busy {
    pub site: Site,
    pub old: Generation,
    pub clients: Vec<Client>,
    traffic: Traffic,
    stalled: Client,
}

impl Busy {
    pub fn start(backend: Backend, build: impl Build) -> Self {
        let site = Site::new(backend);
        let old = site.start("old", build);
        let (clients, mut stalled) = (old.clients(2), old.client());
        old.run(&mut stalled, |_, conn| {
            conn.set_send_buffer_size(64 << 10).unwrap();
            conn.send_owned(pattern(1, 2 * MIB));
        });
        Self { traffic: Traffic::start(old.client()), site, old, clients, stalled }
    }

    /// Checks that the old server goes on, that another can take over, and that no byte was lost.
    pub fn assert_unharmed(mut self) {
        self.old.assert_goes_on(&mut self.clients);
        let _later = self.site.start_again("later", App::usual);
        self.stalled.assert_receives(&pattern(1, 2 * MIB));
        self.clients.extend([self.stalled, self.traffic.stop()]);
        assert_served_by("later", &mut self.clients);
        assert_eq!(self.old.wait(), vec![CloseKind::Moved; self.clients.len()]);
    }
}

/// Waits until the old server has logged a failed restart with this `cause`.
#[track_caller]
pub fn await_logged_failure(journal: &Journal, cause: &str) {
    let start = "the restart has failed, and this process goes on";
    let line = || journal.lines(Level::Warn).into_iter().find(|line| line.starts_with(start));
    wait_until("the failure is logged", || line().is_some());
    assert_says(&line().unwrap(), cause);
}

fn the_successor_dies_at_each_step(backend: Backend) {
    for step in STEPS {
        let busy = Busy::start(backend, App::usual);
        let (report, app) = mpsc::channel();
        let relay = Relay::until(step, &busy.site, move |app| {
            report.send(app.clone()).unwrap();
            app.usual()
        });
        assert_says(&failure(relay.cut()), "the other process has gone");
        let app = app.recv().unwrap();
        busy.assert_unharmed();
        // The handlers that it had restored were dropped without a callback.
        assert!(app.opened.lock().unwrap().is_empty() && app.closes.lock().unwrap().is_empty());
    }
}

fn the_successor_stalls_at_each_step(backend: Backend) {
    in_child(|| {
        let stall = |step| {
            let mut busy = Busy::start(backend, impatient);
            let relay = Relay::until(step, &busy.site, App::usual);
            assert_says(&relay::refusal(&relay.old), "the other process did not answer in time");
            busy.old.assert_goes_on(&mut busy.clients);
            // It wakes up too late. Even a `Commit` must not let it go ahead now.
            let _ = relay.pass_on();
            failure(relay.cut());
            busy.assert_unharmed();
        };
        thread::scope(|scope| {
            STEPS.into_iter().for_each(|step| _ = scope.spawn(move || stall(step)))
        });
    });
}

#[test]
fn a_successor_that_reads_slowly_cannot_hold_the_loops_past_the_timeout() {
    let mut busy = Busy::start(suite::PLAIN_BACKEND, impatient);
    let mut large = busy.old.client();
    busy.old.run(&mut large, |_, conn| conn.send_owned(vec![0; 40 * MIB]));
    let relay = Relay::until(Kind::State, &busy.site, App::usual);
    let (stop, stopped) = mpsc::channel::<()>();
    let mut from = &relay.old;
    thread::scope(|scope| {
        // At this rate the snapshot would take minutes, though no single write waits for long.
        scope.spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(500))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                let _ = io::Read::read(&mut from, &mut [0; 128 << 10]);
            }
        });
        let _stop = stop;
        busy.old.assert_goes_on(&mut busy.clients);
    });
    failure(relay.cut());
}

#[test]
fn a_successor_that_has_taken_the_token_wins_even_if_its_last_message_is_lost() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let mut clients = old.clients(2);
    let new = Relay::until(Kind::Done, &site, App::usual).cut().unwrap();
    assert_eq!(old.wait(), [CloseKind::Moved; 2]);
    new.assert_goes_on(&mut clients);
}

/// Checks that a successor fails with `cause`, and that the old server's log names it too.
fn check_refusal(cause: &str, build: impl Build) {
    in_child(|| {
        let journal = Journal::install(LevelFilter::Warn);
        let busy = Busy::start(suite::PLAIN_BACKEND, App::usual);
        assert_says(&failure(busy.site.try_start("new", build)), cause);
        await_logged_failure(journal, cause);
        busy.assert_unharmed();
    });
}

#[test]
fn the_successor_refuses_the_servers_state() {
    check_refusal("cannot restore the server's state: too old", |app| {
        let refuse = |_: &[u8], _: &mut Context| Err(io::Error::other("too old"));
        app.usual().restart(Restart::new(&app.path).state(|_| Vec::new(), refuse))
    });
}

#[test]
fn the_successor_panics_over_the_servers_state() {
    check_refusal("cannot restore the server's state: the callback panicked", |app| {
        app.usual().restart(
            Restart::new(&app.path).state(|_| Vec::new(), |_, _| panic!("part of the test")),
        )
    });
}

#[test]
fn the_successor_has_no_use_for_the_servers_state() {
    check_refusal("this server cannot restore that", |app| {
        app.usual().restart(Restart::new(&app.path))
    });
}

#[test]
fn the_successor_refuses_a_handlers_state() {
    check_refusal("too new", |app| {
        *app.on_restore.lock().unwrap() = Some(|| Err(io::Error::other("too new")));
        app.usual()
    });
}

#[test]
fn the_successor_panics_in_restore() {
    check_refusal("its handler panicked", |app| {
        *app.on_restore.lock().unwrap() = Some(|| panic!("part of the test"));
        app.usual().threads(0)
    });
}

#[test]
fn the_successor_cannot_bind_a_listener_that_it_adds() {
    let taken = TcpListener::bind(ANY_PORT).unwrap();
    let address = taken.local_addr().unwrap().to_string();
    check_refusal("cannot listen on", move |app| app.listening([ANY_PORT, &address]));
}

#[test]
fn the_old_server_panics_while_it_saves_its_state() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", |app| {
        app.usual().restart(app.restart().state(|_| panic!("part of the test"), |_, _| Ok(())))
    });
    let mut clients = old.clients(2);
    assert_says(&failure(site.try_start("new", App::usual)), "a callback panicked");
    old.assert_goes_on(&mut clients);
}

#[test]
fn a_successor_with_another_version_or_with_bad_messages_is_refused() {
    let busy = Busy::start(suite::PLAIN_BACKEND, App::usual);
    let after_greeting = |frame: &[u8]| [GREETING, frame].concat();
    for (bytes, cause) in [
        (b"handbell\0\0\0\x03".to_vec(), "has version 3 of the restart format, and this one 2"),
        (b"handbell\0\0\0\x01".to_vec(), "has version 1 of the restart format, and this one 2"),
        (b"GET / HTTP/1.1\r\n".to_vec(), "does not speak handbell's restart format"),
        (after_greeting(b"\xff\xff\xff\xff\0\0\0\0"), "is past the limit"),
        (after_greeting(b"\0\0\0\x01\0\0\0\0\x63"), "malformed"),
        (after_greeting(b"\0\0\0\x01\0\0\0\0\x06"), "out of turn"),
        (after_greeting(b"\0\0\0\x09\0\0\0\0\x02"), "has gone"),
    ] {
        let mut link = relay::connect_to_old(&busy.site);
        link.write_all(&bytes).unwrap();
        link.shutdown(Shutdown::Write).unwrap();
        assert_says(&relay::refusal(&link), cause);
    }
    busy.assert_unharmed();
}

#[test]
fn a_predecessor_with_another_version_makes_the_start_fail() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let (starting, mut link, _listener) =
        relay::await_successor(&site, relay::on_thread(&site, App::usual));
    link.write_all(b"handbell\0\0\0\x07").unwrap();
    assert_says(&failure(starting.join().unwrap()), "has version 7 of the restart format");
    relay::expect_greeting(&link, GREETING);
    assert_eq!(Frame::receive(&link).kind(), Kind::Refuse);
    assert!(site.file("relay.sock").exists());
}

#[test]
fn a_second_successor_is_told_that_a_restart_is_under_way() {
    for step in STEPS {
        let site = Site::new(suite::PLAIN_BACKEND);
        let old = site.start("old", App::usual);
        let mut clients = old.clients(2);
        let relay = Relay::until(step, &site, App::usual);
        assert_says(&failure(site.try_start("second", App::usual)), "a restart is under way");
        relay.finish().assert_goes_on(&mut clients);
    }
}

#[test]
fn a_server_that_has_handed_over_leaves_the_next_successor_to_the_new_one() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let (committed, commits) = mpsc::channel();
    // Each server's main loop blocks after its commit, and so keeps its restart socket open.
    let lingering = move |app: &Arc<App>| {
        // A successor waits until this deadline for followers that the blocked loop might have.
        let restart = app.restart().shutdown_deadline(std::time::Duration::from_millis(400));
        app.usual().restart(restart.after_commit(move |_| {
            let (release, released) = mpsc::channel::<()>();
            committed.send(release).unwrap();
            _ = released.recv_timeout(PATIENCE);
        }))
    };
    let (mut servers, mut releases) = (vec![site.start("old", lingering.clone())], Vec::new());
    let mut clients = servers[0].clients(2);
    for _ in 0..5 {
        servers.push(site.start("new", lingering.clone()));
        releases.push(commits.recv_timeout(PATIENCE).unwrap());
    }
    assert_served_by("new", &mut clients);
    drop(releases);
}

#[test]
fn a_blocked_loop_makes_the_restart_fail_and_the_other_loops_go_on() {
    let mut busy = Busy::start(suite::PLAIN_BACKEND, impatient);
    let (release, released) = mpsc::channel::<()>();
    // The clients take turns, so the first is on the other loop.
    busy.old.server.loops()[1].queue_in_loop(move |_| _ = released.recv_timeout(PATIENCE)).unwrap();
    let error = failure(busy.site.try_start("new", App::usual));
    assert_says(&error, "a callback kept a loop busy for too long");
    assert_eq!(busy.clients[0].server(), "old");
    drop(release);
    busy.assert_unharmed();
}

#[test]
fn a_shutdown_during_a_restart_ends_each_connection_or_lets_it_move() {
    for step in STEPS {
        let site = Site::new(suite::PLAIN_BACKEND);
        let old = site.start("old", App::usual);
        let mut client = old.client();
        let relay = Relay::until(step, &site, App::usual);
        old.server.shutdown(PATIENCE);
        let new = relay.finish();
        if matches!(step, Kind::Offer | Kind::Accept) {
            assert_eq!(client.rest(), "goodbye\n");
        } else {
            assert_eq!(client.server(), "new");
        }
        old.wait();
        assert_eq!(new.client().server(), "new");
    }
}

#[test]
fn a_shutdown_during_a_restart_that_fails_is_carried_out() {
    for step in STEPS {
        let site = Site::new(suite::PLAIN_BACKEND);
        let old = site.start("old", App::usual);
        let client = old.client();
        let relay = Relay::until(step, &site, App::usual);
        old.server.shutdown(PATIENCE);
        failure(relay.cut());
        assert_eq!(client.rest(), "goodbye\n");
        old.wait();
        wait_until("the restart socket is removed", || !site.path().exists());
    }
}

#[test]
fn a_successor_that_gets_sigterm_before_the_commit_gives_up() {
    in_child(|| {
        for step in [Kind::Accept, Kind::Connections, Kind::Commit] {
            let busy = Busy::start(suite::PLAIN_BACKEND, App::usual);
            let mut relay =
                Relay::until(step, &busy.site, |app| app.usual().shutdown_on_signals(PATIENCE));
            nix::sys::signal::raise(nix::sys::signal::SIGTERM).unwrap();
            relay.advance_to(Kind::Commit);
            relay.pass_on().unwrap();
            assert_says(&relay::refusal(&relay.new), "told to stop");
            assert_says(&failure(relay.cut()), "told to stop");
            busy.assert_unharmed();
        }
    });
}

#[test]
fn the_servers_of_a_process_take_over_together_or_not_at_all() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let start = |name, second_address: String| {
        let (app, (report, second)) = (Arc::new(App::named(name)), mpsc::channel());
        let (path, other) = (site.path(), app.clone());
        let first = suite::rig::start_server(site.backend, move |cx| {
            let early = TcpServer::builder().listen(ANY_PORT, move |_| other.session());
            report.send(early.restart(&path).start(cx)?).unwrap();
            Ok(TcpServer::builder().listen(&*second_address, move |_| app.session()).restart(path))
        });
        first.map(|(thread, late)| (thread, [second.recv().unwrap(), late]))
    };
    let (_old, servers) = start("old", ANY_PORT.into()).unwrap();
    let mut clients = servers.map(|server| Client::connect(server.local_addr().as_inet().unwrap()));

    let taken = TcpListener::bind(ANY_PORT).unwrap();
    let error = start("failing", taken.local_addr().unwrap().to_string()).unwrap_err();
    assert_says(&error, "cannot listen on");
    assert_served_by("old", &mut clients);

    let mut new = None;
    wait_until("the failed restart is over", || new.insert(start("new", ANY_PORT.into())).is_ok());
    assert_served_by("new", &mut clients);
}

#[test]
fn a_second_restart_socket_is_refused_before_any_commit() {
    let busy = Busy::start(suite::PLAIN_BACKEND, App::usual);
    let (path, other) = (busy.site.path(), busy.site.file("other.sock"));
    let started = suite::rig::start_server(busy.site.backend, move |cx| {
        let app = Arc::new(App::at("new", path));
        app.usual().start(cx)?;
        Ok(app.usual().restart(other))
    });
    assert_says(&started.unwrap_err(), "a process has one restart socket");
    busy.assert_unharmed();
}

#[test]
fn a_wider_address_than_the_old_one_is_named_as_the_cause() {
    suite::needs!(LinuxSockets);
    let busy = Busy::start(suite::PLAIN_BACKEND, App::usual);
    let wider = format!("0.0.0.0:{}", busy.old.address(0).port());
    let error = failure(busy.site.try_start("new", move |app| app.listening([&*wider])));
    assert_says(&error, &busy.old.address(0).to_string());
    busy.assert_unharmed();
}

#[test]
fn a_client_that_is_dropped_hears_of_it_although_a_stopped_successor_has_its_socket() {
    suite::needs!(LinuxSockets);
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let mut client = old.client();
    let (mut relay, mut copies) = (Relay::until(Kind::Connections, &site, App::usual), Vec::new());
    while copies.is_empty() {
        copies.extend(relay.held.descriptors.iter().map(|it| it.try_clone().unwrap()));
        relay.pass_on().unwrap();
        relay.held = Frame::receive(&relay.old);
    }
    failure(relay.cut());

    old.run(&mut client, |_, conn| conn.abort());
    let end = io::Read::read(&mut client.stream, &mut [0]).map_err(|error| error.kind());
    // Only Linux can reset a socket that another process has open.
    assert_eq!(end, if cfg!(portable) { Ok(0) } else { Err(io::ErrorKind::ConnectionReset) });
}
