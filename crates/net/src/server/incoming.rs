//! `Incoming`: what a handler factory is told.

use crate::reactor::Detached;
use crate::{Address, ProxyHeader, TcpServer};

/// A connection that is about to get its handler.
///
/// ```
/// use handbell::{Incoming, TcpServer};
///
/// struct Admin {
///     server: TcpServer,
/// }
///
/// fn admin(incoming: &Incoming) -> Admin {
///     println!("{} is in charge", incoming.peer_addr());
///     Admin { server: incoming.server().clone() }
/// }
/// ```
#[derive(Debug)]
pub struct Incoming<'a> {
    peer: &'a Address,
    #[cfg_attr(not(feature = "proxy-protocol"), expect(dead_code))]
    proxy_header: Option<&'a ProxyHeader>,
    server: &'a TcpServer,
}

impl<'a> Incoming<'a> {
    pub(crate) fn new(connection: &'a Detached, server: &'a TcpServer) -> Self {
        Self { peer: connection.peer(), proxy_header: connection.conn.proxy_header(), server }
    }

    /// Who is connecting. Behind a PROXY header, this is the client that the header names.
    #[must_use]
    pub fn peer_addr(&self) -> &Address {
        self.peer
    }

    /// See [`Conn::proxy_header`](crate::Conn::proxy_header).
    #[cfg(feature = "proxy-protocol")]
    #[must_use]
    pub fn proxy_header(&self) -> Option<&ProxyHeader> {
        self.proxy_header
    }

    /// The server that accepted the connection.
    #[must_use]
    pub fn server(&self) -> &TcpServer {
        self.server
    }
}
