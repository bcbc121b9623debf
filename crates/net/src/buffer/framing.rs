//! `Framing`: how messages are told apart on a stream.

use std::time::Instant;
use std::{fmt, io, ptr};

use handbell_core::driver::LogLimit;
use parking_lot::{Mutex, RwLock};

use super::Input;
use super::shape::{Encoding, Frame, LengthField, Shape};

/// Says how messages are told apart on a stream. One value serves to read, with
/// [`Input::take_message`], and to send and subscribe, with
/// [`set_framing`](crate::TcpConnection::set_framing).
///
/// | Protocol | Framing |
/// |---|---|
/// | Lines that end in LF or CRLF | `Framing::LINES` |
/// | SMTP, which insists on CRLF | `Framing::delimited(b"\r\n")` |
/// | PostgreSQL | `Framing::length(4).at(1).counting_itself()` |
/// | MySQL, whose sequence byte begins the body | `Framing::length(3).little_endian().adjusted(1)` |
/// | A stream of protobuf messages | `Framing::varint()` |
/// | MQTT | `Framing::varint().at(1)` |
///
/// ```
/// use handbell::Framing;
/// use handbell::prelude::*;
/// use handbell::testing::TestLoop;
///
/// const POSTGRES: Framing = Framing::length(4).at(1).counting_itself().max(1 << 20);
///
/// struct Refuse;
///
/// impl Handler for Refuse {
///     fn on_message(&mut self, conn: &mut TcpConnection, _: &mut (), input: &mut Input) -> io::Result<()> {
///         conn.set_framing(POSTGRES);
///         while let Some(frame) = input.take_message(POSTGRES)? {
///             assert_eq!((frame.header, frame.body), (&b"Q"[..], &b"hi"[..]));
///             conn.send_message("Eno");
///         }
///         Ok(())
///     }
/// }
///
/// let client = TestLoop::new().connect(Refuse);
/// client.send(b"Q\0\0\0\x06hi");
/// assert_eq!(client.take_bytes(), b"E\0\0\0\x06no");
/// ```
///
/// A message of a topic is framed once, however many members use that framing. A message that a framing
/// cannot carry, such as one that contains the delimiter, is not sent: a handle returns an error, and any
/// other sender logs one.
#[derive(Clone, Copy)]
#[must_use]
pub struct Framing {
    shape: Shape,
    max: usize,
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
    pub const LINES: Self = Self::of(Shape::Lines);

    /// The framing of a subscription while its connection's protocol takes no messages.
    pub(crate) const NOTHING: Self = Self::new("handbell nothing", |_, _| {});

    const fn of(shape: Shape) -> Self {
        Self { shape, max: 64 << 10, binary: None, outer: None }
    }

    /// Each message ends in exactly these bytes.
    ///
    /// # Panics
    /// If there are none.
    pub const fn delimited(delimiter: &'static [u8]) -> Self {
        assert!(!delimiter.is_empty(), "a delimiter has at least one byte");
        Self::of(Shape::Delimited(delimiter))
    }

    /// Each message follows its length, a big-endian number of `width` bytes.
    ///
    /// # Panics
    /// Unless `width` is from 1 to 8.
    pub const fn length(width: usize) -> Self {
        assert!(matches!(width, 1..=8), "a length field has 1 to 8 bytes");
        Self::of(Shape::Length(LengthField {
            offset: 0,
            encoding: Encoding::BigEndian(width),
            adjustment: 0,
        }))
    }

    /// Each message follows its length, which has seven bits in each byte, the lowest first.
    pub const fn varint() -> Self {
        Self::of(Shape::Length(LengthField {
            offset: 0,
            encoding: Encoding::Varint,
            adjustment: 0,
        }))
    }

    const fn field(self) -> LengthField {
        let Shape::Length(field) = self.shape else { panic!("this framing has no length field") };
        field
    }

    const fn width(self) -> usize {
        match self.field().encoding {
            Encoding::BigEndian(width) | Encoding::LittleEndian(width) => width,
            Encoding::Varint => panic!("a varint has no fixed width"),
        }
    }

    /// Puts the length behind a header of `offset` bytes. A message that you send begins with that header.
    ///
    /// # Panics
    /// If the framing has no length field. In a `const`, that fails to compile.
    pub const fn at(self, offset: usize) -> Self {
        Self { shape: Shape::Length(LengthField { offset, ..self.field() }), ..self }
    }

    /// Has the length's lowest byte come first.
    ///
    /// # Panics
    /// Unless the framing comes from [`length`](Self::length).
    pub const fn little_endian(self) -> Self {
        Self {
            shape: Shape::Length(LengthField {
                encoding: Encoding::LittleEndian(self.width()),
                ..self.field()
            }),
            ..self
        }
    }

