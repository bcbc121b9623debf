//! What a subscriber can choose, and what it is told when it is slow.

use std::sync::Arc;

use crate::Framing;

/// The settings for [`subscribe_with`](crate::Conn::subscribe_with).
/// By default, messages are sent as [`send_message`](crate::Conn::send_message) sends them, and a slow member is
/// disconnected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use = "it applies only once a connection subscribes with it"]
pub struct Subscription {
    pub(crate) framing: Option<&'static Framing>,
    pub(crate) when_slow: WhenSlow,
    pub(super) is_binary: bool,
}

impl Subscription {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Frames each message with `framing`, in place of the connection's own. On a WebSocket it makes
    /// only the content of each message.
    pub fn framing(self, framing: Framing) -> Self {
        Self { framing: Some(framing.intern()), ..self }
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

/// What happens to a member that cannot keep up with its messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenSlow {
    /// The member is reset once more than [`max_output`](crate::Limits::max_output) bytes wait for
    /// it, and `on_close` gets [`OutputLimit`](crate::CloseKind::OutputLimit). So a member that is
    /// still connected has missed nothing.
    #[default]
    Disconnect,
    /// The member misses whole messages while more than [`high_water`](crate::Limits::high_water) waits for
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
