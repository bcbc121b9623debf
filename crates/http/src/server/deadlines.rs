//! How long a connection waits for a request, a head, a body and a reply.

use std::time::Duration;

use handbell_net::TcpConnection;

use crate::proto::{Refusal, Status};

/// A body's deadline starts again each time that this many more bytes have arrived.
pub(super) const BODY_STEP: u64 = 16 << 10;

/// What the server is waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Awaiting {
    /// The first byte of the next request.
    Request,
    /// The rest of a head.
    Head,
    /// The rest of a body. The number is how many bytes have arrived.
    Body(u64),
    /// More of the reply to a client that has ended its output. That client may have gone, and only
    /// sending can show it, so a quiet route must not hold the connection for ever.
    Reply,
    /// The client is waiting for the server, so no deadline runs.
    Nothing,
}

/// What to do when the deadline has passed.
pub(crate) enum TimeoutAction {
    Close,
    Refuse(Refusal),
}

/// The timeouts, and the wait that is being timed now. The connection keeps the time.
#[derive(Debug)]
pub(crate) struct Deadlines {
    pub keep_alive: Duration,
    pub head: Duration,
    pub body: Duration,
    /// `None` if it is the same as `keep_alive`.
    pub half_close: Option<Duration>,
    /// `None` if the next call of `wait_for` begins a new wait, whatever it is for.
    awaiting: Option<Awaiting>,
}

impl Deadlines {
    pub fn new() -> Self {
        let [keep_alive, head, body] = [60, 10, 30].map(Duration::from_secs);
        Self { keep_alive, head, body, half_close: None, awaiting: None }
    }

    /// A request has arrived, so the next wait is a new one.
    #[inline]
    pub fn restart(&mut self) {
        self.awaiting = None;
    }

    /// Records what the server waits for now. If it was waiting for that already, the deadline
    /// stands, so a client cannot put it off by sending a byte at a time.
    #[inline]
    pub fn wait_for(&mut self, conn: &mut TcpConnection, awaiting: Awaiting) {
        let awaiting = match awaiting {
            Awaiting::Body(arrived) => Awaiting::Body(arrived - arrived % BODY_STEP),
            other => other,
        };
        if self.awaiting.replace(awaiting) == Some(awaiting) {
            return;
        }
        let timeout = match awaiting {
            Awaiting::Request => Some(self.keep_alive),
            Awaiting::Head => Some(self.head),
            Awaiting::Body(_) => Some(self.body),
            Awaiting::Reply => {
                return conn
                    .protocol()
                    .set_output_deadline(self.half_close.unwrap_or(self.keep_alive));
            }
            Awaiting::Nothing => None,
        };
        conn.protocol().set_deadline(timeout);
    }

    /// What to do now that the deadline has passed, if one was running.
    pub fn expired(&mut self) -> Option<TimeoutAction> {
        let too_slow = |why| Some(TimeoutAction::Refuse(Refusal(Status::REQUEST_TIMEOUT, why)));
        match self.awaiting.take()? {
            Awaiting::Request | Awaiting::Reply => Some(TimeoutAction::Close),
            Awaiting::Head => too_slow("the head came too slowly"),
            Awaiting::Body(_) => too_slow("the body came too slowly"),
            Awaiting::Nothing => None,
        }
    }
}
