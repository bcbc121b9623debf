//! Joins this server's room to others' through Redis's publish and subscribe.
//!
//! One connection does both, which RESP3 (Redis 6 and later) allows. Each message starts with the
//! tag of its server, which so knows its own.

use std::cell::RefCell;
use std::io::Write;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use handbell::prelude::*;
use handbell::{Connector, TcpClient};
use shared::{Framing, MAX_FRAME, printable};

use crate::frames::take_frames;
use crate::health::{Health, HealthReport};
use crate::position::{Marker, Position};
use crate::redis::{self, Login, Redis};
use crate::room::Room;

const HEARTBEAT: TimerKey = TimerKey(0);
const PATIENCE: Duration = Duration::from_secs(5);
/// Redis's topic for the markers of a [`Position`], and for their acknowledgements.
const MARKERS: &[u8] = b"handbell-chat:markers";
/// How long a take-over waits for Redis and the other servers.
const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(1);

/// What all the loops know of the link.
pub struct SharedLink {
    connector: Connector,
    login: Option<Login>,
    framing: Framing,
    /// A process that takes over goes on with the same tag, or it would repeat the last lines of the
    /// old one.
    pub tag: AtomicU64,
    health: Mutex<HealthReport>,
    position: Mutex<Position>,
}

impl SharedLink {
    pub fn new(redis: Redis, framing: Framing) -> io::Result<Arc<Self>> {
        let (connector, tag) = (redis.connector()?, fastrand::u64(..).into());
        let (health, position) = (Mutex::default(), Mutex::new(Position::new()));
        Ok(Arc::new(Self { connector, login: redis.login, framing, tag, health, position }))
    }

    pub fn position(&self) -> MutexGuard<'_, Position> {
        self.position.lock().expect("nothing panics under the lock")
    }

    /// Anyone who can reach Redis can publish, so the news is checked as a member's would be.
    fn relay(&self, room: &Room, message: &[u8]) {
        let own = self.tag();
        let news = match message.split_at_checked(own.len()) {
            Some((tag, news)) if tag != own.as_bytes() => news,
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
        room.publish(&news, None);
    }

    pub fn health(&self) -> MutexGuard<'_, HealthReport> {
        self.health.lock().expect("nothing panics under the lock")
    }

    fn tag(&self) -> String {
        format!("{:016x}", self.tag.load(SeqCst))
    }
}

/// One loop's part of the link. The first loop has the connection.
pub struct Link {
    shared: Arc<SharedLink>,
    client: Option<TcpClient>,
    /// The latest connection on which the login has been queued.
    greeted: Option<ConnId>,
}

impl Link {
    pub fn start(cx: &mut Context, shared: &Arc<SharedLink>, rooms: &LoopState<Room>) -> Self {
        let client = (cx.handle() == rooms.loops()[0]).then(|| {
            let (link, rooms, waiting) = (shared.clone(), rooms.clone(), shared.clone());
            cx.run_after(LONGEST_POSTPONEMENT, move |_| waiting.position().stop_waiting());
            let session = Session { link, push: None, pinged: false, logged: Rc::default() };
            TcpClient::builder(shared.connector.clone())
                .reconnect(Duration::from_millis(100), Duration::from_secs(2))
                .start(cx, move || session.clone().with_state(&rooms))
        });
        Self { shared: shared.clone(), client, greeted: None }
    }

    /// Passes on what the other servers say, now that this one has its members.
    pub fn begin_relaying(rooms: &LoopState<Room>) {
        let _ = rooms.queue_in_loop(&rooms.loops()[0], |room, _| {
            if let Some(link) = &room.link {
                let backlog = link.shared.position().take_backlog();
                backlog.for_each(|message| link.shared.relay(room, &message));
            }
        });
    }

