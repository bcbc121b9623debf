//! Parses Redis's requests, as arrays or inline, with its leniencies and its errors.

use std::io::Write;

use handbell::Input;

pub const MAX_BULK: usize = 512 << 20;
/// The most words in a request. It bounds how long one command holds the loop.
const MAX_WORDS: usize = 1 << 20;
/// The longest line, which also bounds the words of an inline request.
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

/// A command and its arguments. Each word is found by walking the request, so that a request of
/// many words needs no table of them.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    /// The words as bulk strings, which the parser has validated.
    bytes: &'a [u8],
    count: usize,
}

impl<'a> Words<'a> {
    pub fn len(&self) -> usize {
        self.count
    }

    /// This walks past the words before `index`, so use [`from`](Self::from) in a loop.
    pub fn get(&self, index: usize) -> &'a [u8] {
        self.from(index).next().expect("the number of words has been checked")
    }

    pub fn from(self, first: usize) -> impl ExactSizeIterator<Item = &'a [u8]> {
        let mut rest = self.bytes;
        let words = (0..self.count).map(move |_| {
            let (mut at, mut length) = ("$".len(), 0);
            while rest[at] != b'\r' {
                length = length * 10 + usize::from(rest[at] - b'0');
                at += 1;
            }
            let word = &rest[at + 2..][..length];
            rest = &rest[at + 2 + length + 2..];
            word
        });
        words.skip(first)
    }
}

/// How far an array has been parsed. The positions count from the start of the request.
#[derive(Clone, Copy)]
struct Array {
    first_word_at: usize,
    next_word_at: usize,
    words: usize,
    words_left: usize,
}

/// A request stays in the input until it is whole, and the parser keeps only its position in it.
/// So neither an announced size nor a large request makes it allocate.
#[derive(Default)]
pub struct RequestParser {
    array: Option<Array>,
}

impl RequestParser {
    /// The next request, which has at least one word. The words of an inline request are written
    /// to `scratch`.
    pub fn take<'s, 'a: 's>(
        &mut self,
        input: &mut Input<'a>,
        scratch: &'s mut Vec<u8>,
    ) -> Result<Option<Words<'s>>, ProtocolError> {
        while let Some(&first) = input.peek().first() {
            let bytes = input.peek();
            if first == b'*' {
                let Some(array) = self.parse_array(bytes)? else { break };
                input.consume(array.next_word_at);
                if array.words > 0 {
                    let bytes = &bytes[array.first_word_at..array.next_word_at];
                    return Ok(Some(Words { bytes, count: array.words }));
                }
            } else {
                let end = input.find(b"\n");
                let Some(line) = line_before(bytes, end, "too big inline request")? else { break };
                let count = parse_inline(line, scratch)?;
                input.consume(line.len() + 1);
                if count > 0 {
                    return Ok(Some(Words { bytes: scratch, count }));
                }
            }
        }
        Ok(None)
    }

    /// Returns the array at the start of `bytes`, once it is whole.
    fn parse_array(&mut self, bytes: &[u8]) -> Result<Option<Array>, ProtocolError> {
        if self.array.is_none() {
            let Some(line) = header(bytes, "too big mbulk count string")? else { return Ok(None) };
            let count = integer(&line[1..]).filter(|&count| count <= i32::MAX.into());
            let words =
                count.ok_or(ProtocolError::Says("invalid multibulk length"))?.max(0) as usize;
            if words > MAX_WORDS {
                return Err(ProtocolError::Says("too many words in one request"));
            }
            let at = line.len() + 2;
            self.array =
                Some(Array { first_word_at: at, next_word_at: at, words, words_left: words });
        }
        while let Some(Array { next_word_at: at, words_left: left @ 1.., .. }) = &mut self.array {
            let Some(line) = header(&bytes[*at..], "too big bulk count string")? else {
                return Ok(None);
            };
            let digits = line.strip_prefix(b"$").ok_or(ProtocolError::NotBulk(bytes[*at]))?;
            let length = integer(digits).filter(|length| (0..=MAX_BULK as i64).contains(length));
            let start = *at + line.len() + 2;
            let end = start + length.ok_or(ProtocolError::Says("invalid bulk length"))? as usize;
            if bytes.len() < end + 2 {
                return Ok(None);
            }
            (*at, *left) = (end + 2, *left - 1);
        }
        Ok(self.array.take())
    }
}

/// Writes the words of `line` to `bulks` as bulk strings, and returns how many there are.
fn parse_inline(line: &[u8], bulks: &mut Vec<u8>) -> Result<usize, ProtocolError> {
    bulks.clear();
    let (mut rest, mut count) = (line.strip_suffix(b"\r").unwrap_or(line), 0);
    loop {
        rest = &rest[rest.iter().take_while(|&&byte| is_space(byte)).count()..];
        if rest.is_empty() {
            return Ok(count);
        }
        let start = bulks.len();
        rest = unquote(rest, bulks).ok_or(ProtocolError::Says("unbalanced quotes in request"))?;
        // The word's length is known only now, so its header is appended and moved to the front.
        let length = bulks.len() - start;
        let _ = write!(bulks, "${length}\r\n");
        bulks[start..].rotate_left(length);
        bulks.extend(b"\r\n");
        count += 1;
    }
}

/// The bytes before `end`. Redis searches as C does, so it sees no end behind a zero byte.
fn line_before<'a>(
    bytes: &'a [u8],
    end: Option<usize>,
    too_big: &'static str,
) -> Result<Option<&'a [u8]>, ProtocolError> {
    match end.map(|end| &bytes[..end]).filter(|line| line.len() <= MAX_LINE && !line.contains(&0)) {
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
