//! A member who speaks WebSocket: each text message is one line, in both directions.

use std::sync::Arc;
use std::time::Duration;

use handbell::prelude::*;
use handbell::ws::{CloseCode, CloseStatus, Message, WsConfig, WsConnection, WsHandler};
use shared::{MAX_FRAME, MAX_LINE};

use crate::member::{IDLE, Member, Next, SHUTTING_DOWN};
use crate::room::{Room, WEB_ROOM, lines};
use crate::roster::Roster;

const HEARTBEAT: Duration = Duration::from_secs(30);

/// The heartbeat frees the name of a phone that has lost its network. An idle deadline does so too,
/// and pings would keep it from ever passing, so a server has one or the other.
pub fn config(idle_timeout: Option<Duration>) -> WsConfig {
    WsConfig::new().max_message(MAX_FRAME).heartbeat(idle_timeout.is_none().then_some(HEARTBEAT))
}

pub struct WebMember {
    member: Member,
    idle_timeout: Option<Duration>,
}

impl WebMember {
    pub fn new(
        rooms: &LoopState<Room>,
        roster: &Arc<Roster>,
        idle_timeout: Option<Duration>,
    ) -> Self {
        Self { member: Member::new(rooms, roster), idle_timeout }
    }

    /// A script cannot send or see a WebSocket's pings, so the page asks for a sign of life with
    /// `/ping SECONDS`. That restarts the idle deadline, so the page says how long it has been quiet.
    fn answer_ping(&self, ws: &mut WsConnection, quiet: Duration) -> io::Result<()> {
        if self.idle_timeout.is_some_and(|timeout| quiet >= timeout) {
            return dismiss(ws, CloseCode::NORMAL, IDLE);
        }
        ws.send("* pong");
        Ok(())
    }
}

fn send_lines(ws: &mut WsConnection, text: &[u8]) {
    lines(text).for_each(|line| ws.send(&*String::from_utf8_lossy(line)));
}

/// The page reconnects by itself after any code but `NORMAL`.
fn dismiss(ws: &mut WsConnection, code: CloseCode, notice: &str) -> io::Result<()> {
    send_lines(ws, notice.as_bytes());
    ws.close(code, "");
    Ok(())
}

impl WsHandler<Room> for WebMember {
    fn on_open(&mut self, ws: &mut WsConnection, room: &mut Room) -> io::Result<()> {
        ws.subscribe(&room.topics, WEB_ROOM);
        let mut replies = Vec::new();
        self.member.join(ws.id(), room, &mut replies)?;
        send_lines(ws, &replies);
        Ok(())
    }

    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        room: &mut Room,
        message: Message,
    ) -> io::Result<()> {
        let Message::Text(text) = message else {
            return dismiss(ws, CloseCode::UNSUPPORTED_DATA, "* only text messages are heard: bye");
        };
        // Line breaks elsewhere in the text become spaces.
        let line = text.trim_end_matches(['\r', '\n']);
        if let Some(Ok(seconds)) = line.strip_prefix("/ping ").map(str::parse) {
            return self.answer_ping(ws, Duration::from_secs(seconds));
        }
        if line.strip_prefix("/say ").unwrap_or(line).len() > MAX_LINE {
            let notice = format!("* a line is longer than {MAX_LINE} bytes: bye");
            return dismiss(ws, CloseCode::MESSAGE_TOO_BIG, &notice);
        }
        let mut replies = Vec::new();
        let next = self.member.hear(line.as_bytes(), &mut replies)?;
        send_lines(ws, &replies);
        self.member.announce(ws.id(), room);
        if next == Next::Close {
            ws.close(CloseCode::NORMAL, "");
        }
        Ok(())
    }

    fn on_idle(&mut self, ws: &mut WsConnection, _: &mut Room) -> io::Result<()> {
        dismiss(ws, CloseCode::NORMAL, IDLE)
    }

    fn on_shutdown(&mut self, ws: &mut WsConnection, _: &mut Room) -> io::Result<()> {
        dismiss(ws, CloseCode::GOING_AWAY, SHUTTING_DOWN)
    }

    /// The name is free at once, however long the closing handshake takes. A connection that has
    /// failed keeps it until `on_close`, for any lines that had already arrived.
    fn on_closing(&mut self, _: &mut WsConnection, room: &mut Room, status: &CloseStatus) {
        if status.code() != CloseCode::ABNORMAL {
            self.member.leave(room);
        }
    }

    fn on_close(
        &mut self,
        _: &mut WsConnection,
        room: &mut Room,
        _: &CloseStatus,
        reason: &CloseReason,
    ) {
        self.member.closed(room, reason);
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(self.member.save())
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.member.restore(saved)
    }
}
