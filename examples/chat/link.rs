//! Joins this server's room to others' through Redis's publish and subscribe.
//!
//! One connection does both, which RESP3 (Redis 6 and later) allows. Each message starts with the
//! tag of its server, which so knows its own.

use std::io::Write;
use std::time::Duration;

use handbell::prelude::*;
use handbell::{Endpoint, TcpClient};
use shared::{Framing, MAX_FRAME, printable};

use crate::frames::take_frames;
use crate::room::{Forward, Room};

const LOST: &str = "* the link to the other servers is down: only members of this one hear you\n";
const RESTORED: &str = "* the link to the other servers is back\n";
const HEARTBEAT: TimerKey = TimerKey(0);
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Link {
    rooms: LoopState<Room>,
    framing: Framing,
    tag: String,
    /// The parts so far of a message that Redis is pushing, of which there are three.
    push: Option<Vec<Vec<u8>>>,
    pinged: bool,
}

pub fn start(
    cx: &mut Context,
    redis: &Endpoint,
    framing: Framing,
    rooms: &LoopState<Room>,
) -> Forward {
    let tag = format!("{:016x}", fastrand::u64(..));
    let link = Link { rooms: rooms.clone(), framing, tag: tag.clone(), push: None, pinged: false };
    let client = TcpClient::builder(redis)
        .reconnect(Duration::from_millis(100), Duration::from_secs(2))
        .start(cx, move || link.clone().with_state(&link.rooms));
    Box::new(move |cx, news| {
        if let Some(mut conn) = client.connection(cx).filter(TcpConnection::is_open) {
            command(&mut conn, &[b"PUBLISH", topic(framing), &[tag.as_bytes(), news].concat()]);
        }
    })
}

fn topic(framing: Framing) -> &'static [u8] {
    match framing {
        Framing::Line => b"handbell-chat:line",
        Framing::Length => b"handbell-chat:length",
    }
}

fn command(conn: &mut TcpConnection, words: &[&[u8]]) {
    let _ = write!(conn, "*{}\r\n", words.len());
    for word in words {
        let _ = write!(conn, "${}\r\n", word.len());
        conn.send(word);
        conn.send("\r\n");
    }
}

/// The next item of a reply, as its type and its text. An array is only its first line.
fn take_item<'a>(input: &mut Input<'a>) -> io::Result<Option<(u8, &'a [u8])>> {
    let mut ahead = Input::new(input.peek());
    let Some(line) = ahead.take_line(4096)? else { return Ok(None) };
    let (&kind, mut text) =
        line.split_first().ok_or_else(|| io::Error::other("this is not Redis"))?;
    if kind == b'$' {
        let length: u32 = String::from_utf8_lossy(text).parse().map_err(io::Error::other)?;
        let Some(body) = ahead.take(length as usize + 2) else { return Ok(None) };
        text = &body[..length as usize];
    }
    input.consume(input.len() - ahead.len());
    Ok(Some((kind, text)))
}

impl Link {
    /// Tells this server's members, if the state of the link has changed.
    fn set_warning(&self, room: &mut Room, warning: Option<&'static str>) {
        if std::mem::replace(&mut room.warning, warning) != warning {
            let notice =
                if self.framing == Framing::Line { warning.unwrap_or(RESTORED) } else { "" };
            let _ = self.rooms.broadcast(move |room, cx| {
                room.warning = warning;
                room.tell(cx, &notice.into(), None);
            });
        }
    }

    /// Anyone who can reach Redis can publish, so the news is checked as a member's would be.
    fn relay(&self, message: &[u8]) {
        let news = match message.split_at_checked(self.tag.len()) {
            Some((tag, news)) if tag != self.tag.as_bytes() => news,
            _ => return,
        };
        let news = match self.framing {
            Framing::Length => take_frames(&mut Input::new(news)).0,
            Framing::Line => {
                let lines = news.split(|&byte| byte == b'\n').map(printable);
                let fit = lines.filter(|line| (1..=MAX_FRAME).contains(&line.len()));
                fit.map(|line| line + "\n").collect::<String>().into()
            }
        };
        let _ = self.rooms.broadcast(move |room, cx| room.tell(cx, &news, None));
    }
}

impl Handler<Room> for Link {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut Room) -> io::Result<()> {
        command(conn, &[b"HELLO", b"3"]);
        command(conn, &[b"SUBSCRIBE", topic(self.framing)]);
        conn.set_timer(HEARTBEAT, PATIENCE);
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        room: &mut Room,
        input: &mut Input,
    ) -> io::Result<()> {
        self.pinged = false;
        conn.set_timer(HEARTBEAT, PATIENCE);
        while let Some((kind, text)) = take_item(input)? {
            match (kind, &mut self.push) {
                (b'-', _) => {
                    return Err(io::Error::other(format!("Redis says: {}", printable(text))));
                }
                (b'>', push) => *push = Some(Vec::new()),
                (_, Some(parts)) => parts.push(text.into()),
                (_, None) => {}
            }
            match self.push.take_if(|parts| parts.len() == 3).as_deref() {
                Some([kind, ..]) if kind == b"subscribe" => self.set_warning(room, None),
                Some([kind, _, message]) if kind == b"message" => self.relay(message),
                _ => {}
            }
        }
        Ok(())
    }

    /// Asks a silent Redis for a sign of life, and gives up on one that stays silent.
    fn on_timer(&mut self, conn: &mut TcpConnection, _: &mut Room, _: TimerKey) -> io::Result<()> {
        if std::mem::replace(&mut self.pinged, true) {
            conn.abort();
        }
        command(conn, &[b"PING"]);
        conn.set_timer(HEARTBEAT, PATIENCE);
        Ok(())
    }

    fn on_close(&mut self, _: &mut TcpConnection, room: &mut Room, reason: &CloseReason) {
        match reason.kind() {
            _ if room.warning.is_some() => {}
            CloseKind::Shutdown => {}
            CloseKind::Aborted => log::warn!("no link to Redis, and trying again: it is silent"),
            _ => log::warn!("no link to Redis, and trying again: {reason}"),
        }
        self.set_warning(room, Some(LOST));
    }
}
