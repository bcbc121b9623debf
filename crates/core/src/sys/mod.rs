//! Everything that is `unsafe` or particular to Linux. Each item here is safe to call.

mod batch;
mod notify;
mod pages;
pub(crate) mod poller;
mod ring;
mod socket;

use std::io;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

pub use batch::Batch;
pub(crate) use notify::{Alarm, Doorbell};
pub use pages::Pages;
pub use ring::SEND_FLAGS;
pub use socket::{ACCEPT_FLAGS, is_in_progress, is_transient, send_file, unsent_bytes};

/// Pins the calling thread to the `nth` of the CPUs that it may use, counting round.
pub fn pin_thread(nth: usize) -> io::Result<()> {
    let this_thread = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_thread)?;
    let cpus: Vec<_> =
        (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
    let mut one = CpuSet::new();
    one.set(cpus[nth % cpus.len()])?;
    Ok(sched_setaffinity(this_thread, &one)?)
}
