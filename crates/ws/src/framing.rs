//! The framings with which `send_message` and subscriptions make one frame of each message.

use handbell_net::Framing;

use crate::codec::{self, Opcode, Role};

static TEXT: Framing =
    Framing::new("websocket text", |it, wire| encode_text(Role::Server, it, wire))
        .enveloping(&BINARY);
static BINARY: Framing = Framing::new("websocket binary", |it, wire| {
    codec::encode(Role::Server, Opcode::Binary, it, wire)
})
.enveloping(&BINARY);
static CLIENT_TEXT: Framing =
    Framing::new("websocket client text", |it, wire| encode_text(Role::Client, it, wire))
        .enveloping(&CLIENT_BINARY);
static CLIENT_BINARY: Framing = Framing::new("websocket client binary", |it, wire| {
    codec::encode(Role::Client, Opcode::Binary, it, wire)
})
.enveloping(&CLIENT_BINARY);

/// The framings of a server's WebSockets: that of text messages, and that of binary ones. A restored WebSocket
/// registers them by itself.
pub static FRAMINGS: &[Framing] = &[TEXT, BINARY];

pub(crate) fn text(role: Role) -> Framing {
    if role == Role::Server { TEXT } else { CLIENT_TEXT }
}

pub(crate) fn binary(role: Role) -> Framing {
    if role == Role::Server { BINARY } else { CLIENT_BINARY }
}

/// Bytes that are not UTF-8 are replaced, since they would make every peer close.
fn encode_text(role: Role, message: &[u8], wire: &mut Vec<u8>) {
    codec::encode(role, Opcode::Text, String::from_utf8_lossy(message).as_bytes(), wire);
}
