//! `LogEntry`, and the `AccessLog` that follows each request until its reply has been written.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use handbell_core::Context;
use handbell_net::{Address, CloseKind, CloseReason, TcpConnection};

use super::ReplyWatch;
use super::extras::Body;
use crate::proto::Method;
use crate::proto::head::{Head, Version};
use crate::proto::head_buffer::find_in_lines;

/// One request and what became of it, for [`Http::access_log`](crate::Http::access_log).
///
/// It displays as one line of ASCII, in which the client's text is escaped and `-` stands for what
/// is missing: `192.0.2.7:4000 "GET /a?b HTTP/1.1" 200 5 0.042ms`. The word `incomplete` follows
/// unless the reply [is complete](Self::is_complete).
#[derive(Clone, Debug)]
pub struct LogEntry {
    peer: Address,
    /// `None` if the head was refused.
    line: Option<RequestLine>,
    headers: Vec<u8>,
    status: Option<u16>,
    bytes: u64,
    duration: Duration,
    is_complete: bool,
}

#[derive(Clone, Debug)]
struct RequestLine {
    method: Box<str>,
    target: Box<str>,
    version: &'static str,
}

impl LogEntry {
    /// The client, as [`Reply::client_addr`](crate::Reply::client_addr) gives it.
    #[must_use]
    pub fn peer_addr(&self) -> &Address {
        &self.peer
    }

    /// The request's method. This and the rest of the request are `None` if its head was refused.
    #[must_use]
    pub fn method(&self) -> Option<Method<'_>> {
        Some(Method(&self.line.as_ref()?.method))
    }

    /// As [`Request::path`](crate::Request::path). The client chose it, so escape it in a log.
    #[must_use]
    pub fn path(&self) -> Option<&str> {
        let path = self.line.as_ref()?.target.split('?').next()?;
        Some(if path.is_empty() { "/" } else { path })
    }

    /// As [`Request::query`](crate::Request::query).
    #[must_use]
    pub fn query(&self) -> Option<&str> {
        Some(self.line.as_ref()?.target.split_once('?')?.1)
    }

    /// The version as which the request was served: `HTTP/1.0`, `HTTP/1.1` or `HTTP/2`.
    #[must_use]
    pub fn version(&self) -> Option<&str> {
        Some(self.line.as_ref()?.version)
    }

    /// The value of a reply header that [`Http::every_reply`](crate::Http::every_reply) set, such
    /// as a request id. Headers that the route set are not recorded.
    #[must_use]
    pub fn reply_header(&self, name: &str) -> Option<&[u8]> {
        find_in_lines(&self.headers, name)
    }

    /// The code of the reply's status, which is 101 for an upgrade. It is `None` if the connection
    /// ended before any reply.
    #[must_use]
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// How many bytes of the reply's body were queued, without any chunk framing. An event stream's
    /// heartbeats, and the events that it gets from topics, do not count.
    #[must_use]
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The time from the end of the request's head until the whole reply was queued, or else until
    /// the connection ended.
    #[must_use]
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// Whether the kernel took the whole reply. If the connection failed, this is false for any
    /// reply that was not yet known to be written. After an upgrade or in a restart, a reply that is
    /// queued in full counts as taken.
    #[must_use]
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }
}

impl fmt::Display for LogEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A Unix client chooses its own address, so that is escaped too.
        write!(f, "{} ", self.peer.to_string().as_bytes().escape_ascii())?;
        match &self.line {
            Some(RequestLine { method, target, version }) => {
                let [method, target] = [method, target].map(|it| it.as_bytes().escape_ascii());
                write!(f, "\"{method} {target} {version}\" ")?;
            }
            None => f.write_str("\"-\" ")?,
        }
        match self.status {
            Some(status) => write!(f, "{status}")?,
            None => f.write_str("-")?,
        }
        write!(f, " {} {:.3}ms", self.bytes, self.duration.as_secs_f64() * 1e3)?;
        f.write_str(if self.is_complete { "" } else { " incomplete" })
    }
}

/// A request whose reply has not been queued in full.
pub(crate) struct Current {
    entry: LogEntry,
    began: Instant,
    stream: Option<ReplyWatch>,
}

impl Current {
    fn into_entry(self, cx: &Context) -> LogEntry {
        let bytes = self.stream.map_or(self.entry.bytes, |stream| stream.sent());
        let duration = cx.clock().saturating_duration_since(self.began);
        LogEntry { bytes, duration, ..self.entry }
    }
}

