//! The server's half of the opening handshake, as in section 4.2 of RFC 6455.

use std::sync::LazyLock;

use base64::Engine;
use handbell_http::{Method, Reply, Request, Status};

use super::{Agreement, BASE64, KEY_BYTES, VERSION};
use super::{accept_value, extensions, members, only, origin, values};
use crate::codec::Role;
use crate::session::Session;
use crate::{WebSocket, WsConfig, WsHandler};

/// Accepts a WebSocket from an HTTP route, with the default settings. See [`WsConfig::accept`].
pub fn accept(request: &Request, reply: Reply, handler: impl WsHandler + 'static) {
    static DEFAULTS: LazyLock<WsConfig> = LazyLock::new(WsConfig::new);
    DEFAULTS.accept(request, reply, handler);
}

/// The subprotocols that a client offers, in its order. To speak one, name it in
/// [`WsConfig::protocols`].
pub fn offered_protocols<'a>(request: &Request<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    members(values(request.headers(), "sec-websocket-protocol"))
}

/// Why a handshake is turned down.
struct Refusal(Status, &'static str);

/// A handshake that has yet to be answered. It comes from [`WsConfig::upgrade`], borrows nothing and is `Send`,
/// so a route can first wait for a login. To turn the client down, drop it and answer through the `Reply`.
#[must_use = "the client waits for an answer"]
pub struct WsUpgrade(Result<Answer, Refusal>);

/// How a good handshake is accepted.
struct Answer {
    config: WsConfig,
    headers: Vec<(&'static str, String)>,
    agreement: Agreement,
}

impl WsUpgrade {
    /// As [`WsConfig::accept`], with a reply that may be a later one.
    pub fn accept(self, reply: Reply, handler: impl WsHandler + 'static) {
        let Answer { config, headers, agreement } = match self.0 {
            Ok(answer) => answer,
            Err(refusal) => return refuse(reply, refusal),
        };
        let reply =
            headers.into_iter().fold(reply, |reply, (name, value)| reply.header(name, value));
        reply.upgrade(
            "websocket",
            WebSocket::new(Session::new(&config, Role::Server, agreement), handler),
        );
    }
}

impl std::fmt::Debug for WsUpgrade {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WsUpgrade").field("is_valid", &self.0.is_ok()).finish_non_exhaustive()
    }
}

impl WsConfig {
    /// Checks the handshake in `request`, answers it, and gives the connection to `handler`. Headers
    /// that were set on `reply`, such as a cookie, go with the answer.
    ///
    /// A bad handshake is refused, and `handler` is dropped without any callback:
    ///
    /// | Status | For |
    /// |---|---|
    /// | 405 | A method other than `GET` |
    /// | 426 | A request that asks for no WebSocket, or for a version other than 13 |
    /// | 400 | A missing, repeated or malformed key |
    /// | 403 | An `Origin` that neither matches `Host` nor is [allowed](Self::allow_origins) |
    pub fn accept(&self, request: &Request, reply: Reply, handler: impl WsHandler + 'static) {
        self.upgrade(request).accept(reply, handler);
    }

    /// Reads the handshake in `request`, so that it can be answered after the route has returned.
    pub fn upgrade(&self, request: &Request) -> WsUpgrade {
        WsUpgrade(self.check(request).map(|key| {
            let mut headers = vec![("Sec-WebSocket-Accept", accept_value(key))];
            let is_offered = |name: &str| offered_protocols(request).any(|offered| offered == name);
            let mut agreement =
                Agreement { protocol: self.0.find_protocol(is_offered), deflate: None };
            if let Some(index) = agreement.protocol {
                headers.push(("Sec-WebSocket-Protocol", self.0.protocol(index).into()));
            }
            let offers = members(values(request.headers(), "sec-websocket-extensions"));
            if let Some((deflate, answer)) = extensions::accept_offer(offers, self.0.compression) {
                agreement.deflate = Some(deflate);
                headers.push(("Sec-WebSocket-Extensions", answer));
            }
            Answer { config: self.clone(), headers, agreement }
        }))
    }

    /// Returns the client's key.
    fn check<'a>(&self, request: &Request<'a>) -> Result<&'a [u8], Refusal> {
        let all = |name| values(request.headers(), name);
        if request.method() != Method::GET {
            return Err(Refusal(Status::METHOD_NOT_ALLOWED, "a WebSocket is opened with GET"));
        }
        if !request.wants_upgrade("websocket") {
            return Err(Refusal(Status::UPGRADE_REQUIRED, "this is a WebSocket"));
        }
        if only(all("sec-websocket-version")) != Some(VERSION.as_bytes()) {
            return Err(Refusal(Status::UPGRADE_REQUIRED, "the WebSocket version must be 13"));
        }
        let key = only(all("sec-websocket-key"))
            .filter(|key| BASE64.decode(key).is_ok_and(|key| key.len() == KEY_BYTES))
            .ok_or(Refusal(Status::BAD_REQUEST, "Sec-WebSocket-Key must be 16 bytes in base64"))?;
        if !all("origin").all(|it| origin::is_allowed(it, request.host(), &self.0.origins)) {
            return Err(Refusal(Status::FORBIDDEN, "pages of this origin may not connect"));
        }
        Ok(key)
    }
}

fn refuse(reply: Reply, Refusal(status, why): Refusal) {
    let reply = match status {
        Status::METHOD_NOT_ALLOWED => reply.header("Allow", "GET"),
        Status::UPGRADE_REQUIRED => {
            reply.header("Upgrade", "websocket").header("Sec-WebSocket-Version", VERSION)
        }
        _ => reply,
    };
    reply.status(status).text(format!("{status}: {why}\n"));
}
