//! `Input`: received bytes as a handler sees them, and the framing that it can ask for.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::{fmt, io};

use super::Fifo;
use super::pool::Reusable;
use crate::CloseKind;
use crate::reason::PeerFault;

/// The bytes that have arrived and are not yet consumed. Bytes that a handler leaves here are still
/// there in its next call, followed by the new ones.
///
/// The `take` methods consume what they return, and consume nothing when they give `None`. A
/// callback that returns one of their errors closes its connection with [`CloseKind::Protocol`].
///
/// Once a callback has started TLS, a hand-over, a move or a relay, the rest of its input belongs to
/// what comes next. The input then looks empty, so a loop that parses it ends.
///
/// ```
/// let mut input = handbell::Input::new(b"one\r\ntwo\nthr");
/// assert_eq!(input.take_line(80)?, Some(&b"one"[..]));
/// assert_eq!(input.take_line(80)?, Some(&b"two"[..]));
/// assert_eq!(input.take_line(80)?, None);
/// assert_eq!(input.peek(), b"thr");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Input<'a> {
    bytes: &'a [u8],
    searched: Cell<Searched>,
    /// A connection has lent these bytes to a callback, and can withhold them.
    is_lent: bool,
}

thread_local! {
    /// Whether the running callback may see no more of the input that it was lent. A connection
    /// cannot reach that `Input`, which the callback has borrowed, and callbacks never nest.
    static WITHHELD: Cell<bool> = const { Cell::new(false) };
}

/// The last search that failed, so that the next need not cover the same bytes. Without it, a
/// long line that arrives in small pieces would take quadratic time.
#[derive(Clone, Copy, Default)]
struct Searched {
    delimiter: Option<Delimiter>,
    /// No match starts before this.
    clear: usize,
}

/// A delimiter of up to 15 bytes, and then its length. A longer delimiter is stored as a keyed hash of its bytes.
#[derive(Clone, Copy, PartialEq)]
struct Delimiter([u8; 16]);

impl Delimiter {
    fn new(bytes: &[u8]) -> Self {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let mut packed = [bytes.len().min(16) as u8; 16];
        match packed[..15].get_mut(..bytes.len()) {
            Some(start) => start.copy_from_slice(bytes),
            None => packed[..8].copy_from_slice(&KEY.hash_one(bytes).to_ne_bytes()),
        }
        Self(packed)
    }
}

impl<'a> Input<'a> {
    /// Wraps bytes of your own, to take the fields of a frame or to test a parser.
    #[inline]
    #[must_use]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, searched: Cell::default(), is_lent: false }
    }

    /// A connection's input, for the callback that is about to run.
    #[inline]
    pub(crate) fn lent(bytes: &'a [u8]) -> Self {
        WITHHELD.set(false);
        Self { is_lent: true, ..Self::new(bytes) }
    }

    /// Hides the rest of the input that the running callback was lent.
    pub(crate) fn withhold_lent() {
        WITHHELD.set(true);
    }

    /// How many bytes have not been consumed, even if they are withheld.
    #[inline]
    pub(crate) fn unconsumed(&self) -> usize {
        self.bytes.len()
    }

    /// How many bytes there are.
    #[inline]
    #[must_use]
    pub fn len(&self) -> usize {
        self.peek().len()
    }

    /// Whether there are no bytes.
    #[inline]
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.peek().is_empty()
    }

    /// All the bytes, without consuming them.
    #[inline]
    #[must_use]
    pub fn peek(&self) -> &'a [u8] {
        if self.is_lent && WITHHELD.get() { &[] } else { self.bytes }
    }

    /// Discards this many bytes from the front.
    ///
    /// # Panics
    /// If the input has fewer than `bytes` bytes.
    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        // A callback can still consume what it had seen before the input was withheld.
        let len = self.unconsumed();
        assert!(bytes <= len, "cannot consume {bytes} bytes of {len}");
        self.bytes = &self.bytes[bytes..];
        let searched = self.searched.get_mut();
        searched.clear = searched.clear.saturating_sub(bytes);
    }

    /// Takes this many bytes from the front, or returns `None` if they have not all arrived.
    #[inline]
    pub fn take(&mut self, bytes: usize) -> Option<&'a [u8]> {
        let taken = self.peek().get(..bytes)?;
        self.consume(bytes);
        Some(taken)
    }

    /// Takes all the bytes. Sending a large part of them on costs no copy.
    #[inline]
    pub fn take_all(&mut self) -> &'a [u8] {
        let all = self.peek();
        self.consume(all.len());
        all
    }

    /// The offset of the first `delimiter`, without consuming anything. If you search again for the
    /// same delimiter, only the new input is scanned.
    #[must_use]
    pub fn find(&self, delimiter: impl AsRef<[u8]>) -> Option<usize> {
        let (bytes, delimiter) = (self.peek(), delimiter.as_ref());
        let last = self.searched.get();
        let repeated = last.clear > 0 && last.delimiter == Some(Delimiter::new(delimiter));
        let from = if repeated { last.clear.min(bytes.len()) } else { 0 };
        let found = match delimiter {
            [byte] => memchr::memchr(*byte, &bytes[from..]),
            _ => memchr::memmem::find(&bytes[from..], delimiter),
        };
        if found.is_none() {
            let clear = (bytes.len() + 1).saturating_sub(delimiter.len());
            self.searched.set(Searched { delimiter: Some(Delimiter::new(delimiter)), clear });
        }
        found.map(|at| from + at)
    }

    /// The next line, without its LF or CRLF.
    ///
    /// # Errors
    /// As soon as the line is known to be longer than `max` bytes.
    pub fn take_line(&mut self, max: usize) -> io::Result<Option<&'a [u8]>> {
        let (bytes, end) = (self.peek(), self.find(b"\n"));
        let line = &bytes[..end.unwrap_or(bytes.len())];
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > max {
            return Err(invalid(format!("a line is longer than {max} bytes")));
        }
        Ok(end.map(|end| {
            self.consume(end + 1);
            line
        }))
    }

    /// The body of the next frame: a 4-byte big-endian length, and then that many bytes.
    /// [`TcpConnection::send_frame`](crate::TcpConnection::send_frame) writes one.
    ///
    /// # Errors
    /// As soon as the length has arrived, if it is more than `max`.
    #[inline]
    pub fn take_frame(&mut self, max: usize) -> io::Result<Option<&'a [u8]>> {
        let Some((length, rest)) = self.peek().split_first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes(*length) as usize;
        if length > max {
            return Err(invalid(format!("a frame of {length} bytes is longer than {max}")));
        }
        Ok(rest.get(..length).inspect(|_| self.consume(4 + length)))
    }
}

