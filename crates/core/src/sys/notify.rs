//! The two descriptors that end a loop's sleep: an eventfd and a timerfd.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

/// Readable from when any thread rings it until the loop answers.
#[derive(Debug)]
pub(crate) struct Doorbell(EventFd);

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?))
    }

    pub fn ring(&self) {
        // The only other failure is a full counter, which is readable already.
        while self.0.write(1) == Err(Errno::EINTR) {}
    }

    pub fn answer(&self) {
        // If the read fails the descriptor stays readable, and the next turn tries again.
        let _ = self.0.read();
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Readable from when its delay has passed on the monotonic clock until it is set again.
#[derive(Debug)]
pub(crate) struct Alarm(TimerFd);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        Ok(Self(TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?))
    }

    pub fn set(&self, delay: Option<Duration>) -> io::Result<()> {
        let Some(delay) = delay else { return Ok(self.0.unset()?) };
        // A delay of zero would disarm the timer.
        let delay = delay.max(Duration::from_nanos(1));
        Ok(self.0.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty())?)
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
