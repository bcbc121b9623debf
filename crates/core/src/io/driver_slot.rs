//! The place in a loop, and in its turn, for the code that handles connections.

use std::any::Any;

use super::Key;
use crate::readiness::Ready;
use crate::{Context, LoopHandle};

/// Handles the events of the sockets in a loop's [`Io`](super::Io). A loop has at most one.
///
/// The steps that run users' callbacks take the whole `Context`, with the driver inside it, so that
/// those callbacks can reach the driver too.
pub trait Driver: Any {
    /// Makes the driver, when it is first used.
    fn new(handle: &LoopHandle) -> Self
    where
        Self: Sized;

    /// Handles the events of one poll, of which there is at least one.
    fn dispatch(cx: &mut Context, events: &[(Key, Ready)])
    where
        Self: Sized;

    /// Whether `flush` has something to do. While it has, the loop does not sleep.
    fn has_work(&self) -> bool;

    /// Ends a turn in which `has_work` is true.
    fn flush(cx: &mut Context)
    where
        Self: Sized;

    /// Closes every socket, because the loop is ending.
    fn close(cx: &mut Context)
    where
        Self: Sized;
}

struct Installed {
    driver: Box<dyn Driver>,
    dispatch: fn(&mut Context, &[(Key, Ready)]),
    flush: fn(&mut Context),
    close: fn(&mut Context),
}

impl Installed {
    #[cold]
    fn new<D: Driver>(handle: &LoopHandle) -> Self {
        let driver = Box::new(D::new(handle));
        Self { driver, dispatch: D::dispatch, flush: D::flush, close: D::close }
    }
}

/// Empty until the loop has its first connection.
#[derive(Default)]
pub(crate) struct DriverSlot(Option<Installed>);

impl DriverSlot {
    #[inline]
    pub fn get<D: Driver>(&self) -> Option<&D> {
        (&*self.0.as_ref()?.driver as &dyn Any).downcast_ref()
    }

    #[inline]
    pub fn get_or_install<D: Driver>(&mut self, handle: &LoopHandle) -> &mut D {
        let installed = self.0.get_or_insert_with(|| Installed::new::<D>(handle));
        (&mut *installed.driver as &mut dyn Any).downcast_mut().expect("a loop has one driver")
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        self.0.as_ref().is_some_and(|installed| installed.driver.has_work())
    }
}

impl Context {
    #[inline]
    pub(crate) fn dispatch_driver(&mut self, events: &[(Key, Ready)]) {
        if let Some(installed) = &self.driver.0 {
            (installed.dispatch)(self, events);
        }
    }

    #[inline]
    pub(crate) fn flush_driver(&mut self) {
        if let Some(installed) = self.driver.0.as_ref().filter(|it| it.driver.has_work()) {
            (installed.flush)(self);
        }
    }

    pub(crate) fn close_driver(&mut self) {
        if let Some(installed) = &self.driver.0 {
            (installed.close)(self);
        }
    }
}
