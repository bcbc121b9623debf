//! PROXY headers, admission and rates.

use handbell::peers::*;
use handbell::proxy_protocol::*;

use super::*;

values! { ProxyVersion: V1, V2 }
implements!(ProxyVersion: Copy + Debug + Eq + Hash + Send + Sync);
implements!(ProxyProtocol: Clone + Debug + Default + Send + Sync);
implements!(ProxyHeader: Clone + Debug + Send + Sync);
implements!(IpNetwork: Copy + Debug + Display + Ord + Hash + FromStr<Err = io::Error> + Send + Sync);
implements!(PeerLimits: Clone + Debug + Default + Eq + Send + Sync);
implements!(Rate: Copy + Debug + Eq + Send + Sync);
implements!(Throttle: Clone + Debug + Send + Sync);

methods! { proxy_protocol, ProxyProtocol:
    fn new() -> ProxyProtocol;
    fn trust(this: ProxyProtocol, network: IpNetwork) -> ProxyProtocol;
    fn timeout(this: ProxyProtocol, timeout: Duration) -> ProxyProtocol;
    fn max_header(this: ProxyProtocol, bytes: usize) -> ProxyProtocol;
}
methods! { proxy_header, ProxyHeader:
    fn socket_peer(this: &ProxyHeader) -> &Address;
    fn destination(this: &ProxyHeader) -> Option<&Address>;
    fn tlvs(this: &ProxyHeader) -> impl Iterator<Item = (u8, &[u8])>;
}
methods! { ip_network, IpNetwork:
    fn contains(this: &IpNetwork, ip: std::net::IpAddr) -> bool;
}
methods! { peer_limits, PeerLimits:
    fn new() -> PeerLimits;
    fn peer_of(this: &PeerLimits, address: &Address) -> Option<IpNetwork>;
    fn max_connections(this: PeerLimits, max_connections: usize) -> PeerLimits;
    fn read_rate(this: PeerLimits, rate: Rate) -> PeerLimits;
    fn write_rate(this: PeerLimits, rate: Rate) -> PeerLimits;
    fn ipv6_prefix(this: PeerLimits, bits: u8) -> PeerLimits;
}
methods! { rate, Rate:
    fn per_second(bytes: u64) -> Rate;
    fn burst(this: Rate, bytes: u64) -> Rate;
}
methods! { throttle, Throttle:
    fn new(rate: Rate) -> Throttle;
}
methods! { acceptor, Acceptor:
    fn proxy_protocol(this: Acceptor, settings: ProxyProtocol) -> Acceptor;
}
methods! { connector, Connector:
    fn send_proxy_header(this: Connector, version: ProxyVersion, source: &Address, destination: &Address) -> Connector;
}
methods! { server_builder, ServerBuilder:
    fn admit(this: ServerBuilder, filter: impl Fn(&Address) -> bool + Send + Sync + 'static) -> ServerBuilder;
    fn peer_limits(this: ServerBuilder, peer_limits: PeerLimits) -> ServerBuilder;
}
methods! { incoming, Incoming:
    fn proxy_header['a, 'b](this: &'b Incoming<'a>) -> Option<&'b ProxyHeader>;
}
methods! { tcp_connection, TcpConnection:
    fn proxy_header['a, 'b](this: &'b TcpConnection<'a>) -> Option<&'b ProxyHeader>;
    fn throttle_reads['a](this: &mut TcpConnection<'a>, throttle: impl Into<Option<Throttle>>);
    fn throttle_writes['a](this: &mut TcpConnection<'a>, throttle: impl Into<Option<Throttle>>);
}
