//! Subscribes a WebSocket to `Topics`, so that each message arrives as one frame.

use handbell_net::{Framing, Subscription, Topics, WhenSlow};

use crate::codec::{self, Opcode, Role};
use crate::{MessageKind, WsConnection};

const TEXT: Framing = Framing::new("websocket text", |it, wire| text(Role::Server, it, wire));
const BINARY: Framing = Framing::new("websocket binary", |it, wire| binary(Role::Server, it, wire));
const CLIENT_TEXT: Framing =
    Framing::new("websocket client text", |it, wire| text(Role::Client, it, wire));
const CLIENT_BINARY: Framing =
    Framing::new("websocket client binary", |it, wire| binary(Role::Client, it, wire));

/// The framings of a server's WebSockets. Give them to `Restart::topics`, so that subscriptions
/// survive a restart.
pub const FRAMINGS: &[Framing] = &[TEXT, BINARY];

/// Bytes that are not UTF-8 are replaced, since they would make every peer close.
fn text(role: Role, message: &[u8], wire: &mut Vec<u8>) {
    let text = String::from_utf8_lossy(message);
    codec::encode(role, Opcode::Text, text.as_bytes(), |bytes| wire.extend_from_slice(bytes));
}

fn binary(role: Role, message: &[u8], wire: &mut Vec<u8>) {
    codec::encode(role, Opcode::Binary, message, |bytes| wire.extend_from_slice(bytes));
}

impl WsConnection<'_> {
    /// Has the WebSocket sent, as text, every message that is published to `topic` from now on,
    /// until it begins to close. Members share one uncompressed frame, in which bytes that are not
    /// UTF-8 become U+FFFD. See
    /// [`TcpConnection::subscribe`](handbell_net::TcpConnection::subscribe).
    pub fn subscribe(&mut self, topics: &Topics, topic: &str) {
        self.subscribe_with(topics, topic, MessageKind::Text, WhenSlow::default());
    }

    /// As [`subscribe`](Self::subscribe), with either kind of message and either way to treat a slow
    /// member.
    pub fn subscribe_with(
        &mut self,
        topics: &Topics,
        topic: &str,
        kind: MessageKind,
        when_slow: WhenSlow,
    ) {
        let framing = match (self.session.role(), kind) {
            (Role::Server, MessageKind::Text) => TEXT,
            (Role::Server, MessageKind::Binary) => BINARY,
            (Role::Client, MessageKind::Text) => CLIENT_TEXT,
            (Role::Client, MessageKind::Binary) => CLIENT_BINARY,
        };
        let subscription = Subscription::new().framing(framing).when_slow(when_slow);
        self.conn.subscribe_with(topics, topic, subscription);
    }

    /// Ends a subscription at once, and returns whether there was one.
    pub fn unsubscribe(&mut self, topics: &Topics, topic: &str) -> bool {
        self.conn.unsubscribe(topics, topic)
    }
}
