//! A loop's poller and batch, and the tokens by which it knows its descriptors.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::{fmt, io};

use crate::backend::Backend;
use crate::readiness::{Interest, Trigger};
use crate::slots::Key;
use crate::sys::Batch;
use crate::sys::poller::{self, Poller, Token, Watch};

/// Whose descriptor is ready.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    Driver(Key),
    Channel(Key),
    Doorbell,
    Alarm,
}

impl Source {
    /// From the top: 32 bits of generation, 30 of slot, 2 of kind.
    pub fn token(self) -> Token {
        let pack = |key: Key| u64::from(key.generation) << 32 | u64::from(key.slot) << 2;
        Token(match self {
            Self::Driver(key) => pack(key),
            Self::Channel(key) => pack(key) | 1,
            Self::Doorbell => 2,
            Self::Alarm => 3,
        })
    }

    #[inline]
    pub fn of(Token(bits): Token) -> Self {
        let key = Key { slot: bits as u32 >> 2, generation: (bits >> 32) as u32 };
        match bits & 3 {
            0 => Self::Driver(key),
            1 => Self::Channel(key),
            2 => Self::Doorbell,
            _ => Self::Alarm,
        }
    }

    pub fn watch(self, fd: RawFd, interest: Interest, trigger: Trigger) -> Watch {
        Watch { fd, token: self.token(), interest, trigger }
    }
}

/// What a driver needs to watch its sockets and move their bytes.
pub struct Io {
    pub(crate) poller: Box<dyn Poller>,
    /// Makes the receives and sends.
    pub batch: Batch,
}

impl Io {
    pub(crate) fn new(backend: Backend) -> io::Result<Self> {
        let batch = match backend {
            Backend::Uring => {
                Batch::with_ring().map_err(|e| explain("io_uring is unavailable", e))?
            }
            Backend::Auto => Batch::with_ring().unwrap_or_else(|error| {
                log::info!("io_uring is unavailable, so this loop uses epoll: {error}");
                Batch::default()
            }),
            Backend::Epoll | Backend::Poll | Backend::Select => Batch::default(),
        };
        Ok(Self { poller: poller::new(backend)?, batch })
    }

    /// Changes how `socket` is watched, where `None` is not at all. Its events are level-triggered
    /// and carry `key`. Even with [`Interest::None`] it reports hang-ups and errors. Stop watching
    /// a socket before closing it.
    pub fn watch(
        &mut self,
        socket: BorrowedFd<'_>,
        key: Key,
        from: Option<Interest>,
        to: Option<Interest>,
    ) -> io::Result<()> {
        let watch = |to| Source::Driver(key).watch(socket.as_raw_fd(), to, Trigger::Level);
        match (from, to) {
            (None, Some(to)) => self.poller.add(watch(to))?,
            (Some(from), Some(to)) if from != to => self.poller.modify(watch(to))?,
            (Some(_), None) => self.poller.remove(socket.as_raw_fd()),
            _ => {}
        }
        Ok(())
    }
}

impl fmt::Debug for Io {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Io").field("batch", &self.batch).finish_non_exhaustive()
    }
}

/// Puts what failed in front of an error's text, and keeps its kind.
pub fn explain(what: impl fmt::Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{what}: {error}"))
}
