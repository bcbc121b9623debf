//! `Http`: the settings of an HTTP connection, and its callbacks.

use std::any::Any;
use std::time::Duration;
use std::{fmt, io};

use handbell_net::{Handler, Input, TcpConnection, TimerKey};

use super::control;
use super::deadlines::{Awaiting, TimeoutAction};
use super::exchange::Progress;
use super::later::{Notice, OnDrained};
use super::panics::catch_panic;
use super::session::{MAX_HEADERS, Session, Settings};
use super::{Reply, Request};
use crate::proto::body::MAX_FRAMING;
use crate::proto::head_buffer::HeadBuffer;
use crate::proto::{Refusal, Status};

const MAX_HEAD: usize = 32 << 10;
const MAX_BODY: usize = 8 << 20;

/// The [`Handler`] for one HTTP connection. It calls your route for each request, in order.
///
/// A route that panics gives 500 and a close. When the server shuts down, a request that has begun
/// is still answered.
///
/// ```
/// use handbell::http::Http;
/// use handbell::testing::TestLoop;
///
/// let echo = Http::new(|request, reply| reply.body(request.body())).max_body(1024);
/// let client = TestLoop::new().connect(echo);
/// client.send("POST / HTTP/1.1\r\nHost: here\r\nContent-Length: 4\r\n\r\nding");
/// assert!(client.take_text().ends_with("\r\n\r\nding"));
/// ```
#[must_use = "a handler does nothing until it is given a connection"]
pub struct Http<F> {
    route: F,
    session: Session,
    /// What a `BodyStream` has asked to run once the output has drained.
    on_drained: Option<OnDrained>,
}

impl<F: FnMut(&Request, Reply)> Http<F> {
    /// A handler with the default limits.
    pub fn new(route: F) -> Self {
        let settings = Settings {
            max_head: MAX_HEAD,
            max_headers: MAX_HEADERS,
            max_body: MAX_BODY,
            stream_filter: None,
        };
        Self { route, session: Session::new(settings), on_drained: None }
    }

    /// A longer head gets 431, or 414 if its target alone is too long. The default is 32 KiB.
    pub fn max_head(mut self, bytes: usize) -> Self {
        self.session.settings.max_head = bytes;
        self
    }

    /// A head with more headers gets 431. The default is 100.
    pub fn max_headers(mut self, headers: u16) -> Self {
        self.session.settings.max_headers = headers.into();
        self
    }

    /// A longer body gets 413, unless it is streamed. The default is 8 MiB. Going above that sets
    /// the connection's cap on unread input to match.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.session.settings.max_body = bytes;
        self
    }

    /// A head that takes longer from its first byte gets 408. The default is 10 s.
    pub fn head_timeout(mut self, timeout: Duration) -> Self {
        self.session.deadlines.head = timeout;
        self
    }

    /// A body that takes longer over any 16 KiB gets 408. The default is 30 s.
    pub fn body_timeout(mut self, timeout: Duration) -> Self {
        self.session.deadlines.body = timeout;
        self
    }

    /// A connection that starts no request for this long is closed. The default is 60 s.
    pub fn keep_alive_timeout(mut self, timeout: Duration) -> Self {
        self.session.deadlines.keep_alive = timeout;
        self
    }

    /// For the requests that `pick` chooses, calls the route as soon as the head is there, and sets
    /// no limit on the body. The route gets it through [`Request::read_body`]. A reply that begins
    /// before the body has ended is the connection's last, and an error status drops the rest.
    pub fn stream_bodies(mut self, pick: impl Fn(&Request) -> bool + 'static) -> Self {
        self.session.settings.stream_filter = Some(Box::new(pick));
        self
    }
}

impl<F> Http<F> {
    fn refuse(&mut self, conn: &mut TcpConnection, refusal: Refusal) {
        HeadBuffer::with(conn.context().now(), |buffer| self.session.refuse(conn, buffer, refusal));
    }

    /// Closes after the reply to the current request, or at once if there is no request.
    fn close_gracefully(&mut self, conn: &mut TcpConnection) {
        self.session.exchange.close_after_reply();
        HeadBuffer::with(conn.context().now(), |buffer| self.session.finish_exchange(conn, buffer));
    }

    /// Runs the callback of `BodyStream::when_drained`, if there is one and the output is empty.
    fn resume_stream(&mut self, conn: &mut TcpConnection) {
        if let Some(resume) = self.on_drained.take_if(|_| conn.queued_bytes() == 0) {
            catch_panic(conn, |conn| resume(conn.context()));
        }
    }
}

impl<F: FnMut(&Request, Reply)> Handler for Http<F> {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        let Settings { max_head, max_body, .. } = self.session.settings;
        let request = max_head.saturating_add(max_body);
        if request > MAX_HEAD + MAX_BODY {
            // The default cap on unread input fits only a request of the default size.
            control::set_max_input(conn, request.saturating_add(MAX_FRAMING + (1 << 20)));
        }
        self.session.deadlines.wait_for(conn, Awaiting::Request);
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        HeadBuffer::with(conn.context().now(), |buffer| {
            self.session.serve(conn, input, buffer, &mut self.route)
        });
        Ok(())
    }

    fn on_eof(&mut self, conn: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        if self.session.is_mid_request() {
            self.refuse(conn, Refusal::bad("the request ended early"));
        } else {
            self.close_gracefully(conn);
        }
        Ok(())
    }

    fn on_write_complete(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.resume_stream(conn);
        Ok(())
    }

    fn on_timer(&mut self, conn: &mut TcpConnection, _: &mut (), _: TimerKey) -> io::Result<()> {
        match self.session.deadlines.check(conn) {
            TimeoutAction::Wait => {}
            TimeoutAction::Close => conn.close_as_idle(),
            TimeoutAction::Refuse(refusal) => self.refuse(conn, refusal),
        }
        Ok(())
    }

    fn on_notify(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        value: Box<dyn Any>,
    ) -> io::Result<()> {
        let Ok(notice) = value.downcast() else { return Ok(()) };
        HeadBuffer::with(conn.context().now(), |buffer| {
            match *notice {
                Notice::Reply(answer) => {
                    self.session.exchange.resume_reply();
                    self.session.lend_reply(conn, buffer, answer);
                }
                Notice::StreamEnded => self.session.exchange.end_stream(),
                Notice::WhenDrained(resume) => self.on_drained = Some(resume),
            }
            self.session.finish_exchange(conn, buffer);
        });
        self.resume_stream(conn);
        if self.session.exchange.progress() == Progress::Answered && !self.session.is_mid_request()
        {
            self.session.deadlines.wait_for(conn, Awaiting::Request);
            control::resume_after_reply(conn);
        }
        Ok(())
    }

    /// A client that waits for its reply, or that is being held back, is not idle.
    fn on_idle(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        if self.session.is_mid_request() {
            if !control::is_paused(conn) {
                self.refuse(conn, Refusal(Status::REQUEST_TIMEOUT, "the request stalled"));
            }
        } else if self.session.exchange.progress() == Progress::Answered {
            conn.close_as_idle();
        }
        Ok(())
    }

    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.close_gracefully(conn);
        Ok(())
    }
}

impl<F> fmt::Debug for Http<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").field("exchange", &self.session.exchange).finish_non_exhaustive()
    }
}
