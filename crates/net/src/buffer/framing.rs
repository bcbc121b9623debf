//! `Framing`: how a message becomes bytes on a stream.

use std::{fmt, ptr};

use parking_lot::RwLock;

/// Says how a message becomes bytes on a stream. Give it to
/// [`set_framing`](crate::TcpConnection::set_framing), or to one
/// [`Subscription`](crate::Subscription). A message of a topic is framed once, however many members
/// and loops use that framing.
///
/// ```
/// use handbell::{Framing, TcpConnection};
///
/// const NUL_ENDED: Framing = Framing::new("ended by NUL", |message, wire| {
///     wire.extend_from_slice(message);
///     wire.push(0);
/// });
///
/// fn greet(conn: &mut TcpConnection) {
///     conn.set_framing(NUL_ENDED);
///     conn.send_message("hello");
/// }
/// ```
#[derive(Clone, Copy)]
pub struct Framing {
    name: &'static str,
    encode: fn(&[u8], &mut Vec<u8>),
    /// If this framing is an envelope, the one that binary subscriptions get in its place.
    binary: Option<&'static Framing>,
    /// The envelope that is applied to what `encode` gives.
    outer: Option<&'static Framing>,
}

/// Every framing that the process has used. Connections and subscriptions point into this list.
static INTERNED: RwLock<Vec<&'static Framing>> = RwLock::new(Vec::new());

/// The framings that protocols have made known to restarts.
static REGISTERED: RwLock<Vec<Framing>> = RwLock::new(Vec::new());

impl Framing {
    /// Each message is one line that ends in LF. A CR or LF inside a message becomes a space, so that
    /// one sender's text cannot pass for two lines.
    pub const LINES: Self = Self::new("handbell lines", |message, wire| {
        wire.extend(message.iter().map(|&it| if matches!(it, b'\r' | b'\n') { b' ' } else { it }));
        wire.push(b'\n');
    });

    /// What a subscription has while its connection's protocol takes no messages.
    pub(crate) const NOTHING: Self = Self::new("handbell nothing", |_, _| {});

    /// `encode` gets a message and an empty vector, and fills the vector with the bytes to send. If
    /// it panics for a topic, the members that use it are reset.
    ///
    /// Give each framing its own `name`. Two with the same name count as one, and a restart finds a
    /// framing by its name.
    #[must_use]
    pub const fn new(name: &'static str, encode: fn(&[u8], &mut Vec<u8>)) -> Self {
        Self { name, encode, binary: None, outer: None }
    }

    /// Makes this an envelope, as a WebSocket's frame is. A subscription's own framing then makes
    /// only the content, where it would otherwise replace this one. A
    /// [binary](crate::Subscription::binary) subscription gets the envelope `binary`.
    #[must_use]
    pub const fn enveloping(self, binary: &'static Self) -> Self {
        Self { binary: Some(binary), ..self }
    }

    /// Lets a restart find this framing by its name, so that the users of a protocol need not list it.
    /// Call this from the protocol's [`restore`](crate::Handler::restore).
    pub fn register(self) {
        if !REGISTERED.read().contains(&self) {
            REGISTERED.write().push(self);
        }
    }

    /// Fills the empty `wire` with the bytes for `message`.
    pub(crate) fn encode(&self, message: &[u8], wire: &mut Vec<u8>) {
        let Some(outer) = self.outer else { return (self.encode)(message, wire) };
        let mut content = Vec::new();
        (self.encode)(message, &mut content);
        outer.encode(&content, wire);
    }

    /// The framing of a subscription on a connection that has this one.
    pub(crate) fn around(
        &'static self,
        own: Option<&'static Self>,
        is_binary: bool,
    ) -> &'static Self {
        let Some(binary) = self.binary else { return own.unwrap_or(self) };
        let envelope = if is_binary { binary } else { self };
        match own {
            None => envelope,
            Some(own) if own.outer.or(own.binary).is_some() => own,
            Some(own) => own.inside(envelope),
        }
    }

    pub(crate) fn inside(self, envelope: &'static Self) -> &'static Self {
        Self { outer: Some(envelope), ..self }.intern()
    }

    /// A copy that lives as long as the process, and so can be kept as one pointer.
    pub(crate) fn intern(self) -> &'static Self {
        let is_same = |known: &&Self| **known == self && ptr::fn_addr_eq(known.encode, self.encode);
        if let Some(known) = INTERNED.read().iter().copied().find(is_same) {
            return known;
        }
        let new = Box::leak(Box::new(self));
        INTERNED.write().push(new);
        new
    }
}

#[cfg(feature = "restart")]
impl Framing {
    /// Stands between the name of a framing and that of the envelope around it.
    const INSIDE: &str = " in ";

    /// The name under which a restart saves it.
    pub(crate) fn saved_name(&self) -> String {
        match self.outer {
            None => self.name.into(),
            Some(outer) => [self.name, Self::INSIDE, outer.name].concat(),
        }
    }

    /// Undoes [`saved_name`](Self::saved_name), among those that are `listed` or registered.
    pub(crate) fn named(saved: &str, listed: &[Self]) -> Option<&'static Self> {
        let registered = REGISTERED.read();
        let known = || listed.iter().chain(&*registered).chain(&[Self::LINES, Self::NOTHING]);
        let find = |name: &str| known().find(|it| it.name == name).map(|it| it.intern());
        find(saved).or_else(|| {
            let (inner, outer) = saved.rsplit_once(Self::INSIDE)?;
            Some(find(inner)?.inside(find(outer)?))
        })
    }
}

impl PartialEq for Framing {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other) || (self.name == other.name && self.outer == other.outer)
    }
}

impl Eq for Framing {}

impl fmt::Debug for Framing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Framing").field(&self.name).finish()
    }
}

/// How a connection takes messages from anyone but its own handler.
#[derive(Clone, Copy, Default)]
pub(crate) struct MessageFormat {
    pub framing: Option<&'static Framing>,
    /// The handler's protocol has reserved the output, so nobody else may send raw bytes.
    pub is_reserved: bool,
}

impl MessageFormat {
    pub const NO_MESSAGES: &str = "the connection's protocol takes no messages now";

    pub fn refuses_messages(self) -> bool {
        self.is_reserved && self.framing.is_none()
    }

    /// The framing of a subscription that has these settings.
    pub fn of_subscription(
        self,
        own: Option<&'static Framing>,
        is_binary: bool,
    ) -> Option<&'static Framing> {
        match self.framing {
            _ if self.refuses_messages() => Some(&Framing::NOTHING),
            Some(framing) => Some(framing.around(own, is_binary)),
            None => own,
        }
    }
}
