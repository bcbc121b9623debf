//! `EventStream`: a reply of server-sent events.

use std::sync::{Arc, Weak};
use std::time::Duration;

use handbell_core::Context;
use handbell_net::{
    Conn, ConnClosed, ConnHandle, ConnId, ContextExt, Framing, Saved, TcpConnection,
};

use super::exchange::Exchange;
use super::later::Notice;
use super::{Reply, ReplyWatch};
use crate::proto::event::{self, HEARTBEAT};

const HEADER_LINES: &[u8] = b"Cache-Control: no-cache\r\nContent-Type: text/event-stream\r\n";
/// Sends each message as [`EventStream::send`] would.
const FRAMING: Framing = Framing::new("server-sent events", |message, wire| {
    event::encode(None, None, &String::from_utf8_lossy(message), wire);
});

/// What a restart saves of an event stream begins with this. The heartbeat follows, as a big-endian `u64`
/// of microseconds, which is 0 for none.
const SAVED_TAG: &[u8] = b"event stream 1\n";

/// What a connection keeps of its event stream.
pub(crate) struct Feed {
    heartbeat: Option<Duration>,
    /// This reference is alive while the program has an `EventStream`.
    senders: Weak<()>,
}

impl Feed {
    /// Only its topics would find the stream in the new process. Any other is better ended, since its
    /// client then asks again.
    pub fn save(&self, conn: &Conn) -> Saved {
        if self.senders.strong_count() > 0 || !conn.is_subscribed() {
            return Saved::Never(
                "it is an event stream that is fed by something other than topics",
            );
        }
        let heartbeat = self
            .heartbeat
            .map_or(0, |interval| interval.as_micros().try_into().unwrap_or(u64::MAX));
        Saved::Now([SAVED_TAG, &heartbeat.to_be_bytes()].concat())
    }

    /// `None` if `saved` is not an event stream.
    pub fn restore(saved: &[u8]) -> Option<Self> {
        let heartbeat = u64::from_be_bytes(saved.strip_prefix(SAVED_TAG)?.try_into().ok()?);
        FRAMING.register();
        Some(Self {
            heartbeat: (heartbeat > 0).then(|| Duration::from_micros(heartbeat)),
            senders: Weak::new(),
        })
    }

    /// Starts the heartbeat, and has any interrupt end the stream.
    pub fn start(self, conn: &mut TcpConnection, exchange: &mut Exchange) {
        conn.set_framing(FRAMING);
        let (id, ending, cx) = (conn.id(), conn.handle(), conn.context());
        let timer = self.heartbeat.map(|interval| cx.run_every(interval, move |cx| beat(cx, id)));
        exchange.extras().set_timer(cx, timer);
        // This fails only if the connection has gone.
        exchange
            .interrupts
            .watch(cx)
            .on_interrupt(move |_, _| _ = ending.notify(Notice::StreamEnded));
        exchange.extras().events = Some(self);
    }
}

/// Sends server-sent events to one client, from any thread. It comes from [`Reply::events`].
///
/// It is cheap to clone, and dropping it does not end the stream. A restart moves a stream only if it
/// subscribes to kept topics and every `EventStream` for it has been dropped.
///
/// The stream ends in order when the client leaves or the server shuts down. A client that falls behind by more than
/// [`max_output`](handbell_net::Limits::max_output) is reset.
#[derive(Clone, Debug)]
pub struct EventStream {
    conn: ConnHandle,
    watch: ReplyWatch,
    _alive: Arc<()>,
}

