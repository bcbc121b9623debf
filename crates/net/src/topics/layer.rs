//! How a protocol has the messages of topics sent in its own format.

use super::subscriber::Subscriber;
use super::{Framing, Subscription};
use crate::TcpConnection;

/// Has the connection's later subscriptions use `framing`, unless they name their own.
pub fn set_default_framing(conn: &mut TcpConnection, framing: &'static Framing) {
    conn.follower_mut::<Subscriber>().default_framing = Some(framing);
}

/// Returns `subscription` with the protocol's framing around the user's, if there is one. That is
/// `binary` if the user has asked for binary messages, and otherwise `text`.
pub fn wrap_subscription(
    subscription: Subscription,
    text: &'static Framing,
    binary: &'static Framing,
) -> Subscription {
    let outer = if subscription.is_binary { binary } else { text };
    subscription.framing(subscription.framing.map_or(*outer, |inner| inner.inside(outer)))
}
