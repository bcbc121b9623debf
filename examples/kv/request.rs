//! Parses Redis's requests, as arrays or inline, with its leniencies and its errors.

use std::ops::Range;

use handbell::Input;

pub const MAX_BULK: usize = 512 << 20;
/// The longest line that is waited for.
const MAX_LINE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProtocolError {
    Says(&'static str),
    NotBulk(u8),
}

impl ProtocolError {
    pub fn text(self) -> Vec<u8> {
        match self {
            Self::Says(what) => format!("Protocol error: {what}").into(),
            Self::NotBulk(byte) => {
                [b"Protocol error: expected '$', got '", &[byte][..], b"'"].concat()
            }
        }
    }
}

/// A command and its arguments.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    bytes: &'a [u8],
    ranges: &'a [Range<usize>],
}

impl<'a> Words<'a> {
    pub fn len(&self) -> usize {
        self.ranges.len()
    }

    pub fn get(&self, index: usize) -> &'a [u8] {
        &self.bytes[self.ranges[index].clone()]
    }

    pub fn from(self, first: usize) -> impl ExactSizeIterator<Item = &'a [u8]> {
        (first..self.len()).map(move |index| self.get(index))
    }
}

/// A request stays in the input until it is whole, so an announced size allocates nothing.
#[derive(Default)]
pub struct RequestParser {
    ranges: Vec<Range<usize>>,
    /// For an array that has begun: how far it is parsed, and how many words are to come.
    array: Option<(usize, usize)>,
    unquoted: Vec<u8>,
}

impl RequestParser {
    /// The next request, which has at least one word.
    pub fn take<'s, 'a: 's>(
        &'s mut self,
        input: &mut Input<'a>,
    ) -> Result<Option<Words<'s>>, ProtocolError> {
        while let Some(&first) = input.peek().first() {
            let bytes = input.peek();
            if self.array.is_none() {
                self.ranges.clear();
                self.ranges.shrink_to(64);
            }
            let parsed =
                if first == b'*' { self.parse_array(bytes)? } else { self.parse_inline(input)? };
            let Some(length) = parsed else { break };
            input.consume(length);
            if !self.ranges.is_empty() {
                let bytes = if first == b'*' { bytes } else { &self.unquoted };
                return Ok(Some(Words { bytes, ranges: &self.ranges }));
            }
        }
        Ok(None)
    }

    /// Returns the request's length, once it is whole.
    fn parse_array(&mut self, bytes: &[u8]) -> Result<Option<usize>, ProtocolError> {
        if self.array.is_none() {
            let Some(line) = header(bytes, "too big mbulk count string")? else { return Ok(None) };
            let count = integer(&line[1..]).filter(|&count| count <= i32::MAX.into());
            let count = count.ok_or(ProtocolError::Says("invalid multibulk length"))?;
            self.array = Some((line.len() + 2, count.max(0) as usize));
        }
        while let Some((at, left @ 1..)) = self.array {
            let Some(line) = header(&bytes[at..], "too big bulk count string")? else {
                return Ok(None);
            };
            let digits = line.strip_prefix(b"$").ok_or(ProtocolError::NotBulk(bytes[at]))?;
            let length = integer(digits).filter(|length| (0..=MAX_BULK as i64).contains(length));
            let start = at + line.len() + 2;
            let end = start + length.ok_or(ProtocolError::Says("invalid bulk length"))? as usize;
            if bytes.len() < end + 2 {
                return Ok(None);
            }
            self.ranges.push(start..end);
            self.array = Some((end + 2, left - 1));
        }
        Ok(self.array.take().map(|(length, _)| length))
    }

    fn parse_inline(&mut self, input: &Input) -> Result<Option<usize>, ProtocolError> {
        let Some(line) = line_before(input.peek(), input.find(b"\n"), "too big inline request")?
        else {
            return Ok(None);
        };
        self.unquoted.clear();
        let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
        loop {
            rest = &rest[rest.iter().take_while(|&&byte| is_space(byte)).count()..];
            if rest.is_empty() {
                return Ok(Some(line.len() + 1));
            }
            let start = self.unquoted.len();
            rest = unquote(rest, &mut self.unquoted)
                .ok_or(ProtocolError::Says("unbalanced quotes in request"))?;
            self.ranges.push(start..self.unquoted.len());
        }
    }
}

/// The bytes before `end`. Redis searches as C does, so it sees no end behind a zero byte.
fn line_before<'a>(
    bytes: &'a [u8],
    end: Option<usize>,
    too_big: &'static str,
) -> Result<Option<&'a [u8]>, ProtocolError> {
    match end.map(|end| &bytes[..end]).filter(|line| !line.contains(&0)) {
        None if bytes.len() > MAX_LINE => Err(ProtocolError::Says(too_big)),
        line => Ok(line),
    }
}

/// A line up to its CR, once one more byte has come. Redis does not look at that byte.
fn header<'a>(bytes: &'a [u8], too_big: &'static str) -> Result<Option<&'a [u8]>, ProtocolError> {
    let near = bytes.iter().take(16).position(|&byte| byte == b'\r');
    let line = line_before(bytes, near.or_else(|| Input::new(bytes).find(b"\r")), too_big)?;
    Ok(line.filter(|line| line.len() + 2 <= bytes.len()))
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// Appends the first word of `text` to `word`, and returns the rest.
fn unquote<'a>(mut text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let mut quote = None;
    loop {
        let (byte, rest) = match (quote, text) {
            (None, [] | [b' ' | b'\t' | b'\r', ..]) => return Some(text),
            (None, [opening @ (b'"' | b'\''), rest @ ..]) => {
                quote = Some(*opening);
                (None, rest)
            }
            (Some(b'"'), [b'\\', b'x', high, low, rest @ ..])
                if digit(*high).and(digit(*low)).is_some() =>
            {
                (Some(digit(*high)? << 4 | digit(*low)?), rest)
            }
            (Some(b'"'), [b'\\', escaped, rest @ ..]) => {
                let named = b"nrtba".iter().position(|name| name == escaped);
                (Some(named.map_or(*escaped, |index| b"\n\r\t\x08\x07"[index])), rest)
            }
            (Some(b'\''), [b'\\', b'\'', rest @ ..]) => (Some(b'\''), rest),
            (Some(quote), [closing, rest @ ..]) if *closing == quote => {
                return rest.first().is_none_or(|&next| is_space(next)).then_some(rest);
            }
            (_, [byte, rest @ ..]) => (Some(*byte), rest),
            (Some(_), []) => return None,
        };
        word.extend(byte);
        text = rest;
    }
}

/// An integer as Redis writes it: no plus sign, and no leading zero.
pub fn integer(text: &[u8]) -> Option<i64> {
    match text {
        [digit @ b'0'..=b'9'] => Some((digit - b'0').into()),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}
