//! `ContextExt`: how a user finds a loop's connections, and gives it new ones.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use handbell_core::Context;
use handbell_core::driver::{KeepAlive, explain};
use socket2::{Socket, Type};

use super::{Connector, dial};
use crate::conn::Role;
use crate::reactor::start_connecting;
use crate::{Address, CloseKind, CloseReason, Conn, ConnId, Handler, TcpConnection};

mod sealed {
    pub trait Sealed {}
    impl Sealed for handbell_core::Context {}
}

/// What [`Context`] can do with connections. The prelude brings it into scope.
pub trait ContextExt: sealed::Sealed {
    /// The connection with this id, if it is on this loop and has not had its `on_close`. That
    /// includes the one whose callback is running.
    ///
    /// If it is a WebSocket or an event stream, whatever you send through the result goes out as a
    /// [message](Conn::send_message), and closing it is [`Conn::close`]. `send_file` only logs an error.
    fn connection(&mut self, id: ConnId) -> Option<TcpConnection<'_>>;

    /// The ids of all the connections on this loop, in no order. See [`Conn::info`].
    fn connections(&mut self) -> Vec<ConnId>;

    /// Dials `target`, which is an address or a [`Connector`], on this loop. The handler gets
    /// `on_open` on success, and only `on_close` on failure. Anything that you send before then is
    /// queued.
    fn connect(&mut self, target: impl Into<Connector>, handler: impl Handler + 'static) -> ConnId;

    /// Makes a connection of a TCP or Unix stream socket that is connected already, such as one end
    /// of a socket pair. It has the default limits of an accepted connection, and belongs to no
    /// server. The handler gets `on_open` in the next turn.
    ///
    /// # Errors
    /// If `socket` is not a connected stream socket. The handler is then dropped.
    fn adopt(
        &mut self,
        socket: impl Into<OwnedFd>,
        handler: impl Handler + 'static,
    ) -> io::Result<ConnId>;
}

impl ContextExt for Context {
    #[inline]
    fn connection(&mut self, id: ConnId) -> Option<TcpConnection<'_>> {
        id.find(self).map(TcpConnection::found)
    }

    fn connections(&mut self) -> Vec<ConnId> {
        crate::reactor::Reactor::connections(self)
    }

    fn connect(&mut self, target: impl Into<Connector>, handler: impl Handler + 'static) -> ConnId {
        dial::dial(self, target.into(), Box::new(handler), None, None)
    }

    fn adopt(
        &mut self,
        socket: impl Into<OwnedFd>,
        handler: impl Handler + 'static,
    ) -> io::Result<ConnId> {
        let socket = Socket::from(socket.into());
        let peer = prepare(&socket).map_err(|error| {
            explain(format_args!("cannot adopt descriptor {}", socket.as_raw_fd()), error)
        })?;
        let settings = (Role::Accepted, Arc::default());
        let mut conn = start_connecting(self, Box::new(handler), settings, None, None);
        if let Err(error) = conn.set_socket(Some(socket), peer) {
            conn.state_mut().fail(CloseReason::because(CloseKind::Io, error));
        }
        // The socket's send buffer may be full, so this does not wait for it to be writable.
        let id = conn.id();
        self.defer(move |cx| {
            if let Some(mut conn) = id.find(cx) {
                conn.connected(None, 0);
            }
        });
        Ok(id)
    }
}

/// Gives a user's socket the options of an accepted one, and returns its peer.
fn prepare(socket: &Socket) -> io::Result<Address> {
    if socket.r#type()? != Type::STREAM {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a stream socket"));
    }
    let peer = Address::from_kernel(&socket.peer_addr()?);
    socket.set_nonblocking(true)?;
    socket.set_cloexec(true)?;
    if peer.as_inet().is_some() {
        socket.set_tcp_nodelay(true)?;
        KeepAlive::ensure(socket)?;
    }
    Ok(peer)
}

/// This repeats a method of `Conn`, so that a call's arguments can read from the connection.
#[doc(hidden)]
impl TcpConnection<'_> {
    pub fn connect(
        &mut self,
        target: impl Into<Connector>,
        handler: impl Handler + 'static,
    ) -> ConnId {
        self.conn.connect(target, handler)
    }
}

impl Conn<'_> {
    /// As [`ContextExt::connect`], and the new connection joins this one's server: it counts in
    /// the buffer budget, gets `on_shutdown`, and is waited for.
    pub fn connect(
        &mut self,
        target: impl Into<Connector>,
        handler: impl Handler + 'static,
    ) -> ConnId {
        let home = self.context().handle();
        let membership = self.0.membership().map(|member| member.group().admit_dialled(&home));
        dial::dial(self.context(), target.into(), Box::new(handler), membership, None)
    }
}
