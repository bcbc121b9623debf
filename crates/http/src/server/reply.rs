//! `Reply`: writes one response.

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use handbell_core::Context;
use handbell_net::{Conn, Handler, Payload, TcpConnection};

use super::exchange::{Exchange, ReplyBody, ReplyPlan};
use super::extras::Body;
use super::{BodyStream, hooks};
use crate::proto::Status;
use crate::proto::body_encoder::BodyEncoder;
use crate::proto::head_buffer::{CONTINUE, HeadBuffer, ReplyFraming, find_in_lines};
use crate::proto::syntax::{has_token, is_token};

/// A body up to this size is joined to its head, and the two are sent as one.
const SMALL_BODY: usize = 256;
/// Without this line, nginx holds the pieces of a body back until they fill its buffer.
const UNBUFFERED: &[u8] = b"X-Accel-Buffering: no\r\n";

/// The answer to one request: a status, headers, and then one method that ends it. Dropping it
/// answers 500.
///
/// `Date`, `Content-Length`, `Transfer-Encoding` and `Connection` are written for you.
///
/// ```
/// use handbell::http::{Reply, Request, Status};
///
/// fn create(_: &Request, reply: Reply) {
///     reply.status(Status::CREATED).header("Content-Type", "application/json").body("{}");
/// }
/// ```
#[must_use = "a reply that is dropped answers 500"]
pub struct Reply<'a> {
    pub(super) conn: TcpConnection<'a>,
    pub(super) exchange: &'a mut Exchange,
    head: &'a mut HeadBuffer,
    status: Status,
    /// The name of a header was not a token, so this reply must not be sent.
    has_invalid_header: bool,
    has_content_type: bool,
    is_stream: bool,
}

impl<'a> Reply<'a> {
    #[inline]
    pub(crate) fn new(
        conn: &'a mut TcpConnection,
        exchange: &'a mut Exchange,
        head: &'a mut HeadBuffer,
    ) -> Self {
        head.start();
        Self {
            conn: conn.reborrow(),
            exchange,
            head,
            status: Status::OK,
            has_invalid_header: false,
            has_content_type: false,
            is_stream: false,
        }
    }

    /// The connection's loop.
    pub fn context(&mut self) -> &mut Context {
        self.conn.context()
    }

