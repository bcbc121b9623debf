//! One connection to Redis, and as much of its protocol as the link needs.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use handbell::prelude::*;
use parking_lot::Mutex;
use shared::FramingKind;

use super::State;
use super::address::{Login, refusal};
use super::health::Health;
use super::position::Marker;

/// Redis is pinged after this much silence, and given up after as much again.
const PATIENCE: Duration = Duration::from_secs(5);
/// Redis's channel for markers, and for their acknowledgements.
const MARKERS: &[u8] = b"handbell-chat:markers";

pub struct Session {
    state: Arc<Mutex<State>>,
    /// The parts so far of a message that Redis is pushing, of which there are three.
    push: Option<Vec<Vec<u8>>>,
    is_pinged: bool,
}

impl Session {
    pub(super) fn new(state: &Arc<Mutex<State>>) -> Self {
        Self { state: state.clone(), push: None, is_pinged: false }
    }
}

impl Handler for Session {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        greet(conn, &mut self.state.lock());
        conn.set_timer(TimerKey(0), PATIENCE);
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        self.is_pinged = false;
        conn.set_timer(TimerKey(0), PATIENCE);
        let state = &mut *self.state.lock();
        while let Some((kind, text)) = take_item(input)? {
            match (kind, &mut self.push) {
                (b'-', _) => return Err(refusal(text)),
                (b'>', push) => *push = Some(Vec::new()),
                (_, Some(parts)) => parts.push(text.into()),
                (b':', None) => state.position.note_receivers(number(text)?),
                (_, None) => {}
            }
            match self.push.take_if(|parts| parts.len() == 3).as_deref() {
                Some([kind, ..]) if kind == b"subscribe" => state.set_health(Health::Up),
                Some([_, channel, message]) if channel == MARKERS => {
                    hear_marker(conn, state, message)
                }
                Some([_, _, message]) if state.position.admit(message) => state.relay(message),
                _ => {}
            }
        }
        Ok(())
    }

    fn on_timer(&mut self, conn: &mut TcpConnection, _: &mut (), key: TimerKey) -> io::Result<()> {
        if std::mem::replace(&mut self.is_pinged, true) {
            conn.abort();
        }
        command(conn, &[b"PING"]);
        conn.set_timer(key, PATIENCE);
        Ok(())
    }

    fn on_close(&mut self, _: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        if reason.kind() != CloseKind::Shutdown {
            let mut state = self.state.lock();
            state.position.reset();
            state.health.log_failure(reason);
            state.set_health(Health::Down);
        }
    }
}

/// Publishes the oldest batch. A new process queues it while it first dials Redis, and after that a batch
/// that finds the link down is dropped.
pub(super) fn send_batch(conn: Option<TcpConnection>, state: &mut State) {
    if let Some(batch) = state.batches.pop_front()
        && let Some(mut conn) = conn.filter(|conn| conn.is_open() || !state.health.is_down())
    {
        greet(&mut conn, state);
        command(&mut conn, &[b"PUBLISH", channel(state.framing), &batch]);
    }
}

/// Logs in and subscribes, once for each connection.
fn greet(conn: &mut TcpConnection, state: &mut State) {
    if state.greeted.replace(conn.id()) == Some(conn.id()) {
        return;
    }
    match &state.login {
        Some(Login { user, password }) => command(conn, &[b"HELLO", b"3", b"AUTH", user, password]),
        None => command(conn, &[b"HELLO", b"3"]),
    }
    command(conn, &[b"SUBSCRIBE", channel(state.framing), MARKERS]);
    if let Some(Marker(marker)) = state.position.marker_to_send() {
        command(conn, &[b"PUBLISH", MARKERS, format!("marker {marker}").as_bytes()]);
    }
}

fn hear_marker(conn: &mut TcpConnection, state: &mut State, message: &[u8]) {
    if let Some(Ok(marker)) = message.strip_prefix(b"marker ").map(number) {
        state.position.note_marker(Marker(marker));
        command(conn, &[b"PUBLISH", MARKERS, format!("seen {marker}").as_bytes()]);
    } else if let Some(Ok(marker)) = message.strip_prefix(b"seen ").map(number) {
        state.position.note_acknowledgement(Marker(marker));
    }
}

fn channel(framing: FramingKind) -> &'static [u8] {
    match framing {
        FramingKind::Line => b"handbell-chat:line",
        FramingKind::Length => b"handbell-chat:length",
    }
}

fn command(conn: &mut TcpConnection, words: &[&[u8]]) {
    let _ = write!(conn, "*{}\r\n", words.len());
    for word in words {
        let _ = write!(conn, "${}\r\n", word.len());
        conn.send_parts(word, b"\r\n");
    }
}

/// The next item of a reply, as its type and its text. An array is only its first line.
fn take_item<'a>(input: &mut Input<'a>) -> io::Result<Option<(u8, &'a [u8])>> {
    let mut ahead = Input::new(input.peek());
    let Some(line) = ahead.take_line(4096)? else { return Ok(None) };
    let (&kind, mut text) =
        line.split_first().ok_or_else(|| io::Error::other("this is not Redis"))?;
    if kind == b'$' {
        let length = number(text)? as usize;
        let Some(body) = ahead.take(length.saturating_add(2)) else { return Ok(None) };
        text = &body[..length];
    }
    input.consume(input.len() - ahead.len());
    Ok(Some((kind, text)))
}

fn number(text: &[u8]) -> io::Result<u64> {
    String::from_utf8_lossy(text).parse().map_err(io::Error::other)
}
