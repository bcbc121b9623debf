//! How long a connection waits for a request, a head and a body.

use std::time::{Duration, Instant};

use handbell_net::{TcpConnection, TimerKey};

use crate::Status;
use crate::status::Refusal;

const TIMER: TimerKey = TimerKey(0);
/// A body's deadline starts again with each so many bytes.
const BODY_STEP: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Awaiting {
    Request,
    Head,
    /// So many bytes of it have arrived.
    Body(u64),
    /// The client is waiting for us.
    Nothing,
}

/// What to do when the timer fires.
pub(crate) enum Verdict {
    Wait,
    Close,
    Refuse(Refusal),
}

#[derive(Debug)]
pub(crate) struct Deadlines {
    pub keep_alive: Duration,
    pub head: Duration,
    pub body: Duration,
    awaiting: Awaiting,
    /// When that wait began. `None` starts it afresh at the next `note`.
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

    /// Records what the connection waits for now. Between whole requests, this sets no timer.
    #[inline]
    pub fn note(&mut self, conn: &mut TcpConnection, awaiting: Awaiting) {
        let awaiting = match awaiting {
            Awaiting::Body(arrived) => Awaiting::Body(arrived - arrived % BODY_STEP),
            other => other,
        };
        let changed = std::mem::replace(&mut self.awaiting, awaiting) != awaiting;
        if changed || self.since.is_none() {
            self.since = Some(conn.context().now());
        }
        if let Some(timeout) = self.timeout().filter(|_| changed) {
            conn.set_timer(TIMER, timeout);
        }
    }

    pub fn check(&mut self, conn: &mut TcpConnection) -> Verdict {
        let Some(timeout) = self.timeout() else { return Verdict::Wait };
        let now = conn.context().now();
        // The client is not to blame for time in which we did not read, or were still sending.
        let sending = self.awaiting == Awaiting::Request && conn.queued_bytes() > 0;
        if sending || conn.is_read_paused() || conn.is_output_full() {
            self.since = Some(now);
        }
        let left = timeout.saturating_sub(now - self.since.unwrap_or(now));
        match self.awaiting {
            _ if !left.is_zero() => {
                conn.set_timer(TIMER, left);
                Verdict::Wait
            }
            Awaiting::Request | Awaiting::Nothing => Verdict::Close,
            Awaiting::Head => {
                Verdict::Refuse(Refusal(Status::REQUEST_TIMEOUT, "the head came too slowly"))
            }
            Awaiting::Body(_) => {
                Verdict::Refuse(Refusal(Status::REQUEST_TIMEOUT, "the body came too slowly"))
            }
        }
    }
}
