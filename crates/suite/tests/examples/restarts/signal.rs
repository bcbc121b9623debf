//! SIGUSR2 makes a server start its own successor, and systemd is told of it.

use std::fs;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use suite::{PATIENCE, Process, connect, example, wait_until};
use tempfile::TempDir;

use super::outcome;
use crate::support::{after_script, expect, listener};

/// Stands in for systemd's notification socket.
struct Supervisor {
    home: TempDir,
    notices: UnixDatagram,
    /// The process that announced itself last. A successor is not our child, so a drop kills it.
    main: Option<Pid>,
}

impl Supervisor {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        let notices = UnixDatagram::bind(home.path().join("notify")).unwrap();
        notices.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { home, notices, main: None }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn start(&mut self, command: &mut Command) -> Process {
        command.env("NOTIFY_SOCKET", self.path("notify")).arg("--threads=1");
        let process = Process::spawn(command.arg("--restart-socket").arg(self.path("restart")));
        assert_eq!(self.await_ready(), process.child.id());
        process
    }

    fn await_ready(&mut self) -> u32 {
        let mut notice = [0; 100];
        let length = self.notices.recv(&mut notice).unwrap();
        let notice = str::from_utf8(&notice[..length]).unwrap();
        if !notice.contains("READY") {
            // The old process names its successor too, in case it exits first.
            assert!(notice.starts_with("MAINPID="), "{notice}");
            return self.await_ready();
        }
        let id = notice.strip_prefix("MAINPID=").and_then(|it| it.strip_suffix("\nREADY=1\n"));
        let id = id.expect(notice).parse().unwrap();
        self.main = Some(Pid::from_raw(id as i32));
        id
    }

    /// Signals the main process, and returns the id of its successor.
    fn reload(&mut self) -> u32 {
        kill(self.main.unwrap(), Signal::SIGUSR2).unwrap();
        self.await_ready()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.main.into_iter().for_each(|main| _ = kill(main, Signal::SIGKILL));
    }
}

fn ring(mut stream: impl Read + Write) {
    stream.write_all(b"ring").unwrap();
    expect(stream, "ring");
}

fn relink(link: &Path, target: impl AsRef<Path>) {
    fs::remove_file(link).unwrap();
    symlink(target, link).unwrap();
}

#[test]
fn the_successor_is_whatever_the_path_names_now() {
    let mut supervisor = Supervisor::new();
    let (link, echo) = (supervisor.path("current"), example("echo").get_program().to_owned());
    symlink(&echo, &link).unwrap();
    let first =
        supervisor.start(Command::new(&link).env_remove("RUST_LOG").arg("--listen=127.0.0.1:0"));
    let stream = connect(first.ready());
    ring(&stream);

    // The proxy cannot start without `--upstream`.
    let broken = [
        (supervisor.path("missing"), "not restarting: cannot start"),
        (example("proxy").get_program().into(), "has failed: exit status: 2"),
    ];
    for (target, complaint) in broken {
        relink(&link, target);
        first.signal(Signal::SIGUSR2);
        wait_until(complaint, || first.stderr().contains(complaint));
        ring(&stream);
    }

    relink(&link, echo);
    assert_ne!(supervisor.reload(), first.child.id());
    assert_eq!(outcome(first), (1, 0));
    ring(&stream);
}

#[test]
#[cfg(target_os = "linux")]
fn the_notification_socket_may_have_an_abstract_name() {
    use std::os::linux::net::SocketAddrExt;

    let mut supervisor = Supervisor::new();
    let name = supervisor.path("abstract").display().to_string();
    let address = std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap();
    supervisor.notices = UnixDatagram::bind_addr(&address).unwrap();
    supervisor.notices.set_read_timeout(Some(PATIENCE)).unwrap();
    let echo = Process::spawn(
        example("echo").env("NOTIFY_SOCKET", format!("@{name}")).arg("--listen=127.0.0.1:0"),
    );
    assert_eq!(supervisor.await_ready(), echo.child.id());
    // It is our own child, and is ended as one.
    supervisor.main = None;
}

/// What systemd does, with the shell's standard input as the socket.
fn activated(socket: impl Into<OwnedFd>) -> Command {
    let script = "exec 3<&0 </dev/null; export LISTEN_FDS=1 LISTEN_PID=$$";
    let mut command = after_script(script, "echo");
    command.stdin(socket.into());
    command
}

#[test]
fn successors_take_a_tcp_socket_from_systemd() {
    let (mut supervisor, (socket, address)) = (Supervisor::new(), listener());
    let first = supervisor.start(&mut activated(socket));
    let stream = connect(first.ready());
    ring(&stream);
    for _ in 0..3 {
        supervisor.reload();
        assert_eq!(first.ready().to_string(), address);
        ring(&stream);
        ring(connect(address.parse().unwrap()));
    }
}

#[test]
fn successors_take_a_unix_socket_from_systemd_and_leave_its_file() {
    let mut supervisor = Supervisor::new();
    let path = supervisor.path("it's a socket");
    let _first = supervisor.start(&mut activated(UnixListener::bind(&path).unwrap()));
    let dial = || {
        let stream = UnixStream::connect(&path).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    };
    let stream = dial();
    ring(&stream);
    for _ in 0..2 {
        supervisor.reload();
        ring(&stream);
        ring(dial());
    }
    kill(supervisor.main.unwrap(), Signal::SIGTERM).unwrap();
    wait_until("the server stops", || !supervisor.path("restart").exists());
    assert!(path.exists(), "the file is systemd's to remove");
}

#[test]
fn without_a_restart_socket_the_log_says_why_nothing_happens() {
    let (echo, address) = Process::serve("echo", &["--threads=0"]);
    echo.signal(Signal::SIGUSR2);
    wait_until("it is logged", || {
        echo.stderr().contains("needs a server that has a restart socket")
    });
    ring(connect(address));
}
