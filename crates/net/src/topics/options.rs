//! What a subscriber can choose, and what it is told when it is slow.

use std::fmt;
use std::sync::Arc;

/// The settings for [`subscribe_with`](crate::TcpConnection::subscribe_with), on any kind of
/// connection. By default, messages are sent as they were published, and a slow member is
/// disconnected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use = "it applies only once a connection subscribes with it"]
pub struct Subscription {
    pub(crate) framing: Option<Framing>,
    pub(crate) when_slow: WhenSlow,
    pub(super) is_binary: bool,
}

impl Subscription {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Passes each message through `framing` before it is sent, for example to add a line ending.
    pub fn framing(self, framing: Framing) -> Self {
        Self { framing: Some(framing), ..self }
    }

    /// Has a WebSocket send the messages as binary, rather than as text. Other connections do not
    /// tell the two apart.
    pub fn binary(self) -> Self {
        Self { is_binary: true, ..self }
    }

    /// Chooses what happens when the member cannot keep up.
    pub fn when_slow(self, when_slow: WhenSlow) -> Self {
        Self { when_slow, ..self }
    }
}

/// A function that turns a published message into the bytes that a member is sent. It runs once for
/// each message, however many members and loops use it.
///
/// ```
/// use handbell::topics::{Framing, Subscription};
///
/// const NUL_ENDED: Framing = Framing::new("ended by NUL", |message, wire| {
///     wire.extend_from_slice(message);
///     wire.push(0);
/// });
/// assert_ne!(Subscription::new().framing(NUL_ENDED), Subscription::new());
/// ```
#[derive(Clone, Copy)]
pub struct Framing {
    pub(super) name: &'static str,
    pub(super) encode: fn(&[u8], &mut Vec<u8>),
    /// A protocol's own framing, which is applied to what `encode` gives.
    pub(super) outer: Option<&'static Framing>,
}

impl Framing {
    /// Sends each message as one line that ends in LF. A CR or LF inside a message becomes a space,
    /// so that one publisher's text cannot pass for two lines.
    pub const LINES: Self = Self::new("handbell lines", |message, wire| {
        wire.extend(message.iter().map(|&it| if matches!(it, b'\r' | b'\n') { b' ' } else { it }));
        wire.push(b'\n');
    });

    /// `encode` gets a message and a vector, and fills the vector with the bytes to send. If it
    /// panics, the members that use it are reset.
    ///
    /// Give each framing its own `name`. Two with the same name count as one, and a restart finds a
    /// framing by its name.
    #[must_use]
    pub const fn new(name: &'static str, encode: fn(&[u8], &mut Vec<u8>)) -> Self {
        Self { name, encode, outer: None }
    }

    pub(super) fn inside(self, outer: &'static Self) -> Self {
        Self { outer: Some(outer), ..self }
    }
}

impl PartialEq for Framing {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.outer == other.outer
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
    /// The member is reset once more than [`max_output`](crate::Limits::max_output) bytes wait for
    /// it, and `on_close` gets [`OutputLimit`](crate::CloseKind::OutputLimit). So a member that is
    /// still connected has missed nothing.
    #[default]
    Disconnect,
    /// It misses whole messages while more than [`high_water`](crate::Limits::high_water) waits for
    /// it, and [`on_notify`](crate::Handler::on_notify) gets a [`Skipped`].
    Skip,
}

/// The value that [`on_notify`](crate::Handler::on_notify) gets each time that a member has missed
/// messages under [`WhenSlow::Skip`].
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
