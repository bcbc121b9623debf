//! Writes and reads the addresses in a PROXY header.

use std::io;
use std::net::{IpAddr, SocketAddr};

use proxy_header::{ParseConfig, ProxiedAddress};

use super::proxy::{V2_SIGNATURE, malformed};
use crate::Address;

/// The version and the command of a header that the balancer sends on its own behalf.
const V2_LOCAL: u8 = 0x20;

/// The two forms of a PROXY header. An acceptor takes either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProxyVersion {
    /// A line of text, as HAProxy's `send-proxy` writes.
    V1,
    /// Binary, as `send-proxy-v2` writes.
    V2,
}

impl ProxyVersion {
    /// A header for a client at `source` that has connected to `destination`. If either is not an
    /// IP address, the header says that they are unknown.
    pub(crate) fn encode(self, source: &Address, destination: &Address) -> Vec<u8> {
        let header = match source.as_inet().zip(destination.as_inet()) {
            None => proxy_header::ProxyHeader::with_local(),
            Some((mut source, mut destination)) => {
                // A header has one address family for both.
                if source.is_ipv4() != destination.is_ipv4() {
                    for address in [&mut source, &mut destination] {
                        if let IpAddr::V4(ip) = address.ip() {
                            address.set_ip(ip.to_ipv6_mapped().into());
                        }
                    }
                }
                proxy_header::ProxyHeader::with_address(ProxiedAddress::stream(source, destination))
            }
        };
        let mut bytes = Vec::new();
        let encoded = if self == Self::V1 {
            header.encode_v1(&mut bytes)
        } else {
            header.encode_v2(&mut bytes)
        };
        encoded.expect("the addresses are of one family, and there are no TLVs");
        bytes
    }
}

/// The source and the destination in a whole header, or `None` if it names neither.
pub(super) fn parse_addresses(bytes: &[u8]) -> io::Result<Option<(Address, Address)>> {
    match bytes.strip_prefix(V2_SIGNATURE) {
        None => parse_line(bytes),
        // The specification has a receiver ignore the address family of a `LOCAL` header.
        Some([V2_LOCAL, ..]) => Ok(None),
        Some(_) => {
            let config = ParseConfig { include_tlvs: false, ..ParseConfig::default() };
            let (parsed, _) =
                proxy_header::ProxyHeader::parse(bytes, config).map_err(|_| malformed())?;
            let addresses = parsed.proxied_address();
            Ok(addresses.map(|it| (Address::inet(it.source), Address::inet(it.destination))))
        }
    }
}

/// Parses a header of version 1. The line's family is only that of its source, because nginx names
/// its own address as the destination even if the client came to an earlier proxy over the other.
fn parse_line(line: &[u8]) -> io::Result<Option<(Address, Address)>> {
    let line = line.strip_suffix(b"\r\n").filter(|line| !line.contains(&b'\r'));
    let line = String::from_utf8_lossy(line.ok_or_else(malformed)?);
    match line.split(' ').collect::<Vec<_>>()[..] {
        [_, "UNKNOWN", ..] => Ok(None),
        [_, family, source, destination, source_port, destination_port] => {
            let source = parse_inet(source, source_port)
                .filter(|source| family == if source.is_ipv4() { "TCP4" } else { "TCP6" });
            let (source, destination) =
                source.zip(parse_inet(destination, destination_port)).ok_or_else(malformed)?;
            Ok(Some((Address::inet(source), Address::inet(destination))))
        }
        _ => Err(malformed()),
    }
}

/// The port may have no sign and no leading zero.
fn parse_inet(ip: &str, port: &str) -> Option<SocketAddr> {
    let is_plain = matches!(port.as_bytes(), b"0" | [b'1'..=b'9', ..]);
    Some(SocketAddr::new(ip.parse().ok()?, port.parse().ok().filter(|_| is_plain)?))
}
