//! Connections, their bytes and their limits.

use super::*;

implements!(CloseKind: Debug + Hash + Copy + Eq + Send + Sync);
values! { CloseKind:
    PeerClosed, Closed, HandedOver, Shutdown, Idle, LingerExpired, Aborted, Reset, Io, Handler, Panicked,
    ConnectFailed, Tls, HandshakeTimeout, Truncated, WriteStalled, OutputLimit, InputLimit, BufferBudget, HoldExpired
}
methods! { close_kind, CloseKind:
    fn name(this: CloseKind) -> &'static str;
}

implements!(CloseReason: Clone + std::error::Error + Send + Sync);
methods! { close_reason, CloseReason:
    fn kind(this: &CloseReason) -> CloseKind;
    fn error['s](this: &'s CloseReason) -> Option<&'s io::Error>;
    fn is_clean(this: &CloseReason) -> bool;
}

implements!(ConnClosed: Clone + std::error::Error + Send + Sync);
methods! { conn_closed, ConnClosed:
    fn reason['s](this: &'s ConnClosed) -> &'s CloseReason;
}

implements!(ConnHandle: Clone + Debug + Hash + Eq + Send + Sync);
methods! { conn_handle, ConnHandle:
    fn send(this: &ConnHandle, bytes: impl AsRef<[u8]>) -> Result<(), ConnClosed>;
    fn send_frame(this: &ConnHandle, body: impl AsRef<[u8]>) -> Result<(), ConnClosed>;
    fn send_owned(this: &ConnHandle, bytes: impl Into<Payload>) -> Result<(), ConnClosed>;
    fn shutdown(this: &ConnHandle) -> Result<(), ConnClosed>;
    fn close(this: &ConnHandle) -> Result<(), ConnClosed>;
    fn abort(this: &ConnHandle) -> Result<(), ConnClosed>;
    fn notify(this: &ConnHandle, value: impl Any + Send) -> Result<(), ConnClosed>;
    fn close_reason(this: &ConnHandle) -> Option<CloseReason>;
    fn wait_until_drained(this: &ConnHandle) -> Result<(), ConnClosed>;
}

implements!(ConnId: Debug + Hash + Ord + Copy + Send + Sync);

implements!(Hold: Clone + Debug + Deref<Target = ConnHandle> + Send + Sync);

