//! What `chat` and `rooms` have in common: their limits, and what they tell a member whom they send away.

use handbell::prelude::*;
use handbell::{ConnEvent, Layer, Next, ServerBuilder, WhenFull};

use crate::ServerFlags;

/// A member is dropped once this much waits for them.
pub const MAX_WAITING: usize = 4 << 20;
const BUFFER_BUDGET: usize = 128 << 20;

/// The last line of a member who has reached `--idle-timeout`.
pub const IDLE: &str = "* idle for too long: bye";
/// The last line of a member whose server stops.
pub const SHUTTING_DOWN: &str = "* the server is shutting down";

impl ServerFlags {
    /// Adds a chat's limits to a configured `builder`. A client past `--max-conns` is sent `refusal`.
    pub fn limit_chat(&self, builder: ServerBuilder, refusal: &'static str) -> ServerBuilder {
        builder
            .limits(self.limits().max_output(MAX_WAITING))
            .buffer_budget(BUFFER_BUDGET.min(ServerBuilder::default_buffer_budget()))
            .max_connections(self.max_connections(), WhenFull::Refuse(refusal.into()))
    }
}

/// Tells a member, in a line of text, why the handler inside this layer closes the connection.
#[derive(Debug)]
pub struct Farewell;

impl Layer for Farewell {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        input: &mut Input,
        next: Next,
    ) -> io::Result<()> {
        next.on_message(conn, input)
            .inspect_err(|error| send_last(conn, &format!("* {error}: bye")))
    }

    fn on_event(&mut self, conn: &mut TcpConnection, event: &ConnEvent) -> io::Result<()> {
        match event {
            ConnEvent::Idle => send_last(conn, IDLE),
            ConnEvent::Shutdown => send_last(conn, SHUTTING_DOWN),
            _ => {}
        }
        Ok(())
    }
}

/// Nothing follows this line, not even what another loop publishes before the close.
fn send_last(conn: &mut TcpConnection, line: &str) {
    conn.protocol().send_last(format!("{line}\n").as_bytes());
}
