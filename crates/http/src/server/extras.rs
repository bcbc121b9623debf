//! `Extras`: the state that only some connections need. The others pay one null pointer for it.

use std::any::Any;
use std::time::Duration;
use std::{fmt, mem};

use handbell_core::{Context, TimerId};
use handbell_net::{Address, CloseReason, ContextExt, TcpConnection};

use super::access_log::AccessLog;
use super::exchange::Exchange;
use super::later::Notice;
use super::reply::Draft;
use super::{Reply, ReplyWatch, Request};
use crate::proto::head::Head;
use crate::proto::head_buffer::HeadBuffer;
use crate::proto::{Refusal, Status};

const PANICKED: Refusal =
    Refusal(Status::INTERNAL_SERVER_ERROR, "the request could not be handled");

type Prepare = Box<dyn for<'a> FnMut(Option<&Request>, Reply<'a>) -> Reply<'a>>;
type MakeErrorBody = Box<dyn Fn(Status, &str) -> Vec<u8>>;

/// Tells a connection's replies apart, so that an answer which comes after its deadline is not taken
/// for the answer to the next request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Serial(u64);

/// What follows the head of a reply.
pub(crate) enum Body {
    /// So many bytes, which are queued along with the head.
    Whole(u64),
    /// A stream, whose watch counts its bytes.
    Streamed(ReplyWatch),
}

#[derive(Default)]
pub(crate) struct Extras {
    /// The function of `Http::every_reply`.
    pub prepare: Option<Prepare>,
    /// The content type and the function of `Http::error_body`.
    pub error_body: Option<(&'static str, MakeErrorBody)>,
    pub log: Option<AccessLog>,
    pub proxies: Option<super::forwarded::TrustedProxies>,
    /// The client that those proxies have named for the present request.
    pub client: Option<Address>,
    pub kept: Vec<Box<dyn Any>>,
    /// The feed, if the reply is an event stream.
    pub events: Option<super::events::Feed>,
    /// The limit from `Reply::timeout`, until the reply is put off or begins.
    pub reply_timeout: Option<Duration>,
    /// What was set on the reply before it was put off.
    pub draft: Option<Draft>,
    /// Whether `begin_exchange` has run for the reply that is owed or about to be.
    pub has_begun: bool,
    /// The header lines that `prepare` has set for that reply.
    headers: Vec<u8>,
    /// The deadline of a reply that is put off, or the heartbeat of an event stream.
    timer: Option<TimerId>,
    serial: Serial,
}

/// Runs the hooks for a request whose head has been parsed or, with `None`, refused. A head is parsed
/// again when its body is complete, so further calls before the reply do nothing.
#[inline(never)]
pub(crate) fn begin_exchange(
    conn: &mut TcpConnection,
    exchange: &mut Exchange,
    buffer: &mut HeadBuffer,
    head: Option<&Head>,
) -> Result<(), Refusal> {
    let Some(extras) = &mut exchange.extras else { return Ok(()) };
    if mem::replace(&mut extras.has_begun, true) {
        return Ok(());
    }
    extras.headers.clear();
    extras.client = extras
        .proxies
        .as_ref()
        .zip(head)
        .and_then(|(proxies, head)| proxies.client(conn.peer_addr(), head));
    if let Some(log) = &mut extras.log {
        log.begin_request(conn, head, extras.client.as_ref());
    }
    let Some(mut prepare) = extras.prepare.take() else { return Ok(()) };
    let request = head.map(|head| Request::new(head, &[]));
    let outcome = conn
        .protocol()
        .run_request(|conn| _ = prepare(request.as_ref(), Reply::new(conn, exchange, buffer)));
    let extras = exchange.extras();
    extras.prepare = Some(prepare);
    outcome.ok_or(PANICKED)?;
    extras.headers.extend_from_slice(buffer.header_lines());
    if let Some(log) = &mut extras.log {
        log.set_headers(&extras.headers);
    }
    Ok(())
}

impl Extras {
    pub fn serial(&self) -> Serial {
        self.serial
    }

    /// The header lines that `Http::every_reply` has set for the reply that is owed.
    pub fn headers(&self) -> &[u8] {
        &self.headers
    }

    /// The content type and the body that the user wants for an error, if there is a hook for it.
    pub fn error_body(
        &mut self,
        conn: &mut TcpConnection,
        status: Status,
        cause: &str,
    ) -> Option<(&'static str, Vec<u8>)> {
        let (content_type, make) = self.error_body.as_ref()?;
        conn.protocol().run_request(|_| (*content_type, make(status, cause)))
    }

    /// Starts the deadline that was set for a reply which is being put off. If none was set, one
    /// from an earlier deferral of that reply goes on.
    pub fn start_reply_timeout(&mut self, conn: &mut TcpConnection) {
        let Some(limit) = self.reply_timeout.take() else { return };
        let (id, serial) = (conn.id(), self.serial);
        let timer = conn.context().run_after(limit, move |cx| {
            if let Some(mut conn) = cx.connection(id) {
                conn.notify(Notice::TimedOut(serial));
            }
        });
        self.set_timer(conn.context(), Some(timer));
    }

    /// Cancels the present timer, and keeps `timer` until the next reply begins or the connection ends.
    pub fn set_timer(&mut self, cx: &mut Context, timer: Option<TimerId>) {
        if let Some(old) = mem::replace(&mut self.timer, timer) {
            cx.cancel(old);
        }
    }

    /// Adds the common headers to a head that is about to be finished and sent.
    pub fn begin_reply(
        &mut self,
        cx: &mut Context,
        head: &mut HeadBuffer,
        status: u16,
        body: Body,
    ) {
        head.add_missing(&self.headers);
        self.set_timer(cx, None);
        (self.has_begun, self.reply_timeout, self.draft) = (false, None, None);
        self.serial.0 += 1;
        if let Some(log) = &mut self.log {
            log.begin_reply(cx, status, head.as_bytes().len(), body);
        }
    }

    /// Records that the last byte of a streamed body has been queued.
    pub fn end_stream(&mut self, cx: &Context) {
        if let Some(log) = &mut self.log {
            log.end_reply(cx);
        }
    }

    /// Acts on the handler's `on_close`.
    pub fn close(&mut self, conn: &mut TcpConnection, reason: &CloseReason) {
        self.set_timer(conn.context(), None);
        if let Some(log) = &mut self.log {
            log.close(conn, reason);
        }
    }
}

impl fmt::Debug for Extras {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Extras").field("serial", &self.serial).finish_non_exhaustive()
    }
}
