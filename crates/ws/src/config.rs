//! `WsConfig`: the settings that WebSockets share.

use std::num::NonZeroU8;
use std::sync::Arc;
use std::time::Duration;

/// Whether to use permessage-deflate with a peer that agrees to it.
///
/// Messages from handles, holds and topics are never compressed. `PerMessage` also skips messages under 64 bytes, and
/// those that would not shrink. A context counts in the server's budget. A connection inflates 64 KiB in each turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Nothing is compressed.
    #[default]
    Off,
    /// Each message is compressed by itself, so an idle connection holds no context.
    PerMessage,
    /// Messages may refer to earlier ones, which suits small, similar messages. Each connection
    /// keeps up to 480 KiB of context, and does not survive a restart.
    ContextTakeover,
}

/// The settings of WebSockets, for a server or a client. Clones share them, so make one and clone
/// it for each connection.
///
/// ```
/// use std::time::Duration;
/// use handbell::ws::{Compression, WsConfig};
///
/// let config = WsConfig::new()
///     .max_message(1 << 20)
///     .heartbeat(Duration::from_secs(30))
///     .compression(Compression::PerMessage)
///     .allow_origins(&["https://app.example.com"]);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "settings apply only to the WebSockets that are made from them"]
pub struct WsConfig(pub(crate) Arc<Settings>);

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub max_message: usize,
    pub compression: Compression,
    pub heartbeat: Option<Duration>,
    pub handshake_timeout: Duration,
    pub close_timeout: Duration,
    pub protocols: Vec<String>,
    pub origins: Origins,
}

/// The origins that are let in, beside the server's own.
#[derive(Clone, Debug)]
pub(crate) enum Origins {
    Named(Vec<String>),
    Any,
}

/// A subprotocol, as its place in [`Settings::protocols`], counted from 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProtocolIndex(NonZeroU8);

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_message: 16 << 20,
            compression: Compression::Off,
            heartbeat: None,
            handshake_timeout: Duration::from_secs(10),
            close_timeout: Duration::from_secs(5),
            protocols: Vec::new(),
            origins: Origins::Named(Vec::new()),
        }
    }
}

impl Settings {
    /// The first subprotocol that `is_wanted` takes.
    pub fn find_protocol(&self, is_wanted: impl Fn(&str) -> bool) -> Option<ProtocolIndex> {
        let index = self.protocols.iter().position(|name| is_wanted(name))?;
        NonZeroU8::new(index as u8 + 1).map(ProtocolIndex)
    }

    pub fn protocol(&self, index: ProtocolIndex) -> &str {
        &self.protocols[usize::from(index.0.get()) - 1]
    }
}

impl WsConfig {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// The longest message that a peer may send, after any decompression. A longer one closes the
    /// WebSocket with 1009, as soon as its size is known to pass the limit. The default is 16 MiB.
    pub fn max_message(self, bytes: usize) -> Self {
        self.with(|settings| settings.max_message = bytes)
    }

    /// Whether to offer or accept compression. The default is [`Compression::Off`].
    pub fn compression(self, compression: Compression) -> Self {
        self.with(|settings| settings.compression = compression)
    }

    /// Pings a peer that has been silent for `interval`, and resets the connection if it stays
    /// silent for as long again. The default is `None`.
    ///
    /// The heartbeat waits while reading is paused, or while the peer is still taking earlier output.
    pub fn heartbeat(self, interval: impl Into<Option<Duration>>) -> Self {
        self.with(|settings| settings.heartbeat = interval.into())
    }

    /// How long a client waits for the server to accept. The default is 10 s.
    pub fn handshake_timeout(self, timeout: Duration) -> Self {
        self.with(|settings| settings.handshake_timeout = timeout)
    }

    /// How long the peer has to answer a Close frame. The default is 5 s.
    pub fn close_timeout(self, timeout: Duration) -> Self {
        self.with(|settings| settings.close_timeout = timeout)
    }

    /// The subprotocols to speak, best first. A client offers them all. A server chooses the first
    /// in this list that the client has offered, and goes on without one if none matches.
    ///
    /// # Panics
    /// If there are more than 255.
    pub fn protocols(self, names: &[&str]) -> Self {
        assert!(names.len() <= 255, "cannot speak {} subprotocols, only 255", names.len());
        self.with(|settings| settings.protocols = names.iter().map(|&name| name.into()).collect())
    }

    /// Lets in pages from these origins, such as `https://app.example.com`, as well as those whose
    /// origin matches the request's `Host`. A second call replaces the list.
    pub fn allow_origins(self, origins: &[&str]) -> Self {
        let origins = origins.iter().map(|origin| origin.trim_end_matches('/').into()).collect();
        self.with(|settings| settings.origins = Origins::Named(origins))
    }

    /// Lets in pages from every origin. Any site can then connect with its visitors' cookies.
    pub fn allow_any_origin(self) -> Self {
        self.with(|settings| settings.origins = Origins::Any)
    }
}
