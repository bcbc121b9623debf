//! `Request`: what a client asked, borrowed from the connection's input.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use handbell_net::Conn;
use percent_encoding::percent_decode_str;

use crate::proto::Method;
use crate::proto::head::{Head, Version};
use crate::proto::syntax::has_token;

/// Receives a request's body piece by piece.
pub(crate) trait BodySink {
    fn data(&mut self, bytes: &[u8], conn: &mut Conn);
    fn end(self: Box<Self>, conn: &mut Conn);
}

/// The arguments of [`Request::read_body`].
struct Callbacks<T, D, E> {
    state: T,
    on_data: D,
    on_end: E,
}

impl<T, D, E> BodySink for Callbacks<T, D, E>
where
    D: FnMut(&mut T, &[u8], &mut Conn),
    E: FnOnce(T, &mut Conn),
{
    fn data(&mut self, bytes: &[u8], conn: &mut Conn) {
        (self.on_data)(&mut self.state, bytes, conn);
    }

    fn end(self: Box<Self>, conn: &mut Conn) {
        (self.on_end)(self.state, conn);
    }
}

/// A request. It borrows from the input, so copy what a later reply needs.
///
/// ```
/// use handbell::http::{Reply, Request};
///
/// fn greet(request: &Request, reply: Reply) {
///     let agent = request.header("user-agent").unwrap_or(b"stranger");
///     reply.text([b"hello, ", agent].concat());
/// }
/// ```
pub struct Request<'a> {
    pub(super) head: &'a Head<'a>,
    pub(super) body: &'a [u8],
    /// Set by `read_body`, and taken by the session once the route has returned.
    pub(super) sink: Cell<Option<Box<dyn BodySink>>>,
    /// The limit for a service's body, whose length may be unknown.
    #[cfg_attr(not(feature = "tower-0_5"), expect(dead_code))]
    pub(super) max_body: usize,
}

impl<'a> Request<'a> {
    #[inline]
    pub(crate) fn new(head: &'a Head<'a>, body: &'a [u8]) -> Self {
        Self { head, body, sink: Cell::new(None), max_body: 0 }
    }

    /// The method. Answer `HEAD` as you would `GET`, and the body is left out for you.
    #[inline]
    #[must_use]
    pub fn method(&self) -> Method<'a> {
        self.head.method
    }

    /// The path, as it was sent: still percent-encoded, and with any `..` in it.
    #[inline]
    #[must_use]
    pub fn path(&self) -> &'a str {
        let target = self.head.target;
        let path = &target[..target.bytes().position(|it| it == b'?').unwrap_or(target.len())];
        if path.is_empty() { "/" } else { path }
    }

    /// The [path](Self::path) with its escapes decoded, to compare with names as people write them.
    /// Bytes that are not UTF-8 become U+FFFD, and any `..` stays.
    ///
    /// ```
    /// use handbell::http::Http;
    /// use handbell::testing::TestLoop;
    ///
    /// let client = TestLoop::new().connect(Http::new(|request, reply| reply.text(&*request.decoded_path())));
    /// client.send("GET /caf%C3%A9%20menu HTTP/1.1\r\nHost: here\r\n\r\n");
    /// assert!(client.take_text().ends_with("/café menu"));
    /// ```
    #[must_use]
    pub fn decoded_path(&self) -> Cow<'a, str> {
        percent_decode_str(self.path()).decode_utf8_lossy()
    }

    /// What follows the `?`, as it was sent.
    #[must_use]
    pub fn query(&self) -> Option<&'a str> {
        self.head.target.split_once('?').map(|(_, query)| query)
    }

    /// The host and any port: from an absolute target, or else from `Host`. Only HTTP/1.0 can
    /// lack one.
    #[must_use]
    pub fn host(&self) -> Option<&'a str> {
        str::from_utf8(self.head.host?).ok()
    }

    /// The first header with this name, in any letter case.
    #[must_use]
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers().find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// Every header, in order. Trailers are checked and dropped.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
        self.head.headers.iter().map(|header| (header.name, header.value))
    }

    /// The whole body, without any chunk framing. It is empty for a
    /// [streamed](crate::Http::stream_bodies) request.
    #[inline]
    #[must_use]
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// Whether the client asks to [upgrade](crate::Reply::upgrade) to `protocol`.
    #[must_use]
    pub fn wants_upgrade(&self, protocol: &str) -> bool {
        let lists = |name: &str, token| {
            self.headers()
                .any(|(found, list)| found.eq_ignore_ascii_case(name) && has_token(list, token))
        };
        self.head.version == Version::Http11
            && lists("connection", "upgrade")
            && lists("upgrade", protocol)
    }

    /// Receives the body in pieces, starting when the route has returned. `on_data` gets `state`
    /// and each piece, and `on_end` gets `state` after the last piece. If the body never completes,
    /// `state` is dropped and `on_end` does not run.
    ///
    /// To slow the client down, call `pause_read` on the connection, and `resume_read` later.
    /// `on_end` may run during a pause.
    ///
    /// ```
    /// use handbell::http::{Http, Reply, Request};
    ///
    /// fn count(request: &Request, reply: Reply) {
    ///     reply.later(|later, _| {
    ///         request.read_body(
    ///             0,
    ///             |total, piece, _| *total += piece.len(),
    ///             |total, _| later.finish(move |reply| reply.text(total.to_string())),
    ///         );
    ///     });
    /// }
    ///
    /// let handler = Http::new(count).stream_bodies(|request| request.path() == "/upload");
    /// ```
    pub fn read_body<T: 'static>(
        &self,
        state: T,
        on_data: impl FnMut(&mut T, &[u8], &mut Conn) + 'static,
        on_end: impl FnOnce(T, &mut Conn) + 'static,
    ) {
        self.sink.set(Some(Box::new(Callbacks { state, on_data, on_end })));
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method().0)
            .field("path", &self.path())
            .field("query", &self.query())
            .finish_non_exhaustive()
    }
}
