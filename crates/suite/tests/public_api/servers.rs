//! Servers, clients and their addresses.

use super::*;

implements!(WhenFull: Clone + Debug + Eq + Send + Sync);
values! { WhenFull:
    Refuse(Payload::default()), Wait
}

implements!(Acceptor: Debug + Send + Sync);
methods! { acceptor, Acceptor:
    fn new(endpoint: impl Into<Endpoint>) -> Acceptor;
    fn from_fd(listener: impl Into<OwnedFd>) -> Acceptor;
    fn backlog(this: Acceptor, connections: u32) -> Acceptor;
    fn reuse_port(this: Acceptor, reuse_port: bool) -> Acceptor;
    fn tls(this: Acceptor, tls: &ServerTls) -> Acceptor;
}

implements!(Address: Clone + Debug + Display + Hash + Eq + Send + Sync);
methods! { address, Address:
    fn as_inet(this: &Address) -> Option<SocketAddr>;
    fn as_path['s](this: &'s Address) -> Option<&'s Path>;
}

implements!(Assignment: Clone + Debug + Default + Send + Sync);
methods! { assignment, Assignment:
    fn round_robin() -> Assignment;
    fn least_connections() -> Assignment;
    fn by_peer() -> Assignment;
    fn custom(choose: impl Fn(&Address, &[usize]) -> usize + Send + Sync + 'static) -> Assignment;
}

implements!(ClientBuilder: Clone + Debug + Send + Sync);
methods! { client_builder, ClientBuilder:
    fn reconnect(this: ClientBuilder, first: Duration, longest: Duration) -> ClientBuilder;
    fn start[H: Handler + 'static](
        this: ClientBuilder, cx: &mut Context,
        factory: impl FnMut() -> H + 'static) -> TcpClient;
}

implements!(Connector: Clone + Debug + From<&'static Connector> + Send + Sync);
methods! { connector, Connector:
    fn new(endpoint: impl Into<Endpoint>) -> Connector;
    fn timeout(this: Connector, timeout: Duration) -> Connector;
    fn limits(this: Connector, limits: Limits) -> Connector;
    fn tls(this: Connector, tls: &ClientTls, server_name: &str) -> Connector;
}

implements!(Datagram<'static>: Debug + Send + Sync);
methods! { datagram, Datagram:
    fn bytes['s, 'a](this: &'s Datagram<'a>) -> &'s [u8];
    fn peer_addr['a](this: &Datagram<'a>) -> SocketAddr;
    fn is_truncated['a](this: &Datagram<'a>) -> bool;
    fn reply['a](this: &Datagram<'a>, bytes: impl AsRef<[u8]>) -> io::Result<()>;
}

implements! { Endpoint:
    Clone + Debug + Display + From<&'static Address> + From<&'static Endpoint>
    + From<&'static Path> + From<&'static String> + From<&'static str> + From<(&'static str, u16)> + From<PathBuf>
    + From<SocketAddr> + From<String> + Hash + Eq + Send + Sync
}

implements!(EventLoopThreadPool: Clone + Debug + Send + Sync);
methods! { event_loop_thread_pool, EventLoopThreadPool:
    fn start(cx: &mut Context, threads: usize) -> io::Result<EventLoopThreadPool>;
    fn start_pinned(cx: &mut Context, threads: usize) -> io::Result<EventLoopThreadPool>;
    fn loops['s](this: &'s EventLoopThreadPool) -> &'s [LoopHandle];
}

implements!(Incoming<'static>: Debug + Send + Sync);
methods! { incoming, Incoming:
    fn peer_addr['s, 'a](this: &'s Incoming<'a>) -> &'s Address;
    fn server['s, 'a](this: &'s Incoming<'a>) -> &'s TcpServer;
}

implements!(ServerBuilder: Debug);
methods! { server_builder, ServerBuilder:
    fn listen[H: Handler + 'static](
        this: ServerBuilder, address: impl Into<Acceptor>,
        factory: impl Fn(&Incoming) -> H + Send + Sync + 'static) -> ServerBuilder;
    fn listen_with_state[H: Handler<S> + 'static, S: 'static](
        this: ServerBuilder, address: impl Into<Acceptor>,
        make: impl Fn(&mut Context, &LoopState<S>) -> S + Send + Sync + 'static,
        factory: impl Fn(&Incoming, &LoopState<S>) -> H + Send + Sync + 'static) -> ServerBuilder;
    fn threads(this: ServerBuilder, threads: usize) -> ServerBuilder;
    fn pool(this: ServerBuilder, pool: &EventLoopThreadPool) -> ServerBuilder;
    fn assignment(this: ServerBuilder, assignment: Assignment) -> ServerBuilder;
    fn limits(this: ServerBuilder, limits: Limits) -> ServerBuilder;
    fn buffer_budget(this: ServerBuilder, bytes: usize) -> ServerBuilder;
    fn max_connections(this: ServerBuilder, max_connections: usize, when_full: WhenFull) -> ServerBuilder;
    fn shutdown_on_signals(this: ServerBuilder, deadline: Duration) -> ServerBuilder;
    fn on_started(this: ServerBuilder, callback: impl FnOnce(&TcpServer, &mut Context) + 'static) -> ServerBuilder;
    fn on_stopped(this: ServerBuilder, callback: impl FnOnce(&mut Context) + 'static) -> ServerBuilder;
    fn run(this: ServerBuilder) -> io::Result<()>;
    fn start(this: ServerBuilder, cx: &mut Context) -> io::Result<TcpServer>;
}

implements!(Stats: Clone + Debug + Send + Sync);
methods! { stats, Stats:
    fn of(event_loop: &LoopHandle) -> Stats;
    fn open(this: &Stats) -> u64;
    fn accepted(this: &Stats) -> u64;
    fn refused(this: &Stats) -> u64;
    fn bytes_received(this: &Stats) -> u64;
    fn bytes_sent(this: &Stats) -> u64;
    fn queued_bytes(this: &Stats) -> u64;
    fn turns(this: &Stats) -> u64;
    fn panics(this: &Stats) -> u64;
    fn longest_turn(this: &Stats) -> Duration;
    fn closes(this: &Stats) -> impl Iterator<Item = (CloseKind, u64)> + use<>;
}

implements!(TcpClient: Debug);
methods! { tcp_client, TcpClient:
    fn builder(target: impl Into<Connector>) -> ClientBuilder;
    fn connection['a](this: &TcpClient, cx: &'a mut Context) -> Option<TcpConnection<'a>>;
}

implements!(TcpServer: Clone + Debug + Send + Sync);
methods! { tcp_server, TcpServer:
    fn builder() -> ServerBuilder;
    fn local_addr['s](this: &'s TcpServer) -> &'s Address;
    fn local_addrs['s](this: &'s TcpServer) -> &'s [Address];
    fn loops['s](this: &'s TcpServer) -> &'s [LoopHandle];
    fn shutdown(this: &TcpServer, deadline: Duration);
}

implements!(UdpChannel: Debug + Send + Sync);
methods! { udp_channel, UdpChannel:
    fn new(socket: UdpSocket) -> UdpChannel;
    fn max_datagram(this: UdpChannel, bytes: usize) -> UdpChannel;
    fn register(
        this: UdpChannel, cx: &mut Context,
        callback: impl FnMut(&Datagram, &mut Context) + 'static) -> io::Result<ChannelId>;
}

implements!(Endpoint: FromStr<Err = io::Error>);
methods! { acceptor_families, Acceptor:
    fn only_v6(this: Acceptor, only_v6: bool) -> Acceptor;
}
methods! { udp_channel_errors, UdpChannel:
    fn register_with_errors(
        this: UdpChannel, cx: &mut Context,
        callback: impl FnMut(io::Result<&Datagram>, &mut Context) + 'static) -> io::Result<ChannelId>;
}
methods! { loop_set_up, ServerBuilder:
    fn on_each_loop(this: ServerBuilder, callback: impl Fn(&mut Context) + Send + Sync + 'static) -> ServerBuilder;
}
