//! Parses a request's head, and applies what RFC 9112 says about its target, host and framing.

use std::mem::MaybeUninit;

use httparse::Header;

use super::syntax::{has_token, parse_content_length, parse_host, tokens};
use super::{Method, Refusal, Status};

pub(crate) const HEAD_TOO_LARGE: Refusal = Refusal(
    Status::REQUEST_HEADER_FIELDS_TOO_LARGE,
    "the head is too long, or has too many fields",
);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Version {
    Http10,
    #[default]
    Http11,
}

/// How the end of a request's body is found. A request with no body has a length of zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Framing {
    Length(u64),
    Chunked,
}

/// The request line and the headers of a valid request.
pub(crate) struct Head<'a> {
    /// The length of the head in bytes, including the empty line that ends it.
    pub len: usize,
    pub method: Method<'a>,
    /// The path and the query.
    pub target: &'a str,
    /// The host and any port. It has been validated, so it is ASCII.
    pub host: Option<&'a [u8]>,
    pub version: Version,
    pub headers: &'a [Header<'a>],
    pub framing: Framing,
    pub keep_alive: bool,
    pub expects_continue: bool,
}

/// Parses the head at the start of `bytes`, or returns `None` if it is incomplete. A head is
/// refused if it is longer than `max_len`, or has more headers than there are `slots`.
///
/// `spare_slots` holds the headers in the rare case that the version is from HTTP/1.2 to 1.9.
#[inline]
pub(crate) fn parse<'h, 'b: 'h>(
    bytes: &'b [u8],
    slots: &'h mut [MaybeUninit<Header<'b>>],
    spare_slots: &'h mut Vec<Header<'b>>,
    max_len: usize,
) -> Result<Option<Head<'h>>, Refusal> {
    let mut parsed = httparse::Request::new(&mut []);
    let (bytes, max_headers) = (&bytes[..bytes.len().min(max_len)], slots.len());
    let outcome = match parsed.parse_with_uninit_headers(bytes, slots) {
        Err(httparse::Error::Version) => {
            spare_slots.resize(max_headers, httparse::EMPTY_HEADER);
            parse_higher_minor_version(bytes, &mut parsed, spare_slots)
        }
        outcome => outcome,
    };
    let len = match outcome {
        Ok(httparse::Status::Complete(len)) => len,
        Ok(httparse::Status::Partial) if bytes.len() < max_len => return Ok(None),
        Ok(httparse::Status::Partial) if parsed.method.is_some() && parsed.path.is_none() => {
            return Err(Refusal(Status::URI_TOO_LONG, "the target is too long"));
        }
        Ok(httparse::Status::Partial) => return Err(HEAD_TOO_LARGE),
        Err(error) => return Err(refusal_for(error, bytes, &parsed)),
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

/// What follows `HTTP/` in a head whose method and target have been parsed.
fn version_onwards<'b>(bytes: &'b [u8], parsed: &httparse::Request) -> Option<&'b [u8]> {
    let version_at = parsed.method?.len() + parsed.path?.len() + 2;
    bytes.get(version_at..)?.strip_prefix(b"HTTP/")
}

/// Goes on with a head whose version httparse has refused. It knows only 1.0 and 1.1, but RFC 9110,
/// section 2.5, asks a server to treat a higher minor version as the highest that it implements.
#[cold]
fn parse_higher_minor_version<'h, 'b>(
    bytes: &'b [u8],
    parsed: &mut httparse::Request<'h, 'b>,
    slots: &'h mut [Header<'b>],
) -> httparse::Result<usize> {
    let Some([b'1', b'.', b'2'..=b'9', line_end @ ..]) = version_onwards(bytes, parsed) else {
        return Err(httparse::Error::Version);
    };
    let rest = match line_end {
        [] | [b'\r'] => return Ok(httparse::Status::Partial),
        [b'\r', b'\n', rest @ ..] | [b'\n', rest @ ..] => rest,
        _ => return Err(httparse::Error::NewLine),
    };
    let httparse::Status::Complete((len, headers)) = httparse::parse_headers(rest, slots)? else {
        return Ok(httparse::Status::Partial);
    };
    let count = headers.len();
    (parsed.version, parsed.headers) = (Some(1), &mut slots[..count]);
    Ok(httparse::Status::Complete(bytes.len() - rest.len() + len))
}

#[cold]
fn refusal_for(error: httparse::Error, bytes: &[u8], parsed: &httparse::Request) -> Refusal {
    let version = version_onwards(bytes, parsed);
    match error {
        httparse::Error::TooManyHeaders => HEAD_TOO_LARGE,
        httparse::Error::Version if matches!(version, Some([b'0' | b'2'..=b'9', ..])) => {
            Refusal(Status::HTTP_VERSION_NOT_SUPPORTED, "this server speaks HTTP/1.0 and HTTP/1.1")
        }
        httparse::Error::HeaderName | httparse::Error::HeaderValue => {
            Refusal::bad("a header is malformed")
        }
        _ => Refusal::bad("the head is malformed"),
    }
}

