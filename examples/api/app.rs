//! The service's state, and what applies to every request.

use std::sync::Arc;
use std::time::Duration;

use handbell::Restart;
use handbell::http::{Http, LogEntry, Reply, Request};
use handbell::prelude::*;
use handbell::restart::Shared;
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
    pub notes: Shared<Notes>,
    stats: LoopState<LoopStats>,
    log: Box<dyn Fn(String) + Send + Sync>,
}

/// What each loop has to itself, and so needs no lock.
#[derive(Default, Serialize)]
pub struct LoopStats {
    pub requests: u64,
}

impl App {
    /// A service that gives each line of its access log to `log`.
    pub fn new(log: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self {
            router: routes::router(),
            topics: Topics::new(),
            websocket: WsConfig::new(),
            notes: Shared::default(),
            stats: LoopState::per_loop(|_| LoopStats::default()),
            log: Box::new(log),
        }
    }

    /// Has `restart` keep the notes and the feed's followers.
    pub fn keep_in(self: &Arc<Self>, restart: Restart) -> Restart {
        let app = self.clone();
        restart
            .shared(&self.notes, Notes::save, Notes::restore)
            .topics(&self.topics)
            .handler(move || app.websocket.restored(Follower::new(&app)))
    }

    /// The handler for one connection.
    pub fn handler(self: &Arc<Self>) -> impl Handler + use<> {
        let (routing, logging) = (self.clone(), self.clone());
        Http::stateful(move |request, reply, stats| routes::route(&routing, request, reply, stats))
            .max_body(MAX_BODY)
            .every_reply(prepare)
            .error_body(JSON, |_, cause| json!({ "error": cause }).to_string())
            .access_log(move |entry| logging.write_log(entry))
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
