//! `TimerQueue`: a loop's timers, on one timerfd.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use super::heap::{Heap, Slot, Tick};
use crate::callback::TimerCallback;
use crate::sys::Alarm;

/// Never repeats within a loop. Timers made on other threads count apart from the loop's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Name {
    Local(u64, Slot),
    Remote(u64),
}

pub(crate) enum Action<C> {
    Once(TimerCallback<C>),
    Every(Duration, Box<dyn FnMut(&mut C)>),
}

struct Timer<C> {
    name: Name,
    /// `None` while a repeating timer runs.
    action: Option<Action<C>>,
}

pub(crate) struct TimerQueue<C> {
    heap: Heap<Timer<C>>,
    remote: HashMap<u64, Slot>,
    made: u64,
    epoch: Instant,
    pub alarm: Alarm,
    armed: Armed,
}

#[derive(Clone, Copy, PartialEq)]
enum Armed {
    No,
    For(Tick),
    /// The timerfd has expired, and stays readable until it is set again.
    Rang,
}

impl<C> TimerQueue<C> {
    pub fn new(epoch: Instant) -> io::Result<Self> {
        let (heap, remote) = (Heap::new(), HashMap::new());
        Ok(Self { heap, remote, made: 0, epoch, alarm: Alarm::new()?, armed: Armed::No })
    }

    fn tick(&self, time: Instant) -> Tick {
        Tick(nanoseconds(time.saturating_duration_since(self.epoch)))
    }

    /// Adds a timer for `delay` after `from`. `remote` is its number if another thread made it.
    #[inline]
    pub(super) fn add(
        &mut self,
        from: Instant,
        delay: Duration,
        action: Action<C>,
        remote: Option<u64>,
    ) -> Name {
        let due = Tick(self.tick(from).0.saturating_add(nanoseconds(delay)));
        self.made += 1;
        let name = remote.map_or(Name::Local(self.made, self.heap.vacant()), Name::Remote);
        let slot = self.heap.insert(due, Timer { name, action: Some(action) });
        if let Some(number) = remote {
            self.remote.insert(number, slot);
        }
        name
    }

    #[inline]
    fn find(&mut self, name: Name) -> Option<Slot> {
        let slot = match name {
            Name::Local(_, slot) => slot,
            Name::Remote(number) => *self.remote.get(&number)?,
        };
        (self.heap.get_mut(slot)?.name == name).then_some(slot)
    }

    #[inline]
    pub(super) fn remove(&mut self, name: Name) -> Option<Action<C>> {
        let slot = self.find(name)?;
        if let Name::Remote(number) = name {
            self.remote.remove(&number);
        }
        self.heap.remove(slot).action
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.heap.first().map(|(due, _)| self.epoch + Duration::from_nanos(due.0))
    }

    #[inline]
    pub fn is_due(&self, now: Instant) -> bool {
        self.heap.first().is_some_and(|(due, _)| due <= self.tick(now))
    }

    /// Takes the action of the first timer that is due. A repeating timer stays queued, for the
    /// first multiple of its period that lies ahead: so it neither drifts nor makes up lost runs.
    pub(super) fn take_due(&mut self, now: Instant) -> Option<(Name, Action<C>)> {
        let now = self.tick(now);
        let (due, slot) = self.heap.first().filter(|&(due, _)| due <= now)?;
        let timer = self.heap.get_mut(slot)?;
        let (name, action) = (timer.name, timer.action.take()?);
        if let Action::Every(period, _) = &action {
            let period = nanoseconds(*period).max(1);
            let next = (now.0 - (now.0 - due.0) % period).saturating_add(period);
            self.heap.reschedule(slot, Tick(next));
        } else {
            self.remove(name);
        }
        Some((name, action))
    }

    /// Gives a repeating timer its action back, unless it was cancelled meanwhile.
    pub(super) fn put_back(&mut self, name: Name, action: Action<C>) {
        if let Some(timer) = self.find(name).and_then(|slot| self.heap.get_mut(slot)) {
            timer.action = Some(action);
        }
    }

    pub fn alarm_rang(&mut self) {
        self.armed = Armed::Rang;
    }

    /// Makes sure that the timerfd rings no later than the first timer. Cancelling does not set
    /// it again: one needless wake-up costs less than a system call for each cancelled timer.
    pub fn arm(&mut self) -> io::Result<()> {
        let first = self.heap.first().map(|(due, _)| due);
        match (self.armed, first) {
            (Armed::No | Armed::For(_), None) => return Ok(()),
            (Armed::For(armed), Some(due)) if armed <= due => return Ok(()),
            _ => {}
        }
        self.alarm.set(self.next_due().map(|due| due.saturating_duration_since(Instant::now())))?;
        self.armed = first.map_or(Armed::No, Armed::For);
        Ok(())
    }

    /// Removes every timer. The result owns their callbacks.
    pub fn clear(&mut self) -> impl Sized + use<C> {
        self.remote.clear();
        std::mem::replace(&mut self.heap, Heap::new())
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
