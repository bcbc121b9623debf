//! A child process that is pinned to cores, can be measured, and ends with its handle.

use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use load::Core;

pub const START_TIME: Duration = Duration::from_secs(10);
const STOP_TIME: Duration = Duration::from_secs(20);
/// Enough for a server to finish its turn and sleep. The kernel updates its CPU clock then.
const SETTLE_TIME: Duration = Duration::from_millis(2);

/// A child that is killed and reaped when dropped.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        // Either fails only if the child has been reaped already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Process {
    child: Owned,
    lines: Receiver<String>,
}

impl Process {
    pub fn spawn(command: &mut Command, cores: &[Core]) -> io::Result<Self> {
        let cores = cores.to_vec();
        let prepare = move || {
            // SAFETY: the call takes no pointer. It ends the child even if the harness is killed.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
            Core::pin(&cores)
        };
        // SAFETY: `prepare` only makes system calls, and neither allocates nor locks.
        let mut child = unsafe { command.pre_exec(prepare) }
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(Self { child: Owned(child), lines })
    }

    pub fn id(&self) -> u32 {
        self.child.0.id()
    }

    /// Waits for a line of output that holds `marker`, and returns the rest of that line.
    pub fn line_with(&mut self, marker: &str) -> Result<String> {
        loop {
            let line = self
                .lines
                .recv_timeout(START_TIME)
                .with_context(|| format!("it never printed {marker:?}"))?;
            if let Some((_, rest)) = line.split_once(marker) {
                return Ok(rest.to_owned());
            }
        }
    }

    pub fn announced_address(&mut self) -> Result<SocketAddr> {
        let address: SocketAddr = self.line_with("listening on ")?.trim().parse()?;
        ensure!(address.ip().is_loopback(), "{address} is not a loopback address");
        Ok(address)
    }

    /// Whether it has exited. Any status but 0 is an error.
    pub fn has_exited(&mut self) -> Result<bool> {
        let Some(status) = self.child.0.try_wait()? else { return Ok(false) };
        ensure!(status.success(), "the server ended with {status}");
        Ok(true)
    }

    /// Asks it to end, and waits until it has. Unlike a drop, this lets it write its files first.
    pub fn terminate(mut self) -> Result<()> {
        // SAFETY: the call takes no pointer, and the id is of a child that has not been reaped.
        unsafe { libc::kill(self.id() as libc::pid_t, libc::SIGTERM) };
        let deadline = Instant::now() + STOP_TIME;
        while self.child.0.try_wait()?.is_none() {
            ensure!(Instant::now() < deadline, "it did not end within {STOP_TIME:?} of SIGTERM");
            thread::sleep(SETTLE_TIME);
        }
        Ok(())
    }

    /// The CPU time of all its threads, in user space and in the kernel, once it has gone quiet.
    pub fn cpu_time(&self) -> Result<Duration> {
        thread::sleep(SETTLE_TIME);
        cpu_time_of(self.id())
    }

    /// Its resident memory, counted page by page, once it has gone quiet.
    pub fn resident_bytes(&self) -> Result<f64> {
        thread::sleep(SETTLE_TIME);
        let path = format!("/proc/{}/smaps_rollup", self.id());
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let field = text.lines().find_map(|line| line.strip_prefix("Rss:")?.strip_suffix("kB"));
        Ok(field.with_context(|| format!("no Rss in {path}"))?.trim().parse::<f64>()? * 1024.0)
    }
}

pub fn cpu_time_of(id: u32) -> Result<Duration> {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both calls write only through pointers to these locals.
    let read = unsafe {
        libc::clock_getcpuclockid(id as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(read, "cannot read the CPU clock of process {id}");
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Raises the soft limit on open descriptors to the hard one, for this process and the servers that it starts.
pub fn allow_all_descriptors() -> Result<()> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls use only a pointer to `limit`.
    let raised = unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit) == 0
        }
    };
    ensure!(raised, "cannot raise the limit on descriptors: {}", io::Error::last_os_error());
    Ok(())
}
