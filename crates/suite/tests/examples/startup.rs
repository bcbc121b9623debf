//! How the servers start, and how they say that they cannot.

use std::fs;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use handbell::Backend;
use nix::sys::signal::Signal;
use suite::{Process, connect, example};

use crate::support::{after_script, complaints, each_server, listener, reset, using};

suite::on_every_backend!(a_server_says_that_it_is_ready_and_nothing_else);

fn a_server_says_that_it_is_ready_and_nothing_else(backend: Backend) {
    each_server(|server| {
        let (mut process, address) = server.start(&[&using(backend)]);
        for rude in [true, false] {
            let client = connect(address);
            server.converse(&client).unwrap();
            if rude {
                reset(client);
            }
        }
        process.signal(Signal::SIGTERM);
        assert!(process.wait().success());
        assert_eq!(complaints(&process), [""; 0]);
    });
}

#[test]
fn help_names_the_shared_flags_and_a_default_on_loopback() {
    each_server(|server| {
        let output = example(server.name).arg("--help").output().unwrap();
        assert!(output.status.success());
        let help = String::from_utf8(output.stdout).unwrap();
        for words in "--listen --threads --backend --max-conns --idle-timeout 127.0.0.1:".split(' ')
        {
            assert!(help.contains(words), "no {words} in {help}");
        }
    });
}

/// Checks that it fails with one line, which has `cause` in it.
#[track_caller]
fn assert_refused(command: &mut Command, cause: &str) {
    let mut process = Process::spawn(command);
    let (status, message) = (process.wait(), process.stderr());
    assert!(matches!(status.code(), Some(1 | 2)), "{command:?}: {status}: {message}");
    assert!(message.lines().count() == 1 && message.contains(cause), "{command:?}: {message}");
}

#[test]
fn a_bad_flag_is_named_in_one_line() {
    let slips = "--colour --listen --listen=2007 --listen=127.0.0.1:65536 --listen=unix: \
        --listen=http://127.0.0.1:0 --threads=-1 --threads=many --threads=99999 --backend=iocp \
        --max-conns=0 --idle-timeout=0 --idle-timeout=5m --idle-timeout=nan --idle-timeout=1e30";
    each_server(|server| {
        for slip in slips.split(' ') {
            let flag = slip.split('=').next().unwrap();
            assert_refused(server.command().args(["--listen=127.0.0.1:0", slip]), flag);
        }
    });
    assert_refused(&mut example("proxy"), "--upstream");
    assert_refused(example("kv").args(["--listen=127.0.0.1:0", "--threads=1"]), "--threads");
    assert_refused(example("chat").arg("--framing=words"), "line, length");
    assert_refused(example("chat").arg("--redis=localhost"), "--redis");
    assert_refused(example("chat_client").arg("2008"), "HOST:PORT");
}

#[test]
fn a_busy_port_is_named_in_one_line() {
    let (_holder, busy) = listener();
    each_server(|server| {
        let cause = format!("cannot listen on {busy}: Address already in use");
        assert_refused(server.command().args(["--listen", &busy]), &cause);
    });
}

#[test]
fn names_are_taken_in_any_letter_case() {
    let (_chat, address) = Process::serve("chat", &["--backend=POLL", "--framing=Line"]);
    assert!(crate::support::Member::join(address).name.starts_with("guest"));
}

#[test]
fn the_soft_limit_on_descriptors_is_raised_to_the_hard_one() {
    suite::needs!(Proc);
    each_server(|server| {
        let mut command =
            server.with_flags(after_script("ulimit -Sn 100; ulimit -Hn 500", server.name));
        let process = Process::spawn(command.arg("--listen=127.0.0.1:0"));
        process.ready();
        let limits = fs::read_to_string(format!("/proc/{}/limits", process.child.id())).unwrap();
        let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
        assert_eq!(Vec::from_iter(files.split_whitespace()), ["500", "500", "files"]);
    });
}

/// What systemd does, with the shell's standard input as the socket.
const ACTIVATE: &str = "exec 3<&0 </dev/null; export LISTEN_FDS=1 LISTEN_PID=$$";

#[test]
fn sockets_from_systemd_are_served() {
    each_server(|server| {
        let activate = |socket: OwnedFd| {
            Process::spawn(server.with_flags(after_script(ACTIVATE, server.name)).stdin(socket))
        };
        let (tcp, address) = listener();
        let early = connect(address.parse::<SocketAddr>().unwrap());
        let process = activate(tcp.into());
        assert_eq!(process.ready().to_string(), address);
        server.converse(&early).unwrap();

        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("socket");
        let mut process = activate(UnixListener::bind(&path).unwrap().into());
        assert_eq!(process.next_line(), format!("listening on unix:{}", path.display()));
        server.converse(UnixStream::connect(&path).unwrap()).unwrap();
        process.signal(Signal::SIGTERM);
        assert!(process.wait().success());
        assert!(path.exists(), "the file is systemd's to remove");
    });
}

#[test]
fn a_descriptor_from_systemd_that_does_not_listen_is_named_in_one_line() {
    let file = tempfile::tempfile().unwrap();
    assert_refused(after_script(ACTIVATE, "echo").stdin(file), "LISTEN_FDS");
}