    /// What newcomers should be told while the other servers are out of reach.
    pub fn warning(&self) -> Option<&'static str> {
        self.shared.health().warning()
    }

    /// Passes `news` on to the other servers, from any loop.
    pub fn forward(rooms: &LoopState<Room>, news: Vec<u8>) {
        // This fails only if the first loop has quit, and the connection with it.
        let _ = rooms.queue_in_loop(&rooms.loops()[0], move |room, cx| {
            // A new process queues its members' lines while it first dials Redis.
            if let Some(link) = &mut room.link
                && let Some(mut conn) = link.client.as_ref().and_then(|it| it.connection(cx))
                && (conn.is_open() || !link.shared.health().is_down())
            {
                link.greet(&mut conn);
                let message = [link.shared.tag().as_bytes(), &news].concat();
                command(&mut conn, &[b"PUBLISH", topic(link.shared.framing), &message]);
            }
        });
    }

    /// Logs in and subscribes, once for each connection.
    fn greet(&mut self, conn: &mut TcpConnection) {
        if self.greeted.replace(conn.id()) == Some(conn.id()) {
            return;
        }
        match &self.shared.login {
            Some(Login { user, password }) => {
                command(conn, &[b"HELLO", b"3", b"AUTH", user, password])
            }
            None => command(conn, &[b"HELLO", b"3"]),
        }
        command(conn, &[b"SUBSCRIBE", topic(self.shared.framing), MARKERS]);
        if let Some(Marker(number)) = self.shared.position().marker_to_send() {
            command(conn, &[b"PUBLISH", MARKERS, format!("marker {number}").as_bytes()]);
        }
    }
}

/// One connection to Redis.
#[derive(Clone)]
struct Session {
    link: Arc<SharedLink>,
    /// The parts so far of a message that Redis is pushing, of which there are three.
    push: Option<Vec<Vec<u8>>>,
    pinged: bool,
    /// The last cause that any session has logged.
    logged: Rc<RefCell<String>>,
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

impl Session {
    fn hear_marker(&self, conn: &mut TcpConnection, message: &[u8]) {
        let message = String::from_utf8_lossy(message);
        match message.split_once(' ').map(|(word, number)| (word, number.parse())) {
            Some(("marker", Ok(number))) => {
                self.link.position().note_marker(Marker(number));
                command(conn, &[b"PUBLISH", MARKERS, format!("seen {number}").as_bytes()]);
            }
            Some(("seen", Ok(number))) => self.link.position().note_acknowledgement(Marker(number)),
            _ => {}
        }
    }
}

impl Handler<Room> for Session {
    fn on_open(&mut self, conn: &mut TcpConnection, room: &mut Room) -> io::Result<()> {
        if let Some(link) = &mut room.link {
            link.greet(conn);
        }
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
                (b'-', _) => return Err(redis::refusal(text)),
                (b'>', push) => *push = Some(Vec::new()),
                (_, Some(parts)) => parts.push(text.into()),
                (b':', None) => self
                    .link
                    .position()
                    .note_receivers(String::from_utf8_lossy(text).parse().unwrap_or(0)),
                (_, None) => {}
            }
            match self.push.take_if(|parts| parts.len() == 3).as_deref() {
                Some([kind, ..]) if kind == b"subscribe" => {
                    self.link.health().set(Health::Up, room)
                }
                Some([_, topic, message]) if topic == MARKERS => self.hear_marker(conn, message),
                Some([_, _, message]) if self.link.position().admit(message) => {
                    self.link.relay(room, message)
                }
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
        self.link.position().reset();
        let cause = match reason.kind() {
            CloseKind::Shutdown => return,
            CloseKind::Aborted => "it is silent".into(),
            _ => reason.to_string(),
        };
        // One line covers an outage, unless Redis comes back and refuses us.
        let is_refusal =
            matches!(reason.kind(), CloseKind::Handler | CloseKind::Protocol | CloseKind::Tls);
        if !self.link.health().is_down() || (is_refusal && *self.logged.borrow() != cause) {
            log::warn!("no link to Redis, and trying again: {cause}");
            self.logged.replace(cause);
        }
        self.link.health().set(Health::Down, room);
    }
}
