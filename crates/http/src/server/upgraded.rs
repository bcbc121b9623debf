//! `Upgraded`: restores a connection that the process before this one had upgraded.

use std::{io, mem};

use handbell_net::Handler;

pub(crate) enum Upgraded {
    Unexpected,
    /// This makes the handler, should the connection turn out to be an upgraded one.
    Expected(Box<dyn FnOnce() -> Box<dyn Handler>>),
    /// This handler takes over in `on_open`.
    Restored(Box<dyn Handler>),
}

impl Upgraded {
    /// Whether `saved` is the state of another protocol. HTTP's own is at most one byte.
    pub fn owns(saved: &[u8]) -> bool {
        saved.len() > 1
    }

    pub fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        let Self::Expected(make) = mem::replace(self, Self::Unexpected) else {
            let message = "the saved state is not HTTP's, and there is no Http::restore_upgraded";
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        };
        let mut handler = make();
        handler.restore(saved)?;
        *self = Self::Restored(handler);
        Ok(())
    }

    /// The handler that was restored, if one was. After this, none is expected.
    pub fn take_restored(&mut self) -> Option<Box<dyn Handler>> {
        match mem::replace(self, Self::Unexpected) {
            Self::Restored(handler) => Some(handler),
            Self::Unexpected | Self::Expected(_) => None,
        }
    }
}
