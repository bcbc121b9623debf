//! The socket under a `Conn`, and its options.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use handbell_core::driver::{self, explain};
use socket2::Socket;

use super::Conn;
use crate::Address;

/// The kernel takes a buffer's size as an `int`, and doubles it.
const LARGEST_BUFFER: usize = i32::MAX as usize / 2;

fn check_buffer_size(bytes: usize) -> io::Result<usize> {
    if bytes > LARGEST_BUFFER {
        let message = format!("{bytes} bytes is more than the largest size, {LARGEST_BUFFER}");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    Ok(bytes)
}

impl Conn<'_> {
    fn with_socket<'s, T>(
        &'s self,
        what: &str,
        work: impl FnOnce(&'s Socket) -> io::Result<T>,
    ) -> io::Result<T> {
        self.0
            .raw_socket()
            .ok_or_else(|| io::ErrorKind::NotConnected.into())
            .and_then(work)
            .map_err(|error| explain(format_args!("cannot {what} for {}", self.peer_addr()), error))
    }

    /// Sets an option that means nothing to a Unix socket, where it does nothing.
    fn set_tcp(&self, what: &str, set: impl FnOnce(&Socket) -> io::Result<()>) -> io::Result<()> {
        let is_tcp = self.peer_addr().as_inet().is_some();
        self.with_socket(what, |socket| if is_tcp { set(socket) } else { Ok(()) })
    }

    /// This end's address.
    ///
    /// # Errors
    /// Like the other socket calls, this fails while a name is looked up, and in `on_close`.
    pub fn local_addr(&self) -> io::Result<Address> {
        self.with_socket("get the local address", |s| Ok(Address::from_kernel(&s.local_addr()?)))
    }

    /// Whether small writes go out without waiting for an acknowledgement. They do by default.
    pub fn set_nodelay(&mut self, nodelay: bool) -> io::Result<()> {
        self.set_tcp("set no-delay", |socket| socket.set_tcp_nodelay(nodelay))
    }

    /// Has the kernel probe a silent peer after `interval`, and again at that interval, in whole
    /// seconds and at least one. Eight probes without an answer end the connection. `None` turns
    /// keep-alive off. By default, probes begin after 120 s and come every 15 s.
    ///
    /// # Errors
    /// If the interval is longer than 32,767 s, which is Linux's limit.
    pub fn set_keepalive(&mut self, interval: impl Into<Option<Duration>>) -> io::Result<()> {
        let interval = interval.into().map(|interval| interval.max(Duration::from_secs(1)));
        self.set_tcp("set keep-alive", |socket| match interval {
            Some(interval) => driver::set_keepalive(socket, interval),
            None => socket.set_keepalive(false),
        })
    }

    /// Sets the size of the kernel's send buffer, which turns its automatic sizing off. Linux cuts
    /// `bytes` down to `net.core.wmem_max`, and then doubles it. 1 GiB or more is an error.
    pub fn set_send_buffer_size(&mut self, bytes: usize) -> io::Result<()> {
        self.with_socket("set the send buffer", |socket| {
            socket.set_send_buffer_size(check_buffer_size(bytes)?)
        })
    }

    /// Sets the size of the kernel's receive buffer, which turns its automatic sizing off. Linux
    /// cuts `bytes` down to `net.core.rmem_max`, and then doubles it. 1 GiB or more is an error.
    pub fn set_recv_buffer_size(&mut self, bytes: usize) -> io::Result<()> {
        self.with_socket("set the receive buffer", |socket| {
            socket.set_recv_buffer_size(check_buffer_size(bytes)?)
        })
    }

    /// The descriptor, for setting other options. The connection relies on being its only reader and writer,
    /// and on its staying non-blocking.
    pub fn socket(&self) -> io::Result<BorrowedFd<'_>> {
        self.with_socket("borrow the socket", |socket| Ok(socket.as_fd()))
    }
}
