//! `Reply`: writes one response.

use std::fmt;
use std::fs::File;
use std::ops::Range;

use handbell_core::{Context, WorkerPool};
use handbell_net::{ContextExt, Handler, Payload, TcpConnection};

use crate::exchange::{Desk, Exchange, Progress};
use crate::head::{Version, has_token, is_token};
use crate::later::Delimiter;
use crate::{BodyStream, LaterReply, Status};

const OK_LINE: &str = "HTTP/1.1 200 OK\r\n";
const PLAIN_TEXT: &str = "Content-Type: text/plain; charset=utf-8\r\n";
/// A body up to this size is joined to its head, and the two are sent as one.
const SMALL_BODY: usize = 256;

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
    conn: TcpConnection<'a>,
    exchange: &'a mut Exchange,
    desk: &'a mut Desk,
    status: Status,
    /// A header name was not a token, so the reply is dropped.
    spoilt: bool,
    has_type: bool,
}

impl<'a> Reply<'a> {
    #[inline]
    pub(crate) fn new(
        conn: &'a mut TcpConnection,
        exchange: &'a mut Exchange,
        desk: &'a mut Desk,
    ) -> Self {
        let id = conn.id();
        let conn = conn.context().connection(id).expect("its callback is running");
        desk.head.clear();
        desk.add(OK_LINE);
        Self { conn, exchange, desk, status: Status::OK, spoilt: false, has_type: false }
    }

    /// The connection's loop.
    pub fn context(&mut self) -> &mut Context {
        self.conn.context()
    }

