//! Serves the upgrades of a tower service, such as axum's WebSockets.
//!
//! A service gets its upgraded connection from an `OnUpgrade`, which only hyper can make, and may use it on
//! any thread. So hyper is shown an upgrade on a pipe in memory, and a task joins that pipe to the connection.

use std::convert::Infallible;
use std::future::{poll_fn, ready};
use std::pin::pin;
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use handbell_async::{self as task, AsyncConnection};
use handbell_net::Handler;
use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::ServiceBody;
use crate::server::Request;

/// How much the pipe holds in each direction.
const PIPE: usize = 32 << 10;
/// In a shutdown, how long the service has to end an upgraded connection by itself.
const GRACE: Duration = Duration::from_secs(1);

/// Our end of the pipe.
pub(super) struct Tunnel(DuplexStream);

/// If the client asks for an upgrade, lets the service accept it. HTTP/2 is never reached this way.
#[inline]
pub(super) fn offer(
    request: &Request,
    converted: &mut http::Request<ServiceBody>,
) -> Option<Tunnel> {
    let wanted =
        converted.headers().get(http::header::UPGRADE)?.to_str().ok()?.split(',').next()?.trim();
    if wanted.eq_ignore_ascii_case("h2c") || !request.wants_upgrade(wanted) {
        return None;
    }
    // Every step is ready at once, but for tokio's budget.
    let opening = pin!(tokio::task::coop::unconstrained(open_pipe()));
    let Poll::Ready(Some((tunnel, on_upgrade))) =
        opening.poll(&mut Context::from_waker(Waker::noop()))
    else {
        log::error!("cannot offer an upgrade: hyper has not finished it at once");
        return None;
    };
    converted.extensions_mut().insert(on_upgrade);
    Some(tunnel)
}

async fn open_pipe() -> Option<(Tunnel, OnUpgrade)> {
    let ((mut ours, theirs), (sender, on_upgrade)) = (tokio::io::duplex(PIPE), mpsc::channel());
    ours.write_all(b"GET / HTTP/1.1\r\nHost: pipe\r\nConnection: upgrade\r\nUpgrade: pipe\r\n\r\n")
        .await
        .ok()?;
    let accept = hyper::service::service_fn(|request| {
        let _ = sender.send(hyper::upgrade::on(request));
        let mut response = Response::new(String::new());
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        ready(Ok::<_, Infallible>(response))
    });
    http1::Builder::new()
        .serve_connection(TokioIo::new(theirs), accept)
        .with_upgrades()
        .await
        .ok()?;
    // The client gets the service's answer in place of this one.
    ours.read(&mut [0; 1024]).await.ok().filter(|&len| len > 0)?;
    Some((Tunnel(ours), on_upgrade.try_recv().ok()?))
}

impl Tunnel {
    pub fn handler(self) -> impl Handler + 'static {
        let Self(mut pipe) = self;
        task::serve(async move |mut conn: AsyncConnection| {
            let shutdown = conn.wait_for_shutdown();
            let mut is_over = pin!(async {
                shutdown.await;
                task::sleep(GRACE).await;
            });
            let mut copying = pin!(tokio::io::copy_bidirectional(&mut conn, &mut pipe));
            poll_fn(|task| match copying.as_mut().poll(task) {
                // The service has dropped its end, and all that it sent is queued.
                Poll::Ready(Err(error)) if error.kind() == std::io::ErrorKind::BrokenPipe => {
                    Poll::Ready(Ok(()))
                }
                Poll::Ready(outcome) => Poll::Ready(outcome.map(drop)),
                Poll::Pending => is_over.as_mut().poll(task).map(Ok),
            })
            .await
        })
    }
}
