//! Finds the pieces and the end of a request's body, however its bytes are cut.

use handbell_net::Input;

use super::head::{Framing, HEAD_TOO_LARGE, Head};
use super::syntax::is_token;
use super::{Refusal, Status};

/// The longest chunk line, with its extensions, and the longest trailer.
const MAX_LINE: usize = 4 << 10;
const MAX_TRAILERS: usize = 32 << 10;
/// The most bytes of chunk framing that a buffered body may have on top of its data.
pub(crate) const MAX_FRAMING: usize = 7 << 20;
pub(crate) const BODY_TOO_LARGE: Refusal =
    Refusal(Status::CONTENT_TOO_LARGE, "the body is too long");

/// Takes the framing off a body. Each variant says what the decoder expects next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Decoder {
    /// This many bytes of a body with a `Content-Length`. Every body ends in `Plain(0)`.
    Plain(u64),
    /// The line that gives the size of a chunk.
    ChunkLine,
    /// This many bytes of a chunk, and then its CRLF.
    Chunk(u64),
    /// A trailer or the final empty line. The number counts the bytes of the trailers so far.
    Trailers(usize),
}

/// What the decoder found next.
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

    /// Whether the whole body has been consumed, so that `next` needs no more input.
    pub fn is_finished(&self) -> bool {
        *self == Self::Plain(0)
    }

    /// Consumes the next part of the body from `input`.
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
                        return Err(HEAD_TOO_LARGE);
                    }
                }
            }
        }
    }
}

/// Takes a line that ends in CRLF. A bare LF or CR is refused, because a proxy in front of the
/// server might read it differently, and then the two would disagree on where the body ends.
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

/// Validates a buffered body as it arrives, without consuming it. The scan remembers how far it
/// has come, so each byte is checked only once.
#[derive(Clone, Copy)]
pub(crate) struct BodyScan {
    decoder: Decoder,
    head_len: usize,
    /// How many bytes of the request have been checked, including the head.
    checked: usize,
    /// The body's length according to `Content-Length`, or to the chunk lines so far.
    announced: u64,
}

impl BodyScan {
    pub fn new(head: &Head) -> Self {
        let announced = if let Framing::Length(length) = head.framing { length } else { 0 };
        let decoder = Decoder::new(head.framing);
        Self { decoder, head_len: head.len, checked: head.len, announced }
    }

    /// Checks the new bytes of `request`, which starts with the head, and returns whether the
    /// body is complete.
    pub fn advance(&mut self, request: &[u8], max_body: usize) -> Result<bool, Refusal> {
        let mut input = Input::new(&request[self.checked..]);
        loop {
            let with_framing = self.checked - self.head_len;
            if self.announced > max_body as u64
                || with_framing > max_body.saturating_add(MAX_FRAMING)
            {
                return Err(BODY_TOO_LARGE);
            }
            let step = self.decoder.next(&mut input)?;
            self.checked = request.len() - input.len();
            match step {
                Step::Announced(size) => self.announced = self.announced.saturating_add(size),
                Step::Data(_) => {}
                Step::NeedMore | Step::End => return Ok(step == Step::End),
            }
        }
    }

    /// The length of the head and the body, once `advance` has found the body complete.
    pub fn request_len(&self) -> usize {
        self.checked
    }
}

/// The data of a complete body that a [`BodyScan`] has validated. Chunks are copied into `joined`,
/// and any other body is returned in place.
pub(crate) fn whole_body<'a>(framing: Framing, raw: &'a [u8], joined: &'a mut Vec<u8>) -> &'a [u8] {
    if framing != Framing::Chunked {
        return raw;
    }
    let (mut decoder, mut input) = (Decoder::ChunkLine, Input::new(raw));
    while let Ok(step @ (Step::Data(_) | Step::Announced(_))) = decoder.next(&mut input) {
        if let Step::Data(piece) = step {
            joined.extend_from_slice(piece);
        }
    }
    joined
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHUNKS: &[u8] = b"2;a=b\r\nab\r\n1\r\nc\r\n0\r\nA: b\r\n\r\n";

    fn chunked_scan() -> BodyScan {
        BodyScan { decoder: Decoder::ChunkLine, head_len: 0, checked: 0, announced: 0 }
    }

    #[test]
    fn a_body_with_a_length_leaves_what_follows_it() {
        let (mut decoder, mut input) = (Decoder::new(Framing::Length(2)), Input::new(b"abGET"));
        assert_eq!(decoder.next(&mut input), Ok(Step::Data(b"ab")));
        assert!(decoder.is_finished());
        assert_eq!(decoder.next(&mut input), Ok(Step::End));
        assert_eq!(input.peek(), b"GET");
    }

    #[test]
    fn chunks_that_arrive_byte_by_byte_are_complete_only_at_the_end() {
        let mut scan = chunked_scan();
        for arrived in 0..CHUNKS.len() {
            assert_eq!(scan.advance(&CHUNKS[..arrived], 3), Ok(false), "{arrived}");
        }
        assert_eq!(scan.advance(&[CHUNKS, b"GET"].concat(), 3), Ok(true));
        assert_eq!(scan.request_len(), CHUNKS.len());
        assert_eq!(whole_body(Framing::Chunked, CHUNKS, &mut Vec::new()), b"abc");
    }

    #[test]
    fn a_body_is_too_large_as_soon_as_its_chunks_announce_it() {
        assert_eq!(chunked_scan().advance(b"2\r\nab\r\n2\r\n", 3), Err(BODY_TOO_LARGE));
    }

    #[test]
    fn malformed_chunks_are_refused() {
        for chunks in ["1\na\r\n", "+1\r\n", "1\r\nab", "0\r\nno colon\r\n"] {
            let refusal = chunked_scan().advance(chunks.as_bytes(), 9).unwrap_err();
            assert_eq!(refusal.0, Status::BAD_REQUEST, "{chunks:?}");
        }
    }
}
