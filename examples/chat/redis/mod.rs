//! `--redis`: joins this server's room to others' through Redis's publish and subscribe.
//!
//! One connection does both, which RESP3 (Redis 6 and later) allows. Each message starts with the
//! tag of its server, which so knows its own. The lines or frames follow as they are on the wire.

mod address;
mod health;
mod position;
mod session;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use handbell::prelude::*;
use handbell::topics::Topics;
use handbell::{Restart, ServerBuilder, TcpClient};
use parking_lot::Mutex;
use shared::{FramingKind, MAX_FRAME, printable};

use crate::room::ROOM;
use address::Login;
pub use address::Redis;
pub use health::REMOVED;
use health::{Health, HealthReport};
use position::Position;
use session::Session;

/// How long a take-over waits for Redis and the other servers.
const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(1);
/// Messages that wait for the first loop are joined up to this size, so that Redis keeps up with a flood.
const FULL_BATCH: usize = 64 << 10;

pub struct Link {
    state: Arc<Mutex<State>>,
    /// Only the first loop has a client.
    client: LoopState<Option<TcpClient>>,
}

struct State {
    topics: Topics,
    framing: FramingKind,
    login: Option<Login>,
    /// A process that takes over goes on with the same tag, or it would repeat the last lines of the
    /// old one.
    tag: u64,
    /// What this server's members have said, and the first loop has yet to send.
    batches: VecDeque<Vec<u8>>,
    /// The latest connection on which the login has been queued.
    greeted: Option<ConnId>,
    health: HealthReport,
    position: Position,
}

impl Link {
    pub fn new(redis: Redis, framing: FramingKind, topics: &Topics) -> io::Result<Self> {
        let connector = redis.connector()?;
        let state = Arc::new(Mutex::new(State {
            topics: topics.clone(),
            framing,
            login: redis.login,
            tag: fastrand::u64(..),
            batches: VecDeque::new(),
            greeted: None,
            health: HealthReport::default(),
            position: Position::new(),
        }));
        let shared = state.clone();
        let client = LoopState::per_loop_with_key(move |cx, clients| {
            let (state, waiting) = (shared.clone(), shared.clone());
            (cx.handle() == clients.loops()[0]).then(|| {
                cx.run_after(LONGEST_POSTPONEMENT, move |_| waiting.lock().position.stop_waiting());
                TcpClient::builder(&connector)
                    .reconnect(Duration::from_millis(100), Duration::from_secs(2))
                    .start(cx, move || Session::new(&state))
            })
        });
        Ok(Self { state, client })
    }

    /// Has the server dial Redis before any take-over, and relay from when it has its members.
    pub fn start_with(&self, builder: ServerBuilder) -> ServerBuilder {
        let state = self.state.clone();
        builder.state(&self.client).on_started(move |_, _| state.lock().begin())
    }

    /// What newcomers should be told while the other servers are out of reach.
    pub fn warning(&self) -> Option<&'static str> {
        self.state.lock().health.warning()
    }

    /// Passes a message of the room on to the other servers, from any loop.
    pub fn forward(&self, message: &[u8]) {
        let state = &mut *self.state.lock();
        let end: &[u8] = if state.framing == FramingKind::Line { b"\n" } else { b"" };
        match state.batches.back_mut() {
            Some(batch) if batch.len() < FULL_BATCH => {
                return batch.extend([message, end].concat());
            }
            _ => state.batches.push_back([state.tag().as_bytes(), message, end].concat()),
        }
        let state = self.state.clone();
        // This fails only if the first loop has quit, and the connection with it.
        let _ = self.client.queue_in_loop(&self.client.loops()[0], move |client, cx| {
            session::send_batch(
                client.as_ref().and_then(|it| it.connection(cx)),
                &mut state.lock(),
            );
        });
    }

    pub fn postpone(&self, restart: &mut Restart) {
        self.state.lock().position.wait_with(restart.postpone());
    }

    /// The link's numbers are its tag, what the members were told of its health, and its position.
    pub fn save(&self) -> Vec<u64> {
        let state = self.state.lock();
        [state.tag, state.health.save()].into_iter().chain(state.position.save()).collect()
    }

    /// A server without a link has saved no numbers, and one of release 0.2 only its tag.
    pub fn restore(&self, saved: &[u64]) {
        let mut state = self.state.lock();
        if let [tag, rest @ ..] = saved {
            state.tag = *tag;
            state.health.restore(rest.first().copied());
        }
        state.position.restore(saved.get(2..).unwrap_or_default());
    }
}

impl State {
    fn tag(&self) -> String {
        format!("{:016x}", self.tag)
    }

    fn begin(&mut self) {
        self.position.take_backlog().for_each(|message| self.relay(&message));
        self.report_health();
    }

    /// Anyone who can reach Redis can publish, so each message is checked as a member's would be.
    fn relay(&self, message: &[u8]) {
        let own = self.tag();
        match (message.split_at_checked(own.len()), self.framing) {
            (Some((tag, _)), _) if tag == own.as_bytes() => {}
            (Some((_, frames)), FramingKind::Length) => {
                let mut input = Input::new(frames);
                while let Ok(Some(frame)) = input.take_message(self.framing.framing()) {
                    self.publish(frame.wire);
                }
            }
            (Some((_, lines)), FramingKind::Line) => {
                let lines = lines.split(|&byte| byte == b'\n').map(printable);
                lines
                    .filter(|line| (1..=MAX_FRAME).contains(&line.len()))
                    .for_each(|line| self.publish(line));
            }
            (None, _) => {}
        }
    }

    fn set_health(&mut self, health: Health) {
        self.health.set(health);
        self.report_health();
    }

    /// While members are arriving from another process, a notice would miss some of them.
    fn report_health(&mut self) {
        if self.position.has_begun()
            && let Some(notice) = self.health.take_notice()
            && self.framing == FramingKind::Line
        {
            self.publish(notice);
        }
    }

    fn publish(&self, message: impl AsRef<[u8]>) {
        // This fails only once a restart has taken the members to another process.
        let _ = self.topics.publish(ROOM, message);
    }
}
