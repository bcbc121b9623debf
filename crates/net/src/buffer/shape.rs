//! `Shape`: the kinds of framing, and how each is written, read and named.

use std::io;

use super::Input;
use super::input::invalid;

/// The longest varint, which holds 64 bits.
const LONGEST_VARINT: usize = 10;

#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Custom(&'static str, fn(&[u8], &mut Vec<u8>)),
    Lines,
    Delimited(&'static [u8]),
    Length(LengthField),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct LengthField {
    /// How many bytes come before the field.
    pub offset: usize,
    pub encoding: Encoding,
    /// How many more bytes follow the field than it says.
    pub adjustment: isize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    /// A big-endian number of this many bytes.
    BigEndian(usize),
    LittleEndian(usize),
    Varint,
}

/// A message that [`Input::take_message`] has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// The bytes before a length field, such as a type. There are none unless the framing has an
    /// [offset](crate::Framing::at).
    pub header: &'a [u8],
    /// The bytes behind the length field, or before the delimiter.
    pub body: &'a [u8],
    /// The whole frame as it arrived, to pass it on unchanged.
    pub wire: &'a [u8],
}

impl Shape {
    /// Appends the frame for `message`. The error says why this shape cannot carry it.
    pub fn encode(self, message: &[u8], wire: &mut Vec<u8>) -> Result<(), &'static str> {
        match self {
            Self::Custom(_, encode) => encode(message, wire),
            Self::Lines => {
                wire.extend(
                    message.iter().map(|&it| if matches!(it, b'\r' | b'\n') { b' ' } else { it }),
                );
                wire.push(b'\n');
            }
            Self::Delimited(delimiter) => {
                wire.extend_from_slice(message);
                wire.extend_from_slice(delimiter);
                if memchr::memmem::find(wire, delimiter) != Some(message.len()) {
                    return Err("it contains its framing's delimiter");
                }
            }
            Self::Length(field) => field.encode(message, wire)?,
        }
        Ok(())
    }

    #[inline]
    pub fn take<'a>(self, input: &mut Input<'a>, max: usize) -> io::Result<Option<Frame<'a>>> {
        let all = input.peek();
        let parts = match self {
            Self::Custom(name, _) => {
                let message =
                    format!("cannot read the framing {name:?}, which only says how to write");
                return Err(io::Error::new(io::ErrorKind::Unsupported, message));
            }
            Self::Lines => input.take_line(max)?.map(|line| (&[][..], line)),
            Self::Delimited(delimiter) => {
                take_delimited(input, delimiter, max)?.map(|body| (&[][..], body))
            }
            Self::Length(field) => field.take(input, max)?.map(|body| (&all[..field.offset], body)),
        };
        Ok(parts.map(|(header, body)| Frame {
            header,
            body,
            wire: &all[..all.len() - input.len()],
        }))
    }
}

fn take_delimited<'a>(
    input: &mut Input<'a>,
    delimiter: &[u8],
    max: usize,
) -> io::Result<Option<&'a [u8]>> {
    let end = input.find(delimiter);
    // The last bytes may be the start of the delimiter.
    if end.unwrap_or(input.len().saturating_sub(delimiter.len() - 1)) > max {
        return Err(invalid(format!("a message is longer than {max} bytes")));
    }
    Ok(end.and_then(|end| Some(&input.take(end + delimiter.len())?[..end])))
}

