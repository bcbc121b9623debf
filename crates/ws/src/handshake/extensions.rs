//! Agrees on permessage-deflate and its parameters, as in section 7.1 of RFC 7692.

use super::split;
use crate::Compression;
use crate::codec::{Context, Deflate, WindowBits};

const NAME: &str = "permessage-deflate";
const SERVER_NO_CONTEXT: &str = "server_no_context_takeover";
const CLIENT_NO_CONTEXT: &str = "client_no_context_takeover";
const SERVER_WINDOW: &str = "server_max_window_bits";
const CLIENT_WINDOW: &str = "client_max_window_bits";

/// An offer, or the answer to one.
#[derive(Default)]
struct Parameters {
    server_no_context: bool,
    client_no_context: bool,
    server_window: Option<WindowBits>,
    /// An offer may name this parameter without a value.
    client_window: Option<Option<WindowBits>>,
}

impl Parameters {
    /// `None` for another extension, or for a parameter that is unknown, repeated or malformed.
    fn parse(extension: &str) -> Option<Self> {
        let mut parts = split(extension, ';');
        parts.next().filter(|name| name.eq_ignore_ascii_case(NAME))?;
        let mut found = Self::default();
        for part in parts {
            let (name, bits) = match part.split_once('=') {
                Some((name, value)) => (name.trim_ascii(), Some(parse_window(value.trim_ascii())?)),
                None => (part, None),
            };
            let is_repeated = match (name.to_ascii_lowercase().as_str(), bits) {
                (SERVER_NO_CONTEXT, None) => std::mem::replace(&mut found.server_no_context, true),
                (CLIENT_NO_CONTEXT, None) => std::mem::replace(&mut found.client_no_context, true),
                (SERVER_WINDOW, Some(bits)) => found.server_window.replace(bits).is_some(),
                (CLIENT_WINDOW, _) => found.client_window.replace(bits).is_some(),
                _ => return None,
            };
            if is_repeated {
                return None;
            }
        }
        Some(found)
    }
}

fn parse_window(value: &str) -> Option<WindowBits> {
    let quoted = value.strip_prefix('"').and_then(|value| value.strip_suffix('"'));
    let digits = quoted.unwrap_or(value);
    WindowBits::new(digits.parse().ok().filter(|_| !digits.starts_with(['0', '+']))?)
}

fn context(is_ruled_out: bool) -> Context {
    if is_ruled_out { Context::PerMessage } else { Context::Kept }
}

/// Takes the first offer that is valid, and gives the header's value that says so.
pub(super) fn accept_offer<'a>(
    mut offers: impl Iterator<Item = &'a str>,
    compression: Compression,
) -> Option<(Deflate, String)> {
    if compression == Compression::Off {
        return None;
    }
    let offer = offers.find_map(Parameters::parse)?;
    let per_message = compression == Compression::PerMessage;
    let deflate = Deflate {
        sending: context(per_message || offer.server_no_context),
        receiving: context(per_message || offer.client_no_context),
        window: offer.server_window.unwrap_or(WindowBits::MAX),
    };
    let mut answer = NAME.to_owned();
    if deflate.sending == Context::PerMessage {
        answer += &format!("; {SERVER_NO_CONTEXT}");
    }
    if deflate.receiving == Context::PerMessage {
        answer += &format!("; {CLIENT_NO_CONTEXT}");
    }
    if let Some(window) = offer.server_window {
        answer += &format!("; {SERVER_WINDOW}={}", window.get());
    }
    Some((deflate, answer))
}

/// The header's value with which a client offers compression.
pub(super) fn offer(compression: Compression) -> Option<String> {
    match compression {
        Compression::Off => None,
        Compression::PerMessage => {
            Some(format!("{NAME}; {SERVER_NO_CONTEXT}; {CLIENT_NO_CONTEXT}; {CLIENT_WINDOW}"))
        }
        Compression::ContextTakeover => Some(format!("{NAME}; {CLIENT_WINDOW}")),
    }
}

/// Reads the server's answer to [`offer`]. `None` if the client must fail the connection.
pub(super) fn read_answer(answer: &str, compression: Compression) -> Option<Deflate> {
    let answer = Parameters::parse(answer).filter(|_| compression != Compression::Off)?;
    Some(Deflate {
        sending: context(compression == Compression::PerMessage || answer.client_no_context),
        receiving: context(answer.server_no_context),
        window: answer.client_window.unwrap_or(Some(WindowBits::MAX))?,
    })
}
