//! `Setup`: what a connection waits for before its transport or its handler can start.

use handbell_core::Context;
use handbell_core::driver::Key;

use super::Detached;
use crate::transport::Codec;
use crate::{Address, CloseReason};

/// How a wait for a look-up or a connect has ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Attempt {
    /// The socket has connected or failed.
    Ended,
    TimedOut,
}

type AfterAttempt = Box<dyn FnOnce(&mut Context, Key, Attempt)>;

/// Gets the connection and the codec that has read its preamble, or else why there was none.
type AfterPreamble =
    Box<dyn FnOnce(&mut Context, Result<(Detached, Box<dyn Codec>), (&Address, &CloseReason)>)>;

pub(crate) enum Setup {
    Done,
    Attempt(AfterAttempt),
    Preamble(AfterPreamble),
}
