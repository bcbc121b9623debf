//! `/connections`: asks every loop for its largest connections, a few at a time.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use handbell_core::Context;
use handbell_http::{LaterReply, Reply, Status};
use handbell_net::{ConnId, ConnInfo, ContextExt, TcpServer};
use serde_json::{Value, json};

use crate::routes::send_json;

/// How many connections a loop looks at before it serves its clients again.
const PER_TURN: usize = 500;
/// How long the loops get to answer.
const PATIENCE: Duration = Duration::from_secs(1);
const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Clone, Copy)]
enum Order {
    Memory,
    Traffic,
    Age,
}

enum PeerFilter {
    Everyone,
    Ip(IpAddr),
    Address(String),
}

struct Query {
    order: Order,
    peer: PeerFilter,
    limit: usize,
}

impl Query {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let mut query =
            Self { order: Order::Memory, peer: PeerFilter::Everyone, limit: DEFAULT_LIMIT };
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            let value = value.trim();
            match (&*name, &*value.to_ascii_lowercase()) {
                ("sort", "memory") => query.order = Order::Memory,
                ("sort", "traffic") => query.order = Order::Traffic,
                ("sort", "age") => query.order = Order::Age,
                ("sort", _) => return Err("sort must be memory, traffic or age\n"),
                ("peer", "") => query.peer = PeerFilter::Everyone,
                ("peer", _) => {
                    let ip = value.trim_matches(['[', ']']).parse();
                    query.peer =
                        ip.map_or_else(|_| PeerFilter::Address(value.into()), PeerFilter::Ip);
                }
                ("limit", _) => {
                    let limit =
                        value.parse::<usize>().map_err(|_| "limit must be a whole number\n")?;
                    query.limit = limit.min(MAX_LIMIT);
                }
                _ => return Err("the parameters are sort, peer and limit\n"),
            }
        }
        Ok(query)
    }

    fn wants(&self, info: &ConnInfo) -> bool {
        match &self.peer {
            PeerFilter::Everyone => true,
            PeerFilter::Ip(ip) => info.peer.as_inet().is_some_and(|peer| peer.ip() == *ip),
            PeerFilter::Address(address) => info.peer.to_string() == *address,
        }
    }

    /// Among connections that hold the same, the busier one comes first.
    fn rank(&self, Found { info, seen, .. }: &Found) -> impl Ord + use<> {
        let traffic = info.bytes_received.unwrap_or(0) + info.bytes_sent.unwrap_or(0);
        // The loops look at different moments, so their ages cannot be compared as they are.
        let since = info.age.and_then(|age| seen.checked_sub(age));
        match self.order {
            Order::Memory => (None, Reverse((info.memory, traffic))),
            Order::Traffic => (None, Reverse((0, traffic))),
            Order::Age => (Some(since.unwrap_or(*seen)), Reverse((0, traffic))),
        }
    }

    /// Keeps the first `limit` of `found`, in no order.
    fn cut(&self, found: &mut Vec<Found>) {
        if found.len() > self.limit {
            found.select_nth_unstable_by_key(self.limit, |it| self.rank(it));
            found.truncate(self.limit);
        }
    }
}

struct Found {
    /// The number of the connection's loop.
    number: u32,
    /// When that loop looked at it.
    seen: Instant,
    info: ConnInfo,
}

struct Answers {
    /// `None` once the request has been answered.
    later: Option<LaterReply>,
    /// The loops that have yet to answer.
    missing: Vec<u32>,
    found: Vec<Found>,
}

struct Survey {
    query: Query,
    answers: Mutex<Answers>,
}

pub(crate) fn answer(server: &TcpServer, query: &str, reply: Reply) {
    let query = match Query::parse(query) {
        Ok(query) => query,
        Err(why) => return reply.status(Status::BAD_REQUEST).text(why),
    };
    reply.later(|later, conn| {
        let loops = server.all_loops();
        let missing = loops.iter().map(|it| it.number()).collect();
        let answers = Mutex::new(Answers { later: Some(later), missing, found: Vec::new() });
        let survey = Arc::new(Survey { query, answers });
        for target in loops {
            let survey = survey.clone();
            // A loop that has quit counts as missing.
            let _ = target.queue_in_loop(move |cx| {
                let ids = cx.connections();
                survey.search(cx, ids, Vec::new());
            });
        }
        conn.context().run_after(PATIENCE, move |_| survey.finish());
    });
}

impl Survey {
    fn answers(&self) -> MutexGuard<'_, Answers> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn search(self: Arc<Self>, cx: &mut Context, mut ids: Vec<ConnId>, mut found: Vec<Found>) {
        // Requests that have piled up behind a blocked loop must not block it again.
        if self.answers().later.is_none() {
            return;
        }
        let (number, seen) = (cx.handle().number(), cx.now());
        for id in ids.drain(ids.len().saturating_sub(PER_TURN)..) {
            let info = cx.connection(id).map(|conn| conn.info());
            found.extend(info.filter(|info| self.query.wants(info)).map(|info| Found {
                number,
                seen,
                info,
            }));
        }
        self.query.cut(&mut found);
        if !ids.is_empty() {
            cx.run_after(Duration::from_micros(1), move |cx| self.search(cx, ids, found));
            return;
        }
        let mut answers = self.answers();
        answers.found.append(&mut found);
        answers.missing.retain(|&other| other != number);
        let is_complete = answers.missing.is_empty();
        drop(answers);
        if is_complete {
            self.finish();
        }
    }

    /// Has the inspector's own loop sort the answers and send them.
    fn finish(self: Arc<Self>) {
        let Some(later) = self.answers().later.take() else { return };
        later.finish(move |mut reply| {
            let mut answers = self.answers();
            let mut found = std::mem::take(&mut answers.found);
            self.query.cut(&mut found);
            found.sort_by_key(|it| self.query.rank(it));
            if !answers.missing.is_empty() {
                let numbers: Vec<_> = answers.missing.iter().map(u32::to_string).collect();
                reply = reply.header("Loops-Missing", numbers.join(", "));
            }
            send_json(reply, &found.iter().map(describe).collect());
        });
    }
}

fn describe(Found { number, info, .. }: &Found) -> Value {
    json!({
        "peer": info.peer.to_string(),
        "loop": number,
        "handler": info.handler,
        "age": info.age.map(|age| age.as_secs_f64()),
        "bytes_received": info.bytes_received,
        "bytes_sent": info.bytes_sent,
        "memory": info.memory,
        "unread_bytes": info.unread_bytes,
        "queued_bytes": info.queued_bytes,
        "not_read": info.not_read.map(|why| why.to_string()),
    })
}
