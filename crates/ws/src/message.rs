//! `Message`: what a WebSocket carries.

/// A whole message. Strings convert to text, and bytes to binary.
///
/// ```
/// use handbell::ws::Message;
///
/// assert_eq!(Message::from("ding"), Message::Text("ding"));
/// assert_eq!(Message::from(b"ding").as_bytes(), b"ding");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Message<'a> {
    /// Text, which is valid UTF-8.
    Text(&'a str),
    /// Any bytes.
    Binary(&'a [u8]),
}

impl<'a> Message<'a> {
    /// The bytes of either kind.
    #[inline]
    #[must_use]
    pub fn as_bytes(self) -> &'a [u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

/// What a WebSocket can send: a [`Message`], a string as text, or bytes as binary, whether borrowed or owned.
pub trait IntoMessage<'a> {
    /// Shows the value to `send` as a message.
    fn lend<R>(self, send: impl FnOnce(Message) -> R) -> R;
}

impl<'a, T: Into<Message<'a>>> IntoMessage<'a> for T {
    #[inline]
    fn lend<R>(self, send: impl FnOnce(Message) -> R) -> R {
        send(self.into())
    }
}

impl IntoMessage<'_> for String {
    fn lend<R>(self, send: impl FnOnce(Message) -> R) -> R {
        send(Message::Text(&self))
    }
}

impl IntoMessage<'_> for Vec<u8> {
    fn lend<R>(self, send: impl FnOnce(Message) -> R) -> R {
        send(Message::Binary(&self))
    }
}

impl<'a> From<&'a str> for Message<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a String> for Message<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a [u8]> for Message<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Binary(bytes)
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Message<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        Self::Binary(bytes)
    }
}

impl<'a> From<&'a Vec<u8>> for Message<'a> {
    fn from(bytes: &'a Vec<u8>) -> Self {
        Self::Binary(bytes)
    }
}
