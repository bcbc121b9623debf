//! `Incoming`: what a handler factory is told.

use crate::reactor::Detached;
use crate::{Address, TcpServer};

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
    server: &'a TcpServer,
}

impl<'a> Incoming<'a> {
    pub(super) fn new(connection: &'a Detached, server: &'a TcpServer) -> Self {
        Self { peer: connection.peer(), server }
    }

    /// Who is connecting.
    #[must_use]
    pub fn peer_addr(&self) -> &Address {
        self.peer
    }

    /// The server that accepted it.
    #[must_use]
    pub fn server(&self) -> &TcpServer {
        self.server
    }
}
