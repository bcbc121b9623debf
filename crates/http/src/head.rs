//! Parses a request's head, and applies what RFC 9112 says about its target, host and framing.

use std::mem::MaybeUninit;

use httparse::Header;

use crate::status::Refusal;
use crate::{Method, Status};

pub(crate) const TOO_LARGE: Refusal = Refusal(
    Status::REQUEST_HEADER_FIELDS_TOO_LARGE,
    "the head is too long, or has too many fields",
);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Version {
    Http10,
    #[default]
    Http11,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Framing {
    Length(u64),
    Chunked,
}

pub(crate) struct Head<'a> {
    /// In bytes, with the empty line.
    pub len: usize,
    pub method: Method<'a>,
    /// The path and the query.
    pub target: &'a str,
    /// Checked, and so ASCII.
    pub host: Option<&'a [u8]>,
    pub version: Version,
    pub headers: &'a [Header<'a>],
    pub framing: Framing,
    pub keep_alive: bool,
    pub expects_continue: bool,
}

/// Gives `None` while the head is incomplete.
#[inline]
pub(crate) fn parse<'h, 'b: 'h>(
    bytes: &'b [u8],
    room: &'h mut [MaybeUninit<Header<'b>>],
    max_len: usize,
) -> Result<Option<Head<'h>>, Refusal> {
    let mut parsed = httparse::Request::new(&mut []);
    let bytes = &bytes[..bytes.len().min(max_len)];
    let len = match parsed.parse_with_uninit_headers(bytes, room) {
        Ok(httparse::Status::Complete(len)) => len,
        Ok(httparse::Status::Partial) if bytes.len() < max_len => return Ok(None),
        Ok(httparse::Status::Partial) if parsed.method.is_some() && parsed.path.is_none() => {
            return Err(Refusal(Status::URI_TOO_LONG, "the target is too long"));
        }
        Ok(httparse::Status::Partial) => return Err(TOO_LARGE),
        Err(error) => return Err(explain(error, bytes, &parsed)),
    };
    let mut head = Head {
        len,
        method: Method(parsed.method.unwrap_or_default()),
        target: parsed.path.unwrap_or_default(),
        host: None,
        version: if parsed.version == Some(0) { Version::Http10 } else { Version::Http11 },
        headers: parsed.headers,
        framing: Framing::Length(0),
        keep_alive: false,
        expects_continue: false,
    };
    head.read_headers()?;
    head.read_target()?;
    Ok(Some(head))
}

#[cold]
fn explain(error: httparse::Error, bytes: &[u8], parsed: &httparse::Request) -> Refusal {
    let version_at =
        parsed.method.zip(parsed.path).map(|(method, path)| method.len() + path.len() + 2);
    let version = version_at.and_then(|at| bytes.get(at..)?.strip_prefix(b"HTTP/"));
    match error {
        httparse::Error::TooManyHeaders => TOO_LARGE,
        httparse::Error::Version if matches!(version, Some([b'0' | b'2'..=b'9', ..])) => {
            Refusal(Status::HTTP_VERSION_NOT_SUPPORTED, "this server speaks HTTP/1.0 and HTTP/1.1")
        }
        httparse::Error::HeaderName | httparse::Error::HeaderValue => {
            Refusal::bad("a header is malformed")
        }
        _ => Refusal::bad("the head is malformed"),
    }
}

/// The members of a comma-separated list.
pub(crate) fn tokens(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|token| !token.is_empty())
}

pub(crate) fn has_token(list: &[u8], token: &str) -> bool {
    tokens(list).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}

/// A table that is true for letters, digits and `others`.
const fn alphanumerics_and(others: &[u8]) -> [bool; 256] {
    let (mut table, mut index) = ([false; 256], 0);
    while index < table.len() {
        table[index] |= (index as u8).is_ascii_alphanumeric();
        if index < others.len() {
            table[others[index] as usize] = true;
        }
        index += 1;
    }
    table
}

pub(crate) fn is_token(text: &[u8]) -> bool {
    const IN_TOKEN: [bool; 256] = alphanumerics_and(b"!#$%&'*+-.^_`|~");
    !text.is_empty() && text.iter().all(|&byte| IN_TOKEN[usize::from(byte)])
}

