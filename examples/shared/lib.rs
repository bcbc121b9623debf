//! What the examples share, so that each reads as its handler and little else.

mod flags;
mod room;
mod server;
mod text;

use std::io;
use std::process::ExitCode;

pub use flags::{FramingKind, MAX_FRAME, MAX_LINE, ServerFlags, TlsFlags, endpoint};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
pub use room::{Farewell, IDLE, MAX_WAITING, SHUTTING_DOWN};
pub use text::{check_name, fold_name, printable, random_guest_number};

/// Warnings, and the outcome of a restart.
const DEFAULT_LOG: &str = "warn,handbell_net::restart=info";

/// Parses the flags, prepares the process, and reports any error in one line.
pub fn main<F: clap::Parser>(run: fn(F) -> io::Result<()>) -> ExitCode {
    let flags = match F::try_parse() {
        Ok(flags) => flags,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            let error = flags::redacted_message(&error);
            let cause: Vec<_> =
                error.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
            eprintln!("{} (see --help)", cause.join(" "));
            return ExitCode::from(2);
        }
    };
    env_logger::init_from_env(env_logger::Env::new().default_filter_or(DEFAULT_LOG));
    if let Err(error) = raise_descriptor_limit() {
        log::warn!("cannot raise the limit on descriptors: {error}");
    }
    match run(flags) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn raise_descriptor_limit() -> nix::Result<()> {
    let files = Resource::RLIMIT_NOFILE;
    let (soft, hard) = getrlimit(files)?;
    // On macOS the hard limit is infinite, and some versions refuse a soft one past `OPEN_MAX`.
    setrlimit(files, hard, hard).or_else(|_| setrlimit(files, hard.min(10_240).max(soft), hard))
}
