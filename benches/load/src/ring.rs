//! An io_uring that is polled without ever sleeping.

use std::io::{self, ErrorKind};

use anyhow::{Context, Result};
use io_uring::types::CancelBuilder;
use io_uring::{EnterFlags, IoUring, Submitter, cqueue, squeue};

use crate::round::Round;

/// Small enough that the first replies are read while later requests are still to be sent.
const SUBMISSIONS: u32 = 64;

/// Dropping it cancels what is in flight, so it goes before the buffers in any struct that holds both.
pub struct Ring(IoUring);

impl Ring {
    pub fn new(connections: usize) -> Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_single_issuer().setup_defer_taskrun().setup_clamp();
        builder.setup_cqsize(4 * (connections as u32).max(SUBMISSIONS));
        Ok(Self(
            builder
                .build(SUBMISSIONS)
                .context("cannot set up io_uring; the load client needs Linux 6.1")?,
        ))
    }

    pub fn submitter(&self) -> Submitter<'_> {
        self.0.submitter()
    }

    /// Queues operations for one submission, so that links between them hold.
    ///
    /// # Safety
    /// Their buffers must stay valid until they complete or the ring is dropped.
    pub unsafe fn push(&mut self, operations: &[squeue::Entry]) -> io::Result<()> {
        // SAFETY: the caller keeps the buffers valid.
        while unsafe { self.0.submission().push_multiple(operations) }.is_err() {
            self.0.submit()?;
        }
        Ok(())
    }

    /// Submits what is queued, moves what has completed to `completions`, and reads the clock.
    pub fn turn(&mut self, round: &mut Round, completions: &mut Vec<cqueue::Entry>) -> Result<()> {
        let queued = self.0.submission().len() as u32;
        // SAFETY: the call takes no argument block, and `push` vouches for what is queued.
        match unsafe {
            self.submitter().enter::<libc::sigset_t>(queued, 0, EnterFlags::GETEVENTS.bits(), None)
        } {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
            _ => completions.extend(self.0.completion()),
        }
        if queued == 0 && completions.is_empty() { round.tick_idle() } else { round.tick() }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // The only error to expect is that nothing was in flight.
        let _ = self.submitter().register_sync_cancel(None, CancelBuilder::any());
    }
}

/// The byte count of a completion, or its error.
pub fn outcome(completion: &cqueue::Entry) -> io::Result<usize> {
    usize::try_from(completion.result())
        .map_err(|_| io::Error::from_raw_os_error(-completion.result()))
}