    /// The connection, for its peer, its TLS session and its id.
    #[must_use]
    pub fn connection(&self) -> &TcpConnection<'a> {
        &self.conn
    }

    /// Sets the status. The default is 200.
    pub fn status(self, status: Status) -> Self {
        Self { status, ..self }
    }

    /// Adds a header. Control characters in `value` become spaces, so that no text can split the
    /// reply. A `name` that is not a token is logged, and makes the reply a 500.
    ///
    /// The headers that are written for you are ignored, but `Connection: close` takes effect.
    #[inline]
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.add_header(name, value.as_ref());
        self
    }

    fn add_header(&mut self, name: &str, value: &[u8]) {
        let is = |ours: &str| name.eq_ignore_ascii_case(ours);
        if is("connection") {
            self.exchange.last |= has_token(value, "close");
        } else if !is_token(name.as_bytes()) {
            log::error!("cannot send a header named {name:?}");
            self.spoilt = true;
        } else if !(is("content-length") || is("transfer-encoding") || is("date")) {
            self.has_type |= is("content-type");
            if is("upgrade") {
                self.desk.add("Connection: Upgrade\r\n");
            }
            self.desk.add(name);
            self.desk.add(": ");
            let tame = |&byte: &u8| if byte.is_ascii_control() { b' ' } else { byte };
            self.desk.head.extend(value.iter().map(tame));
            self.desk.add("\r\n");
        }
    }

    /// Completes the head on the desk, for a body of `length`, or of unknown length. Returns
    /// whether the body is to follow, or `None` if nothing is to be sent.
    #[inline]
    fn end_head(&mut self, length: Option<u64>) -> Option<bool> {
        if self.spoilt {
            return None;
        }
        if self.status != Status::OK {
            self.set_status_line(&self.status.to_string());
        }
        let (desk, exchange) = (&mut *self.desk, &mut *self.exchange);
        desk.add_date();
        let unframed = matches!(self.status, Status::NO_CONTENT | Status::NOT_MODIFIED);
        let empty = unframed || self.status == Status::RESET_CONTENT;
        match if empty { Some(0) } else { length } {
            _ if unframed => {}
            Some(length) => {
                desk.add("Content-Length: ");
                desk.add(itoa::Buffer::new().format(length));
                desk.add("\r\n");
            }
            None if exchange.version == Version::Http11 => {
                desk.add("Transfer-Encoding: chunked\r\n")
            }
            None => exchange.last = true,
        }
        if exchange.body_pending {
            exchange.last = true;
            exchange.body_rejected = self.status >= Status::BAD_REQUEST;
        }
        if exchange.last {
            desk.add("Connection: close\r\n");
        } else if exchange.version == Version::Http10 {
            desk.add("Connection: keep-alive\r\n");
        }
        desk.add("\r\n");
        exchange.progress = Progress::Answered;
        Some(!empty && !exchange.head_only)
    }

    fn set_status_line(&mut self, status: &str) {
        self.desk.head.splice("HTTP/1.1 ".len()..OK_LINE.len() - 2, status.bytes());
    }

    /// Sends the head, and returns whether the body is to follow.
    fn send_head(&mut self, length: Option<u64>) -> bool {
        self.end_head(length).inspect(|_| self.conn.send(&self.desk.head)) == Some(true)
    }

    /// Ends the reply with a copy of `body`, which may be empty.
    #[inline]
    pub fn body(mut self, body: impl AsRef<[u8]>) {
        self.send_body(body.as_ref());
    }

    fn send_body(&mut self, body: &[u8]) {
        if body.len() > SMALL_BODY {
            if self.send_head(Some(body.len() as u64)) {
                self.conn.send(body);
            }
        } else if let Some(has_body) = self.end_head(Some(body.len() as u64)) {
            self.desk.add(if has_body { body } else { &[] });
            self.conn.send(&self.desk.head);
        }
    }

    /// [`body`](Self::body), with the `Content-Type` of plain UTF-8 text unless one is set.
    #[inline]
    pub fn text(self, text: impl AsRef<[u8]>) {
        if !self.has_type {
            self.desk.add(PLAIN_TEXT);
        }
        self.body(text);
    }

    /// Ends the reply with `status`, and its name as the text.
    pub fn error(self, status: Status) {
        self.status(status).text(format!("{status}\n"));
    }

    /// Ends the reply with a `Vec`, a `String` or a shared [`Payload`], without a copy.
    pub fn payload(mut self, body: impl Into<Payload>) {
        let body = body.into();
        if self.send_head(Some(body.len() as u64)) {
            self.conn.send_shared(&body);
        }
    }

    /// Ends the reply with a range of a file. See [`TcpConnection::send_file`].
    pub fn file(mut self, file: File, range: Range<u64>) {
        if self.send_head(Some(range.end.saturating_sub(range.start))) {
            self.conn.send_file(file, range);
        }
    }

    /// Sends the head now, and the body as it becomes known: in chunks, or to an HTTP/1.0 client
    /// until the connection closes.
    pub fn stream(mut self) -> BodyStream {
        self.exchange.send_continue(&mut self.conn);
        if !self.send_head(None) {
            return BodyStream::new(None, Delimiter::Close);
        }
        self.exchange.progress = Progress::Streaming;
        let chunked = self.exchange.version == Version::Http11;
        BodyStream::new(
            Some(self.conn.handle()),
            if chunked { Delimiter::Chunks } else { Delimiter::Close },
        )
    }

    /// Puts the reply off, and forgets any status and headers. The connection's next request waits
    /// for it, so pipelined replies keep their order.
    ///
    /// `start` gets the promise, and the connection, through which it can dial or reach the loop.
    pub fn later(mut self, start: impl FnOnce(LaterReply, &mut TcpConnection)) {
        self.exchange.progress = Progress::Promised;
        start(LaterReply::new(self.conn.handle()), &mut self.conn);
    }

    /// [`later`](Self::later), for blocking work: runs `job` on one of `workers`, and then `answer`
    /// with its result. A full queue answers 503, and a job that panics 500.
    pub fn offload<T: Send + 'static>(
        mut self,
        workers: &WorkerPool,
        job: impl FnOnce() -> T + Send + 'static,
        answer: impl FnOnce(T, Reply) + Send + 'static,
    ) {
        let conn = self.conn.handle();
        let submitted = workers.submit(self.conn.context(), job, |outcome, _| {
            LaterReply::new(conn).finish(|reply| match outcome {
                Ok(value) => answer(value, reply),
                Err(error) => log::error!("cannot answer a request: {error}"),
            });
        });
        match submitted {
            Ok(()) => self.exchange.progress = Progress::Promised,
            Err(_) => self.error(Status::SERVICE_UNAVAILABLE),
        }
    }

    /// Answers `101 Switching Protocols`, and [hands](TcpConnection::hand_over) the connection,
    /// with all that follows the request, to `handler`. First check
    /// [`Request::wants_upgrade`](crate::Request::wants_upgrade).
    pub fn upgrade(mut self, protocol: &str, handler: impl Handler + 'static) {
        self.add_header("Upgrade", protocol.as_bytes());
        if !self.spoilt {
            self.exchange.send_continue(&mut self.conn);
            self.set_status_line("101 Switching Protocols");
            self.desk.add("\r\n");
            self.conn.send(&self.desk.head);
            self.conn.hand_over(handler);
            self.exchange.progress = Progress::Over;
        }
    }
}

impl fmt::Debug for Reply<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("status", &self.status).finish_non_exhaustive()
    }
}
