//! `Shared`: a value for all of a process's threads, which refuses changes once a restart has moved it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{error::Error, fmt, io};

use handbell_core::driver::Place;
use parking_lot::{Condvar, Mutex, MutexGuard};

/// A value behind a lock, such as a table of scores, that [`Restart::shared`](crate::Restart::shared)
/// takes to the new process. From then on it refuses writes here, so no client is told of a change that
/// the new process lacks. A clone is a handle to the same value.
///
/// ```
/// use handbell::restart::Shared;
///
/// let visits = Shared::new(0);
/// *visits.write()? += 1;
/// assert_eq!(*visits.read(), 1);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Shared<T>(Arc<(Mutex<Guarded<T>>, Condvar)>);

struct Guarded<T> {
    value: T,
    place: Place,
}

impl<T> Shared<T> {
    /// Shares `value`.
    pub fn new(value: T) -> Self {
        Self(Arc::new((Mutex::new(Guarded { value, place: Place::Here }), Condvar::new())))
    }

    /// Locks the value to look at it. After a restart, the old process sees it as it was when it moved.
    pub fn read(&self) -> impl Deref<Target = T> {
        MutexGuard::map(self.0.0.lock(), |guarded| &mut guarded.value)
    }

    /// Locks the value to change it. While a restart is sending it, this waits for the outcome. What is
    /// published to [kept topics](crate::Restart::topics) under this lock goes along with the change.
    ///
    /// # Errors
    /// If the value has moved to another process.
    pub fn write(&self) -> Result<impl DerefMut<Target = T>, StateMoved> {
        let mut guarded = self.0.0.lock();
        self.0.1.wait_while(&mut guarded, |guarded| guarded.place == Place::InTransit);
        MutexGuard::try_map(guarded, |it| (it.place == Place::Here).then_some(&mut it.value))
            .map_err(|_| StateMoved)
    }

    /// Records where the value is, and shows it to `look` under the same lock.
    pub(super) fn set_place<R>(&self, place: Place, look: impl FnOnce(&T) -> R) -> R {
        let mut guarded = self.0.0.lock();
        guarded.place = place;
        self.0.1.notify_all();
        look(&guarded.value)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Default> Default for Shared<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").finish_non_exhaustive()
    }
}

/// A restart has taken a [`Shared`] value to another process, where the client can try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateMoved;

impl fmt::Display for StateMoved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot change the state: another process has taken it over")
    }
}

impl Error for StateMoved {}

impl From<StateMoved> for io::Error {
    fn from(error: StateMoved) -> Self {
        Self::new(io::ErrorKind::BrokenPipe, error)
    }
}
