//! `Http`: the settings of an HTTP connection, and its callbacks.

use std::any::Any;
use std::time::Duration;
use std::{fmt, io};

use handbell_net::{CloseReason, Conn, Handler, Input, Needs, Saved, TcpConnection};

use super::deadlines::{Awaiting, TimeoutAction};
use super::events::Feed;
use super::exchange::Progress;
use super::later::{LocalNotice, Message, Notice};
use super::route::{Nothing, Route, Stateful};
use super::session::{MAX_HEADERS, Session, Settings};
use super::{Reply, Request, hooks};
use crate::proto::body::MAX_FRAMING;
use crate::proto::head_buffer::HeadBuffer;
use crate::proto::{Refusal, Status};

const MAX_HEAD: usize = 32 << 10;
const MAX_BODY: usize = 8 << 20;
/// What a client gets at a limit on connections. With no body, it is right for `HEAD` too.
const FULL: &str = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\n\
                    Connection: close\r\n\r\n";

/// The [`Handler`] for one HTTP connection. It calls your route for each request, in order.
///
/// If the route panics, the client gets 500 and the connection closes. When the server shuts down,
/// the requests that have begun to arrive are still answered.
///
/// In a restart, a connection moves at once, or else when it has finished its reply. It gets
/// a new route there, so whatever the old route had captured for that connection is lost. For event streams,
/// see [`EventStream`](crate::EventStream).
///
/// A [`Layer`](handbell_net::Layer) around it may use any `TimerKey`. It may also use `pause_read`, which
/// `Http` itself uses only while an `Upload` or a tower service reads a body.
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
///
/// # What it refuses
///
/// A request with malformed or ambiguous framing, or a missing or repeated `Host`, gets 400. So does a chunk's size
/// line or a trailer of over 4 KiB. Trailers of over 32 KiB together get 431. A buffered body gets 413 if
/// its data and chunk framing together exceed `max_body` by more than 7 MiB.
/// `CONNECT` and unknown transfer codings get 501, and a major version other than 1 gets 505. The connection then
/// closes, after discarding input for a while so that the client can read the reply.
#[must_use = "a handler does nothing until it is given a connection"]
pub struct Http<F> {
    route: F,
    pub(super) session: Session,
    /// The function of `restore_upgraded`.
    make_upgraded: Option<Box<dyn FnOnce() -> Box<dyn Handler>>>,
}

impl<F: FnMut(&Request, Reply) -> R, R: Nothing> Http<F> {
    /// A handler with the default limits.
    pub fn new(route: F) -> Self {
        Self::with_route(route)
    }
}

impl<F> Http<Stateful<F>> {
    /// As [`new`](Http::new), for a route that also gets its loop's state as a third argument. See
    /// [`Stateful`] for an example.
    pub fn stateful<S, R: Nothing>(route: F) -> Self
    where
        F: FnMut(&Request, Reply, &mut S) -> R,
    {
        Self::with_route(Stateful(route))
    }
}

impl<F> Http<F> {
    #[cfg(feature = "tower-0_5")]
    pub(super) fn map_route<G>(self, wrap: impl FnOnce(F) -> G) -> Http<G> {
        Http { route: wrap(self.route), session: self.session, make_upgraded: self.make_upgraded }
    }

    pub(super) fn with_route(route: F) -> Self {
        let settings = Settings {
            max_head: MAX_HEAD,
            max_headers: MAX_HEADERS,
            max_body: MAX_BODY,
            stream_filter: None,
            #[cfg(feature = "tower-0_5")]
            own_paths: None,
        };
        Self { route, session: Session::new(settings), make_upgraded: None }
    }

    /// The most bytes in a request's head, which is its first line and headers. A longer head gets
    /// 431, or 414 if its target alone is too long. The default is 32 KiB.
    pub fn max_head(mut self, bytes: usize) -> Self {
        self.session.settings.max_head = bytes;
        self
    }

    /// A head with more headers gets 431. The default is 100.
    pub fn max_headers(mut self, headers: u16) -> Self {
        self.session.settings.max_headers = headers.into();
        self
    }

