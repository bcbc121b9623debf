//! `Spliced`: what one transfer through a `Pipe` has done.

use std::io;

/// The outcome of a transfer that has received something.
#[derive(Debug)]
pub struct Spliced {
    /// How many bytes came from the first socket.
    pub received: usize,
    /// How many of them the second socket took.
    pub sent: io::Result<usize>,
    /// The bytes that it did not take. After an error they are lost, and the pipe is of no more use.
    pub rest: io::Result<Vec<u8>>,
}