    /// The connection, for its peer, its TLS session and its id.
    #[must_use]
    pub fn connection(&self) -> &Conn<'a> {
        &self.conn
    }

    /// The connection, to pause it or change its limits. A timer that is set here reaches only a layer.
    pub fn connection_mut(&mut self) -> &mut Conn<'a> {
        &mut self.conn
    }

    /// The value of a header that [`Http::every_reply`](crate::Http::every_reply) has set for this
    /// reply, such as a request id.
    #[must_use]
    pub fn reply_header(&self, name: &str) -> Option<&[u8]> {
        find_in_lines(self.exchange.extras.as_ref()?.headers(), name)
    }

    /// Sets the deadline for a reply that is given later, through [`later`](Self::later), `offload`
    /// or `spawn`. If the reply has not begun within `limit` of that call, the client gets 504.
    /// By default, the reply has as long as its client waits.
    ///
    /// The reply's watch then reports [`Closed`](crate::Interrupt::Closed), any task from `spawn`
    /// is dropped, and an answer that comes too late is ignored.
    ///
    /// ```
    /// use std::time::Duration;
    /// use handbell::http::Http;
    /// use handbell::testing::TestLoop;
    ///
    /// let test = TestLoop::new();
    /// let client = test.connect(Http::new(|_, reply| {
    ///     reply.timeout(Duration::from_secs(2)).later(|later, conn| {
    ///         let pause = Duration::from_secs(9);
    ///         conn.context().run_after(pause, |_| later.finish(|reply| reply.text("too late")));
    ///     });
    /// }));
    /// client.send("GET / HTTP/1.1\r\nHost: here\r\n\r\n");
    /// test.advance(Duration::from_secs(10));
    /// assert!(client.take_text().ends_with("504 Gateway Timeout\n"));
    /// ```
    pub fn timeout(self, limit: Duration) -> Self {
        self.exchange.extras().reply_timeout = Some(limit);
        self
    }

    /// Sets the status. The default is 200.
    pub fn status(self, status: Status) -> Self {
        Self { status, ..self }
    }

    /// Adds a header. Control characters in `value` become spaces, so that no text can split the
    /// reply. A `name` that is not a token is logged, and makes the reply a 500.
    ///
    /// The headers that are written for you are ignored, but `Connection: close` takes effect.
    /// To state a length without having the body, use [`stream_sized`](Self::stream_sized).
    #[inline]
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.add_header(name, value.as_ref());
        self
    }

    /// Sets the `Content-Type`, unless one is set.
    fn or_content_type(self, value: &str) -> Self {
        if self.has_content_type { self } else { self.header("Content-Type", value) }
    }

    pub(super) fn add_header(&mut self, name: &str, value: &[u8]) {
        let is = |ours: &str| name.eq_ignore_ascii_case(ours);
        if is("connection") {
            if has_token(value, "close") {
                self.exchange.close_after_reply();
            }
        } else if !is_token(name.as_bytes()) {
            log::error!("cannot send a header named {name:?}");
            self.has_invalid_header = true;
        } else if !(is("content-length") || is("transfer-encoding") || is("date")) {
            self.has_content_type |= is("content-type");
            if is("upgrade") {
                self.head.add_header("Connection", b"Upgrade");
            }
            self.head.add_header(name, value);
        }
    }

    /// Finishes the head for a body of `length`, or of unknown length. Returns `None` if a header
    /// was invalid. The request then stays unanswered, and the session answers it with 500.
    #[inline]
    fn finish_head(&mut self, length: Option<u64>) -> Option<ReplyPlan> {
        if self.has_invalid_header {
            return None;
        }
        let plan = self.exchange.send_reply(self.status, length);
        if self.exchange.extras.is_some() {
            self.tell_extras(self.status.code(), length, plan.body);
        }
        self.head.finish(self.status, plan.framing, plan.connection);
        Some(plan)
    }

    #[inline(never)]
    fn tell_extras(&mut self, status: u16, length: Option<u64>, body: ReplyBody) {
        let body = match body {
            ReplyBody::Omitted => Body::Whole(0),
            ReplyBody::Sent if self.is_stream => {
                Body::Streamed(self.exchange.interrupts.watch(self.conn.context()))
            }
            ReplyBody::Sent => Body::Whole(length.unwrap_or(0)),
        };
        self.exchange.extras().begin_reply(self.conn.context(), self.head, status, body);
    }

    /// Finishes and sends the head, and returns whether the body is to follow.
    fn send_head(&mut self, length: u64) -> bool {
        let Some(plan) = self.finish_head(Some(length)) else { return false };
        self.conn.send(self.head.as_bytes());
        plan.body == ReplyBody::Sent
    }

    fn send_continue_if_awaited(&mut self) {
        if self.exchange.take_continue() {
            self.conn.send(CONTINUE);
        }
    }

    /// Ends the reply with a copy of `body`, which may be empty.
    #[inline]
    pub fn body(mut self, body: impl AsRef<[u8]>) {
        self.send_body(body.as_ref());
    }

    #[inline]
    fn send_body(&mut self, body: &[u8]) {
        if body.len() > SMALL_BODY {
            if self.send_head(body.len() as u64) {
                self.conn.send(body);
            }
        } else if let Some(plan) = self.finish_head(Some(body.len() as u64)) {
            if plan.body == ReplyBody::Sent {
                self.head.append_body(body);
            }
            self.conn.send(self.head.as_bytes());
        }
    }

    /// [`body`](Self::body), with the `Content-Type` of plain UTF-8 text unless one is set.
    #[inline]
    pub fn text(self, text: impl AsRef<[u8]>) {
        if !self.has_content_type {
            self.head.add_plain_text_type();
        }
        self.body(text);
    }

    /// Ends the reply with `status`. The body is the status's code and name, such as
    /// `404 Not Found`, unless [`Http::error_body`](crate::Http::error_body) is set.
    ///
    /// On a [later](Self::later) reply, this leaves out the earlier headers that describe the
    /// expected body, such as `Content-Type` and a `Cache-Control` that lets it be cached.
    pub fn error(self, status: Status) {
        self.head.drop_inherited_content_headers();
        self.with_content_type_noted().send_error(status, None);
    }

    pub(super) fn send_error(mut self, status: Status, why: Option<&str>) {
        self.status = status;
        let (extras, cause) = (self.exchange.extras.as_mut(), why.unwrap_or(status.phrase()));
        match (extras.and_then(|it| it.error_body(&mut self.conn, status, cause)), why) {
            (Some((content_type, body)), _) => self.or_content_type(content_type).body(body),
            (None, Some(why)) => self.text(format!("{status}: {why}\n")),
            (None, None) => self.text(format!("{status}\n")),
        }
    }

    /// Ends the reply with a `Vec`, a `String` or a shared [`Payload`], without a copy.
    pub fn payload(mut self, body: impl Into<Payload>) {
        let body = body.into();
        if self.send_head(body.len() as u64) {
            self.conn.send_owned(body);
        }
    }

    /// Ends the reply with a range of a file. See [`TcpConnection::send_file`].
    pub fn file(mut self, file: impl Into<Arc<File>>, range: Range<u64>) {
        if self.send_head(range.end.saturating_sub(range.start)) {
            self.conn.send_file(file, range);
            self.exchange.queued_files.add();
        }
    }

    /// Sends the head now, and returns a stream on which to send the body in pieces. The body is
    /// chunked, except for an HTTP/1.0 client, where closing the connection marks its end.
    ///
    /// The head has `X-Accel-Buffering: no`, unless you set that header, so that nginx passes each
    /// piece on at once.
    pub fn stream(mut self) -> BodyStream {
        self.start_stream(None)
    }

    /// As [`stream`](Self::stream), for a body of exactly `length` bytes. The reply gets a
    /// `Content-Length`, so a route can also answer `HEAD` without making the body.
    ///
    /// If the body turns out longer or shorter, the connection closes and the client sees an
    /// incomplete reply. To make sure of that, the last byte is held back until
    /// [`BodyStream::finish`].
    ///
    /// ```
    /// use handbell::http::Http;
    /// use handbell::testing::TestLoop;
    ///
    /// let client = TestLoop::new().connect(Http::new(|_, reply| {
    ///     let body = reply.stream_sized(8);
    ///     // For `HEAD`, the first send fails.
    ///     if body.send("ding").and_then(|()| body.send("dong")).is_ok() {
    ///         body.finish();
    ///     }
    /// }));
    /// client.send("HEAD / HTTP/1.1\r\nHost: here\r\n\r\n");
    /// assert!(client.take_text().ends_with("Content-Length: 8\r\n\r\n"));
    /// client.send("GET / HTTP/1.1\r\nHost: here\r\n\r\n");
    /// assert!(client.take_text().ends_with("Content-Length: 8\r\n\r\ndingdong"));
    /// ```
    pub fn stream_sized(mut self, length: u64) -> BodyStream {
        self.start_stream(Some(length))
    }

    pub(super) fn start_stream(&mut self, length: Option<u64>) -> BodyStream {
        self.is_stream = true;
        if length.is_none() && self.reply_header("X-Accel-Buffering").is_none() {
            self.head.add_missing(UNBUFFERED);
        }
        self.send_continue_if_awaited();
        let Some(plan) = self.finish_head(length) else {
            return BodyStream::without_body(self.context());
        };
        let head = self.head.as_bytes();
        let (encoder, head) = match (plan.body, plan.framing) {
            (ReplyBody::Omitted, _) | (_, ReplyFraming::NoBody) => {
                self.conn.send(head);
                return BodyStream::without_body(self.context());
            }
            (_, ReplyFraming::Length(length)) => BodyEncoder::sized(length, head),
            (_, ReplyFraming::Chunked) => (BodyEncoder::Chunked, head),
            (_, ReplyFraming::UntilClose) => (BodyEncoder::UntilClose, head),
        };
        self.conn.send(head);
        self.exchange.begin_stream();
        let watch = self.exchange.interrupts.watch(self.conn.context());
        BodyStream::new(self.conn.handle(), encoder, watch)
    }

    /// Answers `101 Switching Protocols`, and [hands](TcpConnection::hand_over) the connection,
    /// with all that follows the request, to `handler`. First check
    /// [`Request::wants_upgrade`](crate::Request::wants_upgrade).
    pub fn upgrade(mut self, protocol: &str, handler: impl Handler + 'static) {
        self.add_header("Upgrade", protocol.as_bytes());
        if !self.has_invalid_header {
            self.send_continue_if_awaited();
            if self.exchange.extras.is_some() {
                self.tell_extras(101, None, ReplyBody::Omitted);
            }
            self.head.finish_upgrade();
            self.conn.send(self.head.as_bytes());
            hooks::hand_over(&mut self.conn, self.exchange, handler);
            self.exchange.close();
        }
    }
}

