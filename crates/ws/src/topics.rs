//! Subscribes a WebSocket to `Topics`, so that each message arrives as one frame.

use handbell_net::{Framing, Subscription, Topics, layer};

use crate::WsConnection;
use crate::codec::{self, Opcode, Role};

const TEXT: Framing = Framing::new("websocket text", |it, wire| text(Role::Server, it, wire));
const BINARY: Framing = Framing::new("websocket binary", |it, wire| binary(Role::Server, it, wire));
const CLIENT_TEXT: Framing =
    Framing::new("websocket client text", |it, wire| text(Role::Client, it, wire));
const CLIENT_BINARY: Framing =
    Framing::new("websocket client binary", |it, wire| binary(Role::Client, it, wire));

/// The framings of a server's WebSockets. Give them to `Restart::framings`, so that subscriptions
/// survive a restart.
pub const FRAMINGS: &[Framing] = &[TEXT, BINARY];

/// Bytes that are not UTF-8 are replaced, since they would make every peer close.
fn text(role: Role, message: &[u8], wire: &mut Vec<u8>) {
    let text = String::from_utf8_lossy(message);
    codec::encode(role, Opcode::Text, text.as_bytes(), wire);
}

fn binary(role: Role, message: &[u8], wire: &mut Vec<u8>) {
    codec::encode(role, Opcode::Binary, message, wire);
}

impl WsConnection<'_> {
    /// Subscribes the WebSocket to `topic`. Each message that is published from now on is sent to
    /// the peer as one uncompressed text message, until the WebSocket begins to close. Bytes that
    /// are not UTF-8 become U+FFFD.
    ///
    /// See also [`TcpConnection::subscribe`](handbell_net::TcpConnection::subscribe).
    pub fn subscribe(&mut self, topics: &Topics, topic: &str) {
        self.subscribe_with(topics, topic, Subscription::new());
    }

    /// As [`subscribe`](Self::subscribe), with other settings. A [`Framing`] makes the content of
    /// each WebSocket message, so it does not write a frame header.
    ///
    /// ```
    /// use handbell::topics::{Framing, Subscription, Topics};
    /// use handbell::ws::WsConnection;
    ///
    /// const TAGGED: Framing = Framing::new("tagged", |message, out| {
    ///     out.push(7);
    ///     out.extend_from_slice(message);
    /// });
    ///
    /// fn follow(ws: &mut WsConnection, topics: &Topics) {
    ///     ws.subscribe_with(topics, "scores", Subscription::new().framing(TAGGED).binary());
    /// }
    /// ```
    pub fn subscribe_with(&mut self, topics: &Topics, topic: &str, subscription: Subscription) {
        let subscription = match self.session.role() {
            Role::Server => layer::wrap_subscription(subscription, &TEXT, &BINARY),
            Role::Client => layer::wrap_subscription(subscription, &CLIENT_TEXT, &CLIENT_BINARY),
        };
        self.conn.subscribe_with(topics, topic, subscription);
    }

    /// Ends a subscription at once, and returns whether there was one.
    pub fn unsubscribe(&mut self, topics: &Topics, topic: &str) -> bool {
        self.conn.unsubscribe(topics, topic)
    }
}
