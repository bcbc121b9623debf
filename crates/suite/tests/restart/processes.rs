//! Successors in processes of their own, which are killed, stopped, or short of descriptors.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::Arc;
use std::{env, thread};

use handbell::{Acceptor, Backend};
use log::LevelFilter;
use nix::sys::signal::{Signal, raise};
use suite::{PATIENCE, Process};

use crate::failures::{Busy, await_logged_failure, impatient};
use crate::support::*;
use suite::child::{Journal, in_child, limit_descriptors, usage};

const PATH: &str = "HANDBELL_TEST_RESTART_SOCKET";
const NUMBER: &str = "HANDBELL_TEST_NUMBER";
const OUTCOME: &str = "outcome: ";

/// In a process that [`spawn`] has started, runs `body`, prints its outcome and exits.
/// Anywhere else this does nothing.
pub fn as_successor<T>(body: impl FnOnce(PathBuf, u64) -> std::io::Result<T>) {
    let Some(path) = env::var_os(PATH) else { return };
    match body(path.into(), env::var(NUMBER).unwrap().parse().unwrap()) {
        Ok(_server) => {
            println!("\n{OUTCOME}started");
            thread::sleep(PATIENCE);
        }
        Err(error) => println!("\n{OUTCOME}{error}"),
    }
    process::exit(0);
}

/// Runs the calling test again, as far as its [`as_successor`].
pub fn spawn(path: &Path, number: u64) -> Process {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    Process::spawn(command.env(PATH, path).env(NUMBER, number.to_string()))
}

pub fn outcome(successor: &Process) -> String {
    let mut lines = std::iter::repeat_with(|| successor.next_line());
    lines.find_map(|line| line.strip_prefix(OUTCOME).map(String::from)).unwrap()
}

#[test]
fn a_successor_is_killed_while_it_restores() {
    as_successor(|path, _| {
        Generation::start(suite::PLAIN_BACKEND, "new", path, |app| {
            *app.on_restore.lock().unwrap() = Some(|| Ok(raise(Signal::SIGKILL)?));
            app.usual()
        })
    });
    in_child(|| {
        let journal = Journal::install(LevelFilter::Warn);
        let busy = Busy::start(suite::PLAIN_BACKEND, App::usual);
        assert_eq!(spawn(&busy.site.path(), 0).wait().code(), None);
        await_logged_failure(journal, "the other process has gone");
        busy.assert_unharmed();
    });
}

#[test]
fn a_successor_is_stopped_while_it_restores_and_wakes_up_too_late() {
    as_successor(|path, _| {
        Generation::start(suite::PLAIN_BACKEND, "new", path, |app| {
            *app.on_restore.lock().unwrap() = Some(|| {
                static STOP: std::sync::Once = std::sync::Once::new();
                STOP.call_once(|| raise(Signal::SIGSTOP).unwrap());
                Ok(())
            });
            app.usual()
        })
    });
    in_child(|| {
        let journal = Journal::install(LevelFilter::Warn);
        let mut busy = Busy::start(suite::PLAIN_BACKEND, impatient);
        let mut successor = spawn(&busy.site.path(), 0);
        await_logged_failure(journal, "in time");
        busy.old.assert_goes_on(&mut busy.clients);
        successor.signal(Signal::SIGCONT);
        assert_says(&outcome(&successor), "cannot take over from process");
        successor.wait();
        busy.assert_unharmed();
    });
}

/// The successor gets one more descriptor each time, so that it runs out at every point in turn.
/// It has more loops than the old server, and so binds more sockets after the commit.
#[test]
fn a_successor_that_is_short_of_descriptors_fails_before_the_commit_or_not_at_all() {
    suite::needs!(Proc);
    let on = |threads| {
        move |app: &Arc<App>| {
            app.listening([Acceptor::new(ANY_PORT).reuse_port(true)]).threads(threads)
        }
    };
    as_successor(|path, spare| {
        assert!(limit_descriptors(usage().descriptors as u64 + spare));
        Generation::start(suite::PLAIN_BACKEND, "new", path, on(4))
    });
    in_child(|| {
        let (site, journal) =
            (Site::new(suite::PLAIN_BACKEND), Journal::install(LevelFilter::Warn));
        let old = site.start("old", on(1));
        let (mut clients, mut spare) = (old.clients(5), 0);
        let _new = loop {
            let successor = spawn(&site.path(), spare);
            match outcome(&successor) {
                started if started == "started" => break successor,
                early if early.contains("a restart is under way") => continue,
                error => assert_says(&error.to_lowercase(), "too many open files"),
            }
            assert_served_by("old", &mut clients);
            spare += 1;
            assert!(spare < 100);
        };
        assert_served_by("new", &mut clients);
        old.wait();
        let warnings = journal.lines(log::Level::Warn);
        assert!(!warnings.is_empty());
        warnings.iter().for_each(|line| assert_says(&line.to_lowercase(), "too many open files"));
    });
}

#[test]
fn a_successor_on_select_refuses_a_descriptor_past_its_limit() {
    suite::needs!(Proc);
    as_successor(|path, _| {
        assert!(limit_descriptors(2048));
        // This leaves room for its loops and listeners, but not for all the connections.
        let _filler: Vec<_> = (usage().descriptors..990).map(|_| File::open("/dev/null")).collect();
        Generation::start(Backend::Select, "new", path, App::usual)
    });
    let mut busy = Busy::start(suite::PLAIN_BACKEND, App::usual);
    busy.clients.extend(busy.old.clients(40));
    assert_says(&outcome(&spawn(&busy.site.path(), 0)), "is past select's limit of 1024");
    busy.assert_unharmed();
}

#[test]
fn a_server_that_was_killed_leaves_a_stale_file_and_the_next_start_is_ordinary() {
    as_successor(|path, _| Generation::start(suite::PLAIN_BACKEND, "killed", path, App::usual));
    let site = Site::new(suite::PLAIN_BACKEND);
    let killed = spawn(&site.path(), 0);
    assert_eq!(outcome(&killed), "started");
    drop(killed);
    assert!(site.path().exists());
    let old = site.start("old", App::usual);
    assert_eq!(*old.app.state.lock().unwrap(), "");
    let mut clients = old.clients(1);
    site.start("new", App::usual).assert_goes_on(&mut clients);
}
