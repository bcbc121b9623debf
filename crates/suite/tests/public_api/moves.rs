//! Connections that move or are adopted, and the charge that follows them.

use super::*;

values! { CloseKind: Moved }
methods! { tcp_connection, TcpConnection:
    fn move_to['a, H: Handler + 'static](
        this: &mut TcpConnection<'a>, target: &LoopHandle, make: impl FnOnce(&mut Context) -> H + Send + 'static
    ) -> io::Result<()>;
}
methods! { context_ext, ContextExt:
    fn adopt(this: &mut Context, socket: impl Into<OwnedFd>, handler: impl Handler + 'static) -> io::Result<ConnId>;
}
methods! { tcp_server, TcpServer:
    fn buffered_bytes(this: &TcpServer) -> usize;
}
