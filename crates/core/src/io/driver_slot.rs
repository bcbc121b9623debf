//! The place in a loop, and in its turn, for the code that handles connections.

use std::any::Any;

use crate::readiness::Ready;
use crate::sys::{AnyBox, Token};
use crate::{Context, LoopHandle};

/// Handles the events of the sockets in a loop's [`Io`](super::Io). A loop has at most one.
///
/// The steps that run users' callbacks take the whole `Context`, with the driver inside it, so that
/// those callbacks can reach the driver too.
pub trait Driver: Any {
    /// Makes the driver, when it is first used.
    fn new(handle: &LoopHandle) -> Self;
    /// Handles the events of one poll, of which there is at least one.
    fn dispatch(cx: &mut Context, events: &[(Token, Ready)]);
    /// Whether `flush` has something to do. While it has, the loop does not sleep.
    fn has_work(&self) -> bool;
    /// Ends every turn.
    fn flush(cx: &mut Context);
    /// Closes every socket, because the loop is ending.
    fn close(cx: &mut Context);
}

pub(crate) struct DriverSlot {
    driver: AnyBox,
    dispatch: fn(&mut Context, &[(Token, Ready)]),
    has_work: fn(&AnyBox) -> bool,
    flush: fn(&mut Context),
    close: fn(&mut Context),
}

/// Until the loop has its first connection, the slot holds `()` and does nothing.
impl Default for DriverSlot {
    fn default() -> Self {
        let driver = AnyBox::new(());
        Self { driver, dispatch: |_, _| {}, has_work: |_| false, flush: |_| {}, close: |_| {} }
    }
}

impl DriverSlot {
    #[inline]
    pub fn get<D: Driver>(&self) -> Option<&D> {
        self.driver.downcast_ref()
    }

    #[inline]
    pub fn get_or_install<D: Driver>(&mut self, handle: &LoopHandle) -> &mut D {
        if !self.driver.is::<D>() {
            return self.install(handle);
        }
        self.driver.downcast_mut().expect("its type was just checked")
    }

    #[cold]
    #[inline(never)]
    fn install<D: Driver>(&mut self, handle: &LoopHandle) -> &mut D {
        assert!(self.driver.is::<()>(), "a loop has one driver");
        *self = Self {
            driver: AnyBox::new(D::new(handle)),
            dispatch: D::dispatch,
            has_work: |driver| driver.downcast_ref().is_some_and(D::has_work),
            flush: D::flush,
            close: D::close,
        };
        self.driver.downcast_mut().expect("it was just stored")
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        (self.has_work)(&self.driver)
    }
}

impl Context {
    #[inline]
    pub(crate) fn dispatch_driver(&mut self, events: &[(Token, Ready)]) {
        (self.driver.dispatch)(self, events);
    }

    #[inline]
    pub(crate) fn flush_driver(&mut self) {
        (self.driver.flush)(self);
    }

    pub(crate) fn close_driver(&mut self) {
        (self.driver.close)(self);
    }
}
