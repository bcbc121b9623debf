//! An axum `Router`, with tower-http's compression and tonic's health service, over HTTP/1.1 and HTTP/2.
//! Run it with `cargo run --release --example router --features router`.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::routing::{any, get, post};
use clap::Parser;
use handbell::TcpServer;
use handbell::http::Http;
use shared::{ServerFlags, TlsFlags};
use tower_http::compression::CompressionLayer;

fn router() -> Router {
    let (_reporter, health) = tonic_health::server::health_reporter();
    Router::new()
        .route("/slow", get(slow))
        .route("/echo", post(async |body: Body| body))
        .route("/peer", get(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string()))
        .route("/ws", any(async |upgrade: WebSocketUpgrade| upgrade.on_upgrade(echo)))
        .layer(CompressionLayer::new())
        .route("/plaintext", get("Hello, World!"))
        .route_service("/grpc.health.v1.Health/{method}", health)
        // Without this, axum would build each route again for every request.
        .with_state(())
}

async fn slow() -> &'static str {
    tokio::time::sleep(Duration::from_secs(2)).await;
    "Hello, World!"
}

async fn echo(mut socket: WebSocket) {
    while let Some(Ok(message)) = socket.recv().await {
        if matches!(message, Message::Text(_) | Message::Binary(_))
            && socket.send(message).await.is_err()
        {
            break;
        }
    }
}

/// Serves /plaintext, /slow, /echo, /peer, /ws and gRPC's health check. Listens on 127.0.0.1:8082 by default
#[derive(Parser)]
#[command(name = "router")]
struct Flags {
    #[command(flatten)]
    server: ServerFlags,

    #[command(flatten)]
    tls: TlsFlags,
}

#[tokio::main]
async fn main() -> ExitCode {
    shared::main(|Flags { server, tls }| {
        let (server, router) = (server.with_tls(tls, &[])?, router());
        server
            .configure(TcpServer::builder(), server.restart())
            .listen(server.acceptor("127.0.0.1:8082")?, move |_| Http::service(router.clone()))
            .run()
    })
}