impl Head<'_> {
    /// Fills in the host, the framing, and what `Connection` and `Expect` ask for.
    #[inline]
    fn read_headers(&mut self) -> Result<(), Refusal> {
        let (mut length, mut encoded, mut close, mut keep_alive) = (None, false, false, false);
        for &Header { name, value } in self.headers {
            let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
            if is("host") {
                if self.host.replace(parse_host(value)?).is_some() {
                    return Err(Refusal::bad("Host is repeated"));
                }
            } else if is("content-length") {
                if length.replace(parse_content_length(value)?).is_some() {
                    return Err(Refusal::bad("Content-Length is repeated"));
                }
            } else if is("transfer-encoding") {
                encoded = true;
            } else if is("connection") {
                // Browsers send exactly this, which needs no splitting.
                let is_usual = value == b"keep-alive";
                close |= !is_usual && has_token(value, "close");
                keep_alive |= is_usual || has_token(value, "keep-alive");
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

    /// Checks that `chunked` is the one and only transfer coding.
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

    /// Checks the target. An absolute one is split into a path and a host, which overrides `Host`.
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
            (self.host, self.target) = (Some(parse_host(authority.as_bytes())?), path);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses with limits of 3 headers and 100 bytes, and returns what `pick` takes from the head.
    fn parsed<T>(text: &str, pick: impl FnOnce(Head) -> T) -> Result<Option<T>, u16> {
        let (mut slots, mut spare_slots) = ([MaybeUninit::uninit(); 3], Vec::new());
        let head = parse(text.as_bytes(), &mut slots, &mut spare_slots, 100);
        head.map(|head| head.map(pick)).map_err(|Refusal(status, _)| status.code())
    }

    #[test]
    fn a_head_is_incomplete_until_its_empty_line() {
        let text = "PUT /a?b HTTP/1.1\r\nHost: c\r\nContent-Length: 4\r\n\r\n";
        for cut in 0..text.len() {
            assert_eq!(parsed(&text[..cut], |_| ()), Ok(None), "{cut}");
        }
        let found = parsed(&format!("{text}body"), |head| (head.len, head.framing));
        assert_eq!(found, Ok(Some((text.len(), Framing::Length(4)))));
    }

    #[test]
    fn a_higher_minor_version_is_parsed_exactly_as_1_1_is() {
        let long = format!("\r\nA: {}", "a".repeat(100));
        for rest in [
            "\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nbody",
            "\nHost: a\n\n",
            "\r\n\r\n",
            "0\r\nHost: a\r\n\r\n",
            "\rHost: a\r\n\r\n",
            "\r\n Host: a\r\n\r\n",
            "\r\nHost: a\r\nB: 2\r\nC: 3\r\nD: 4\r\n\r\n",
            &long,
        ] {
            for cut in 0..=rest.len() {
                let [known, higher @ ..] = [1, 2, 9].map(|minor| {
                    parsed(&format!("PUT / HTTP/1.{minor}{}", &rest[..cut]), |head| {
                        (head.len, head.version, head.framing, head.headers.len())
                    })
                });
                assert_eq!(higher, [known; 2], "{:?}", &rest[..cut]);
            }
        }
    }

    #[test]
    fn keep_alive_depends_on_the_version_and_on_connection() {
        for (rest, expected) in [
            ("1.1\r\nHost: a", true),
            ("1.1\r\nHost: a\r\nConnection: close", false),
            ("1.0", false),
            ("1.0\r\nConnection: keep-alive", true),
        ] {
            let found = parsed(&format!("GET / HTTP/{rest}\r\n\r\n"), |head| head.keep_alive);
            assert_eq!(found, Ok(Some(expected)), "{rest}");
        }
    }

    #[test]
    fn an_absolute_target_overrides_host() {
        let text = "GET http://a:1/b HTTP/1.1\r\nHost: c\r\n\r\n";
        let found = parsed(text, |head| (head.host.unwrap().to_vec(), head.target.to_owned()));
        assert_eq!(found, Ok(Some((b"a:1".to_vec(), "/b".to_owned()))));
    }

    #[test]
    fn each_fault_has_its_status() {
        let long = "a".repeat(100);
        for (text, status) in [
            ("GET / HTTP/1.1\r\n\r\n", 400),
            (&format!("GET /{long}"), 414),
            (&format!("GET / HTTP/1.1\r\nA: {long}"), 431),
            ("GET / HTTP/1.0\r\nA: 1\r\nB: 2\r\nC: 3\r\nD: 4\r\n\r\n", 431),
            ("GET / HTTP/2.0\r\n\r\n", 505),
        ] {
            assert_eq!(parsed(text, |_| ()), Err(status), "{text}");
        }
    }
}
