//! `BodyEncoder`: frames the pieces of a streamed reply, and holds them to a stated length.

/// Turns the pieces of a reply's body into the bytes to send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BodyEncoder {
    Chunked,
    /// The pieces are sent as they are, and closing the connection ends the body.
    UntilClose,
    /// The head stated a length, and `remaining` bytes of it have yet to be encoded.
    ///
    /// A client takes the reply for complete as soon as it has that many bytes. So the reply's last
    /// byte waits in `withheld` until `end` confirms that the body had nothing more.
    Sized {
        remaining: u64,
        withheld: Option<u8>,
    },
    /// The body went past its stated length, and can never be completed.
    Overrun,
}

/// The body is not as long as its head stated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WrongLength;

impl BodyEncoder {
    /// An encoder for a body of `length`, and the part of `head` to send now. That is all of it,
    /// unless the body is empty, in which case the reply's last byte is in the head.
    pub fn sized(length: u64, head: &[u8]) -> (Self, &[u8]) {
        match head.split_last() {
            Some((&last, rest)) if length == 0 => {
                (Self::Sized { remaining: 0, withheld: Some(last) }, rest)
            }
            _ => (Self::Sized { remaining: length, withheld: None }, head),
        }
    }

    /// The bytes to send for `piece`. It fails if the piece does not fit in the stated length.
    pub fn encode(&mut self, piece: &[u8]) -> Result<Vec<u8>, WrongLength> {
        match self {
            // An empty chunk would end the body, so an empty piece is not framed.
            Self::Chunked if !piece.is_empty() => {
                Ok([format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat())
            }
            Self::Chunked | Self::UntilClose => Ok(piece.to_vec()),
            Self::Sized { remaining, withheld } if piece.len() as u64 <= *remaining => {
                *remaining -= piece.len() as u64;
                let mut bytes = piece.to_vec();
                if *remaining == 0 && withheld.is_none() {
                    *withheld = bytes.pop();
                }
                Ok(bytes)
            }
            Self::Sized { .. } | Self::Overrun => {
                *self = Self::Overrun;
                Err(WrongLength)
            }
        }
    }

    /// The bytes that end the body. It fails unless the body has exactly its stated length.
    pub fn end(&self) -> Result<&[u8], WrongLength> {
        match self {
            Self::Chunked => Ok(b"0\r\n\r\n"),
            Self::UntilClose => Ok(b""),
            Self::Sized { remaining: 0, withheld } => Ok(withheld.as_slice()),
            Self::Sized { .. } | Self::Overrun => Err(WrongLength),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_has_its_size_in_hexadecimal_and_only_the_last_is_empty() {
        let mut encoder = BodyEncoder::Chunked;
        assert_eq!(encoder.encode(b"0123456789").unwrap(), b"a\r\n0123456789\r\n");
        assert_eq!(encoder.encode(b"").unwrap(), b"");
        assert_eq!(encoder.end().unwrap(), b"0\r\n\r\n");
    }

    #[test]
    fn the_last_byte_of_a_sized_reply_waits_for_the_end() {
        let (mut encoder, head) = BodyEncoder::sized(4, b"head\n");
        assert_eq!(head, b"head\n");
        assert_eq!(encoder.encode(b"ab").unwrap(), b"ab");
        assert_eq!(encoder.end(), Err(WrongLength));
        assert_eq!(encoder.encode(b"cd").unwrap(), b"c");
        assert_eq!(encoder.encode(b"").unwrap(), b"");
        assert_eq!(encoder.end().unwrap(), b"d");

        let (encoder, head) = BodyEncoder::sized(0, b"head\n");
        assert_eq!((head, encoder.end().unwrap()), (&b"head"[..], &b"\n"[..]));
    }

    #[test]
    fn a_body_that_overran_cannot_be_completed() {
        let (mut encoder, _) = BodyEncoder::sized(1, b"head\n");
        assert_eq!(encoder.encode(b"ab"), Err(WrongLength));
        assert_eq!(encoder.encode(b"a"), Err(WrongLength));
        assert_eq!(encoder.end(), Err(WrongLength));
    }
}
