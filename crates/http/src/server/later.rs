//! `LaterReply`: a reply that is given after the route has returned, from any thread.

use handbell_core::Context;
use handbell_net::{ConnHandle, ConnId, ContextExt, TcpConnection};

use super::extras::Serial;
use super::{Reply, ReplyWatch};

/// A message from any thread.
pub(crate) type Notice = Message<dyn FnOnce(Reply) + Send>;
/// A message from the connection's own loop.
pub(crate) type LocalNotice = Message<dyn FnOnce(Reply)>;

/// A message from a later reply, a stream or a timer to its connection's handler.
pub(crate) enum Message<A: ?Sized> {
    /// Run this function to write the reply that was put off, if that reply is still owed.
    Reply(Serial, Box<A>),
    /// The deadline of this reply has passed.
    TimedOut(Serial),
    /// An event stream's heartbeat is due.
    Heartbeat,
    /// The last byte of a streamed body has been queued.
    StreamEnded,
}

/// A reply that is still owed. Send it to a worker or another loop, or keep it until an upstream
/// answers. Dropping it answers 500.
///
/// ```
/// use handbell::http::{Reply, Request};
///
/// fn slow(_: &Request, reply: Reply) {
///     reply.later(|later, conn| {
///         let pause = std::time::Duration::from_secs(1);
///         conn.context().run_after(pause, |_| later.finish(|reply| reply.text("at last")));
///     });
/// }
/// ```
#[derive(Debug)]
#[must_use = "a reply that is dropped answers 500"]
pub struct LaterReply {
    /// `None` once finished.
    conn: Option<ConnHandle>,
    id: ConnId,
    serial: Serial,
    watch: ReplyWatch,
}

impl LaterReply {
    pub(crate) fn new(conn: &mut TcpConnection, serial: Serial, watch: ReplyWatch) -> Self {
        Self { conn: Some(conn.handle()), id: conn.id(), serial, watch }
    }

    /// Reports when the client ends, the connection goes or the server shuts down, so that work
    /// for this reply can be cancelled.
    #[must_use]
    pub fn watch(&self) -> ReplyWatch {
        self.watch.clone()
    }

    /// Runs `answer` with the [`Reply`] on the connection's loop, unless the client has gone.
    pub fn finish(mut self, answer: impl FnOnce(Reply) + Send + 'static) {
        self.post(Box::new(answer));
    }

    /// As [`finish`](Self::finish), but only for the connection's own loop, so `answer` does not
    /// have to be `Send`.
    ///
    /// # Panics
    /// If `cx` is another loop.
    #[track_caller]
    pub fn finish_local(mut self, cx: &mut Context, answer: impl FnOnce(Reply) + 'static) {
        assert!(cx.handle() == *self.watch.home(), "this reply belongs to another loop");
        self.conn = None;
        if let Some(mut conn) = cx.connection(self.id) {
            conn.notify(LocalNotice::Reply(self.serial, Box::new(answer)));
        }
    }

    fn post(&mut self, answer: Box<dyn FnOnce(Reply) + Send>) {
        if let Some(conn) = self.conn.take() {
            let _ = conn.notify(Notice::Reply(self.serial, answer));
        }
    }
}

impl Drop for LaterReply {
    fn drop(&mut self) {
        self.post(Box::new(|_| {}));
    }
}
