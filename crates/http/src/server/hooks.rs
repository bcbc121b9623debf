//! The methods of `Http` that apply to all of a connection's replies, including the server's own.

use std::any::Any;

use handbell_net::{Handler, Layer, TcpConnection};

use super::access_log::AccessLog;
use super::exchange::Exchange;
use super::{Http, LogEntry, Reply, Request};
use crate::proto::Status;

impl<F> Http<F> {
    /// Calls `prepare` to set headers, or a [deadline](Reply::timeout), on every reply. That
    /// includes later replies, upgrades and the server's own errors, apart from the 503 for a client past
    /// a limit on connections. A second call replaces the first.
    ///
    /// `prepare` runs once for each request, as soon as the head has arrived, so the request has no
    /// body yet. The request is `None` if its head is refused. A header that the route sets
    /// replaces one of the same name from here, except for `Set-Cookie` and `Vary`, of which both
    /// are sent.
    ///
    /// ```
    /// use handbell::http::Http;
    /// use handbell::testing::TestLoop;
    ///
    /// let http = Http::new(|_, reply| reply.text("hello"))
    ///     .every_reply(|_, reply| reply.header("Access-Control-Allow-Origin", "*"));
    /// let client = TestLoop::new().connect(http);
    /// client.send("nonsense\r\n\r\n");
    /// let refusal = client.take_text();
    /// assert!(refusal.starts_with("HTTP/1.1 400") && refusal.contains("Allow-Origin: *"));
    /// ```
    pub fn every_reply(
        mut self,
        prepare: impl for<'a> FnMut(Option<&Request>, Reply<'a>) -> Reply<'a> + 'static,
    ) -> Self {
        self.session.exchange.extras().prepare = Some(Box::new(prepare));
        self
    }

    /// Has `make` write the body of the server's own errors, and of [`Reply::error`]. It gets the
    /// status and a short cause, which holds no text from the client. If it panics, the usual body
    /// is sent. A refused WebSocket handshake and the 503 past a limit on connections have fixed bodies.
    pub fn error_body<B: Into<Vec<u8>>>(
        mut self,
        content_type: &'static str,
        make: impl Fn(Status, &str) -> B + 'static,
    ) -> Self {
        let make = Box::new(move |status, cause: &str| make(status, cause).into());
        self.session.exchange.extras().error_body = Some((content_type, make));
        self
    }

    /// Calls `write` once for each request, in order, including those that the server refuses and
    /// those that get no reply. It runs on the connection's loop, when the kernel has taken the
    /// whole reply or the connection has ended. A reply that closes its connection is logged only
    /// when the connection has ended, and an upgrade as the connection is handed over. A client past a limit
    /// on connections makes no request.
    ///
    /// ```
    /// use handbell::http::Http;
    /// use handbell::testing::TestLoop;
    ///
    /// let (log, lines) = std::sync::mpsc::channel();
    /// let http = Http::new(|_, reply| reply.text("hello"))
    ///     .access_log(move |entry| _ = log.send(entry.to_string()));
    /// let client = TestLoop::new().connect_from(([192, 0, 2, 7], 4000).into(), http);
    /// client.send("GET /a?b HTTP/1.1\r\nHost: here\r\n\r\n");
    /// assert_eq!(lines.try_recv().unwrap(), r#"192.0.2.7:4000 "GET /a?b HTTP/1.1" 200 5 0.000ms"#);
    /// ```
    pub fn access_log(mut self, write: impl FnMut(&LogEntry) + 'static) -> Self {
        self.session.exchange.extras().log = Some(AccessLog::new(Box::new(write)));
        self
    }

    /// Keeps `value`, such as a guard or a permit, until the connection ends, even if it is
    /// [upgraded](Reply::upgrade). It is dropped sooner only if the connection moves away, or if a
    /// handler is replaced by a direct `hand_over`.
    pub fn keep(mut self, value: impl Sized + 'static) -> Self {
        self.session.exchange.extras().kept.push(Box::new(value));
        self
    }
}

/// Carries the values of [`Http::keep`] along with the handler of an upgraded connection.
struct Keeping {
    _values: Vec<Box<dyn Any>>,
}

impl Layer for Keeping {}

/// Hands the connection to `handler`, along with any values that are kept for it.
pub(super) fn hand_over(
    conn: &mut TcpConnection,
    exchange: &mut Exchange,
    handler: impl Handler + 'static,
) {
    if exchange.extras.as_ref().is_some_and(|extras| !extras.kept.is_empty()) {
        conn.hand_over(with_kept_values(exchange, Box::new(handler)));
    } else {
        conn.hand_over(handler);
    }
}

pub(super) fn with_kept_values(
    exchange: &mut Exchange,
    handler: Box<dyn Handler>,
) -> impl Handler + use<> {
    handler.layer(Keeping { _values: std::mem::take(&mut exchange.extras().kept) })
}
