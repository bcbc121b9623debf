//! `RunGuard`: a value that a loop holds for as long as it has its thread, such as the guard of
//! another library's thread-local context.
//!
//! Such guards must be dropped in the reverse of the order in which they were made. So a loop holds
//! none between calls of `run`, when the program may make and drop its own.

use std::any::Any;

/// Makes the guard, each time that the loop begins to run.
pub(crate) type MakeGuard = Box<dyn Fn() -> Box<dyn Any>>;

#[derive(Default)]
pub(crate) struct RunGuard {
    make: Option<MakeGuard>,
    held: Option<Box<dyn Any>>,
    is_running: bool,
}

impl RunGuard {
    /// Replaces any earlier guard, at once if the loop is running.
    pub fn set(&mut self, make: MakeGuard) {
        self.held = None;
        self.held = self.is_running.then(&make);
        self.make = Some(make);
    }

    pub fn enter(&mut self) {
        self.is_running = true;
        self.held = self.make.as_ref().map(|make| make());
    }

    pub fn exit(&mut self) {
        self.is_running = false;
        self.held = None;
    }
}
