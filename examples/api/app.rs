//! The service's state, and what applies to every request.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use handbell::LoopHandle;
use handbell::http::{Http, LogEntry, Reply, Request};
use handbell::prelude::*;
use handbell::topics::Topics;
use handbell::ws::WsConfig;
use matchit::Router;
use serde::Serialize;
use serde_json::json;

use crate::feed::Follower;
use crate::notes::Notes;
use crate::routes::{self, JSON, Resource};

const MAX_BODY: usize = 16 << 10;
/// A route that takes longer is answered with 504.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_ID: &str = "X-Request-Id";

/// What all the loops share.
pub struct App {
    pub router: Router<Resource>,
    pub topics: Topics,
    pub websocket: WsConfig,
    notes: Mutex<Notes>,
    stats: LoopState<LoopStats>,
    log: Box<dyn Fn(String) + Send + Sync>,
}

/// What each loop has to itself, and so needs no lock.
#[derive(Default, Serialize)]
pub struct LoopStats {
    pub requests: u64,
}

impl App {
    /// A service on `loops`, which gives each line of its access log to `log`.
    pub fn new(loops: &[LoopHandle], log: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self {
            router: routes::router(),
            topics: Topics::new(),
            websocket: WsConfig::new(),
            notes: Mutex::default(),
            stats: LoopState::new(loops, |_, _| LoopStats::default()),
            log: Box::new(log),
        }
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The handler for one connection.
    pub fn handler(self: &Arc<Self>) -> impl Handler + use<> {
        let [routing, logging, restoring] = [(); 3].map(|()| self.clone());
        Http::stateful(move |request, reply, stats| routes::route(&routing, request, reply, stats))
            .max_body(MAX_BODY)
            .every_reply(prepare)
            .error_body(JSON, |_, cause| json!({ "error": cause }).to_string())
            .access_log(move |entry| logging.write_log(entry))
            .restore_upgraded(move || restoring.websocket.restored(Follower::new(&restoring)))
            .with_state(&self.stats)
    }

    /// An entry escapes the client's text when it is displayed, and the id is our own.
    fn write_log(&self, entry: &LogEntry) {
        let id = entry.reply_header(REQUEST_ID).unwrap_or(b"-");
        (self.log)(format!("{} {entry}", id.escape_ascii()));
    }
}

fn prepare<'a>(_: Option<&Request>, reply: Reply<'a>) -> Reply<'a> {
    reply
        .header(REQUEST_ID, format!("{:016x}", fastrand::u64(..)))
        .header("X-Content-Type-Options", "nosniff")
        .timeout(REPLY_TIMEOUT)
}