    /// The most bytes in a request's body. A longer body gets 413, unless it is
    /// [streamed](Self::stream_bodies). The default is 8 MiB.
    ///
    /// If you raise this, the connection's [`max_input`](handbell_net::Limits::max_input) is raised
    /// to fit. If you lower that, a request which does not fit gets 413 too.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.session.settings.max_body = bytes;
        self
    }

    /// How long a client may take to send a request's head, from its first byte. A slower client
    /// gets 408. The default is 10 s.
    pub fn head_timeout(mut self, timeout: Duration) -> Self {
        self.session.deadlines.head = timeout;
        self
    }

    /// How long a client may take to send each 16 KiB of a body. A slower client gets 408. The
    /// default is 30 s.
    pub fn body_timeout(mut self, timeout: Duration) -> Self {
        self.session.deadlines.body = timeout;
        self
    }

    /// A connection that starts no request for this long is closed. The default is 60 s.
    pub fn keep_alive_timeout(mut self, timeout: Duration) -> Self {
        self.session.deadlines.keep_alive = timeout;
        self
    }

    /// How long a reply may send nothing after the client has closed its side, before the
    /// connection ends. The default is the [keep-alive time](Self::keep_alive_timeout).
    ///
    /// With zero, a reply is cancelled as soon as its client leaves. That also cancels the reply of
    /// a client that only half-closes and still reads, since TCP does not tell the two apart.
    pub fn half_close_timeout(mut self, timeout: Duration) -> Self {
        self.session.deadlines.half_close = Some(timeout);
        self
    }

    /// Streams the bodies of the requests for which `pick` returns true. The route runs as soon as
    /// the head has arrived, and gets the body through [`Request::read_body`] or [`Request::upload`], with no limit on its
    /// size.
    ///
    /// If a reply begins before the body has ended, the connection closes after that reply. If its
    /// status is 400 or more, the rest of the body is discarded.
    pub fn stream_bodies(mut self, pick: impl Fn(&Request) -> bool + 'static) -> Self {
        self.session.settings.stream_filter = Some(Box::new(pick));
        self
    }

    /// Lets this listener's [upgraded](Reply::upgrade) connections, such as WebSockets, survive a restart.
    /// `make` creates the handler that restores such a connection in the new process. Unlike one from
    /// `Restart::handler`, it can depend on the connection, and gets the values of [`keep`](Self::keep).
    pub fn restore_upgraded<H: Handler + 'static>(
        mut self,
        make: impl FnOnce() -> H + 'static,
    ) -> Self {
        self.make_upgraded = Some(Box::new(|| Box::new(make())));
        self
    }
}

impl<F> Http<F> {
    fn refuse(&mut self, conn: &mut TcpConnection, refusal: Refusal) {
        HeadBuffer::with(conn.context().now(), |buffer| self.session.refuse(conn, buffer, refusal));
    }

    fn finish_exchange(&mut self, conn: &mut TcpConnection) {
        HeadBuffer::with(conn.context().now(), |buffer| self.session.finish_exchange(conn, buffer));
    }

    /// Acts on a message from a `LaterReply` or a `BodyStream`.
    fn continue_reply<A>(&mut self, conn: &mut TcpConnection, message: Message<A>)
    where
        A: FnOnce(Reply) + ?Sized,
    {
        let session = &mut self.session;
        if let Message::Reply(serial, _) | Message::TimedOut(serial) = message
            && serial != session.exchange.serial()
        {
            return;
        }
        HeadBuffer::with(conn.context().now(), |buffer| {
            match message {
                Message::Reply(_, answer) => session.resume_reply(conn, buffer, answer),
                Message::TimedOut(_) => {
                    session.exchange.interrupts.report_closed();
                    session.resume_reply(conn, buffer, |it| it.own_error(Status::GATEWAY_TIMEOUT));
                }
                Message::StreamEnded => {
                    session.exchange.end_stream();
                    session.exchange.extras().end_stream(conn.context());
                }
                Message::Heartbeat if session.exchange.is_reply_pending() => {
                    conn.send(crate::proto::event::HEARTBEAT)
                }
                Message::Heartbeat => {}
            }
            if !session.exchange.is_reply_pending() {
                session.exchange.interrupts.end_reply();
            }
            session.finish_exchange(conn, buffer);
        });
        self.check_output(conn);
        if self.session.is_between_requests() {
            self.session.deadlines.wait_for(conn, Awaiting::Request);
            conn.protocol().resume();
        }
    }

    /// Logs the replies that have been written since the last call.
    #[inline]
    fn check_output(&mut self, conn: &mut TcpConnection) {
        if let Some(extras) = &mut self.session.exchange.extras
            && let Some(log) = &mut extras.log
        {
            log.flush(conn);
        }
    }
}

