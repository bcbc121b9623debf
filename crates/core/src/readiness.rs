//! What a descriptor is watched for, and what the poller found.

use std::fmt;

/// What a [`Channel`](crate::Channel) waits for.
///
/// ```
/// use handbell::{Channel, Interest};
///
/// let channel = Channel::new(std::io::stdout()).interest(Interest::Write);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interest {
    /// Nothing: the channel is silent, apart from its timeout.
    None,
    /// Something to read, or the end of input.
    Read,
    /// Room to write.
    Write,
    /// Something to read, or room to write.
    ReadWrite,
}

impl Interest {
    /// What the poller is to look for.
    pub(crate) fn conditions(self) -> Ready {
        Ready::empty()
            .with(Ready::READ | Ready::PEER_CLOSED, matches!(self, Self::Read | Self::ReadWrite))
            .with(Ready::WRITE, matches!(self, Self::Write | Self::ReadWrite))
    }
}

/// When a ready [`Channel`](crate::Channel) gets its callback.
///
/// ```
/// use handbell::{Channel, Trigger};
///
/// let channel = Channel::new(std::io::stdin()).trigger(Trigger::OneShot);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Trigger {
    /// In every turn, for as long as it is ready.
    #[default]
    Level,
    /// When the descriptor becomes ready. The `poll` and `select` back ends refuse this.
    Edge,
    /// Once. Its interest then becomes [`Interest::None`], until it is set again.
    OneShot,
    /// As `Level`, but of several loops or processes that sleep on the descriptor, only one need
    /// wake. On `kqueue`, `poll` and `select`, all of them wake.
    Exclusive,
}

bitflags::bitflags! {
    /// Conditions of one descriptor: those that the poller found, or those that it is to look for.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Ready: u8 {
        /// There is something to read, or the end of input.
        const READ = 1;
        /// There is room to write.
        const WRITE = 1 << 1;
        /// The peer has ended its output, though input may still wait to be read.
        const PEER_CLOSED = 1 << 2;
        /// Both directions have ended.
        const HANG_UP = 1 << 3;
        /// An error is pending.
        const ERROR = 1 << 4;
        /// A channel's timeout has passed.
        const TIMEOUT = 1 << 5;
    }
}

impl Ready {
    /// These conditions, and also `condition` if it `holds`.
    #[inline]
    #[must_use]
    pub fn with(self, condition: Self, holds: bool) -> Self {
        if holds { self | condition } else { self }
    }

    /// The conditions that a channel with this interest is told of.
    pub(crate) fn wanted_by(self, interest: Interest) -> Self {
        self & interest.conditions().with(Self::HANG_UP | Self::ERROR, interest != Interest::None)
    }
}

impl fmt::Debug for Ready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.iter_names().map(|(name, _)| name.to_lowercase().replace('_', "-"));
        f.debug_set().entries(names).finish()
    }
}
