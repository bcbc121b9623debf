//! Runs the examples, and other programs, as child processes.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Once, mpsc};
use std::time::Duration;
use std::{env, fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::{PATIENCE, root, wait_until};

/// A command for the example `name`, which is built first if need be.
pub fn example(name: &str) -> Command {
    static BUILD: Once = Once::new();
    let profile = env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    BUILD.call_once(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(root()).args(["build", "--quiet", "--examples"]);
        cargo.args(cfg!(feature = "tower").then_some("--all-features"));
        cargo.arg("--target-dir").arg(profile.parent().unwrap());
        cargo.args(profile.ends_with("release").then_some("--release"));
        // Build scripts watch these, so passing on this package's would rebuild their crates.
        for (name, _) in env::vars_os() {
            if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"]
                .iter()
                .any(|ours| name.to_string_lossy().starts_with(ours))
            {
                cargo.env_remove(name);
            }
        }
        assert!(cargo.status().unwrap().success(), "cannot build the examples");
    });
    let mut command = Command::new(profile.join("examples").join(name));
    command.env_remove("RUST_LOG");
    command
}

/// A child whose output is collected. Dropping it kills it.
#[derive(Debug)]
pub struct Process {
    /// For its id and its standard input.
    pub child: Child,
    lines: mpsc::Receiver<String>,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        let stderr = NamedTempFile::new().unwrap();
        let mut child =
            command.stdout(Stdio::piped()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child, lines, stderr }
    }

    /// Starts a server example on a free loopback port, and waits until it is ready.
    pub fn serve(name: &str, flags: &[&str]) -> (Self, SocketAddr) {
        let server = Self::spawn(example(name).args(["--listen", "127.0.0.1:0"]).args(flags));
        let address = server.ready();
        (server, address)
    }

    /// The address on its next ready line. Clients from a restart can cause other lines first.
    pub fn ready(&self) -> SocketAddr {
        let mut lines = std::iter::repeat_with(|| self.next_line());
        lines.find_map(|line| Some(line.strip_prefix("listening on ")?.parse().unwrap())).unwrap()
    }

    /// Its next line of standard output.
    #[track_caller]
    pub fn next_line(&self) -> String {
        let line = self.lines.recv_timeout(PATIENCE);
        line.unwrap_or_else(|error| panic!("no line ({error}); its errors: {}", self.stderr()))
    }

    /// All its standard error so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// Waits until it has exited.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the process exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// What it uses now.
    pub fn usage(&self) -> Usage {
        Usage::of(self.child.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a process uses, from `/proc`. A test that asks for it [needs](crate::needs) `Proc`.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Resident bytes.
    pub resident: usize,
    /// Those of them that no file backs, and so not the program's own code.
    pub anonymous: usize,
    /// The most resident bytes so far.
    pub peak_resident: usize,
    /// Open descriptors.
    pub descriptors: usize,
    /// Time on a CPU, over its living threads.
    pub cpu: Duration,
    /// How often those threads have been put on a CPU.
    pub wakeups: u64,
}

impl Usage {
    /// Reads the figures of the process with this id.
    pub fn of(pid: u32) -> Self {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let bytes = |field: &str| {
            let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
            kib.unwrap().trim().parse::<usize>().unwrap() << 10
        };
        let (mut nanoseconds, mut wakeups) = (0, 0);
        for task in fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
            // A thread may end while we look.
            let Ok(text) = fs::read_to_string(task.unwrap().path().join("schedstat")) else {
                continue;
            };
            let figures: Vec<u64> =
                text.split_whitespace().map(|word| word.parse().unwrap()).collect();
            nanoseconds += figures[0];
            wakeups += figures[2];
        }
        Self {
            resident: bytes("VmRSS:"),
            anonymous: bytes("RssAnon:"),
            peak_resident: bytes("VmHWM:"),
            descriptors: fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
            cpu: Duration::from_nanos(nanoseconds),
            wakeups,
        }
    }
}
