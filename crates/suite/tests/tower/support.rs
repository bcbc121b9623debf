//! A service with a route for each thing that the tests try.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, Request, WebSocketUpgrade};
use axum::http::HeaderMap;
use axum::routing::{any, get, post};
use futures_util::stream;
use http_body_util::BodyExt;
use suite::MIB;

/// The router, and how many bytes `/endless` has produced.
pub fn router() -> (Router, Arc<AtomicUsize>) {
    let produced = Arc::new(AtomicUsize::new(0));
    let counter = produced.clone();
    let piece = move || {
        Ok::<_, Infallible>(Bytes::from(vec![0; 10_000]))
            .inspect(|_| _ = counter.fetch_add(10_000, SeqCst))
    };
    let router = Router::new()
        .route("/", get("hello"))
        .route("/large", get(async || suite::pattern(1, 80 * MIB)))
        .route("/endless", get(async move || Body::from_stream(stream::repeat_with(piece))))
        .route("/echo", post(async |body: Body| body))
        .route(
            "/length",
            post(async |body: Bytes| body.len().to_string())
                .layer(axum::extract::DefaultBodyLimit::disable()),
        )
        .route("/deaf", post(async |_body: Body| std::future::pending::<()>().await))
        .route("/nap", get(async || tokio::time::sleep(Duration::from_millis(300)).await))
        .route("/peer", get(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string()))
        .route("/host", get(async |request: Request| request.headers()["host"].as_bytes().to_vec()))
        .route("/panic", get(async || -> () { panic!("this panic is part of the test") }))
        .route(
            "/broken",
            get(async || {
                Body::from_stream(stream::iter([Ok("half"), Err(std::io::Error::other("no"))]))
            }),
        )
        .route(
            "/trailers",
            get(async || {
                Body::new(
                    Body::from_stream(stream::iter([Ok::<_, Infallible>("body")]))
                        .with_trailers(trailers()),
                )
            }),
        )
        .route(
            "/their-ws",
            any(async |upgrade: WebSocketUpgrade| {
                upgrade.on_upgrade(async |mut socket| {
                    while let Some(Ok(message)) = socket.recv().await {
                        let _ = socket.send(message).await;
                    }
                })
            }),
        );
    (router, produced)
}

async fn trailers() -> Option<Result<HeaderMap, axum::Error>> {
    Some(Ok(HeaderMap::from_iter([("checksum".parse().unwrap(), 7.into())])))
}

/// Waits until `count` has stopped growing, and returns it.
pub fn settled(count: &AtomicUsize) -> usize {
    suite::wait_until("the count settles", || {
        let before = count.load(SeqCst);
        std::thread::sleep(suite::rig::A_WHILE);
        before > 0 && before == count.load(SeqCst)
    });
    count.load(SeqCst)
}