    /// Has the length include the field's own bytes.
    ///
    /// # Panics
    /// Unless the framing comes from [`length`](Self::length).
    pub const fn counting_itself(self) -> Self {
        self.adjusted(-(self.width() as isize))
    }

    /// Says that `bytes` more follow the field than it states. If the length includes a header, that many
    /// fewer follow. Calls add up.
    ///
    /// # Panics
    /// If the framing has no length field.
    pub const fn adjusted(self, bytes: isize) -> Self {
        let adjustment = self.field().adjustment + bytes;
        Self { shape: Shape::Length(LengthField { adjustment, ..self.field() }), ..self }
    }

    /// The longest body that is read. The default is 64 KiB.
    pub const fn max(self, bytes: usize) -> Self {
        Self { max: bytes, ..self }
    }

    /// A framing of your own, for sending only. `encode` gets a message and an empty vector, and fills the
    /// vector with the bytes to send. If it panics for a topic, the members that use it are reset.
    ///
    /// Give each framing its own `name`. Two with the same name count as one, and a restart finds a
    /// framing by its name.
    pub const fn new(name: &'static str, encode: fn(&[u8], &mut Vec<u8>)) -> Self {
        Self::of(Shape::Custom(name, encode))
    }

    /// Makes this an envelope, as a WebSocket's frame is. A subscription's own framing then makes
    /// only the content, where it would otherwise replace this one. A
    /// [binary](crate::Subscription::binary) subscription gets the envelope `binary`.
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

    /// Fills the empty `wire` with the bytes for `message`. The error says why the framing cannot carry it.
    pub(crate) fn try_encode(
        &self,
        message: &[u8],
        wire: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        let Some(outer) = self.outer else { return self.shape.encode(message, wire) };
        let mut content = Vec::new();
        self.shape.encode(message, &mut content)?;
        outer.try_encode(&content, wire)
    }

    /// As [`try_encode`](Self::try_encode). An error is logged, and leaves `wire` empty.
    pub(crate) fn encode(&self, message: &[u8], wire: &mut Vec<u8>) {
        static LIMIT: Mutex<Option<LogLimit>> = Mutex::new(None);
        if let Err(why) = self.try_encode(message, wire) {
            wire.clear();
            if LIMIT.lock().get_or_insert_default().allows(Instant::now()) {
                log::error!("cannot send a message: {why}");
            }
        }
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
        let is_same = |known: &&Self| match (known.shape, self.shape) {
            (Shape::Custom(_, one), Shape::Custom(_, other)) if !ptr::fn_addr_eq(one, other) => {
                false
            }
            _ => **known == self,
        };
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
            None => self.shape.name(),
            Some(outer) => self.shape.name() + Self::INSIDE + &outer.shape.name(),
        }
    }

    /// Undoes [`saved_name`](Self::saved_name), among those that are `listed` or registered.
    pub(crate) fn named(saved: &str, listed: &[Self]) -> Option<&'static Self> {
        let registered = REGISTERED.read();
        let find = |name: &str| {
            let mut custom = listed.iter().chain(&*registered).chain(&[Self::NOTHING]);
            if let Some(found) =
                custom.find(|it| matches!(it.shape, Shape::Custom(own, _) if own == name))
            {
                return Some(found.intern());
            }
            let is_built_in =
                |it: &&Self| !matches!(it.shape, Shape::Custom(..)) && it.outer.is_none();
            let known = INTERNED
                .read()
                .iter()
                .copied()
                .filter(is_built_in)
                .find(|it| it.shape.name() == name);
            known.or_else(|| Some(Self::of(Shape::named(name)?).intern()))
        };
        find(saved).or_else(|| {
            let (inner, outer) = saved.rsplit_once(Self::INSIDE)?;
            Some(find(inner)?.inside(find(outer)?))
        })
    }
}

impl<'a> Input<'a> {
    /// The next whole message in `framing`. Input that trickles in is scanned only once.
    ///
    /// # Errors
    /// As soon as the message is known to be longer than the framing's [maximum](Framing::max), or to be
    /// malformed.
    #[inline]
    pub fn take_message(&mut self, framing: Framing) -> io::Result<Option<Frame<'a>>> {
        framing.shape.take(self, framing.max)
    }
}

/// The maximum makes no difference, since it does not change the bytes of a message.
impl PartialEq for Framing {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other) || (self.shape == other.shape && self.outer == other.outer)
    }
}

impl Eq for Framing {}

impl fmt::Debug for Framing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Framing")
            .field("shape", &self.shape)
            .field("max", &self.max)
            .finish_non_exhaustive()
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
