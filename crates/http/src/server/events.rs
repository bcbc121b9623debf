//! `EventStream`: a reply of server-sent events.

use std::io;
use std::time::Duration;

use handbell_core::Context;
use handbell_net::{ConnHandle, ConnId, ContextExt, Framing, TcpConnection};

use super::later::Notice;
use super::{Reply, ReplyWatch};
use crate::proto::event::{self, HEARTBEAT};

/// Sends server-sent events to one client, from any thread. It comes from [`Reply::events`].
///
/// It is cheap to clone, and dropping it does nothing. The stream ends in order when the client
/// leaves or the server shuts down. A client that falls behind by more than
/// [`max_output`](handbell_net::Limits::max_output) is reset.
#[derive(Clone, Debug)]
pub struct EventStream {
    conn: ConnHandle,
    watch: ReplyWatch,
}

impl Reply<'_> {
    /// Answers with server-sent events. The reply is the connection's last, and has no chunks.
    ///
    /// `start` gets the [`EventStream`], and the connection, through which it can subscribe to a
    /// topic or reach the loop. It does not run if the reply has no body, as for `HEAD`. A comment is
    /// sent every `heartbeat`, unless that is zero, so that proxies keep the stream open and a client
    /// that has vanished is found.
    ///
    /// ```
    /// use std::time::Duration;
    /// use handbell::http::{EventStream, Http};
    /// use handbell::{Subscription, Topics, testing::TestLoop};
    ///
    /// let topics = Topics::new();
    /// let feed = topics.clone();
    /// let client = TestLoop::new().connect(Http::new(move |_, reply| {
    ///     reply.events(Duration::from_secs(15), |_, conn| {
    ///         conn.subscribe_with(&feed, "news", Subscription::new().framing(EventStream::FRAMING));
    ///     });
    /// }));
    /// client.send("GET / HTTP/1.1\r\nHost: here\r\n\r\n");
    /// topics.publish("news", "two\nlines")?;
    /// assert!(client.take_text().ends_with("\r\n\r\ndata: two\ndata: lines\n\n"));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn events(self, heartbeat: Duration, start: impl FnOnce(EventStream, &mut TcpConnection)) {
        let mut reply =
            self.header("Cache-Control", "no-cache").or_content_type("text/event-stream");
        // Without chunks, every subscriber of a topic can be sent the same bytes.
        reply.exchange.forgo_chunks();
        let Some((conn, watch)) = reply.start_stream(None).into_parts() else { return };
        let (id, cx) = (reply.conn.id(), reply.conn.context());
        let timer = (!heartbeat.is_zero()).then(|| cx.run_every(heartbeat, move |cx| beat(cx, id)));
        reply.exchange.extras().set_timer(cx, timer);
        let ending = conn.clone();
        // This fails only if the connection has gone.
        watch.on_interrupt(move |_, _| _ = ending.notify(Notice::StreamEnded));
        start(EventStream { conn, watch }, &mut reply.conn);
    }
}

/// Every event is queued in one piece, so a heartbeat cannot land inside one.
fn beat(cx: &mut Context, id: ConnId) {
    if let Some(mut conn) = cx.connection(id).filter(|conn| conn.queued_bytes() == 0) {
        conn.send(HEARTBEAT);
    }
}

impl EventStream {
    /// Sends each message of a topic as [`send`](Self::send) would. Bytes that are not UTF-8 become
    /// U+FFFD.
    pub const FRAMING: Framing = Framing::new("server-sent events", |message, wire| {
        event::encode(None, None, &String::from_utf8_lossy(message), wire);
    });

    /// Queues an event. Each line of `data` gets a field of its own, so no text can end the event or
    /// start another. The client sees every line break as LF.
    ///
    /// # Errors
    /// If the stream has ended.
    pub fn send(&self, data: &str) -> io::Result<()> {
        self.send_with(None, None, data)
    }

    /// [`send`](Self::send), with the event's name, or the id that a client which reconnects gives
    /// as `Last-Event-ID`. Control characters in those become spaces.
    pub fn send_with(&self, name: Option<&str>, id: Option<&str>, data: &str) -> io::Result<()> {
        let mut wire = Vec::new();
        event::encode(name, id, data, &mut wire);
        self.conn.send(&wire)?;
        self.watch.count_sent(wire.len());
        Ok(())
    }

    /// As [`BodyStream::is_full`](crate::BodyStream::is_full).
    #[must_use]
    pub fn is_full(&self) -> bool {
        self.watch.is_full()
    }

    /// Reports when the client leaves or the server shuts down. Either one ends the stream.
    #[must_use]
    pub fn watch(&self) -> ReplyWatch {
        self.watch.clone()
    }

    /// Ends the stream in order, behind the events that have been sent.
    pub fn finish(self) {
        // This fails only if the connection has gone.
        let _ = self.conn.notify(Notice::StreamEnded);
    }
}
