//! IPv4 clients of a TCP socket that listens on `[::]`.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};

use handbell::{Acceptor, Backend};

use crate::support::*;

suite::on_every_backend!(
    each_client_is_reported_in_its_own_family,
    a_mapped_address_is_dialled_as_ipv4,
    the_families_do_not_depend_on_the_systems_default,
);

fn each_client_is_reported_in_its_own_family(backend: Backend) {
    if !have_ipv6() {
        return;
    }
    let server = Reporting::start(backend, ["[::]:0".into()]).unwrap();
    for ip in ["127.0.0.1", "::1"] {
        let target = SocketAddr::new(ip.parse().unwrap(), server.port());
        let client = suite::connect(target);
        let (peer, local) = server.accepted();
        assert_eq!(peer.as_inet(), Some(client.local_addr().unwrap()));
        assert_eq!(local.as_inet(), Some(target));
    }
}

fn a_mapped_address_is_dialled_as_ipv4(backend: Backend) {
    let server = Reporting::start(backend, ["127.0.0.1:0".into()]).unwrap();
    let (peer, local) = dial(backend, format!("[::ffff:127.0.0.1]:{}", server.port())).unwrap();
    assert_eq!((local, peer), server.accepted());
}

/// Whether the server's first address takes IPv4 clients. It must take IPv6 ones.
fn takes_ipv4<const N: usize>(backend: Backend, acceptors: [Acceptor; N]) -> bool {
    let server = Reporting::start(backend, acceptors).unwrap();
    suite::connect((Ipv6Addr::LOCALHOST, server.port()).into());
    let connected = TcpStream::connect((Ipv4Addr::LOCALHOST, server.port()));
    connected.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::ConnectionRefused)).is_ok()
}

fn the_families_do_not_depend_on_the_systems_default(backend: Backend) {
    if !have_ipv6() {
        return;
    }
    in_private_network("true", || {
        for default in ["0", "1"] {
            // Each network namespace has its own copy of this setting.
            std::fs::write("/proc/sys/net/ipv6/bindv6only", default).unwrap();
            let (any, ipv4) = (|| Acceptor::new("[::]:0"), || Acceptor::new("127.0.0.2:0"));
            assert!(takes_ipv4(backend, [any()]));
            assert!(takes_ipv4(backend, [any().reuse_port(true)]));
            assert!(!takes_ipv4(backend, [any().only_v6(true)]));
            assert!(!takes_ipv4(backend, [any(), ipv4()]));
            assert!(takes_ipv4(backend, [any().only_v6(false), ipv4()]));
            assert!(takes_ipv4(backend, ["[::]:2007".into(), "0.0.0.0:2007".into()]));
        }
    });
}
