//! `TimerQueue`: a loop's timers, in the order in which they are due.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::heap::{Heap, Slot, Tick};
use crate::callback::TimerCallback;

/// Names a timer, and never repeats within a loop. Other threads number their timers by themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Name {
    Local(u64, Slot),
    Remote(u64),
}

pub(super) enum Action<C> {
    Once(TimerCallback<C>),
    Every(Duration, Box<dyn FnMut(&mut C)>),
}

struct Timer<C> {
    name: Name,
    /// `None` while a repeating timer runs.
    action: Option<Action<C>>,
}

pub(super) struct TimerQueue<C> {
    heap: Heap<Timer<C>>,
    remote: HashMap<u64, Slot>,
    made: u64,
    epoch: Instant,
}

impl<C> TimerQueue<C> {
    pub fn new(epoch: Instant) -> Self {
        Self { heap: Heap::new(), remote: HashMap::new(), made: 0, epoch }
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

    #[inline]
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

    /// Removes every timer. The result owns their callbacks.
    pub fn clear(&mut self) -> impl Sized + use<C> {
        self.remote.clear();
        std::mem::replace(&mut self.heap, Heap::new())
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
