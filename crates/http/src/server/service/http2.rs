//! Has hyper serve a connection that speaks HTTP/2, with the settings and hooks of its `Http`.

mod answer;

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;
use std::{io, mem};

use handbell_async::{self as task, AsyncConnection};
use handbell_net::{CloseKind, CloseReason, ConnId, ContextExt, Handler, PeerFault, TcpConnection};
use hyper::server::conn::http2::Builder;
use hyper_util::rt::TokioIo;

use super::response::PIECE;
use super::watchdog::{Finding, Watchdog};
use super::{OwnPaths, TowerService};
use crate::server::exchange::Exchange;
use crate::server::session::Session;

/// RFC 9113, section 6.5.2, recommends no fewer.
const MOST_STREAMS: u32 = 100;

/// What the requests of one connection share.
struct Shared {
    id: ConnId,
    own_paths: OwnPaths,
    max_body: usize,
    body_timeout: Duration,
    write_stall_timeout: Duration,
    watchdog: Watchdog,
    /// This exchange holds the hooks of the `Http`.
    exchange: RefCell<Exchange>,
}

/// Runs each of hyper's streams as a task on the connection's loop.
#[derive(Clone)]
struct OnLoop;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnLoop {
    fn execute(&self, future: F) {
        task::with_context(|cx| drop(task::spawn(cx, future)));
    }
}

pub(super) fn handler<T: TowerService>(
    service: T,
    own_paths: OwnPaths,
    session: &mut Session,
) -> impl Handler + use<T> {
    let (max_head, max_body) = (session.settings.max_head, session.settings.max_body);
    let (keep_alive, body_timeout) = (session.deadlines.keep_alive, session.deadlines.body);
    let mut exchange = Exchange::default();
    exchange.extras = mem::take(&mut session.exchange.extras);
    task::serve(async move |conn: AsyncConnection| {
        let (id, write_stall_timeout) =
            conn.with(|conn| (conn.id(), conn.protocol().write_stall_timeout()))?;
        let watchdog = Watchdog::new();
        let shared = Rc::new(Shared {
            id,
            own_paths,
            max_body,
            body_timeout,
            write_stall_timeout,
            watchdog,
            exchange: exchange.into(),
        });
        let mut builder = Builder::new(OnLoop);
        builder.max_concurrent_streams(MOST_STREAMS).max_send_buf_size(PIECE);
        builder.max_header_list_size(max_head.try_into().unwrap_or(u32::MAX));
        serve(builder, conn, service, shared, keep_alive).await
    })
}

async fn serve<T: TowerService>(
    builder: Builder<OnLoop>,
    conn: AsyncConnection,
    service: T,
    shared: Rc<Shared>,
    keep_alive: Duration,
) -> io::Result<()> {
    let answering = shared.clone();
    let answer = hyper::service::service_fn(move |request| {
        answer::answer(service.clone(), answering.clone(), request)
    });
    let mut shutdown = pin!(conn.wait_for_shutdown());
    let mut serving = pin!(builder.serve_connection(TokioIo::new(conn), answer));
    let interval = (keep_alive.min(shared.body_timeout).min(shared.write_stall_timeout) / 4)
        .max(Duration::from_millis(1));
    let (mut tick, mut has_sent_goaway, mut counted) = (Box::pin(task::sleep(interval)), false, 0);
    poll_fn(|task| {
        let mut finding = Finding::Nothing;
        while tick.as_mut().poll(task).is_ready() {
            tick.set(task::sleep(interval));
            finding = shared.watchdog.check();
        }
        let is_idle_for = |limit| matches!(finding, Finding::Idle(idle) if idle >= limit);
        if finding == Finding::Stalled
            || is_idle_for(keep_alive.saturating_add(shared.write_stall_timeout))
        {
            let cause = io::Error::new(io::ErrorKind::TimedOut, "a stream of HTTP/2 has stalled");
            shared.with_conn(|conn| {
                conn.protocol().abort_with(CloseReason::because(CloseKind::PeerTimeout, cause))
            });
            return Poll::Ready(Ok(()));
        } else if !has_sent_goaway
            && (is_idle_for(keep_alive) || shutdown.as_mut().poll(task).is_ready())
        {
            has_sent_goaway = true;
            serving.as_mut().graceful_shutdown();
        }
        let served = serving.as_mut().poll(task);
        // Beside the piece that waits, h2 may hold as much again.
        let held = 2 * shared.watchdog.held_bytes();
        if mem::replace(&mut counted, held) != held {
            shared.with_conn(|conn| conn.protocol().set_memory(held));
        }
        served.map_err(|error| PeerFault::new(CloseKind::Protocol, io::Error::other(error)).into())
    })
    .await
}

impl Shared {
    /// `None` if the connection has gone.
    fn with_conn<R>(&self, work: impl FnOnce(&mut TcpConnection) -> R) -> Option<R> {
        task::with_context(|cx| cx.connection(self.id).map(|mut conn| work(&mut conn)))
    }
}
