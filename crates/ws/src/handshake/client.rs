//! The client's half of the opening handshake, as in section 4.1 of RFC 6455.

use std::io;

use base64::Engine;
use handbell_net::{CloseReason, Input};

use super::{Agreement, BASE64, KEY_BYTES, VERSION};
use super::{accept_value, extensions, members, only, values};
use crate::config::Settings;

const MAX_HEAD: usize = 32 << 10;
const MAX_HEADERS: usize = 100;

/// What a [client](crate::WsConfig::client) asks a server for.
///
/// ```
/// use handbell::ws::WsRequest;
///
/// let request = WsRequest::new("example.com", "/feed?since=7").header("Cookie", "session=1");
/// ```
#[derive(Clone)]
#[must_use = "a request is sent only by the client that is given it"]
pub struct WsRequest {
    target: String,
    headers: Vec<(String, String)>,
}

impl WsRequest {
    /// Asks `host`, with its port unless that is the default, for `target`: a path and any query.
    pub fn new(host: &str, target: &str) -> Self {
        Self { target: target.to_owned(), headers: Vec::new() }.header("Host", host)
    }

    /// Adds a header. If a name, a value or the target is malformed, nothing is sent, and the
    /// connection closes with an error.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }
}

/// Leaves out the query and the headers, which may hold secrets.
impl std::fmt::Debug for WsRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let path = self.target.split('?').next().unwrap_or_default();
        f.debug_struct("WsRequest").field("path", &path).finish_non_exhaustive()
    }
}

/// The answer of a server that has turned a client's WebSocket down.
///
/// ```
/// use handbell::CloseReason;
/// use handbell::ws::WsRefusal;
///
/// /// Call this from `on_close`.
/// fn retry_after(reason: &CloseReason) -> Option<&[u8]> {
///     WsRefusal::of(reason).filter(|refusal| refusal.status() == 429)?.header("retry-after")
/// }
/// ```
#[derive(Clone)]
pub struct WsRefusal {
    status: u16,
    headers: Vec<(String, Vec<u8>)>,
}

impl WsRefusal {
    /// The refusal that is the cause of `reason`, if one is.
    #[must_use]
    pub fn of(reason: &CloseReason) -> Option<&Self> {
        reason.error()?.get_ref()?.downcast_ref()
    }

    /// The code of the answer's status.
    #[must_use]
    pub fn status(&self) -> u16 {
        self.status
    }

    /// The first header with this name, in any letter case.
    #[must_use]
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// Every header, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.headers.iter().map(|(name, value)| (&**name, &**value))
    }
}

impl std::fmt::Display for WsRefusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot open the WebSocket: the server answered {}", self.status)
    }
}

/// Leaves out the headers, which may hold secrets.
impl std::fmt::Debug for WsRefusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WsRefusal").field("status", &self.status).finish_non_exhaustive()
    }
}

impl std::error::Error for WsRefusal {}

/// A handshake that waits for the server's answer.
pub(crate) struct ClientHandshake {
    request: WsRequest,
    key: String,
}

impl ClientHandshake {
    pub fn new(request: WsRequest, settings: &Settings) -> Self {
        let mut key = [0; KEY_BYTES];
        getrandom::fill(&mut key).expect("the system has random bytes");
        let key = BASE64.encode(key);
        let mut request = request
            .header("Upgrade", "websocket")
            .header("Connection", "Upgrade")
            .header("Sec-WebSocket-Version", VERSION)
            .header("Sec-WebSocket-Key", &key);
        if !settings.protocols.is_empty() {
            request = request.header("Sec-WebSocket-Protocol", &settings.protocols.join(", "));
        }
        if let Some(offer) = extensions::offer(settings.compression) {
            request = request.header("Sec-WebSocket-Extensions", &offer);
        }
        Self { request, key }
    }

    /// The bytes to send.
    pub fn head(&self) -> io::Result<String> {
        let WsRequest { target, headers } = &self.request;
        let malformed = |what: &str| failure(io::ErrorKind::InvalidInput, what);
        if !target.starts_with('/') || !target.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(malformed("the target must begin with / and be percent-encoded"));
        }
        let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
        let mut head = format!("GET {target} HTTP/1.1\r\n");
        for (name, value) in headers {
            let has_control = value.bytes().any(|byte| byte.is_ascii_control() && byte != b'\t');
            if name.is_empty() || !name.bytes().all(in_name) || has_control {
                return Err(malformed(&format!("the header {name:?} is malformed")));
            }
            head += &format!("{name}: {value}\r\n");
        }
        Ok(head + "\r\n")
    }

    /// Takes the server's answer from `input`, once it has all arrived.
    pub fn read_answer(
        &self,
        input: &mut Input,
        settings: &Settings,
    ) -> io::Result<Option<Agreement>> {
        loop {
            let end = input.find("\r\n\r\n");
            if end.unwrap_or(input.len()) > MAX_HEAD {
                return Err(invalid("the server's answer is too long"));
            }
            let Some(head) = end.and_then(|end| input.take(end + 4)) else { return Ok(None) };
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut answer = httparse::Response::new(&mut headers);
            if !answer.parse(head).is_ok_and(|status| status.is_complete()) {
                return Err(invalid("the server's answer is not HTTP"));
            }
            match answer.code.unwrap_or_default() {
                101 => return self.check(answer.headers, settings).map(Some).map_err(invalid),
                // These are interim answers, and the real one follows.
                100..200 => {}
                status => {
                    let headers =
                        answer.headers.iter().map(|it| (it.name.into(), it.value.into())).collect();
                    return Err(io::Error::new(
                        io::ErrorKind::ConnectionRefused,
                        WsRefusal { status, headers },
                    ));
                }
            }
        }
    }

    fn check(
        &self,
        headers: &[httparse::Header],
        settings: &Settings,
    ) -> Result<Agreement, &'static str> {
        let all = |name| values(headers.iter().map(|header| (header.name, header.value)), name);
        let lists = |name, token| members(all(name)).any(|it| it.eq_ignore_ascii_case(token));
        if !(lists("upgrade", "websocket") && lists("connection", "upgrade")) {
            return Err("the server switched to another protocol");
        }
        if only(all("sec-websocket-accept")) != Some(accept_value(self.key.as_bytes()).as_bytes()) {
            return Err("the server's Sec-WebSocket-Accept is wrong");
        }
        let mut agreement = Agreement::default();
        for chosen in members(all("sec-websocket-protocol")) {
            let index = settings.find_protocol(|name| name == chosen);
            let index = index.filter(|_| agreement.protocol.is_none());
            agreement.protocol = Some(index.ok_or("the server's subprotocol was not offered")?);
        }
        for chosen in members(all("sec-websocket-extensions")) {
            let deflate = extensions::read_answer(chosen, settings.compression);
            let deflate = deflate.filter(|_| agreement.deflate.is_none());
            agreement.deflate = Some(deflate.ok_or("the server's extension was not offered")?);
        }
        Ok(agreement)
    }
}

fn invalid(why: &str) -> io::Error {
    failure(io::ErrorKind::InvalidData, why)
}

fn failure(kind: io::ErrorKind, why: &str) -> io::Error {
    io::Error::new(kind, format!("cannot open the WebSocket: {why}"))
}
