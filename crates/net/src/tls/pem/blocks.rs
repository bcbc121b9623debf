//! Splits the text of a PEM file into its blocks.
//!
//! rustls's own reader skips whatever it does not recognise, so a slip in joining two files would
//! cost a certificate without an error. Here, each block is either found or reported. No error
//! quotes the file, because it may hold a private key.

use std::io;

use memchr::memmem;
use rustls::pki_types::pem::PemObject;

use super::invalid;

const BEGIN: &str = "-----BEGIN ";
const DASHES: &str = "-----";
/// How an END line can look when its BEGIN line was not recognised. A word processor turns hyphens
/// into en and em dashes.
const END_MARKERS: [&str; 3] = ["--END ", "\u{2013}END ", "\u{2014}END "];

/// Bytes that show that a part of the file is not plain text, each with the message for it.
const OTHER_ENCODINGS: [(&[u8], &str); 3] = [
    (b"B\0E\0G\0I\0N", "it has text in UTF-16. Save it as UTF-8"),
    // These are the starts of the identifiers of name attributes, and of RSA and ECDSA.
    (b"\x06\x03\x55\x04", HAS_DER),
    (b"\x2a\x86\x48", HAS_DER),
];
const HAS_DER: &str = "it has binary DER data. Convert a certificate with `openssl x509 -inform DER \
    -in FILE -out new.pem`, or a key with `openssl pkey -inform DER -in FILE -out new.key`";

/// What lies between a BEGIN line and its END line.
pub(super) struct Block {
    /// What the BEGIN line says that it is, such as `CERTIFICATE`.
    pub label: String,
    /// The number of the BEGIN line, counting from 1.
    pub line: usize,
    body: String,
}

impl Block {
    /// Whether this is a key with a passphrase, in PKCS#8 or in OpenSSL's traditional form.
    pub fn is_encrypted(&self) -> bool {
        self.label.starts_with("ENCRYPTED ") || self.body.contains(",ENCRYPTED")
    }

    /// Decodes the body as if its label were `label`.
    pub fn decode<T: PemObject>(&self, label: &str) -> io::Result<T> {
        let text = format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", self.body);
        T::from_pem_slice(text.as_bytes())
            .map_err(|_| invalid(format!("the block on line {} is not valid Base64", self.line)))
    }
}

/// Returns the blocks of a file, in order. Text between them is ignored, and so is a block that has
/// been commented out with `#`.
pub(super) fn split(bytes: &[u8]) -> io::Result<Vec<Block>> {
    for (mark, message) in OTHER_ENCODINGS {
        if memmem::find(bytes, mark).is_some() {
            return Err(invalid(message));
        }
    }
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let (mut blocks, mut open) = (Vec::new(), None::<Block>);
    for (number, mut rest) in (1..).zip(text.split(['\n', '\r'])) {
        // If a file without a final newline was joined to another, one line has two markers.
        loop {
            rest = rest.trim_matches(is_padding);
            if let Some(mut block) = open.take() {
                let (body, marker) = rest.split_at(rest.find(DASHES).unwrap_or(rest.len()));
                block.body.push_str(body);
                if marker.is_empty() {
                    open = Some(block);
                    break;
                }
                let end = format!("-----END {}-----", block.label);
                rest = marker.strip_prefix(&end).ok_or_else(|| missing_end(&block))?;
                blocks.push(block);
            } else if let Some(marker) = rest.strip_prefix(BEGIN) {
                let (label, after) = marker.split_once(DASHES).ok_or_else(|| {
                    invalid(format!("the BEGIN on line {number} does not end in five hyphens"))
                })?;
                open = Some(Block { label: label.into(), line: number, body: String::new() });
                rest = after;
            } else if !rest.starts_with('#') && END_MARKERS.iter().any(|end| rest.contains(end)) {
                return Err(invalid(format!(
                    "the END on line {number} has no BEGIN line: one must start with five hyphens"
                )));
            } else {
                break;
            }
        }
    }
    open.map_or(Ok(blocks), |block| Err(missing_end(&block)))
}

/// Whether this is white space, a byte order mark, or the NUL that some tools write at the end.
fn is_padding(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\0')
}

fn missing_end(block: &Block) -> io::Error {
    invalid(format!("the block on line {} has no END line that matches its BEGIN", block.line))
}
