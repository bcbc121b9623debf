//! Finds the pieces and the end of a request's body, however its bytes are cut.

use handbell_net::Input;

use crate::head::{Framing, TOO_LARGE, is_token};
use crate::status::Refusal;

/// The longest chunk line, with its extensions, and the longest trailer.
const MAX_LINE: usize = 4 << 10;
const MAX_TRAILERS: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Decoder {
    /// So much is left of a body with a Content-Length.
    Plain(u64),
    ChunkLine,
    /// So much is left of a chunk, and then its CRLF.
    Chunk(u64),
    /// So many bytes of trailers have passed.
    Trailers(usize),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step<'a> {
    Data(&'a [u8]),
    /// A chunk of this size follows.
    Announced(u64),
    NeedMore,
    End,
}

impl Decoder {
    pub fn new(framing: Framing) -> Self {
        match framing {
            Framing::Length(length) => Self::Plain(length),
            Framing::Chunked => Self::ChunkLine,
        }
    }

    pub fn next<'a>(&mut self, input: &mut Input<'a>) -> Result<Step<'a>, Refusal> {
        loop {
            match self {
                Self::Plain(0) => return Ok(Step::End),
                Self::Chunk(0) => match input.peek() {
                    [b'\r', b'\n', ..] => {
                        input.consume(2);
                        *self = Self::ChunkLine;
                    }
                    [] | [b'\r'] => return Ok(Step::NeedMore),
                    _ => return Err(Refusal::bad("a chunk is longer than its size")),
                },
                Self::Plain(left) | Self::Chunk(left) => {
                    let data = &input.peek()[..(*left).min(input.len() as u64) as usize];
                    input.consume(data.len());
                    *left -= data.len() as u64;
                    return Ok(if data.is_empty() { Step::NeedMore } else { Step::Data(data) });
                }
                Self::ChunkLine => {
                    let Some(line) = take_line(input)? else { return Ok(Step::NeedMore) };
                    let size = chunk_size(line).ok_or(Refusal::bad("a chunk size is malformed"))?;
                    *self = if size == 0 { Self::Trailers(0) } else { Self::Chunk(size) };
                    return Ok(Step::Announced(size));
                }
                Self::Trailers(seen) => {
                    let Some(line) = take_line(input)? else { return Ok(Step::NeedMore) };
                    let name = line.iter().position(|&byte| byte == b':').map(|at| &line[..at]);
                    *seen += line.len();
                    if line.is_empty() {
                        *self = Self::Plain(0);
                    } else if !name.is_some_and(is_token) {
                        return Err(Refusal::bad("a trailer is malformed"));
                    } else if *seen > MAX_TRAILERS {
                        return Err(TOO_LARGE);
                    }
                }
            }
        }
    }
}

/// Strict about CRLF, since a proxy in front that read a bare LF or CR otherwise would disagree
/// with us on where the body ends.
fn take_line<'a>(input: &mut Input<'a>) -> Result<Option<&'a [u8]>, Refusal> {
    let end = match input.find(b"\n") {
        Some(end) if end < MAX_LINE => end,
        None if input.len() < MAX_LINE => return Ok(None),
        _ => return Err(Refusal::bad("a chunk line or a trailer is too long")),
    };
    let line = input.take(end + 1).and_then(|line| line.strip_suffix(b"\r\n"));
    let line =
        line.filter(|line| line.iter().all(|&byte| byte == b'\t' || !byte.is_ascii_control()));
    line.map(Some).ok_or(Refusal::bad("a chunk line or a trailer must be text that ends in CRLF"))
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    let (digits, rest) =
        line.split_at(line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    let size = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
    matches!(rest.trim_ascii_start(), [] | [b';', ..]).then_some(size)
}
