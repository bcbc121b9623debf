//! Echo with blocking sockets and a thread for each connection.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use anyhow::Result;

const STACK_BYTES: usize = 64 * 1024;

pub fn serve(listener: TcpListener, capacity: usize) -> Result<()> {
    loop {
        let (stream, _) = listener.accept()?;
        thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(move || echo(stream, &mut vec![0; capacity]))?;
    }
}

fn echo(mut stream: TcpStream, buffer: &mut [u8]) -> io::Result<()> {
    loop {
        match stream.read(buffer)? {
            0 => return Ok(()),
            length => stream.write_all(&buffer[..length])?,
        }
    }
}
