//! `BodyEncoder`: frames the pieces of a streamed reply.

/// Turns the pieces of a reply's body into the bytes to send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BodyEncoder {
    Chunked,
    /// The pieces are sent as they are, and closing the connection ends the body.
    UntilClose,
}

impl BodyEncoder {
    /// The bytes to send for `piece`.
    pub fn encode(self, piece: &[u8]) -> Vec<u8> {
        match self {
            // An empty chunk would end the body, so an empty piece is not framed.
            Self::Chunked if !piece.is_empty() => {
                [format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat()
            }
            Self::Chunked | Self::UntilClose => piece.to_vec(),
        }
    }

    /// The bytes that end the body.
    pub fn end(self) -> &'static [u8] {
        match self {
            Self::Chunked => b"0\r\n\r\n",
            Self::UntilClose => b"",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_has_its_size_in_hexadecimal_and_only_the_last_is_empty() {
        let encoder = BodyEncoder::Chunked;
        assert_eq!(encoder.encode(b"0123456789"), b"a\r\n0123456789\r\n");
        assert_eq!(encoder.encode(b""), b"");
        assert_eq!(encoder.end(), b"0\r\n\r\n");
    }
}
