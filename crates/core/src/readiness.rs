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
    /// Either.
    ReadWrite,
}

impl Interest {
    pub(crate) fn reads(self) -> bool {
        matches!(self, Self::Read | Self::ReadWrite)
    }

    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Write | Self::ReadWrite)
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
    /// When it becomes ready. The `poll` and `select` back ends refuse this.
    Edge,
    /// Once. Its interest then becomes [`Interest::None`], until it is set again.
    OneShot,
    /// As `Level`, but of several loops or processes that sleep on the descriptor, only one need
    /// wake. On `poll` and `select`, all of them wake.
    Exclusive,
}

/// The conditions that the poller found on one descriptor.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Ready(u8);

impl Ready {
    /// There is something to read, or the end of input.
    pub const READ: Self = Self(1);
    /// There is room to write.
    pub const WRITE: Self = Self(1 << 1);
    /// The peer has ended its output.
    pub const PEER_CLOSED: Self = Self(1 << 2);
    /// Both directions have ended.
    pub const HANG_UP: Self = Self(1 << 3);
    /// An error is pending.
    pub const ERROR: Self = Self(1 << 4);
    pub(crate) const TIMEOUT: Self = Self(1 << 5);

    /// Whether `condition` was found.
    #[inline]
    pub fn has(self, condition: Self) -> bool {
        self.0 & condition.0 != 0
    }

    #[inline]
    pub(crate) fn with(self, condition: Self, found: bool) -> Self {
        Self(self.0 | if found { condition.0 } else { 0 })
    }

    /// What is left for a watcher with this interest. Hang-ups and errors concern any interest.
    pub(crate) fn wanted_by(self, interest: Interest) -> Self {
        let wanted = Self::default()
            .with(Self(Self::READ.0 | Self::PEER_CLOSED.0), interest.reads())
            .with(Self::WRITE, interest.writes())
            .with(Self(Self::HANG_UP.0 | Self::ERROR.0), interest != Interest::None);
        Self(self.0 & wanted.0)
    }
}

impl fmt::Debug for Ready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = ["read", "write", "peer-closed", "hang-up", "error", "timeout"];
        let found = names.iter().enumerate().filter(|(bit, _)| self.0 >> bit & 1 == 1);
        f.debug_set().entries(found.map(|(_, name)| name)).finish()
    }
}
