//! Opens connections, and holds the blocking exchanges that come before a measurement.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, ensure};

use crate::round::PATIENCE;
use crate::tls::Trust;

/// A server to load.
#[derive(Clone)]
pub struct Target {
    pub address: SocketAddr,
    /// Present when the server speaks TLS.
    pub trust: Option<Trust>,
}

pub(crate) fn open(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&address, PATIENCE)
        .with_context(|| format!("cannot connect to {address}"))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// Opens connections to an echo server, and exchanges one message on each, so that the server has set each up in full.
pub(crate) fn idle_connections(address: SocketAddr, count: usize) -> Result<Vec<TcpStream>> {
    let open_one = |index| {
        let mut stream = open(address)?;
        round_trip(&mut stream, index)?;
        Ok(stream)
    };
    (0..count).map(open_one).collect()
}

/// A blocking connection, plain or with TLS.
pub trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

/// Opens connections to an echo server, with TLS if the target has it, and exchanges one message on each.
pub fn used_connections(target: &Target, count: usize) -> Result<Vec<Box<dyn Duplex>>> {
    let open_one = |index| {
        let mut socket = open(target.address)?;
        let mut stream: Box<dyn Duplex> = match &target.trust {
            Some(trust) => Box::new(trust.handshake(&mut socket)?.into_stream(socket)),
            None => Box::new(socket),
        };
        round_trip(&mut stream, index)?;
        Ok(stream)
    };
    (0..count).map(open_one).collect()
}

/// Has a frame echoed on each new connection. All of them send its first half before any sends the second.
pub fn split_connections(address: SocketAddr, count: usize) -> Result<Vec<TcpStream>> {
    let frame = [&60_u32.to_be_bytes()[..], &[b'.'; 60]].concat();
    let mut streams = (0..count).map(|_| open(address)).collect::<Result<Vec<_>>>()?;
    for stream in &mut streams {
        // The echo of a whole frame shows that the server has read the half behind it.
        stream.write_all(&[&frame, &frame[..32]].concat())?;
        expect(stream, &frame)?;
    }
    for stream in &mut streams {
        stream.write_all(&frame[32..])?;
        expect(stream, &frame)?;
    }
    Ok(streams)
}

/// Exchanges exactly `count` messages with an echo server, one at a time on one connection.
pub fn round_trips(address: SocketAddr, count: usize) -> Result<()> {
    let mut stream = open(address)?;
    (0..count).try_for_each(|number| round_trip(&mut stream, number))
}

/// Sends `number` as a message of 64 bytes, and waits for its echo.
fn round_trip(stream: &mut impl Duplex, number: usize) -> Result<()> {
    let message = format!("{number:064}");
    stream.write_all(message.as_bytes())?;
    expect(stream, message.as_bytes())
}

/// Reads `reply`, and fails on anything else.
pub(crate) fn expect(stream: &mut impl Read, reply: &[u8]) -> Result<()> {
    let mut received = vec![0; reply.len()];
    stream
        .read_exact(&mut received)
        .with_context(|| format!("no reply where {} was due", excerpt(reply)))?;
    same(&received, reply)
}

pub(crate) fn same(received: &[u8], expected: &[u8]) -> Result<()> {
    ensure!(
        received == expected,
        "received {} in place of {}",
        excerpt(received),
        excerpt(expected)
    );
    Ok(())
}

/// The start of `bytes`, quoted for an error message.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    format!("\"{}\"", bytes[..bytes.len().min(200)].escape_ascii())
}
