//! The routes of `--web`: the page, and the WebSocket through which it joins the room.

use std::sync::Arc;
use std::time::Duration;

use handbell::http::{Http, Method, Reply, Request, Status};
use handbell::prelude::*;
use handbell::ws::{WsConfig, WsHandler};

use crate::room::Room;
use crate::roster::Roster;
use crate::websocket::{self, WebMember};

const PAGE: &str = include_str!("page.html");
const SCRIPT: &str = include_str!("page.js");

pub struct Site {
    config: WsConfig,
    rooms: LoopState<Room>,
    roster: Arc<Roster>,
    idle_timeout: Option<Duration>,
}

impl Site {
    pub fn new(
        rooms: &LoopState<Room>,
        roster: &Arc<Roster>,
        idle_timeout: Option<Duration>,
    ) -> Self {
        let config = websocket::config(idle_timeout);
        Self { config, rooms: rooms.clone(), roster: roster.clone(), idle_timeout }
    }

    pub fn handler(self: &Arc<Self>) -> impl Handler + use<> {
        let site = self.clone();
        Http::new(move |request, reply| site.route(request, reply)).max_body(0)
    }

    /// The handler of a WebSocket that comes from a restart.
    pub fn restored_member(&self) -> impl Handler + use<> {
        self.config.restored(self.member())
    }

    fn member(&self) -> impl WsHandler + use<> {
        WebMember::new(&self.rooms, &self.roster, self.idle_timeout).with_state(&self.rooms)
    }

    fn route(&self, request: &Request, reply: Reply) {
        match (request.path(), request.method()) {
            ("/ws", _) => self.config.accept(request, reply, self.member()),
            ("/", Method::GET | Method::HEAD) => send_page(reply),
            ("/", _) => reply.header("Allow", "GET, HEAD").error(Status::METHOD_NOT_ALLOWED),
            _ => reply.error(Status::NOT_FOUND),
        }
    }
}

/// The policy lets the browser run only the style and the script that carry this reply's nonce.
fn send_page(reply: Reply) {
    let mut random = [0; 16];
    if let Err(error) = getrandom::fill(&mut random) {
        log::error!("cannot make a nonce for the page: {error}");
        return reply.error(Status::INTERNAL_SERVER_ERROR);
    }
    let nonce = format!("{:032x}", u128::from_ne_bytes(random));
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    reply
        .header("Content-Type", "text/html; charset=utf-8")
        .header("Content-Security-Policy", policy)
        .header("X-Content-Type-Options", "nosniff")
        .header("Cache-Control", "no-store")
        .body(PAGE.replace("{nonce}", &nonce).replace("{script}", SCRIPT));
}
