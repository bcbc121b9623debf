//! Decides when a server's shutdown ends an async connection's input.
//!
//! A function that calls the connection's own methods reads only when it wants its next request, so
//! its input can end at once. A library such as hyper also reads while it works on a reply, to learn
//! whether the peer has left, and abandons the reply at the end of input. So input that is read
//! through `AsyncRead` goes on until the connection is at rest.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use handbell_core::{Context, TimerId};
use handbell_net::{Pulled, TcpConnection};

use super::AsyncConnection;
use super::link::{Link, Waiters};

/// How soon a silent connection is first looked at again.
const FIRST_CHECK: Duration = Duration::from_millis(50);

/// How the input is being read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reader {
    /// With one of the connection's own methods.
    Method,
    /// Through `AsyncRead`.
    #[cfg_attr(not(any(feature = "futures-io-0_3", feature = "tokio-1")), allow(dead_code))]
    Stream,
}

/// Which way a task has moved bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transfer {
    Read,
    Sent,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    NotBegun,
    /// A reply may be under way.
    Draining,
    AtRest,
}

/// A link's view of its server's shutdown.
#[derive(Default)]
pub(super) struct Shutdown {
    stage: Cell<Stage>,
    /// The program has called `wait_for_shutdown`, so it ends the connection in its own way.
    is_awaited: Cell<bool>,
    /// The timer that runs while the connection is silent. Each transfer starts it again.
    silence: Cell<Option<TimerId>>,
    pub waiters: Waiters,
}

impl AsyncConnection {
    /// Waits until the server is shutting down, or the connection has ended. The future does not
    /// borrow the connection, so you can give that to a library meanwhile.
    ///
    /// Once you have called this, a shutdown no longer ends the input. You can finish in your
    /// protocol's own way, as with hyper's `graceful_shutdown`, until the shutdown's deadline.
    ///
    /// ```
    /// use std::time::Duration;
    /// use handbell::task;
    /// use handbell::testing::TestLoop;
    ///
    /// let test = TestLoop::new();
    /// let client = test.connect(task::serve(async |conn| {
    ///     conn.wait_for_shutdown().await;
    ///     conn.send("last words? ").await?;
    ///     conn.send(conn.read_line(80).await?.unwrap_or_default()).await
    /// }));
    /// test.shutdown(Duration::from_secs(10));
    /// client.send("bye\n");
    /// assert_eq!(client.take_text(), "last words? bye");
    /// ```
    pub fn wait_for_shutdown(&self) -> impl Future<Output = ()> + use<> {
        let link = self.link.clone();
        link.shutdown.is_awaited.set(true);
        poll_fn(move |task| {
            if link.shutdown.stage.get() != Stage::NotBegun || link.ended.get().is_some() {
                return Poll::Ready(());
            }
            link.shutdown.waiters.add(task.waker());
            Poll::Pending
        })
    }
}

impl Link {
    pub fn begin_shutdown(self: &Rc<Self>, conn: &mut TcpConnection) {
        self.shutdown.stage.set(Stage::Draining);
        self.restart_silence(conn);
        self.shutdown.waiters.wake();
        self.readers.wake();
    }

    /// Whether a shutdown has begun, and it falls to the link to end the input.
    #[inline]
    pub fn is_winding_down(&self) -> bool {
        self.shutdown.stage.get() != Stage::NotBegun && !self.shutdown.is_awaited.get()
    }

    /// Whether a `reader` that has taken all the stored input is at the end.
    pub fn shutdown_ends_input(&self, conn: &mut TcpConnection, reader: Reader) -> bool {
        self.is_winding_down()
            && match reader {
                Reader::Method => !(Pulled::of(conn).is_dialled() && self.is_reply_due(conn)),
                Reader::Stream => self.shutdown.stage.get() == Stage::AtRest,
            }
    }

    /// Whether the side that dialled spoke last, so that the other is taken to owe it a reply.
    pub fn is_reply_due(&self, conn: &mut TcpConnection) -> bool {
        let request = if Pulled::of(conn).is_dialled() { Transfer::Sent } else { Transfer::Read };
        self.last_transfer.get() == Some(request)
    }

    /// Records that no reply is under way.
    pub fn come_to_rest(&self) {
        self.shutdown.stage.set(Stage::AtRest);
    }

    #[inline]
    pub fn note_transfer(self: &Rc<Self>, conn: &mut TcpConnection, transfer: Transfer) {
        self.last_transfer.set(Some(transfer));
        self.restart_silence(conn);
    }

    /// In a shutdown, a connection on which no reply is due is at rest once it has been silent for
    /// half of the time that was left. Any shorter time could cut off a reply that comes in parts.
    #[inline]
    pub fn restart_silence(self: &Rc<Self>, conn: &mut TcpConnection) {
        if self.is_winding_down() {
            self.set_silence_timer(conn);
        }
    }

    #[cold]
    fn set_silence_timer(self: &Rc<Self>, conn: &mut TcpConnection) {
        self.shutdown.stage.set(Stage::Draining);
        if let Some(timer) = self.shutdown.silence.take() {
            conn.context().cancel(timer);
        }
        let is_busy = self.is_reply_due(conn) || self.is_unflushed.get();
        let deadline = Pulled::of(conn).shutdown_deadline().filter(|_| !is_busy);
        let now = conn.context().now();
        let rest_at = deadline.map(|deadline| now + deadline.saturating_duration_since(now) / 2);
        self.check_after(conn.context(), FIRST_CHECK, rest_at);
    }

    /// Wakes the readers at growing intervals, until `rest_at`. A function can come to wait for
    /// nothing but input without being polled, as when another thread drops its waker.
    fn check_after(self: &Rc<Self>, cx: &mut Context, delay: Duration, rest_at: Option<Instant>) {
        let (link, next) = (Rc::downgrade(self), cx.now() + delay);
        let rest_next = rest_at.filter(|&rest_at| rest_at <= next);
        let timer = cx.run_at(rest_next.unwrap_or(next), move |cx| {
            let Some(link) = link.upgrade() else { return };
            match rest_next {
                Some(_) => link.come_to_rest(),
                None => link.check_after(cx, delay * 2, rest_at),
            }
            link.readers.wake();
        });
        self.shutdown.silence.set(Some(timer));
    }
}