/// The status and the headers of a reply that has been put off.
pub(crate) struct Draft {
    status: Status,
    lines: Box<[u8]>,
    has_invalid_header: bool,
}

/// What the rest of the crate needs beyond the public methods.
impl Reply<'_> {
    /// What has been set so far, if anything has.
    pub(super) fn draft(&self) -> Option<Draft> {
        let Self { status, has_invalid_header, .. } = *self;
        let lines = self.head.header_lines();
        let is_blank = status == Status::OK && lines.is_empty() && !has_invalid_header;
        (!is_blank).then(|| Draft { status, lines: lines.into(), has_invalid_header })
    }

    /// Goes on from what was set before the reply was put off.
    pub(super) fn resumed(self) -> Self {
        let draft = self.exchange.extras.as_mut().and_then(|extras| extras.draft.take());
        let Some(Draft { status, lines, has_invalid_header }) = draft else { return self };
        self.head.inherit(&lines);
        Self { status, has_invalid_header, ..self }.with_content_type_noted()
    }

    /// Sends an error of the server's own, which has none of the headers that the route set.
    pub(super) fn own_error(self, status: Status) {
        self.head.start();
        Self { has_invalid_header: false, has_content_type: false, ..self }.error(status);
    }

    /// Removes the headers that were meant for a body which will not be sent.
    pub(crate) fn without_content_headers(self) -> Self {
        self.head.drop_content_headers();
        self.with_content_type_noted()
    }

    fn with_content_type_noted(self) -> Self {
        let has_content_type = find_in_lines(self.head.header_lines(), "content-type").is_some();
        Self { has_content_type, ..self }
    }

    /// Whether `StaticFiles` has looked a path up for this connection.
    #[inline]
    pub(crate) fn has_looked_up_file(&self) -> bool {
        self.exchange.has_looked_up_file
    }

    pub(crate) fn note_file_look_up(&mut self) {
        self.exchange.has_looked_up_file = true;
    }

    /// Adds whole, valid header lines, except those whose name is set already.
    #[inline]
    pub(crate) fn or_header_lines(self, lines: &[u8]) -> Self {
        self.head.add_missing(lines);
        self
    }
}

impl fmt::Debug for Reply<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("status", &self.status).finish_non_exhaustive()
    }
}
