//! Starts one of the servers that handbell is compared with, behind the same command line as handbell's examples.

mod axum_hello;
mod floor;
mod hyper_hello;
mod listen;
mod may_hello;
mod monoio_echo;
mod ring_floor;
mod subscriber;
mod threaded_echo;
mod tokio_chat;
mod tokio_servers;
mod websockets;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use hyper_hello::Flush;
use monoio_echo::Completions;
use tokio_chat::Publish;

/// The body of every HTTP reply.
const HELLO: &str = "Hello, World!";

#[derive(Clone, Copy, ValueEnum)]
enum Peer {
    Axum,
    Fastwebsockets,
    FloorEcho,
    FloorHttp,
    Hyper,
    HyperPipelineFlush,
    HyperTls,
    MayMinihttp,
    MonoioEcho,
    MonoioEchoDeferred,
    RingFloor,
    Subscriber,
    ThreadedEcho,
    TokioChat,
    TokioChatJoined,
    TokioEcho,
    TokioFrames,
    TokioProxy,
    TokioTungstenite,
    TokioWorkers,
}

#[derive(Parser)]
#[command(about)]
struct Options {
    peer: Peer,
    #[arg(long, default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Event loops, each on a thread and a listener of its own; 0 means one
    #[arg(long, default_value_t = 0)]
    threads: usize,
    /// Bytes of read buffer per connection, for the peers that let the program choose
    #[arg(long, default_value_t = 4096)]
    buffer: usize,
    /// Where the proxy connects
    #[arg(long)]
    upstream: Option<SocketAddr>,
    #[arg(long)]
    tls_cert: Option<PathBuf>,
    #[arg(long)]
    tls_key: Option<PathBuf>,
}

fn main() -> Result<()> {
    let Options { peer, listen, threads, buffer, upstream, tls_cert, tls_key } = Options::parse();
    let loops = listen::Loops { address: listen, count: threads.max(1) };
    match peer {
        Peer::Axum => axum_hello::run(loops),
        Peer::RingFloor => loops.run(|listener| ring_floor::echo(listener, buffer)),
        Peer::Subscriber => subscriber::run(loops),
        Peer::TokioWorkers => tokio_servers::echo_on_workers(loops, buffer),
        Peer::Fastwebsockets => tokio_servers::run(loops, websockets::fastwebsockets),
        Peer::TokioTungstenite => {
            tokio_servers::run(loops, |stream| websockets::tungstenite(stream, buffer))
        }
        Peer::FloorEcho => loops.run(floor::echo),
        Peer::FloorHttp => loops.run(floor::http),
        Peer::Hyper => hyper_hello::plain(loops, Flush::EachReply),
        Peer::HyperPipelineFlush => hyper_hello::plain(loops, Flush::EachPipeline),
        Peer::HyperTls => hyper_hello::tls(
            loops,
            &tls_cert.context("needs --tls-cert")?,
            &tls_key.context("needs --tls-key")?,
        ),
        Peer::MayMinihttp => may_hello::run(loops),
        Peer::MonoioEcho => {
            loops.run(|listener| monoio_echo::serve(listener, buffer, Completions::Prompt))
        }
        Peer::MonoioEchoDeferred => {
            loops.run(|listener| monoio_echo::serve(listener, buffer, Completions::Deferred))
        }
        Peer::ThreadedEcho => loops.run(|listener| threaded_echo::serve(listener, buffer)),
        Peer::TokioChat => tokio_chat::run(loops, Publish::EachLine),
        Peer::TokioChatJoined => tokio_chat::run(loops, Publish::EachRead),
        Peer::TokioEcho => tokio_servers::run(loops, |stream| tokio_servers::echo(stream, buffer)),
        Peer::TokioFrames => {
            tokio_servers::run(loops, |stream| tokio_servers::frames(stream, buffer))
        }
        Peer::TokioProxy => {
            let upstream = upstream.context("needs --upstream")?;
            tokio_servers::run(loops, |stream| tokio_servers::proxy(stream, upstream, buffer))
        }
    }
}
