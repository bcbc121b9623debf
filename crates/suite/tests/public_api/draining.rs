//! What a handler can learn and do while a connection drains, and clients that a server waits for.

use super::*;

methods! { tcp_connection, TcpConnection:
    fn abort_after_drain(this: &mut TcpConnection<'_>);
    fn unacknowledged_bytes(this: &TcpConnection<'_>) -> u64;
}

methods! { client_builder, ClientBuilder:
    fn part_of(this: ClientBuilder, server: &TcpServer) -> ClientBuilder;
}

/// It has a default: see `Least` in `traits`.
fn on_closing<S>(
    this: &mut impl Handler<S>,
    conn: &mut TcpConnection<'_>,
    state: &mut S,
    reason: &CloseReason,
) {
    Handler::on_closing(this, conn, state, reason)
}
