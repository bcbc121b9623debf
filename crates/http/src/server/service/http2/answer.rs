//! Answers one request of HTTP/2 as `Http` would have over HTTP/1.1.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use handbell_async as task;
use handbell_net::Address;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::Shared;
use crate::proto::head::{Framing, Head, Version};
use crate::proto::head_buffer::{HeadBuffer, split_lines};
use crate::proto::headers::adds_up;
use crate::proto::{Method, Status};
use crate::server::access_log::Current;
use crate::server::extras;
use crate::server::service::request::{Arriving, add_client};
use crate::server::service::response::PIECE;
use crate::server::service::watchdog::Watched;
use crate::server::service::{BoxError, ServiceBody, TowerService};

/// What the hooks of the `Http` have said of a request.
#[derive(Default)]
struct Prepared {
    client: Option<Address>,
    header_lines: Vec<u8>,
    timeout: Option<Duration>,
    log_entry: Option<Current>,
}

/// The body of a response. It exists from the start of its request, which keeps the connection busy.
pub(super) struct Answer<B> {
    /// `None` until the service has answered, and for an error of our own.
    body: Watched<Option<Pin<Box<B>>>>,
    /// What is left of the body's last frame. hyper would take all of a frame, whatever the peer's window.
    rest: Bytes,
    shared: Rc<Shared>,
    log_entry: Option<Current>,
    status: Option<u16>,
    sent: u64,
    has_ended: bool,
}

pub(super) async fn answer<T: TowerService>(
    service: T,
    shared: Rc<Shared>,
    mut request: Request<Incoming>,
) -> Result<Response<Answer<T::Body>>, BoxError> {
    if shared.own_paths.contains(request.uri().path()) {
        return Err(h2::Error::from(h2::Reason::HTTP_1_1_REQUIRED).into());
    }
    let Prepared { client, header_lines, timeout, log_entry } =
        prepare(&shared, &request).ok_or("the request could not be handled")?;
    let body = shared.watchdog.watch(None, shared.write_stall_timeout);
    let mut answer = Answer {
        body,
        rest: Bytes::new(),
        shared: shared.clone(),
        log_entry,
        status: None,
        sent: 0,
        has_ended: false,
    };
    client.inspect(|client| add_client(&mut request, client));
    if let Some(host) =
        request.uri().authority().and_then(|it| HeaderValue::from_str(it.as_str()).ok())
    {
        request.headers_mut().entry(HOST).or_insert(host);
    }

    let mut response = match call(service, &shared, request, timeout).await {
        Ok(response) => response.map(|body| answer.body.inner = Some(Box::pin(body))),
        Err(status) => answer.own_error(status),
    };
    let own = response.headers().clone();
    for (name, value) in split_lines(&header_lines) {
        let name = HeaderName::from_bytes(name)?;
        if adds_up(name.as_ref()) || !own.contains_key(&name) {
            response.headers_mut().append(name, HeaderValue::from_bytes(value)?);
        }
    }
    answer.status = Some(response.status().as_u16());
    Ok(response.map(|()| answer))
}

/// Runs the hooks. `None` if one has panicked, or the connection has gone.
fn prepare(shared: &Shared, request: &Request<Incoming>) -> Option<Prepared> {
    let exchange = &mut *shared.exchange.borrow_mut();
    shared.with_conn(|conn| {
        if exchange.extras.is_none() {
            return Some(Prepared {
                client: Some(conn.peer_addr().clone()),
                ..Prepared::default()
            });
        }
        let header =
            |(name, value): (&'_ HeaderName, &'_ HeaderValue)| (name.clone(), value.clone());
        let owned: Vec<_> = request.headers().iter().map(header).collect();
        let headers: Vec<_> = owned
            .iter()
            .map(|(name, value)| httparse::Header { name: name.as_str(), value: value.as_bytes() })
            .collect();
        let head = Head {
            len: 0,
            method: Method(request.method().as_str()),
            target: request.uri().path_and_query().map_or("/", |target| target.as_str()),
            host: request.uri().authority().map(|host| host.as_str().as_bytes()),
            version: Version::Http11,
            headers: &headers,
            framing: Framing::Length(0),
            keep_alive: true,
            expects_continue: false,
        };
        exchange.extras().has_begun = false;
        HeadBuffer::with(conn.context().now(), |buffer| {
            extras::begin_exchange(conn, exchange, buffer, Some(&head))
        })
        .ok()?;
        let extras = exchange.extras();
        Some(Prepared {
            client: extras.client.take().or_else(|| Some(conn.peer_addr().clone())),
            header_lines: extras.headers().into(),
            timeout: extras.reply_timeout.take(),
            log_entry: extras.log.as_mut().and_then(|log| log.take_request()),
        })
    })?
}

