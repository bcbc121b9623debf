//! Runs a command under valgrind's callgrind, and reads how many instructions it executed.

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempPath};

const VALGRIND: &str = "valgrind";

pub fn is_installed() -> bool {
    Command::new(VALGRIND).arg("--version").output().is_ok()
}

/// The file that callgrind writes when its process ends.
pub struct Profile(TempPath);

impl Profile {
    pub fn new() -> Result<Self> {
        Ok(Self(NamedTempFile::new()?.into_temp_path()))
    }

    /// A command that runs the executable and arguments of `server`, and records them here.
    pub fn record(&self, server: &Command) -> Command {
        let mut output = OsString::from("--callgrind-out-file=");
        output.push(&self.0);
        let mut command = Command::new(VALGRIND);
        command.args(["--tool=callgrind", "--quiet", "--vgdb=no"]).arg(output);
        command.arg(server.get_program()).args(server.get_args());
        command
    }

    /// The user-space instructions of the whole run, which must have ended.
    pub fn instructions(self) -> Result<f64> {
        let text = fs::read_to_string(&self.0).context("cannot read callgrind's profile")?;
        let total = text.lines().find_map(|line| line.strip_prefix("totals:"));
        Ok(total.context("callgrind's profile has no total")?.trim().parse()?)
    }
}