/// The length that goes in front of a frame's body.
#[inline]
pub(crate) fn frame_length(body: &[u8]) -> [u8; 4] {
    u32::try_from(body.len()).expect("a frame is under 4 GiB").to_be_bytes()
}

macro_rules! integers {
    ($($int:ty: $peek:ident, $take:ident;)*) => {
        impl Input<'_> {$(
            #[doc = concat!("The big-endian `", stringify!($int), "` at the front, without consuming it.")]
            #[inline]
            #[must_use]
            pub fn $peek(&self) -> Option<$int> {
                self.peek().first_chunk().copied().map(<$int>::from_be_bytes)
            }

            #[doc = concat!("The big-endian `", stringify!($int), "` at the front.")]
            #[inline]
            pub fn $take(&mut self) -> Option<$int> {
                self.$peek().inspect(|_| self.consume(size_of::<$int>()))
            }
        )*}
    };
}

integers! {
    u8: peek_u8, take_u8;
    u16: peek_u16, take_u16;
    u32: peek_u32, take_u32;
    u64: peek_u64, take_u64;
}

#[cold]
pub(super) fn invalid(message: String) -> io::Error {
    PeerFault::new(CloseKind::Protocol, io::Error::new(io::ErrorKind::InvalidData, message)).into()
}

impl fmt::Debug for Input<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// The input that a connection keeps between callbacks.
#[derive(Default)]
pub(crate) struct Unread {
    bytes: Fifo,
    searched: Searched,
    /// How many bytes the handler left when it was last shown them.
    left: usize,
    /// The handler had seen all of those bytes before that too, and consumed none.
    was_left_twice: bool,
}

impl Unread {
    pub fn bytes(&self) -> &Fifo {
        &self.bytes
    }

    /// Lets `produce` append to the bytes.
    pub fn append_with<R>(&mut self, produce: impl FnOnce(&mut Fifo) -> R) -> R {
        produce(&mut self.bytes)
    }

    /// Keeps what a handler left of bytes that were not stored here.
    pub fn keep(&mut self, left: &Input<'_>) {
        self.bytes.append(left.bytes);
        self.searched = left.searched.get();
        self.left = self.bytes.len();
    }

    /// Whether the handler has been shown just these bytes again, and has consumed none of them.
    pub fn is_declined(&self) -> bool {
        self.was_left_twice && self.left == self.bytes.len()
    }

    /// Shows the bytes to `handler`, and drops those that it consumes.
    pub fn lend(&mut self, handler: impl FnOnce(&mut Input<'_>)) {
        let mut input = Input { searched: self.searched.into(), ..Input::lent(&self.bytes) };
        handler(&mut input);
        self.searched = input.searched.get();
        // This saturates because a handler can replace its input with a longer one.
        let consumed = self.bytes.len().saturating_sub(input.unconsumed());
        self.was_left_twice = consumed == 0 && self.left == self.bytes.len();
        self.bytes.consume(consumed);
        self.left = self.bytes.len();
    }

    pub fn trim(&mut self) {
        self.bytes.trim();
    }
}

impl Reusable for Unread {
    fn reset(&mut self) -> usize {
        self.bytes.clear();
        (self.searched, self.left, self.was_left_twice) = (Searched::default(), 0, false);
        self.bytes.memory()
    }
}
