//! Sends a tower service's response over HTTP/1.1.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use bytes::Bytes;
use handbell_async as task;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, UPGRADE};
use http::{HeaderMap, Response, StatusCode};
use http_body::{Body, Frame};

use super::BoxError;
use super::upgrade::Tunnel;
use crate::proto::Status;
use crate::server::{BodyStream, Interrupt, Reply};

/// A body that is ready, and up to this size, is queued at once. Any other is sent in pieces of this size.
pub(super) const PIECE: usize = 64 << 10;

type NextFrame = Option<Result<Frame<Bytes>, BoxError>>;

#[inline]
pub(super) fn send<B>(
    outcome: Result<Response<B>, BoxError>,
    tunnel: Option<Tunnel>,
    mut reply: Reply,
) where
    B: Body<Data = Bytes, Error: Into<BoxError>> + 'static,
{
    let (head, body) = match outcome {
        Ok(response) => response.into_parts(),
        Err(error) => return fail(reply, error),
    };
    let is_upgrade = head.status == StatusCode::SWITCHING_PROTOCOLS;
    for (name, value) in head.headers.iter().filter(|(name, _)| !(is_upgrade && *name == UPGRADE)) {
        reply.add_header(name.as_str(), value.as_bytes());
    }
    let mut reply = match (Status::new(head.status.as_u16()), tunnel, head.headers.get(UPGRADE)) {
        (Some(status), ..) => reply.status(status),
        (_, Some(tunnel), Some(protocol)) if is_upgrade => {
            return reply.upgrade(&String::from_utf8_lossy(protocol.as_bytes()), tunnel.handler());
        }
        _ => {
            return fail(
                reply,
                format!("the status {} cannot end this request", head.status).into(),
            );
        }
    };

    // The reply to `HEAD` has the header without the body.
    let stated = || head.headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
    let (length, mut body) = (stated().or(body.size_hint().exact()), Box::pin(body));
    let first = task::poll_now(reply.context(), pin!(next_frame(&mut body)));
    match &first {
        Poll::Ready(None) if length.is_none_or(|length| length == 0) => return reply.body(""),
        Poll::Ready(Some(Err(error))) => return fail(reply, error.to_string().into()),
        Poll::Ready(Some(Ok(frame))) if body.is_end_stream() => {
            if let Some(all) = frame
                .data_ref()
                .filter(|all| all.len() <= PIECE && length == Some(all.len() as u64))
            {
                return reply.body(all);
            }
        }
        _ => {}
    }
    let is_events = head
        .headers
        .get(CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
    let stream = reply.start_stream(length);
    let (watch, (end, ended)) = (stream.watch(), tokio::sync::oneshot::channel());
    let mut end = Some(end);
    let sending = task::spawn(reply.context(), send_body(body, first, stream, ended));
    watch.on_interrupt(move |interrupt, _| match interrupt {
        Interrupt::Closed => sending.cancel(),
        // An event stream has no end of its own, and its client will ask again.
        _ if is_events => _ = end.take().map(|end| end.send(())),
        _ => {}
    });
}

#[cold]
fn fail(reply: Reply, error: BoxError) {
    log::error!("cannot answer a request: {error}");
    reply.own_error(Status::INTERNAL_SERVER_ERROR);
}

async fn next_frame<B: Body<Data = Bytes, Error: Into<BoxError>>>(
    body: &mut Pin<Box<B>>,
) -> NextFrame {
    poll_fn(|task| body.as_mut().poll_frame(task).map_err(Into::into)).await
}

/// Returning early drops the stream, and so shows the client that the body is incomplete.
async fn send_body<B: Body<Data = Bytes, Error: Into<BoxError>>>(
    mut body: Pin<Box<B>>,
    mut next: Poll<NextFrame>,
    stream: BodyStream,
    mut ended: tokio::sync::oneshot::Receiver<()>,
) {
    loop {
        let frame = match std::mem::replace(&mut next, Poll::Pending) {
            Poll::Ready(frame) => frame,
            Poll::Pending => {
                poll_fn(|task| {
                    match !ended.is_terminated()
                        && Pin::new(&mut ended).poll(task) == Poll::Ready(Ok(()))
                    {
                        true => Poll::Ready(None),
                        false => body.as_mut().poll_frame(task).map_err(Into::into),
                    }
                })
                .await
            }
        };
        let data = match frame.map(|frame| frame.map(Frame::into_data)) {
            None => return stream.finish(),
            Some(Err(error)) => return log::info!("a reply was cut short: {error}"),
            Some(Ok(Err(trailers))) => {
                return stream.finish_with_trailers(&lines(trailers.trailers_ref()));
            }
            Some(Ok(Ok(data))) => data,
        };
        for piece in data.chunks(PIECE) {
            if stream.send(piece).is_err() {
                return;
            }
            stream.wait_for_room().await;
        }
    }
}

fn lines(headers: Option<&HeaderMap>) -> Vec<u8> {
    headers
        .into_iter()
        .flatten()
        .flat_map(|(name, value)| {
            [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat()
        })
        .collect()
}
