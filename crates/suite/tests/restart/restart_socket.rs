//! The restart socket's file, and who may use it.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;

use log::{Level, LevelFilter};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Uid, geteuid, setuid};

use crate::processes::{as_successor, outcome, spawn};
use crate::relay::GREETING;
use crate::support::*;
use suite::child::{Journal, in_child};

#[test]
fn the_socket_has_mode_0600_whatever_the_umask_and_keeps_it() {
    in_child(|| {
        let site = Site::new(suite::PLAIN_BACKEND);
        umask(Mode::empty());
        let mode = || fs::metadata(site.path()).unwrap().permissions().mode() & 0o7777;
        let old = site.start("old", App::usual);
        assert_eq!(mode(), 0o600);
        let _new = site.start("new", App::usual);
        old.wait();
        assert_eq!(mode(), 0o600);
    });
}

#[test]
fn another_user_is_refused_by_the_mode_and_by_each_process() {
    const NOBODY: u32 = 65534;
    as_successor(|path, is_mock| {
        setuid(Uid::from_raw(NOBODY)).unwrap();
        if is_mock == 0 {
            return Generation::start(suite::PLAIN_BACKEND, "new", path, App::usual);
        }
        // A real successor checks the user itself, so only a mock reaches the old server's check.
        let (mut link, mut received) = (patient(UnixStream::connect(path)?), Vec::new());
        let _ = link.write_all(GREETING);
        let _ = link.read_to_end(&mut received);
        Err(io::Error::other(format!("received {} bytes", received.len())))
    });
    if !geteuid().is_root() {
        return suite::skip("only root can start a process as another user");
    }
    in_child(|| {
        let (site, journal) =
            (Site::new(suite::PLAIN_BACKEND), Journal::install(LevelFilter::Warn));
        fs::set_permissions(site.file(""), Permissions::from_mode(0o755)).unwrap();
        let old = site.start("old", App::usual);
        let mut clients = old.clients(1);
        assert_says(&outcome(&spawn(&site.path(), 0)).to_lowercase(), "permission denied");

        fs::set_permissions(site.path(), Permissions::from_mode(0o666)).unwrap();
        assert_says(&outcome(&spawn(&site.path(), 0)), "runs as user 0, and this one as 65534");
        assert_eq!(outcome(&spawn(&site.path(), 1)), "received 0 bytes");
        assert_says(&journal.lines(Level::Warn)[0], "runs as user 65534, and this one as 0");
        old.assert_goes_on(&mut clients);
        site.start("new", App::usual).assert_goes_on(&mut clients);
    });
}

#[test]
fn a_file_that_is_no_socket_is_never_removed() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let refused = || assert_says(&failure(site.try_start("new", App::usual)), "not a socket");
    fs::write(site.path(), "precious").unwrap();
    refused();
    assert_eq!(fs::read(site.path()).unwrap(), b"precious");

    fs::remove_file(site.path()).unwrap();
    symlink("nowhere", site.path()).unwrap();
    refused();
    assert!(site.path().is_symlink());
}

#[test]
fn a_file_that_has_replaced_the_socket_outlasts_the_server() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let server = site.start("old", App::usual);
    fs::write(site.file("other"), "precious").unwrap();
    fs::rename(site.file("other"), site.path()).unwrap();
    server.server.shutdown(suite::PATIENCE);
    server.wait();
    assert_eq!(fs::read(site.path()).unwrap(), b"precious");
}

#[test]
fn a_path_that_cannot_be_bound_is_named_in_the_error() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let path = site.file("missing/restart.sock");
    let error = failure(Generation::start(suite::PLAIN_BACKEND, "new", path.clone(), App::usual));
    assert_says(&error, &format!("cannot make the restart socket {}", path.display()));
}

/// macOS, and the portable build, refuse descriptors at once while the buffer is full.
#[test]
fn descriptors_wait_for_room_until_the_timeout() {
    use std::os::fd::AsFd;
    use std::time::Duration;

    use handbell_core::driver;

    let (sender, mut receiver) = driver::stream_pair().unwrap();
    let queued: usize = (0..).map_while(|_| sender.send(&[0; 1024]).ok()).sum();
    sender.set_nonblocking(false).and(receiver.set_nonblocking(false)).unwrap();
    let send = |timeout| {
        driver::set_timeouts(&sender, Some(timeout))?;
        driver::send_descriptors(sender.as_fd(), &[sender.as_fd(); 3])
    };
    assert_eq!(send(Duration::from_millis(20)).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    std::thread::scope(|scope| {
        let sending = scope.spawn(|| send(suite::PATIENCE));
        std::thread::sleep(Duration::from_millis(20));
        receiver.read_exact(&mut vec![0; queued]).unwrap();
        sending.join().unwrap().unwrap();
    });
    let received = driver::receive_descriptors(receiver.as_fd()).unwrap();
    assert_eq!(received.len(), 3);
}
