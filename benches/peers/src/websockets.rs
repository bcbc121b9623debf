//! WebSocket echo servers on fastwebsockets and tokio-tungstenite.

use anyhow::Result;
use fastwebsockets::{FragmentCollector, OpCode, upgrade};
use futures_util::{FutureExt, SinkExt, StreamExt};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

pub async fn fastwebsockets(stream: TcpStream) -> Result<()> {
    let service = service_fn(|mut request| async move {
        let (response, socket) = upgrade::upgrade(&mut request)?;
        tokio::spawn(tokio::task::unconstrained(echo_frames(socket)));
        Ok::<_, fastwebsockets::WebSocketError>(response)
    });
    let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    Ok(connection.with_upgrades().await?)
}

async fn echo_frames(socket: upgrade::UpgradeFut) -> Result<()> {
    // The collector joins fragments and validates text, as the other servers do.
    let mut socket = FragmentCollector::new(socket.await?);
    loop {
        let frame = socket.read_frame().await?;
        match frame.opcode {
            OpCode::Close => return Ok(()),
            OpCode::Text | OpCode::Binary => socket.write_frame(frame).await?,
            _ => {}
        }
    }
}

/// Flushes only when no more messages are ready, so that a batch leaves in one write.
pub async fn tungstenite(stream: TcpStream, capacity: usize) -> Result<()> {
    let config = WebSocketConfig::default().read_buffer_size(capacity);
    let mut socket = tokio_tungstenite::accept_async_with_config(stream, Some(config)).await?;
    while let Some(first) = socket.next().await {
        let mut ready = Some(first);
        while let Some(message) = ready.transpose()? {
            if message.is_text() || message.is_binary() {
                socket.feed(message).await?;
            }
            ready = socket.next().now_or_never().flatten();
        }
        socket.flush().await?;
    }
    Ok(())
}
