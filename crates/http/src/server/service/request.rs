//! Makes the request that a tower service gets.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use axum::extract::ConnectInfo;
use bytes::Bytes;
use handbell_net::Address;
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::{Body, Frame, SizeHint};
use http_body_util::Limited;

use super::BoxError;
use super::watchdog::Watched;
use crate::proto::Refusal;
use crate::proto::body::BODY_TOO_LARGE;
use crate::proto::head::{Framing, Head, Version};
use crate::server::{Reply, Request, Upload};

/// A body up to this size arrives whole before the service is called. Its connection can then be kept
/// whatever the service does with it, and can move in a restart.
const SMALL_BODY: u64 = 16 << 10;

/// The body of a request to a [tower service](super::TowerService).
pub struct ServiceBody(Source);

enum Source {
    Whole(Bytes),
    Streamed(Box<Limited<Arriving>>),
}

/// The error for a body past its limit is that of `Limited`, which axum answers with 413.
pub(super) enum Arriving {
    Http1(Upload, Option<u64>),
    Http2(Watched<hyper::body::Incoming>),
}

/// Whether to stream the body of a request for the service.
pub(crate) fn streams_body(head: &Head, max_body: usize) -> Result<bool, Refusal> {
    match head.framing {
        Framing::Length(length) if length > max_body as u64 => Err(BODY_TOO_LARGE),
        Framing::Length(length) => Ok(length > SMALL_BODY || head.expects_continue),
        Framing::Chunked => Ok(true),
    }
}

pub(super) fn convert(
    request: &Request,
    reply: &Reply,
) -> http::Result<http::Request<ServiceBody>> {
    let (head, body) = (request.head, request.body());
    let body = match head.framing {
        _ if !reply.exchange.is_body_incomplete() => {
            ServiceBody(Source::Whole(Bytes::copy_from_slice(body)))
        }
        Framing::Length(length) => {
            ServiceBody::streamed(Arriving::Http1(request.upload(), Some(length)), usize::MAX)
        }
        Framing::Chunked => {
            ServiceBody::streamed(Arriving::Http1(request.upload(), None), request.max_body)
        }
    };
    let mut converted = http::Request::new(body);
    *converted.method_mut() = head.method.as_str().parse()?;
    *converted.uri_mut() = if head.target.starts_with(['/', '*']) {
        head.target.parse()?
    } else {
        format!("/{}", head.target).parse()?
    };
    *converted.version_mut() = if head.version == Version::Http10 {
        http::Version::HTTP_10
    } else {
        http::Version::HTTP_11
    };
    *converted.headers_mut() = headers(head)?;
    add_client(&mut converted, reply.client_addr());
    Ok(converted)
}

/// All the values share one allocation.
fn headers(head: &Head) -> http::Result<HeaderMap> {
    let mut values = Vec::with_capacity(head.headers.iter().map(|header| header.value.len()).sum());
    head.headers.iter().for_each(|header| values.extend_from_slice(header.value));
    let (mut values, mut headers) =
        (Bytes::from(values), HeaderMap::try_with_capacity(head.headers.len())?);
    for header in head.headers {
        let value = HeaderValue::from_maybe_shared(values.split_to(header.value.len()))?;
        headers.try_append(HeaderName::from_bytes(header.name.as_bytes())?, value)?;
    }
    Ok(headers)
}

pub(super) fn add_client<B>(request: &mut http::Request<B>, client: &Address) {
    if let Some(inet) = client.as_inet() {
        request.extensions_mut().insert(ConnectInfo(inet));
    }
    request.extensions_mut().insert(client.clone());
}

impl ServiceBody {
    pub(super) fn streamed(body: Arriving, max: usize) -> Self {
        Self(Source::Streamed(Box::new(Limited::new(body, max))))
    }
}

impl Default for ServiceBody {
    fn default() -> Self {
        Self(Source::Whole(Bytes::new()))
    }
}

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

impl Body for ServiceBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, task: &mut Context) -> Polled {
        match &mut self.0 {
            Source::Whole(bytes) => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(mem::take(bytes)))))
            }
            Source::Streamed(body) => Pin::new(&mut **body).poll_frame(task),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::Whole(bytes) => bytes.is_empty(),
            Source::Streamed(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Source::Streamed(body) => body.size_hint(),
        }
    }
}

impl Body for Arriving {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, task: &mut Context) -> Polled {
        match &mut *self {
            Self::Http1(upload, left) => {
                let piece = ready!(upload.poll_next(task))?;
                *left =
                    left.map(|left| left.saturating_sub(piece.as_ref().map_or(0, Vec::len) as u64));
                Poll::Ready(piece.map(|piece| Ok(Frame::data(piece.into()))))
            }
            Self::Http2(body) => body.poll_request(task).map_err(Into::into),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Http2(body) if body.inner.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(_, left) => left.map(SizeHint::with_exact).unwrap_or_default(),
            Self::Http2(body) => body.inner.size_hint(),
        }
    }
}

impl fmt::Debug for ServiceBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceBody").finish_non_exhaustive()
    }
}
