//! `--web`: the page, and the WebSocket through which it joins the room. Each text message is one line.

use std::sync::Arc;
use std::time::Duration;

use handbell::Restart;
use handbell::http::{Http, Method, Reply, Status};
use handbell::prelude::*;
use handbell::ws::{CloseCode, CloseStatus, Message, WsConfig, WsConnection, WsHandler};
use shared::{IDLE, MAX_FRAME, MAX_LINE, SHUTTING_DOWN};

use crate::member::Member;
use crate::room::Room;

const HEARTBEAT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Site {
    config: WsConfig,
    room: Arc<Room>,
    idle_timeout: Option<Duration>,
}

impl Site {
    /// The heartbeat frees the name of a phone that has lost its network. An idle deadline does so too,
    /// and pings would keep it from ever passing, so a server has one or the other.
    pub fn new(room: &Arc<Room>, idle_timeout: Option<Duration>) -> Self {
        let heartbeat = idle_timeout.is_none().then_some(HEARTBEAT);
        let config = WsConfig::new().max_message(MAX_FRAME).heartbeat(heartbeat);
        Self { config, room: room.clone(), idle_timeout }
    }

    pub fn handler(&self) -> impl Handler + use<> {
        let site = self.clone();
        Http::new(move |request, reply| match (request.path(), request.method()) {
            ("/ws", _) => site.config.accept(request, reply, site.member()),
            ("/", Method::GET | Method::HEAD) => send_page(reply),
            ("/", _) => reply.header("Allow", "GET, HEAD").error(Status::METHOD_NOT_ALLOWED),
            _ => reply.error(Status::NOT_FOUND),
        })
        .max_body(0)
    }

    pub fn keep_in(&self, restart: Restart) -> Restart {
        let site = self.clone();
        restart.handler(move || site.config.restored(site.member()))
    }

    fn member(&self) -> WebMember {
        WebMember { member: Member::new(&self.room), idle_timeout: self.idle_timeout }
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
    let page = include_str!("page.html").replace("{nonce}", &nonce);
    reply
        .header("Content-Type", "text/html; charset=utf-8")
        .header("Content-Security-Policy", policy)
        .header("X-Content-Type-Options", "nosniff")
        .header("Cache-Control", "no-store")
        .body(page.replace("{script}", include_str!("page.js")));
}

struct WebMember {
    member: Member,
    idle_timeout: Option<Duration>,
}

impl WebMember {
    /// The page reconnects by itself after any code but `NORMAL`.
    fn dismiss(&mut self, ws: &mut WsConnection, code: CloseCode, notice: &str) -> io::Result<()> {
        self.member.dismiss(ws, notice);
        ws.close(code, "");
        Ok(())
    }
}

impl WsHandler for WebMember {
    fn on_open(&mut self, ws: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        self.member.join(ws);
        Ok(())
    }

    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        message: Message,
    ) -> io::Result<()> {
        let Message::Text(text) = message else {
            return self.dismiss(
                ws,
                CloseCode::UNSUPPORTED_DATA,
                "* only text messages are heard: bye",
            );
        };
        let line = text.trim_end_matches(['\r', '\n']);
        // A script cannot send or see a WebSocket's pings, so the page asks for a sign of life with
        // `/ping SECONDS`. That restarts the idle deadline, so the page says how long it has been quiet.
        if let Some(Ok(quiet)) = line.strip_prefix("/ping ").map(str::parse) {
            if self.idle_timeout.is_some_and(|timeout| Duration::from_secs(quiet) >= timeout) {
                return self.dismiss(ws, CloseCode::NORMAL, IDLE);
            }
            ws.send("* pong");
        } else if line.strip_prefix("/say ").unwrap_or(line).len() > MAX_LINE {
            let notice = format!("* a line is longer than {MAX_LINE} bytes: bye");
            return self.dismiss(ws, CloseCode::MESSAGE_TOO_BIG, &notice);
        } else {
            self.member.hear(ws, line.as_bytes());
        }
        Ok(())
    }

    fn on_idle(&mut self, ws: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        self.dismiss(ws, CloseCode::NORMAL, IDLE)
    }

    fn on_shutdown(&mut self, ws: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        self.dismiss(ws, CloseCode::GOING_AWAY, SHUTTING_DOWN)
    }

    /// The name is free at once, however long the closing handshake takes. A connection that has
    /// failed keeps it until `on_close`, for any lines that had already arrived.
    fn on_closing(&mut self, ws: &mut WsConnection, _: &mut (), status: &CloseStatus) {
        if status.code() != CloseCode::ABNORMAL {
            self.member.leave(ws);
        }
    }

    fn on_close(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        _: &CloseStatus,
        reason: &CloseReason,
    ) {
        if reason.kind() != CloseKind::Moved {
            self.member.leave(ws);
        }
    }

    fn save(&self) -> Option<Vec<u8>> {
        self.member.save()
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.member.restore(saved)
    }
}