impl LengthField {
    fn encode(self, message: &[u8], wire: &mut Vec<u8>) -> Result<(), &'static str> {
        let (header, body) = message
            .split_at_checked(self.offset)
            .ok_or("it is shorter than its framing's header")?;
        let length = u64::try_from(body.len() as i128 - self.adjustment as i128);
        let mut length = length.map_err(|_| "it is too short for its framing")?;
        wire.extend_from_slice(header);
        match self.encoding {
            Encoding::BigEndian(width) | Encoding::LittleEndian(width)
                if width < 8 && length >> (8 * width) > 0 =>
            {
                return Err("it is too long for its framing's length field");
            }
            Encoding::BigEndian(width) => {
                wire.extend_from_slice(&length.to_be_bytes()[8 - width..])
            }
            Encoding::LittleEndian(width) => wire.extend_from_slice(&length.to_le_bytes()[..width]),
            Encoding::Varint => {
                while length >= 0x80 {
                    wire.push(length as u8 | 0x80);
                    length >>= 7;
                }
                wire.push(length as u8);
            }
        }
        wire.extend_from_slice(body);
        Ok(())
    }

    fn take<'a>(self, input: &mut Input<'a>, max: usize) -> io::Result<Option<&'a [u8]>> {
        let rest = input.peek().get(self.offset..).unwrap_or_default();
        let width = match self.encoding {
            Encoding::BigEndian(width) | Encoding::LittleEndian(width) => width,
            Encoding::Varint => {
                match rest.iter().take(LONGEST_VARINT).position(|&byte| byte < 0x80) {
                    Some(last) => last + 1,
                    None if rest.len() < LONGEST_VARINT => return Ok(None),
                    None => {
                        return Err(invalid(format!(
                            "a frame's length has more than {LONGEST_VARINT} bytes"
                        )));
                    }
                }
            }
        };
        let Some(field) = rest.get(..width) else { return Ok(None) };
        let digits = field.iter().map(|&byte| i128::from(byte));
        let stated = match self.encoding {
            Encoding::BigEndian(_) => digits.fold(0, |sum, byte| sum << 8 | byte),
            Encoding::LittleEndian(_) => digits.rfold(0, |sum, byte| sum << 8 | byte),
            Encoding::Varint => digits.rfold(0, |sum, byte| sum << 7 | byte & 0x7f),
        };
        let start = self.offset + width;
        match stated + self.adjustment as i128 {
            ..0 => Err(invalid(format!("a frame's length of {stated} is too small to be true"))),
            length if length > max as i128 => {
                Err(invalid(format!("a frame of {length} bytes is longer than {max}")))
            }
            length => {
                Ok(input.take(start.saturating_add(length as usize)).map(|frame| &frame[start..]))
            }
        }
    }
}

/// Custom shapes go by their names.
impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Custom(own, _), Self::Custom(other, _)) => own == other,
            (Self::Lines, Self::Lines) => true,
            (Self::Delimited(own), Self::Delimited(other)) => own == other,
            (Self::Length(own), Self::Length(other)) => own == other,
            _ => false,
        }
    }
}

/// The names are part of the restart format. That of a built-in shape says all that there is to know.
#[cfg(feature = "restart")]
impl Shape {
    pub fn name(self) -> String {
        match self {
            Self::Custom(name, _) => name.into(),
            Self::Lines => "handbell lines".into(),
            Self::Delimited(bytes) => bytes
                .iter()
                .fold("handbell delimiter".into(), |name, byte| format!("{name} {byte}")),
            Self::Length(LengthField { offset, encoding, adjustment }) => {
                let (word, width) = match encoding {
                    Encoding::BigEndian(width) => ("big-endian", width),
                    Encoding::LittleEndian(width) => ("little-endian", width),
                    Encoding::Varint => ("varint", 0),
                };
                format!("handbell {word} {width} {offset} {adjustment}")
            }
        }
    }

    /// Undoes [`name`](Self::name) for a built-in shape. A delimiter is leaked, so keep the result.
    pub fn named(name: &str) -> Option<Self> {
        match &name.strip_prefix("handbell ")?.split(' ').collect::<Vec<_>>()[..] {
            ["lines"] => Some(Self::Lines),
            ["delimiter", bytes @ ..] if !bytes.is_empty() => Some(Self::Delimited(
                bytes.iter().map(|it| it.parse().ok()).collect::<Option<Vec<u8>>>()?.leak(),
            )),
            [word, width, offset, adjustment] => {
                let encoding = match (*word, width.parse().ok()?) {
                    ("big-endian", width @ 1..=8) => Encoding::BigEndian(width),
                    ("little-endian", width @ 1..=8) => Encoding::LittleEndian(width),
                    ("varint", 0) => Encoding::Varint,
                    _ => return None,
                };
                Some(Self::Length(LengthField {
                    offset: offset.parse().ok()?,
                    encoding,
                    adjustment: adjustment.parse().ok()?,
                }))
            }
            _ => None,
        }
    }
}

#[test]
#[cfg(feature = "restart")]
fn a_name_gives_its_shape_back() {
    let field = |encoding| Shape::Length(LengthField { offset: 3, encoding, adjustment: -2 });
    let lengths = [Encoding::BigEndian(4), Encoding::LittleEndian(8), Encoding::Varint].map(field);
    for shape in lengths.into_iter().chain([Shape::Lines, Shape::Delimited(b"\0 in \r\n")]) {
        assert_eq!(Shape::named(&shape.name()), Some(shape));
    }
    assert_eq!(lengths[0].name(), "handbell big-endian 4 3 -2");
}
