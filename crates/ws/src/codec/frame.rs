//! `Header`: the start of a frame, as in section 5.2 of RFC 6455.

use super::Violation;
use super::mask::Mask;
use crate::Message;

/// The longest payload of a control frame, and of any frame with the shortest header.
pub(crate) const MAX_CONTROL: usize = 125;
pub(super) const MAX_HEADER: usize = 14;

const FINAL: u8 = 0x80;
const COMPRESSED: u8 = 0x40;
const RESERVED: u8 = 0x30;
const OPCODE: u8 = 0x0f;
const MASKED: u8 = 0x80;
const LENGTH_IN_16_BITS: u8 = 126;
const LENGTH_IN_64_BITS: u8 = 127;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Opcode {
    Continuation = 0,
    Text = 1,
    Binary = 2,
    Close = 8,
    Ping = 9,
    Pong = 10,
}

/// Whether a message is text or binary.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum MessageKind {
    #[default]
    Text,
    Binary,
}

impl Opcode {
    #[inline]
    fn new(bits: u8) -> Option<Self> {
        Some(match bits {
            0 => Self::Continuation,
            1 => Self::Text,
            2 => Self::Binary,
            8 => Self::Close,
            9 => Self::Ping,
            10 => Self::Pong,
            _ => return None,
        })
    }

    #[inline]
    pub fn of(message: Message) -> Self {
        match message {
            Message::Text(_) => Self::Text,
            Message::Binary(_) => Self::Binary,
        }
    }

    #[inline]
    pub fn is_control(self) -> bool {
        matches!(self, Self::Close | Self::Ping | Self::Pong)
    }

    /// The kind of message that a frame with this opcode begins, if it begins one.
    #[inline]
    pub fn kind(self) -> Option<MessageKind> {
        match self {
            Self::Text => Some(MessageKind::Text),
            Self::Binary => Some(MessageKind::Binary),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Header {
    pub opcode: Opcode,
    pub is_final: bool,
    pub is_compressed: bool,
    pub mask: Option<Mask>,
    pub len: u64,
}

/// The commonest frame from a client: a whole message that is short and not compressed.
pub(super) struct ShortMessage<'a> {
    pub opcode: Opcode,
    pub mask: Mask,
    pub payload: &'a [u8],
}

impl<'a> ShortMessage<'a> {
    pub const HEADER: usize = 6;

    /// The frame at the front of `bytes`, if it is of this kind and all there. [`Header::parse`]
    /// takes any other.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&[first, second, key @ ..], rest) = bytes.split_first_chunk::<6>()?;
        let opcode = Opcode::new(first ^ FINAL).filter(|opcode| opcode.kind().is_some())?;
        let len = Some(usize::from(second ^ MASKED)).filter(|&len| len <= MAX_CONTROL)?;
        Some(Self { opcode, mask: Mask(key), payload: rest.get(..len)? })
    }
}

impl Header {
    /// The header at the front of `bytes` and what follows it, once all of the header is there.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Option<(Self, &[u8])>, Violation> {
        let Some((&[first, second], rest)) = bytes.split_first_chunk() else { return Ok(None) };
        if first & RESERVED != 0 {
            return Err(Violation::protocol("a reserved bit is set"));
        }
        let opcode =
            Opcode::new(first & OPCODE).ok_or(Violation::protocol("the opcode is unknown"))?;
        let (len, shortest, rest) = match second & !MASKED {
            LENGTH_IN_16_BITS => {
                let Some((len, rest)) = rest.split_first_chunk() else { return Ok(None) };
                (u16::from_be_bytes(*len).into(), MAX_CONTROL as u64 + 1, rest)
            }
            LENGTH_IN_64_BITS => {
                let Some((len, rest)) = rest.split_first_chunk() else { return Ok(None) };
                (u64::from_be_bytes(*len), 1 << 16, rest)
            }
            len => (len.into(), 0, rest),
        };
        if len < shortest || len > i64::MAX as u64 {
            return Err(Violation::protocol("the length is malformed"));
        }
        let (is_final, is_compressed) = (first & FINAL != 0, first & COMPRESSED != 0);
        if opcode.is_control() && (!is_final || len > MAX_CONTROL as u64) {
            return Err(Violation::protocol("a control frame is fragmented or too long"));
        }
        let (mask, rest) = if second & MASKED == 0 {
            (None, rest)
        } else {
            let Some((key, rest)) = rest.split_first_chunk() else { return Ok(None) };
            (Some(Mask(*key)), rest)
        };
        Ok(Some((Self { opcode, is_final, is_compressed, mask, len }, rest)))
    }

    /// The two bytes of a header that needs no more, as that of a server's short message does.
    #[inline]
    pub fn to_shortest(self) -> Option<[u8; 2]> {
        (self.len <= MAX_CONTROL as u64 && self.mask.is_none()).then(|| {
            let mut bytes = [0; 2];
            self.write(&mut bytes);
            bytes
        })
    }

    /// Writes the header at the front of `to`, and returns its length.
    #[inline]
    pub fn write(self, to: &mut [u8]) -> usize {
        let bit = |is_set, bit| if is_set { bit } else { 0 };
        to[0] = self.opcode as u8 | bit(self.is_final, FINAL) | bit(self.is_compressed, COMPRESSED);
        let (length, end) = if self.len <= MAX_CONTROL as u64 {
            (self.len as u8, 2)
        } else if let Ok(len) = u16::try_from(self.len) {
            to[2..4].copy_from_slice(&len.to_be_bytes());
            (LENGTH_IN_16_BITS, 4)
        } else {
            to[2..10].copy_from_slice(&self.len.to_be_bytes());
            (LENGTH_IN_64_BITS, 10)
        };
        to[1] = length | bit(self.mask.is_some(), MASKED);
        let Some(Mask(key)) = self.mask else { return end };
        to[end..end + key.len()].copy_from_slice(&key);
        end + key.len()
    }
}

#[test]
fn a_short_message_is_what_the_full_parser_would_find() {
    let mut found = 0;
    for start in (0..=u16::MAX).map(u16::to_be_bytes) {
        let bytes = [&start[..], &[7; 200]].concat();
        let Some(short) = ShortMessage::parse(&bytes) else { continue };
        let (header, rest) = Header::parse(&bytes).unwrap().unwrap();
        let (opcode, mask, len) = (short.opcode, Some(short.mask), short.payload.len() as u64);
        assert_eq!(header, Header { opcode, is_final: true, is_compressed: false, mask, len });
        assert_eq!(rest.len() + ShortMessage::HEADER, bytes.len());
        found += 1;
    }
    assert_eq!(found, 2 * (MAX_CONTROL + 1));
}
