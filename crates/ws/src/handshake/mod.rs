//! The opening handshake: `server` answers it, and `client` begins it. `origin` decides which pages
//! may connect, and `extensions` agrees on compression.

mod client;
mod extensions;
mod origin;
mod server;

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, PAD};
pub(crate) use client::ClientHandshake;
pub use client::{WsRefusal, WsRequest};
pub use server::{WsUpgrade, accept, offered_protocols};

use crate::codec::Deflate;
use crate::config::ProtocolIndex;

/// The last character of a key has four spare bits, which some clients do not leave zero.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
const VERSION: &str = "13";
/// The length of `Sec-WebSocket-Key`, before it is encoded.
const KEY_BYTES: usize = 16;

/// What a handshake has settled.
#[derive(Clone, Copy, Default)]
pub(crate) struct Agreement {
    pub protocol: Option<ProtocolIndex>,
    pub deflate: Option<Deflate>,
}

/// The `Sec-WebSocket-Accept` that answers `key`.
fn accept_value(key: &[u8]) -> String {
    let mut hash = sha1_smol::Sha1::from(key);
    hash.update(b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    BASE64.encode(hash.digest().bytes())
}

/// The values of all the headers with this name, in any letter case.
fn values<'a>(
    headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    name: &'static str,
) -> impl Iterator<Item = &'a [u8]> {
    headers.filter(move |(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// The members of comma-separated lists. A list that is not text has none.
fn members<'a>(lists: impl Iterator<Item = &'a [u8]>) -> impl Iterator<Item = &'a str> {
    let lists = lists.filter_map(|list| str::from_utf8(list).ok());
    lists.flat_map(|list| split(list, ',')).filter(|member| !member.is_empty())
}

/// Splits `text` at each `separator` that is not inside quotes, and trims the parts.
fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let ends_part = move |found| {
        let is_literal = is_escaped;
        is_escaped = is_quoted && !is_literal && found == '\\';
        is_quoted ^= found == '"' && !is_literal;
        found == separator && !is_quoted
    };
    text.split(ends_part).map(str::trim_ascii)
}

/// The item, if there is exactly one.
fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
