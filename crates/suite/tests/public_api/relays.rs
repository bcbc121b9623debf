//! Joining two connections.

use super::*;

methods! { tcp_connection, TcpConnection:
    fn relay(this: &mut TcpConnection<'_>, other: ConnId) -> io::Result<()>;
}