/// The error is the status of a reply that the server gives in the service's place.
async fn call<T: TowerService>(
    service: T,
    shared: &Shared,
    request: Request<Incoming>,
    timeout: Option<Duration>,
) -> Result<Response<T::Body>, Status> {
    let is_grpc = request
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
    let (max, body_timeout) =
        if is_grpc { (usize::MAX, Duration::MAX) } else { (shared.max_body, shared.body_timeout) };
    if request.body().size_hint().lower() > max as u64 {
        return Err(Status::CONTENT_TOO_LARGE);
    }
    let request = request.map(|body| match body.is_end_stream() {
        true => ServiceBody::default(),
        false => {
            ServiceBody::streamed(Arriving::Http2(shared.watchdog.watch(body, body_timeout)), max)
        }
    });
    let outcome = match timeout {
        Some(limit) => task::timeout(limit, service.respond(request))
            .await
            .map_err(|_| Status::GATEWAY_TIMEOUT)?,
        None => service.respond(request).await,
    };
    outcome.map_err(|error| {
        log::error!("cannot answer a request: {error}");
        Status::INTERNAL_SERVER_ERROR
    })
}

impl<B> Answer<B> {
    fn own_error(&mut self, status: Status) -> Response<()> {
        let extras = &mut self.shared.exchange.borrow_mut().extras;
        let custom = self
            .shared
            .with_conn(|conn| extras.as_mut()?.error_body(conn, status, status.phrase()))
            .flatten();
        let (content_type, body) =
            custom.unwrap_or_else(|| ("text/plain; charset=utf-8", format!("{status}\n").into()));
        let mut response = Response::new(());
        *response.status_mut() =
            StatusCode::from_u16(status.code()).expect("every status has three digits");
        response
            .headers_mut()
            .extend(HeaderValue::from_str(content_type).ok().map(|value| (CONTENT_TYPE, value)));
        self.rest = body.into();
        response
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for Answer<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        task: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.body.wait_for_peer(None);
        while self.rest.is_empty() {
            let frame = match &mut self.body.inner {
                Some(body) => {
                    ready!(body.as_mut().poll_frame(task)).transpose().map_err(Into::into)?
                }
                None => None,
            };
            match frame.map(Frame::into_data) {
                Some(Ok(data)) => self.rest = data,
                last => {
                    self.has_ended = true;
                    return Poll::Ready(last.and_then(Result::err).map(Ok));
                }
            }
        }
        let len = self.rest.len().min(PIECE);
        let piece = self.rest.split_to(len);
        self.sent += len as u64;
        self.has_ended = self.is_end_stream();
        self.body.wait_for_peer(Some(len));
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.inner.as_ref().is_none_or(|body| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let inner = self.body.inner.as_ref().map_or(Some(0), |body| body.size_hint().exact());
        inner.map(|inner| SizeHint::with_exact(inner + self.rest.len() as u64)).unwrap_or_default()
    }
}

/// An answer lives in a task of the loop, which is lent to that task even when it is dropped.
impl<B> Drop for Answer<B> {
    fn drop(&mut self) {
        let Some(entry) = self.log_entry.take() else { return };
        let outcome =
            (self.status, self.sent, self.has_ended || (self.status.is_some() && self.sent == 0));
        if let Some(log) = &mut self.shared.exchange.borrow_mut().extras().log {
            task::with_context(|cx| log.log_http2(cx, entry, outcome));
        }
    }
}
