//! `Pipe`, for a system that has no `splice`. None can be made, so relays copy.

use std::convert::Infallible;
use std::io;
use std::os::fd::BorrowedFd;

use crate::sys::Spliced;

/// What would move bytes from one socket to another without a copy.
#[derive(Debug)]
pub struct Pipe(Infallible);

impl Pipe {
    /// Always fails, with [`io::ErrorKind::Unsupported`].
    pub fn new() -> io::Result<Self> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "this system has no splice"))
    }

    /// Begins a run of transfers.
    pub fn splicer(&mut self) -> Splicer<'_> {
        match self.0 {}
    }
}

/// A run of transfers through one [`Pipe`].
#[derive(Debug)]
pub struct Splicer<'a>(&'a mut Pipe);

impl Splicer<'_> {
    /// Receives bytes from one socket, and sends them on another.
    pub fn transfer(
        &mut self,
        _from: BorrowedFd<'_>,
        _to: BorrowedFd<'_>,
        _most: usize,
    ) -> io::Result<Option<Spliced>> {
        match self.0.0 {}
    }
}

impl Drop for Splicer<'_> {
    /// Callers end a run with `drop`, which clippy allows only for a type that has this.
    fn drop(&mut self) {}
}
