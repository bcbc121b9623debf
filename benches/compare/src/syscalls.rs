//! Counts the system calls of a running process, with perf or else with strace.

use std::io::{self, BufRead, BufReader};
use std::process::{ChildStderr, Command, Stdio};

use anyhow::{Context, Result};

use crate::process::Owned;

const EVENT: &str = "raw_syscalls:sys_enter";

#[derive(Clone, Copy)]
pub enum Tool {
    /// Counts in the kernel, and barely slows the server.
    Perf,
    /// Stops the server at every call. Its batches grow meanwhile, so a server that batches looks better than it is.
    Strace,
}

impl Tool {
    fn command(self, process: &str) -> Command {
        let (executable, arguments) = match self {
            // perf counts for as long as its command runs, and this one runs until its input ends.
            Tool::Perf => (
                "perf",
                vec![
                    "stat",
                    "-x,",
                    "-e",
                    EVENT,
                    "-p",
                    process,
                    "sh",
                    "-c",
                    "echo attached >&2; cat",
                ],
            ),
            Tool::Strace => ("strace", vec!["-c", "-f", "-U", "calls,name", "-p", process]),
        };
        let mut command = Command::new(executable);
        command.args(arguments).stdin(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

pub struct Counter {
    pub tool: Tool,
    child: Owned,
    report: BufReader<ChildStderr>,
}

impl Counter {
    /// Starts counting with the first tool that is installed and permitted.
    pub fn attach(process: u32) -> Option<Self> {
        [Tool::Perf, Tool::Strace].into_iter().find_map(|tool| {
            let mut child = tool.command(&process.to_string()).spawn().ok()?;
            let report = BufReader::new(child.stderr.take().expect("stderr is piped"));
            let mut counter = Self { tool, child: Owned(child), report };
            let attached = (&mut counter.report)
                .lines()
                .map_while(Result::ok)
                .any(|line| line.contains("attached"));
            attached.then_some(counter)
        })
    }

    pub fn finish(mut self) -> Result<u64> {
        let total = match self.tool {
            Tool::Perf => {
                drop(self.child.0.stdin.take());
                EVENT
            }
            Tool::Strace => {
                // SAFETY: the call takes no pointer, and the id is of a child that has not been reaped.
                unsafe { libc::kill(self.child.0.id() as libc::pid_t, libc::SIGINT) };
                "total"
            }
        };
        let report = io::read_to_string(&mut self.report)?;
        let count = |line: &str| line.trim_start().split([',', ' ']).next()?.parse().ok();
        report
            .lines()
            .filter(|line| line.contains(total))
            .find_map(count)
            .with_context(|| format!("no count in {report:?}"))
    }
}
