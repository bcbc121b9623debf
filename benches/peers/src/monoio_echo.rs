//! Echo on monoio's io_uring driver.

use std::io;

use anyhow::Result;
use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::{TcpListener, TcpStream};
use monoio::{IoUringDriver, RuntimeBuilder};

/// Room for an operation from each of a few thousand connections in one submission.
const RING_ENTRIES: u32 = 4096;

/// When the kernel finishes the ring's operations.
#[derive(Clone, Copy, PartialEq)]
pub enum Completions {
    /// At once, which is monoio's default.
    Prompt,
    /// In the loop's next call, so that they do not interrupt it.
    Deferred,
}

pub fn serve(
    listener: std::net::TcpListener,
    capacity: usize,
    completions: Completions,
) -> Result<()> {
    let mut ring = monoio_uring::IoUring::builder();
    if completions == Completions::Deferred {
        ring.setup_single_issuer().setup_defer_taskrun();
    }
    let runtime =
        RuntimeBuilder::<IoUringDriver>::new().uring_builder(ring).with_entries(RING_ENTRIES);
    runtime.build()?.block_on(async {
        let listener = TcpListener::from_std(listener)?;
        loop {
            let (stream, _) = listener.accept().await?;
            monoio::spawn(echo(stream, Vec::with_capacity(capacity)));
        }
    })
}

async fn echo(mut stream: TcpStream, mut buffer: Vec<u8>) -> io::Result<()> {
    loop {
        let (received, filled) = stream.read(buffer).await;
        if received? == 0 {
            return Ok(());
        }
        let (sent, emptied) = stream.write_all(filled).await;
        sent?;
        buffer = emptied;
    }
}
