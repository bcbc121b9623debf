//! The socket under a `TcpConnection`, and its options.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use handbell_core::driver::explain;
use socket2::{Socket, TcpKeepalive};

use super::TcpConnection;
use crate::Address;

impl TcpConnection<'_> {
    fn with_socket<'s, T>(
        &'s self,
        what: &str,
        work: impl FnOnce(&'s Socket) -> io::Result<T>,
    ) -> io::Result<T> {
        let socket = self.view().socket.as_ref().ok_or_else(|| io::ErrorKind::NotConnected.into());
        socket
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
    /// seconds and at least one. `None`, the default, turns it off.
    pub fn set_keepalive(&mut self, interval: impl Into<Option<Duration>>) -> io::Result<()> {
        let interval = interval.into().map(|interval| interval.max(Duration::from_secs(1)));
        self.set_tcp("set keep-alive", |socket| match interval {
            Some(every) => {
                socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(every).with_interval(every))
            }
            None => socket.set_keepalive(false),
        })
    }

    /// Fixes the kernel's send buffer, which it otherwise sizes by itself. Linux doubles `bytes`.
    pub fn set_send_buffer_size(&mut self, bytes: usize) -> io::Result<()> {
        self.with_socket("set the send buffer", |socket| socket.set_send_buffer_size(bytes))
    }

    /// Fixes the kernel's receive buffer, which it otherwise sizes by itself. Linux doubles `bytes`.
    pub fn set_recv_buffer_size(&mut self, bytes: usize) -> io::Result<()> {
        self.with_socket("set the receive buffer", |socket| socket.set_recv_buffer_size(bytes))
    }

    /// The descriptor, for other options. Do not read from it, write to it or make it blocking.
    pub fn socket(&self) -> io::Result<BorrowedFd<'_>> {
        self.with_socket("borrow the socket", |socket| Ok(socket.as_fd()))
    }
}
