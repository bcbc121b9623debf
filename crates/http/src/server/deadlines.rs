//! How long a connection waits for a request, a head and a body.

use std::time::{Duration, Instant};

use handbell_net::TcpConnection;

use super::control;
use crate::proto::{Refusal, Status};

/// A body's deadline starts again each time that this many more bytes have arrived.
const BODY_STEP: u64 = 16 << 10;

/// What the server is waiting for the client to send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Awaiting {
    /// The first byte of the next request.
    Request,
    /// The rest of a head.
    Head,
    /// The rest of a body. The number is how many bytes have arrived.
    Body(u64),
    /// The client is waiting for the server, so no deadline runs.
    Nothing,
}

/// What to do when the timer fires.
pub(crate) enum TimeoutAction {
    Wait,
    Close,
    Refuse(Refusal),
}

/// The three timeouts, and the wait that is being timed now.
#[derive(Debug)]
pub(crate) struct Deadlines {
    pub keep_alive: Duration,
    pub head: Duration,
    pub body: Duration,
    awaiting: Awaiting,
    /// When the wait began. If this is `None`, the next call of `wait_for` begins a new wait.
    since: Option<Instant>,
}

impl Deadlines {
    pub fn new() -> Self {
        let [keep_alive, head, body] = [60, 10, 30].map(Duration::from_secs);
        Self { keep_alive, head, body, awaiting: Awaiting::Nothing, since: None }
    }

    fn timeout(&self) -> Option<Duration> {
        match self.awaiting {
            Awaiting::Request => Some(self.keep_alive),
            Awaiting::Head => Some(self.head),
            Awaiting::Body(_) => Some(self.body),
            Awaiting::Nothing => None,
        }
    }

    /// A request has arrived, so the next wait is a new one.
    #[inline]
    pub fn restart(&mut self) {
        self.since = None;
    }

    /// Records what the server waits for now. The timer is set only when that changes, so a series
    /// of complete requests never touches it. If it then fires early, `check` sets it again.
    #[inline]
    pub fn wait_for(&mut self, conn: &mut TcpConnection, awaiting: Awaiting) {
        let awaiting = match awaiting {
            Awaiting::Body(arrived) => Awaiting::Body(arrived - arrived % BODY_STEP),
            other => other,
        };
        let changed = std::mem::replace(&mut self.awaiting, awaiting) != awaiting;
        if changed || self.since.is_none() {
            self.since = Some(conn.context().now());
        }
        if let Some(timeout) = self.timeout().filter(|_| changed) {
            control::set_deadline(conn, timeout);
        }
    }

    /// Decides what to do now that the timer has fired, and sets it again if there is time left.
    pub fn check(&mut self, conn: &mut TcpConnection) -> TimeoutAction {
        let Some(timeout) = self.timeout() else { return TimeoutAction::Wait };
        let now = conn.context().now();
        // Time in which the server was not reading, or was still sending, is not the client's fault.
        let sending = self.awaiting == Awaiting::Request && conn.queued_bytes() > 0;
        if sending || control::is_paused(conn) || conn.is_output_full() {
            self.since = Some(now);
        }
        let left = timeout.saturating_sub(now - self.since.unwrap_or(now));
        match self.awaiting {
            _ if !left.is_zero() => {
                control::set_deadline(conn, left);
                TimeoutAction::Wait
            }
            Awaiting::Request | Awaiting::Nothing => TimeoutAction::Close,
            Awaiting::Head => {
                TimeoutAction::Refuse(Refusal(Status::REQUEST_TIMEOUT, "the head came too slowly"))
            }
            Awaiting::Body(_) => {
                TimeoutAction::Refuse(Refusal(Status::REQUEST_TIMEOUT, "the body came too slowly"))
            }
        }
    }
}