/// Checks for a name or a bracketed address, and then any port.
fn host(text: &[u8]) -> Result<&[u8], Refusal> {
    const IN_NAME: [bool; 256] = alphanumerics_and(b"-._~!$&'()*+,;=%");
    let in_name = |byte: &u8| IN_NAME[usize::from(*byte)];
    let port = match text {
        [b'[', rest @ ..] => {
            let len = rest.iter().take_while(|&byte| in_name(byte) || *byte == b':').count();
            rest[len..].strip_prefix(b"]")
        }
        _ => Some(&text[text.iter().take_while(|&byte| in_name(byte)).count()..]),
    };
    let valid = match port {
        Some([b':', digits @ ..]) => digits.iter().all(u8::is_ascii_digit),
        other => other.is_some_and(<[u8]>::is_empty),
    };
    valid.then_some(text).ok_or(Refusal::bad("the host is malformed"))
}

fn content_length(text: &[u8]) -> Result<u64, Refusal> {
    if text.is_empty() || !text.iter().all(u8::is_ascii_digit) {
        return Err(Refusal::bad("Content-Length is not a number"));
    }
    Ok(text
        .iter()
        .fold(0, |sum: u64, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into())))
}

impl Head<'_> {
    #[inline]
    fn read_headers(&mut self) -> Result<(), Refusal> {
        let (mut length, mut encoded, mut close, mut keep_alive) = (None, false, false, false);
        for &Header { name, value } in self.headers {
            let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
            if is("host") {
                if self.host.replace(host(value)?).is_some() {
                    return Err(Refusal::bad("Host is repeated"));
                }
            } else if is("content-length") {
                if length.replace(content_length(value)?).is_some() {
                    return Err(Refusal::bad("Content-Length is repeated"));
                }
            } else if is("transfer-encoding") {
                encoded = true;
            } else if is("connection") {
                close |= has_token(value, "close");
                keep_alive |= has_token(value, "keep-alive");
            } else if is("expect") && self.version == Version::Http11 {
                if !tokens(value).all(|token| token.eq_ignore_ascii_case(b"100-continue")) {
                    return Err(Refusal(
                        Status::EXPECTATION_FAILED,
                        "only 100-continue can be expected",
                    ));
                }
                self.expects_continue |= tokens(value).next().is_some();
            }
        }
        if self.host.is_none() && self.version == Version::Http11 {
            return Err(Refusal::bad("Host is missing"));
        }
        self.keep_alive = !close && (keep_alive || self.version == Version::Http11);
        self.framing = match (encoded, length) {
            (false, length) => Framing::Length(length.unwrap_or(0)),
            (true, None) => self.check_codings().map(|()| Framing::Chunked)?,
            (true, Some(_)) => {
                return Err(Refusal::bad("Transfer-Encoding comes with Content-Length"));
            }
        };
        Ok(())
    }

    fn check_codings(&self) -> Result<(), Refusal> {
        let lists = self
            .headers
            .iter()
            .filter(|header| header.name.eq_ignore_ascii_case("transfer-encoding"));
        let codings = lists.flat_map(|header| tokens(header.value));
        let chunked: Vec<bool> =
            codings.map(|coding| coding.eq_ignore_ascii_case(b"chunked")).collect();
        match chunked.as_slice() {
            _ if self.version == Version::Http10 => {
                Err(Refusal::bad("HTTP/1.0 has no Transfer-Encoding"))
            }
            [true] => Ok(()),
            [before @ .., true] if !before.contains(&true) => {
                Err(Refusal(Status::NOT_IMPLEMENTED, "the only transfer coding here is chunked"))
            }
            _ => Err(Refusal::bad("Transfer-Encoding must end with its only chunked")),
        }
    }

    #[inline]
    fn read_target(&mut self) -> Result<(), Refusal> {
        if self.method == Method("CONNECT") {
            return Err(Refusal(Status::NOT_IMPLEMENTED, "this server makes no tunnels"));
        }
        if !self.target.starts_with('/') && (self.method, self.target) != (Method::OPTIONS, "*") {
            let is_http =
                |scheme: &str| ["http", "https"].iter().any(|s| s.eq_ignore_ascii_case(scheme));
            let absolute = self.target.split_once("://").filter(|(scheme, _)| is_http(scheme));
            let (_, rest) = absolute.ok_or(Refusal::bad("the target is malformed"))?;
            let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            if authority.is_empty() || authority.starts_with(':') {
                return Err(Refusal::bad("the target has no host"));
            }
            (self.host, self.target) = (Some(host(authority.as_bytes())?), path);
        }
        Ok(())
    }
}