impl<F: Route<S>, S> Handler<S> for Http<F> {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut S) -> io::Result<()> {
        conn.protocol().reserve_output();
        self.route.open(conn);
        if let Some(feed) =
            self.session.exchange.extras.as_mut().and_then(|extras| extras.events.take())
        {
            self.session.exchange.resume_stream();
            feed.start(conn, &mut self.session.exchange);
            conn.protocol().watch_peer_end();
            return Ok(());
        }
        let Settings { max_head, max_body, .. } = self.session.settings;
        let request = max_head.saturating_add(max_body);
        let needed = request.saturating_add(MAX_FRAMING + (1 << 20));
        // The default cap on unread input fits only a request of the default size.
        if request > MAX_HEAD + MAX_BODY && needed > conn.protocol().max_input() {
            conn.set_limits(conn.limits().max_input(needed));
        }
        self.session.deadlines.wait_for(conn, Awaiting::Request);
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        state: &mut S,
        input: &mut Input,
    ) -> io::Result<()> {
        if self.route.switch_protocol(conn, input, &mut self.session) {
            return Ok(());
        }
        HeadBuffer::with(conn.context().now(), |buffer| {
            self.route.lend(state, |route| self.session.serve(conn, input, buffer, route));
        });
        Ok(())
    }

    fn on_eof(&mut self, conn: &mut TcpConnection, _: &mut S, _: &mut Input) -> io::Result<()> {
        if self.session.is_mid_request() {
            self.refuse(conn, Refusal::ENDED_EARLY);
        } else {
            self.session.exchange.close_after_reply();
            self.finish_exchange(conn);
        }
        Ok(())
    }

    fn on_deadline(&mut self, conn: &mut TcpConnection, _: &mut S) -> io::Result<()> {
        match self.session.deadlines.expired() {
            Some(TimeoutAction::Close) => self.session.close_as_idle(conn),
            Some(TimeoutAction::Refuse(refusal)) => self.refuse(conn, refusal),
            None => {}
        }
        Ok(())
    }

    fn on_peer_end(&mut self, conn: &mut TcpConnection, _: &mut S) -> io::Result<()> {
        self.session.exchange.interrupts.report_client_ended();
        // An upload that is still being delivered keeps its own deadline.
        if self.session.exchange.is_reply_pending() && !self.session.is_mid_request() {
            self.session.deadlines.wait_for(conn, Awaiting::Reply);
        }
        Ok(())
    }

    /// An event stream or an upload ends now, and any other reply is finished first.
    fn on_close_request(&mut self, conn: &mut TcpConnection, _: &mut S) -> io::Result<()> {
        self.session.exchange.close_after_reply();
        if self.session.exchange.extras.as_ref().is_some_and(|extras| extras.events.is_some()) {
            self.continue_reply(conn, Notice::StreamEnded);
        } else if self.session.is_mid_request() {
            self.session.close(conn);
        }
        self.finish_exchange(conn);
        Ok(())
    }

    fn on_write_complete(&mut self, conn: &mut TcpConnection, _: &mut S) -> io::Result<()> {
        if self.session.exchange.queued_files.drained() {
            conn.protocol().resume();
        }
        self.check_output(conn);
        Ok(())
    }

    fn on_notify(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut S,
        value: Box<dyn Any>,
    ) -> io::Result<()> {
        match value.downcast::<Notice>().map_err(|other| other.downcast::<LocalNotice>()) {
            Ok(notice) => self.continue_reply(conn, *notice),
            Err(Ok(notice)) => self.continue_reply(conn, *notice),
            Err(Err(_)) => {}
        }
        Ok(())
    }

    /// A client that waits for its reply, or that is being held back, is not idle.
    fn on_idle(&mut self, conn: &mut TcpConnection, _: &mut S) -> io::Result<()> {
        if self.session.is_mid_request() {
            if !conn.is_read_paused() {
                self.refuse(conn, Refusal(Status::REQUEST_TIMEOUT, "the request stalled"));
            }
        } else if self.session.exchange.progress() == Progress::Answered {
            conn.close_as_idle();
        }
        Ok(())
    }

    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut S) -> io::Result<()> {
        self.session.wind_down(conn, &[]);
        // Unless reading is held up, all that had arrived has been seen, and it began no request.
        let is_held_up = conn.is_read_paused()
            || conn.is_output_full()
            || self.session.exchange.queued_files.is_full(conn);
        if self.session.is_between_requests() && !is_held_up {
            self.session.exchange.close_after_reply();
        }
        self.finish_exchange(conn);
        Ok(())
    }

    fn on_closing(&mut self, _: &mut TcpConnection, _: &mut S, _: &CloseReason) {
        self.session.exchange.interrupts.report_closed();
    }

    fn on_close(&mut self, conn: &mut TcpConnection, _: &mut S, reason: &CloseReason) {
        if let Some(extras) = &mut self.session.exchange.extras {
            extras.close(conn, reason);
        }
    }

    fn prepare(needs: &mut Needs) {
        needs.refusal(|message| if message.starts_with(b"HTTP/") { message } else { FULL.into() });
        F::prepare(needs);
    }

    fn save(&self) -> Option<Vec<u8>> {
        self.session.save()
    }

    fn try_save(&self, conn: &mut Conn, _: &S) -> Saved {
        match self.session.exchange.extras.as_ref().and_then(|extras| extras.events.as_ref()) {
            Some(feed) => feed.save(conn),
            None => self.session.save().map_or(Saved::Later, Saved::Now),
        }
    }

    fn kind(&self) -> &'static str {
        "Http"
    }

    fn upgraded(&mut self) -> Option<Box<dyn Handler>> {
        let handler = self.make_upgraded.take()?();
        Some(Box::new(hooks::with_kept_values(&mut self.session.exchange, handler)))
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        let Some(feed) = Feed::restore(saved) else { return self.session.restore(saved) };
        self.session.exchange.extras().events = Some(feed);
        Ok(())
    }
}

impl<F> fmt::Debug for Http<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").field("exchange", &self.session.exchange).finish_non_exhaustive()
    }
}
