//! `Poller`: a selector, with an eventfd as its waker and a timerfd for its deadline.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::epoll::EpollSelector;
use crate::backend::Backend;
use crate::readiness::{Ready, Trigger};
use crate::sys::posix::{PollSelector, SelectSelector, WithEnds};
use crate::sys::selector::{Selector, Token, Watch};

const WAKER: Token = Token(u64::MAX);
const TIMER: Token = Token(u64::MAX - 1);

/// Ends a poller's wait from any thread. It keeps the eventfd open, so a late call cannot write to
/// a descriptor that has been reused.
#[derive(Clone, Debug)]
pub(crate) struct Waker(Arc<EventFd>);

impl Waker {
    pub fn wake(&self) {
        // The only other failure is a full counter, which is readable already.
        while self.0.write(1) == Err(Errno::EINTR) {}
    }
}

#[derive(Clone, Copy)]
enum TimerState {
    Unset,
    SetFor(Instant),
    /// The timerfd stays readable until it is set again.
    Expired,
}

/// Waits until a descriptor is ready, the waker is used, or a deadline passes.
pub(crate) struct Poller {
    selector: Box<dyn Selector>,
    waker: Waker,
    /// With an edge trigger every write is reported, so the eventfd need never be read.
    waker_trigger: Trigger,
    timer: Arc<TimerFd>,
    timer_state: TimerState,
}

impl Poller {
    pub fn new(backend: Backend) -> io::Result<Self> {
        let mut selector: Box<dyn Selector> = match backend {
            Backend::Auto | Backend::Uring | Backend::Epoll => Box::new(EpollSelector::new()?),
            Backend::Poll => Box::new(PollSelector::default()),
            Backend::Select => Box::new(WithEnds::new(SelectSelector::default())?),
            Backend::Kqueue => return Err(io::ErrorKind::Unsupported.into()),
        };
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        let timer = Arc::new(TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?);
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let has_edges = !matches!(backend, Backend::Poll | Backend::Select);
        let waker_trigger = if has_edges { Trigger::Edge } else { Trigger::Level };
        for (fd, token, trigger) in
            [(event.as_fd(), WAKER, waker_trigger), (timer.as_fd(), TIMER, Trigger::Level)]
        {
            selector.add(Watch { fd: fd.as_raw_fd(), token, interest: Ready::READ, trigger })?;
        }
        let waker = Waker(Arc::new(event));
        Ok(Self { selector, waker, waker_trigger, timer, timer_state: TimerState::Unset })
    }

    /// A poller that is never waited on. It opens no descriptor, so making it cannot fail.
    pub fn placeholder(&self) -> Self {
        let (selector, timer) = (Box::new(PollSelector::default()), self.timer.clone());
        Self {
            selector,
            waker: self.waker(),
            waker_trigger: Trigger::Level,
            timer,
            timer_state: TimerState::Unset,
        }
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// See [`Selector::add`].
    pub fn add(&mut self, watch: Watch) -> io::Result<()> {
        self.selector.add(watch)
    }

    pub fn modify(&mut self, watch: Watch) -> io::Result<()> {
        self.selector.modify(watch)
    }

    pub fn remove(&mut self, fd: std::os::fd::RawFd) {
        self.selector.remove(fd);
    }

    /// Fills `found`, which must be empty, with the descriptors that are ready. The wait ends no
    /// later than `deadline`, or `timeout` in whole milliseconds, and may end sooner.
    #[inline(always)]
    pub fn wait(
        &mut self,
        deadline: Option<Instant>,
        timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()> {
        // A deadline that has moved later leaves the timerfd alone. One needless wake-up costs
        // less than a system call for each cancelled timer.
        match (self.timer_state, deadline) {
            (TimerState::Unset | TimerState::SetFor(_), None) => {}
            (TimerState::SetFor(set), Some(deadline)) if set <= deadline => {}
            _ => self.set_timer(deadline)?,
        }
        self.selector.wait(timeout, found)?;
        if found.iter().any(|&(token, _)| token.0 >= TIMER.0) {
            self.take_own_events(found);
        }
        Ok(())
    }

    #[inline(never)]
    fn set_timer(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            None => self.timer.unset()?,
            Some(delay) => {
                // A delay of zero would disarm the timer.
                let delay = delay.max(Duration::from_nanos(1));
                self.timer.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty())?;
            }
        }
        self.timer_state = deadline.map_or(TimerState::Unset, TimerState::SetFor);
        Ok(())
    }

    #[inline(never)]
    fn take_own_events(&mut self, found: &mut Vec<(Token, Ready)>) {
        found.retain(|&(token, _)| {
            match token {
                WAKER if self.waker_trigger == Trigger::Edge => {}
                // If the read fails, the descriptor stays readable and the next wait tries again.
                WAKER => _ = self.waker.0.read(),
                TIMER => self.timer_state = TimerState::Expired,
                _ => return true,
            }
            false
        });
    }
}