implements!(Input<'static>: Debug + Send);
methods! { input, Input:
    fn new['a](bytes: &'a [u8]) -> Input<'a>;
    fn len['a](this: &Input<'a>) -> usize;
    fn is_empty['a](this: &Input<'a>) -> bool;
    fn peek['a](this: &Input<'a>) -> &'a [u8];
    fn consume['a](this: &mut Input<'a>, bytes: usize);
    fn take['a](this: &mut Input<'a>, bytes: usize) -> Option<&'a [u8]>;
    fn take_all['a](this: &mut Input<'a>) -> &'a [u8];
    fn find['a](this: &Input<'a>, delimiter: impl AsRef<[u8]>) -> Option<usize>;
    fn take_line['a](this: &mut Input<'a>, max: usize) -> io::Result<Option<&'a [u8]>>;
    fn take_frame['a](this: &mut Input<'a>, max: usize) -> io::Result<Option<&'a [u8]>>;
    fn peek_u8['a](this: &Input<'a>) -> Option<u8>;
    fn take_u8['a](this: &mut Input<'a>) -> Option<u8>;
    fn peek_u16['a](this: &Input<'a>) -> Option<u16>;
    fn take_u16['a](this: &mut Input<'a>) -> Option<u16>;
    fn peek_u32['a](this: &Input<'a>) -> Option<u32>;
    fn take_u32['a](this: &mut Input<'a>) -> Option<u32>;
    fn peek_u64['a](this: &Input<'a>) -> Option<u64>;
    fn take_u64['a](this: &mut Input<'a>) -> Option<u64>;
}

implements!(Limits: Clone + Debug + Default + Eq + Send + Sync);
methods! { limits, Limits:
    fn new() -> Limits;
    fn high_water(this: Limits, bytes: usize) -> Limits;
    fn pause_at_high_water(this: Limits, pause: bool) -> Limits;
    fn max_output(this: Limits, bytes: usize) -> Limits;
    fn max_input(this: Limits, bytes: usize) -> Limits;
    fn idle_timeout(this: Limits, timeout: impl Into<Option<Duration>>) -> Limits;
    fn write_stall_timeout(this: Limits, timeout: Duration) -> Limits;
    fn hold_timeout(this: Limits, timeout: Duration) -> Limits;
    fn linger_timeout(this: Limits, timeout: Duration) -> Limits;
}

implements! { Payload:
    AsRef<[u8]> + Clone + Debug + Default + Deref<Target = [u8]>
    + From<&'static [u8]> + From<&'static [u8; 3]> + From<&'static Payload> + From<&'static str> + From<String>
    + From<Vec<u8>> + Hash + Eq + Send + Sync
}
methods! { payload, Payload:
    fn copy_from(bytes: &[u8]) -> Payload;
}

implements!(TcpConnection<'static>: Debug + io::Write);
methods! { tcp_connection, TcpConnection:
    fn context['s, 'a](this: &'s mut TcpConnection<'a>) -> &'s mut Context;
    fn id['a](this: &TcpConnection<'a>) -> ConnId;
    fn peer_addr['s, 'a](this: &'s TcpConnection<'a>) -> &'s Address;
    fn is_open['a](this: &TcpConnection<'a>) -> bool;
    fn pause_read['a](this: &mut TcpConnection<'a>);
    fn is_read_paused['a](this: &TcpConnection<'a>) -> bool;
    fn resume_read['a](this: &mut TcpConnection<'a>);
    fn shutdown['a](this: &mut TcpConnection<'a>);
    fn close['a](this: &mut TcpConnection<'a>);
    fn close_as_idle['a](this: &mut TcpConnection<'a>);
    fn abort['a](this: &mut TcpConnection<'a>);
    fn notify['a](this: &mut TcpConnection<'a>, value: impl Any);
    fn hand_over['a](this: &mut TcpConnection<'a>, successor: impl Handler + 'static);
    fn connect['a](
        this: &mut TcpConnection<'a>, target: impl Into<Connector>, handler: impl Handler + 'static) -> ConnId;
    fn limits['a](this: &TcpConnection<'a>) -> Limits;
    fn set_limits['a](this: &mut TcpConnection<'a>, limits: Limits);
    fn set_timer['a](this: &mut TcpConnection<'a>, key: TimerKey, delay: Duration);
    fn cancel_timer['a](this: &mut TcpConnection<'a>, key: TimerKey);
    fn handle['a](this: &mut TcpConnection<'a>) -> ConnHandle;
    fn hold['a](this: &mut TcpConnection<'a>) -> Hold;
    fn local_addr['a](this: &TcpConnection<'a>) -> io::Result<Address>;
    fn set_nodelay['a](this: &mut TcpConnection<'a>, nodelay: bool) -> io::Result<()>;
    fn set_keepalive['a](this: &mut TcpConnection<'a>, interval: impl Into<Option<Duration>>) -> io::Result<()>;
    fn set_send_buffer_size['a](this: &mut TcpConnection<'a>, bytes: usize) -> io::Result<()>;
    fn set_recv_buffer_size['a](this: &mut TcpConnection<'a>, bytes: usize) -> io::Result<()>;
    fn socket['s, 'a](this: &'s TcpConnection<'a>) -> io::Result<BorrowedFd<'s>>;
    fn send['a](this: &mut TcpConnection<'a>, bytes: impl AsRef<[u8]>);
    fn send_owned['a](this: &mut TcpConnection<'a>, bytes: impl Into<Payload>);
    fn send_shared['a](this: &mut TcpConnection<'a>, payload: &Payload);
    fn send_frame['a](this: &mut TcpConnection<'a>, body: impl AsRef<[u8]>);
    fn send_file['a](this: &mut TcpConnection<'a>, file: File, range: Range<u64>);
    fn queued_bytes['a](this: &TcpConnection<'a>) -> u64;
    fn is_output_full['a](this: &TcpConnection<'a>) -> bool;
    fn start_tls_client['a](this: &mut TcpConnection<'a>, tls: &ClientTls, server_name: &str) -> io::Result<()>;
    fn start_tls_server['a](this: &mut TcpConnection<'a>, tls: &ServerTls) -> io::Result<()>;
    fn tls['s, 'a](this: &'s TcpConnection<'a>) -> Option<TlsInfo<'s>>;
}

implements!(TimerKey: Debug + Hash + Ord + Copy + Send + Sync);

implements!(WithState<u8, u8>: Debug + Send + Sync);

implements!(Payload: std::panic::UnwindSafe + std::panic::RefUnwindSafe);
implements!(WhenFull: std::panic::UnwindSafe + std::panic::RefUnwindSafe);
