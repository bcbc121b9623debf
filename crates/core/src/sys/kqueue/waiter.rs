//! The waiter for kqueue, whose waker and timer are filters of the same queue.

use std::io;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::KqueueSelector;
use super::abi::{
    EV_ADD, EV_CLEAR, EV_ONESHOT, EVFILT_TIMER, EVFILT_USER, NOTE_TRIGGER, NOTE_USECONDS,
};
use super::queue::{LONGEST_WAIT, Queue, event};
use crate::readiness::Ready;
use crate::sys::portable::{Poller, Waiter, Wake};
use crate::sys::selector::{Selector, Token};

pub fn poller() -> io::Result<Poller> {
    let selector = KqueueSelector::new()?;
    let queue = selector.queue().clone();
    // With `EV_CLEAR`, the wait that reports a wake-up also resets it.
    queue.change(event(0, EVFILT_USER, EV_ADD | EV_CLEAR))?;
    Ok(Poller::from_parts(KqueueWaiter { selector, timer: None }, queue))
}

impl Wake for Queue {
    fn wake(&self) {
        let mut trigger = event(0, EVFILT_USER, 0);
        trigger.fflags = NOTE_TRIGGER;
        // The filter lasts as long as the queue, so there is no other failure.
        while self.change(trigger) == Err(Errno::EINTR) {}
    }
}

struct KqueueWaiter {
    selector: KqueueSelector,
    /// The deadline that the timer is set for, until a wait has reported its expiry.
    timer: Option<Instant>,
}

impl KqueueWaiter {
    /// Adding the timer while it is set replaces its time.
    fn set_timer(&mut self, deadline: Instant) -> io::Result<()> {
        let delay = deadline.saturating_duration_since(Instant::now()).min(LONGEST_WAIT);
        let mut timer = event(0, EVFILT_TIMER, EV_ADD | EV_ONESHOT);
        timer.fflags = NOTE_USECONDS;
        timer.data = delay.as_nanos().div_ceil(1000).max(1) as _;
        self.selector.queue().change(timer)?;
        self.timer = Some(deadline);
        Ok(())
    }
}

impl Waiter for KqueueWaiter {
    fn selector(&mut self) -> &mut dyn Selector {
        &mut self.selector
    }

    fn wait(
        &mut self,
        deadline: Option<Instant>,
        mut timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()> {
        // A deadline that has moved later leaves the timer alone. One needless wake-up costs less
        // than a system call for each cancelled timer.
        if let Some(deadline) = deadline
            && self.timer.is_none_or(|set| deadline < set)
            && self.set_timer(deadline).is_err()
        {
            // FreeBSD limits the timers of the whole system. The timeout can do the same job.
            let left = deadline.saturating_duration_since(Instant::now());
            timeout = Some(timeout.map_or(left, |timeout| timeout.min(left)));
        }
        if self.selector.collect(timeout, found)? {
            self.timer = None;
        }
        Ok(())
    }
}
