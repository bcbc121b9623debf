//! Writes and reads the addresses in a PROXY header.

use std::io;
use std::net::IpAddr;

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
    let config = ParseConfig { include_tlvs: false, ..ParseConfig::default() };
    let command = bytes.strip_prefix(V2_SIGNATURE).and_then(<[u8]>::first);
    match proxy_header::ProxyHeader::parse(bytes, config) {
        // The specification has a receiver ignore the address family of a `LOCAL` header.
        _ if command == Some(&V2_LOCAL) => Ok(None),
        Ok((parsed, _)) if command.is_some() || has_exact_words(bytes) => Ok(parsed
            .proxied_address()
            .map(|it| (Address::inet(it.source), Address::inet(it.destination)))),
        _ => Err(malformed()),
    }
}

/// Checks what the parser lets pass in a line: a longer word than `UNKNOWN`, and a port with a sign
/// or a leading zero.
fn has_exact_words(line: &[u8]) -> bool {
    let mut words = line.trim_ascii_end().split(|&byte| byte == b' ').skip(1);
    match words.next() {
        Some(b"UNKNOWN") => true,
        Some(b"TCP4" | b"TCP6") => {
            words.skip(2).all(|port| matches!(port, b"0" | [b'1'..=b'9', ..]))
        }
        _ => false,
    }
}