impl Reply<'_> {
    /// Answers with a stream of server-sent events. The connection closes when the stream ends.
    ///
    /// `start` gets the [`EventStream`] and the connection. It does not run if the reply has no
    /// body, as for `HEAD`. A comment is sent at once, and then every `heartbeat`, so that proxies
    /// keep the stream open and a client that has vanished is found. `None` or zero sends no more.
    ///
    /// Each message that the connection [is sent](Conn::send_message), or gets from a topic, becomes
    /// one event, in which bytes that are not UTF-8 become U+FFFD. A subscription with a
    /// [`Framing`] of its own must write whole events itself, which lets it give them names or ids.
    ///
    /// ```
    /// use std::time::Duration;
    /// use handbell::http::Http;
    /// use handbell::topics::Topics;
    /// use handbell::testing::TestLoop;
    ///
    /// let topics = Topics::new();
    /// let feed = topics.clone();
    /// let client = TestLoop::new().connect(Http::new(move |_, reply| {
    ///     reply.events(Duration::from_secs(15), |_, conn| {
    ///         conn.subscribe(&feed, "news");
    ///     });
    /// }));
    /// client.send("GET / HTTP/1.1\r\nHost: here\r\n\r\n");
    /// topics.publish("news", "two\nlines")?;
    /// assert!(client.take_text().ends_with("\r\n\r\n:\n\ndata: two\ndata: lines\n\n"));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn events(
        self,
        heartbeat: impl Into<Option<Duration>>,
        start: impl FnOnce(EventStream, &mut Conn),
    ) {
        let mut reply = self.or_header_lines(HEADER_LINES);
        // Without chunks, every subscriber of a topic can be sent the same bytes.
        reply.exchange.forgo_chunks();
        let Some((conn, watch)) = reply.start_stream(None).into_parts() else { return };
        // Firefox and some proxies wait for the first byte of the body before they pass on the head.
        reply.conn.send(HEARTBEAT);
        let (heartbeat, alive) =
            (heartbeat.into().filter(|interval| !interval.is_zero()), Arc::new(()));
        Feed { heartbeat, senders: Arc::downgrade(&alive) }.start(&mut reply.conn, reply.exchange);
        start(EventStream { conn, watch, _alive: alive }, &mut reply.conn);
    }
}

/// Every event is queued in one piece, so a heartbeat cannot land inside one.
fn beat(cx: &mut Context, id: ConnId) {
    if let Some(mut conn) = cx.connection(id).filter(|conn| conn.queued_bytes() == 0) {
        conn.notify(Notice::Heartbeat);
    }
}

impl EventStream {
    /// Queues an event. Each line of `data` gets a field of its own, so no text can end the event or
    /// start another. The client sees every line break as LF.
    ///
    /// # Errors
    /// If the stream has ended.
    pub fn send(&self, data: &str) -> Result<(), ConnClosed> {
        self.send_with(None, None, data)
    }

    /// As [`send`](Self::send), with a name for the event, an id, or both. A client that reconnects
    /// sends the last id that it saw as `Last-Event-ID`. Control characters in `name` and `id`
    /// become spaces.
    pub fn send_with(
        &self,
        name: Option<&str>,
        id: Option<&str>,
        data: &str,
    ) -> Result<(), ConnClosed> {
        let mut wire = Vec::new();
        event::encode(name, id, data, &mut wire);
        self.conn.send(&wire)?;
        self.watch.count_sent(wire.len());
        Ok(())
    }

    /// As [`ConnHandle::is_output_full`].
    #[must_use]
    pub fn is_output_full(&self) -> bool {
        self.conn.is_output_full()
    }

    /// As [`ConnHandle::wait_until_drained`].
    pub fn wait_until_drained(&self) -> Result<(), ConnClosed> {
        self.conn.wait_until_drained()
    }

    /// As [`ConnHandle::when_drained`].
    pub fn when_drained(self, resume: impl FnOnce(Self, &mut Context) + Send + 'static) {
        self.conn.clone().when_drained(|_, cx| resume(self, cx));
    }

    /// Reports when the client leaves or the server shuts down. Either one ends the stream.
    #[must_use]
    pub fn watch(&self) -> ReplyWatch {
        self.watch.clone()
    }

    /// Ends the stream. The events that are queued are written first, and then the connection
    /// closes.
    pub fn finish(self) {
        // This fails only if the connection has gone.
        let _ = self.conn.notify(Notice::StreamEnded);
    }
}