/// One connection's entries that have yet to be given to the user.
pub(crate) struct AccessLog {
    write: Box<dyn FnMut(&LogEntry)>,
    current: Option<Current>,
    /// The replies that are queued in full, each with the value of `queued` at its end.
    unwritten: VecDeque<(u64, LogEntry)>,
    /// How many bytes of replies have been queued. It leaves out some framing, so a reply can be
    /// logged late, but never early.
    queued: u64,
}

impl AccessLog {
    pub fn new(write: Box<dyn FnMut(&LogEntry)>) -> Self {
        Self { write, current: None, unwritten: VecDeque::new(), queued: 0 }
    }

    pub fn begin_request(
        &mut self,
        conn: &mut TcpConnection,
        head: Option<&Head>,
        client: Option<&Address>,
    ) {
        // A client that goes on pipelining may never let the output drain.
        self.flush(conn);
        let line = head.map(|head| RequestLine {
            method: head.method.as_str().into(),
            target: head.target.into(),
            version: if head.version == Version::Http10 { "HTTP/1.0" } else { "HTTP/1.1" },
        });
        let entry = LogEntry {
            peer: client.unwrap_or(conn.peer_addr()).clone(),
            line,
            headers: Vec::new(),
            status: None,
            bytes: 0,
            duration: Duration::ZERO,
            is_complete: false,
        };
        self.current = Some(Current { entry, began: conn.context().clock(), stream: None });
    }

    pub fn set_headers(&mut self, lines: &[u8]) {
        if let Some(current) = &mut self.current {
            current.entry.headers = lines.into();
        }
    }

    pub fn begin_reply(&mut self, cx: &Context, status: u16, head_len: usize, body: Body) {
        let Some(current) = &mut self.current else { return };
        current.entry.status = Some(status);
        self.queued = self.queued.wrapping_add(head_len as u64);
        match body {
            Body::Streamed(watch) => current.stream = Some(watch),
            Body::Whole(bytes) => {
                current.entry.bytes = bytes;
                self.end_reply(cx);
            }
        }
    }

    pub fn end_reply(&mut self, cx: &Context) {
        let Some(entry) = self.current.take().map(|it| it.into_entry(cx)) else { return };
        self.queued = self.queued.wrapping_add(entry.bytes);
        self.unwritten.push_back((self.queued, entry));
    }

    /// Logs the replies that the kernel has taken.
    pub fn flush(&mut self, conn: &mut TcpConnection) {
        let waiting = conn.queued_bytes();
        // The queue is also empty after its bytes have been dropped.
        if waiting == 0 && !conn.protocol().is_drained() {
            return;
        }
        let is_written = |(end, _): &&(u64, LogEntry)| waiting <= self.queued.wrapping_sub(*end);
        let written = self.unwritten.iter().take_while(is_written).count();
        self.log_first(conn, written, true);
    }

    /// Logs all that is left.
    pub fn close(&mut self, conn: &mut TcpConnection, reason: &CloseReason) {
        self.flush(conn);
        // A refusal is no clean end, and yet the client has all that was sent.
        let is_complete = !reason.was_reset() && reason.kind() != CloseKind::Tls;
        self.log_first(conn, self.unwritten.len(), is_complete);
        let Some(current) = self.current.take() else { return };
        // A request that moves in a restart is logged by the process that answers it.
        if reason.kind() != CloseKind::Moved || current.stream.is_some() {
            let entry = current.into_entry(conn.context());
            conn.protocol().run_request(|_| (self.write)(&entry));
        }
    }

    fn log_first(&mut self, conn: &mut TcpConnection, count: usize, is_complete: bool) {
        for (_, entry) in self.unwritten.drain(..count) {
            conn.protocol().run_request(|_| (self.write)(&LogEntry { is_complete, ..entry }));
        }
        // A burst of pipelined requests must not leave an idle connection holding its room.
        if self.unwritten.is_empty() {
            self.unwritten.shrink_to(1);
        }
    }
}

/// HTTP/2 has several requests under way at once, so each carries its own entry.
#[cfg(feature = "tower-0_5")]
impl AccessLog {
    pub fn take_request(&mut self) -> Option<Current> {
        self.current.take()
    }

    pub fn log_http2(
        &mut self,
        cx: &Context,
        request: Current,
        (status, bytes, is_complete): (Option<u16>, u64, bool),
    ) {
        let mut entry = LogEntry { status, bytes, is_complete, ..request.into_entry(cx) };
        if let Some(line) = &mut entry.line {
            line.version = "HTTP/2";
        }
        (self.write)(&entry);
    }
}
