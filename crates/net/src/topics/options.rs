//! What a subscriber can choose, and what it is told when it is slow.

use std::fmt;
use std::sync::Arc;

/// The settings for [`TcpConnection::subscribe_with`](crate::TcpConnection::subscribe_with). By
/// default, messages are sent as they were published, and a slow member is dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use = "it applies only once a connection subscribes with it"]
pub struct Subscription {
    pub(crate) framing: Option<Framing>,
    pub(crate) when_slow: WhenSlow,
}

impl Subscription {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has each message encoded with `framing`.
    pub fn framing(self, framing: Framing) -> Self {
        Self { framing: Some(framing), ..self }
    }

    /// Chooses what happens when the member cannot keep up.
    pub fn when_slow(self, when_slow: WhenSlow) -> Self {
        Self { when_slow, ..self }
    }
}

/// Turns a message into the bytes that one kind of member is sent. It runs once for each message,
/// however many members and loops use it.
///
/// ```
/// use handbell::{Framing, Subscription};
///
/// const LINES: Framing = Framing::new("lines", |message, wire| {
///     wire.extend_from_slice(message);
///     wire.push(b'\n');
/// });
/// assert_ne!(Subscription::new().framing(LINES), Subscription::new());
/// ```
#[derive(Clone, Copy)]
pub struct Framing {
    name: &'static str,
    pub(super) encode: fn(&[u8], &mut Vec<u8>),
}

impl Framing {
    /// `encode` appends a message's bytes to the vector. If it panics, the members that use it are
    /// reset. Framings with the same `name` count as the same, also across a restart.
    #[must_use]
    pub const fn new(name: &'static str, encode: fn(&[u8], &mut Vec<u8>)) -> Self {
        Self { name, encode }
    }

    /// The name that identifies it.
    #[must_use]
    pub const fn name(&self) -> &'static str {
        self.name
    }
}

impl PartialEq for Framing {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Framing {}

impl fmt::Debug for Framing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Framing").field(&self.name).finish()
    }
}

/// What happens to a member that cannot keep up with its messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenSlow {
    /// It is reset once more than [`max_output`](crate::Limits::max_output) waits for it, and
    /// `on_close` gets [`OutputLimit`](crate::CloseKind::OutputLimit). It never sees a gap.
    #[default]
    Drop,
    /// It misses whole messages while more than [`high_water`](crate::Limits::high_water) waits for
    /// it, and [`on_notify`](crate::Handler::on_notify) gets a [`Skipped`].
    Skip,
}

/// Tells [`on_notify`](crate::Handler::on_notify) that the connection has just missed messages,
/// under [`WhenSlow::Skip`]. Another comes each time that it misses more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    pub(super) topic: Arc<str>,
    pub(super) messages: u64,
}

impl Skipped {
    /// The topic of the messages.
    #[must_use]
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// How many there were. If a whole loop was past the [limit](crate::Topics::with_limit), this
    /// may include some that were not meant for this member.
    #[must_use]
    pub fn messages(&self) -> u64 {
        self.messages
    }
}
