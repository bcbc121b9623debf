//! tokio's accept loops, and its echo, frame and proxy servers.

use std::io;
use std::net::SocketAddr;

use anyhow::Result;
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpStream};

use crate::listen::Loops;

/// Spawns a task for each connection. A task's error ends only its connection.
pub fn run<Task>(loops: Loops, task: impl Fn(TcpStream) -> Task + Sync) -> Result<()>
where
    Task: Future<Output: Send> + Send + 'static,
{
    loops.run(|listener| {
        listener.set_nonblocking(true)?;
        tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
            let listener = TcpListener::from_std(listener)?;
            loop {
                let (stream, _) = listener.accept().await?;
                tokio::spawn(task(stream));
            }
        })
    })
}

/// The usual tokio server: one listener, and a runtime whose workers share the tasks.
pub fn echo_on_workers(loops: Loops, capacity: usize) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(loops.count)
        .enable_io()
        .build()?;
    Loops { count: 1, ..loops }.run(|listener| {
        listener.set_nonblocking(true)?;
        // As a task, the accept loop runs on a worker, and so needs no third thread.
        runtime.block_on(runtime.spawn(async move {
            let listener = TcpListener::from_std(listener)?;
            loop {
                tokio::spawn(echo(listener.accept().await?.0, capacity));
            }
        }))?
    })
}

pub async fn echo(mut stream: TcpStream, capacity: usize) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(capacity);
    while stream.read_buf(&mut buffer).await? > 0 {
        stream.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}

/// Echoes length-prefixed frames, with one write for all the frames of a read.
pub async fn frames(mut stream: TcpStream, capacity: usize) -> io::Result<()> {
    let mut input = BytesMut::with_capacity(capacity);
    let mut output = Vec::with_capacity(capacity);
    while stream.read_buf(&mut input).await? > 0 {
        while let Some((prefix, rest)) = input.split_first_chunk::<4>()
            && let Some(payload) = rest.get(..u32::from_be_bytes(*prefix) as usize)
        {
            output.extend_from_slice(prefix);
            output.extend_from_slice(payload);
            input.advance(prefix.len() + payload.len());
        }
        stream.write_all(&output).await?;
        output.clear();
        // Reclaims the consumed space, so that the end of the buffer never cuts a batch in two.
        input.reserve(capacity);
    }
    Ok(())
}

pub async fn proxy(mut client: TcpStream, upstream: SocketAddr, capacity: usize) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    server.set_nodelay(true)?;
    copy_bidirectional_with_sizes(&mut client, &mut server, capacity, capacity).await?;
    Ok(())
}
