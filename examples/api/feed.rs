//! The live feed of new notes: one topic, over server-sent events and WebSocket.

use std::time::Duration;

use handbell::http::{Reply, Request};
use handbell::prelude::*;
use handbell::topics::Topics;
use handbell::ws::{Message, WsConnection, WsHandler};

use crate::app::App;

pub const TOPIC: &str = "notes";
const HEARTBEAT: Duration = Duration::from_secs(15);

pub fn follow(app: &App, request: &Request, reply: Reply) {
    if request.wants_upgrade("websocket") {
        return app.websocket.accept(request, reply, Follower::new(app));
    }
    reply.events(HEARTBEAT, |_, conn| {
        conn.subscribe(&app.topics, TOPIC);
    });
}

/// A WebSocket that only listens.
pub struct Follower(Topics);

impl Follower {
    pub fn new(app: &App) -> Self {
        Self(app.topics.clone())
    }
}

impl WsHandler for Follower {
    fn on_open(&mut self, ws: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        ws.subscribe(&self.0, TOPIC);
        Ok(())
    }

    fn on_message(&mut self, _: &mut WsConnection, _: &mut (), _: Message) -> io::Result<()> {
        Ok(())
    }

    /// A follower has no state of its own, so it can move in a restart.
    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}
