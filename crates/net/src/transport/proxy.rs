//! The PROXY header, with which a load balancer says whose connection it is passing on.

use std::{fmt, io};

use super::Codec;
#[cfg(feature = "proxy-protocol")]
use super::proxy_wire::parse_addresses;
use crate::buffer::Fifo;
use crate::{Address, CloseKind, CloseReason};

const V1_SIGNATURE: &[u8] = b"PROXY ";
pub(super) const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// The signature, the command, the address family and the length of the rest.
const V2_FIXED: usize = 16;
/// The longest line that the specification allows, with its CRLF.
const V1_LONGEST: usize = 107;

/// The PROXY header that a connection began with.
///
/// ```
/// /// The host name that the client gave the balancer with SNI.
/// fn authority<'a>(conn: &'a handbell::TcpConnection) -> Option<&'a [u8]> {
///     conn.proxy_header()?.tlvs().find(|&(kind, _)| kind == 0x02).map(|(_, value)| value)
/// }
/// ```
#[derive(Clone)]
pub struct ProxyHeader {
    socket_peer: Address,
    /// The source and the destination.
    addresses: Option<(Address, Address)>,
    bytes: Box<[u8]>,
}

impl ProxyHeader {
    /// Parses the start of what `socket_peer` has sent. `None` means that more is needed.
    pub(crate) fn parse(
        bytes: &[u8],
        socket_peer: &Address,
        max_len: usize,
    ) -> io::Result<Option<Self>> {
        let begins_like = |signature: &[u8]| bytes.iter().zip(signature).all(|(a, b)| a == b);
        if !(begins_like(V1_SIGNATURE) || begins_like(V2_SIGNATURE)) {
            return Err(invalid(describe_missing(bytes)));
        }
        let is_text = begins_like(V1_SIGNATURE);
        // Until the length is known, the header is at least one byte longer than what has come.
        let len = if is_text {
            bytes.iter().take(V1_LONGEST).take_while(|&&byte| byte != b'\n').count() + 1
        } else if let Some(&[high, low]) = bytes.get(V2_FIXED - 2..V2_FIXED) {
            V2_FIXED + usize::from(u16::from_be_bytes([high, low]))
        } else {
            bytes.len() + 1
        };
        if len > max_len {
            return Err(invalid(format!("its PROXY header is longer than {max_len} bytes")));
        } else if is_text && len > V1_LONGEST {
            return Err(malformed());
        }
        let Some(bytes) = bytes.get(..len) else { return Ok(None) };
        let addresses = parse_addresses(bytes)?;
        Ok(Some(Self { socket_peer: socket_peer.clone(), addresses, bytes: bytes.into() }))
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The client. For a header that names none, such as a health check's, this is the balancer.
    pub(crate) fn source(&self) -> &Address {
        self.addresses.as_ref().map_or(&self.socket_peer, |(source, _)| source)
    }

    /// The other end of the socket itself, which is the balancer.
    #[must_use]
    pub fn socket_peer(&self) -> &Address {
        &self.socket_peer
    }

    /// The address that the client connected to. A `LOCAL` or `UNKNOWN` header has none.
    #[must_use]
    pub fn destination(&self) -> Option<&Address> {
        self.addresses.as_ref().map(|(_, destination)| destination)
    }

    /// The type and the value of each extension in a header of version 2, in order. None is
    /// interpreted or checked, and one that is cut short ends the list.
    pub fn tlvs(&self) -> impl Iterator<Item = (u8, &[u8])> {
        let family = self.bytes.strip_prefix(V2_SIGNATURE).and_then(|rest| rest.get(1));
        let addresses = family.and_then(|family| [0, 12, 36, 216].get(usize::from(family >> 4)));
        let mut rest =
            addresses.and_then(|len| self.bytes.get(V2_FIXED + len..)).unwrap_or_default();
        std::iter::from_fn(move || {
            let (&[kind, high, low], after) = rest.split_first_chunk()?;
            let value;
            (value, rest) = after.split_at_checked(u16::from_be_bytes([high, low]).into())?;
            Some((kind, value))
        })
    }
}

impl fmt::Debug for ProxyHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProxyHeader")
            .field("socket_peer", &self.socket_peer)
            .field("source", self.source())
            .field("destination", &self.destination())
            .finish_non_exhaustive()
    }
}

/// Without the feature, only a restart can bring a header, from a process that was built with it.
#[cfg(not(feature = "proxy-protocol"))]
fn parse_addresses(_: &[u8]) -> io::Result<Option<(Address, Address)>> {
    Err(invalid("it has a PROXY header, and this program lacks the feature proxy-protocol"))
}

pub(super) fn malformed() -> io::Error {
    invalid("its PROXY header is malformed")
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}

/// Names the likely cause, without quoting the peer.
fn describe_missing(bytes: &[u8]) -> String {
    let what = if bytes.starts_with(&[0x16]) { "a TLS handshake" } else { "other data" };
    format!(
        "it began with {what} in place of a PROXY header: either the balancer is not set to send \
         one, or the client has connected directly"
    )
}

/// Reads a PROXY header, and passes on the bytes behind it unchanged.
pub(crate) struct ProxyReader {
    socket_peer: Address,
    max_len: usize,
    partial: Vec<u8>,
    header: Option<ProxyHeader>,
}

impl ProxyReader {
    pub fn new(socket_peer: Address, max_len: usize) -> Self {
        Self { socket_peer, max_len, partial: Vec::new(), header: None }
    }

    pub fn into_header(self) -> Option<ProxyHeader> {
        self.header
    }
}

impl Codec for ProxyReader {
    fn decode(&mut self, wire: &[u8], plain: &mut Fifo) -> io::Result<()> {
        let earlier = self.partial.len();
        let mut taken = 0;
        if self.header.is_none() {
            self.partial
                .extend_from_slice(&wire[..wire.len().min(self.max_len.saturating_add(V2_FIXED))]);
            self.header = ProxyHeader::parse(&self.partial, &self.socket_peer, self.max_len)?;
            taken =
                self.header.as_ref().map_or(wire.len(), |header| header.as_bytes().len() - earlier);
        }
        plain.append(&wire[taken..]);
        Ok(())
    }

    fn is_handshaking(&self) -> bool {
        self.header.is_none()
    }

    fn preamble_len(&self, waiting: &[u8]) -> usize {
        let bytes = [&self.partial, &waiting[..waiting.len().min(self.max_len)]].concat();
        match ProxyHeader::parse(&bytes, &self.socket_peer, self.max_len) {
            Ok(Some(header)) if self.header.is_none() => header.bytes.len() - self.partial.len(),
            _ => waiting.len(),
        }
    }

    fn memory(&self) -> usize {
        self.partial.capacity()
    }

    fn failure(&self, error: io::Error) -> CloseReason {
        CloseReason::because(CloseKind::Io, error)
    }
}

#[cfg(all(test, feature = "proxy-protocol"))]
mod tests {
    use super::*;
    use crate::ProxyVersion;

    fn read(pieces: &[&[u8]]) -> io::Result<(Option<ProxyHeader>, Vec<u8>)> {
        let (mut reader, mut plain) = (ProxyReader::new(Address::UNNAMED, 256), Fifo::default());
        pieces.iter().try_for_each(|piece| reader.decode(piece, &mut plain))?;
        Ok((reader.into_header(), plain.to_vec()))
    }

    fn inet(text: &str) -> Address {
        Address::inet(text.parse().unwrap())
    }

    #[test]
    fn any_cut_gives_the_same_addresses_and_keeps_what_follows() {
        let pairs = [("192.0.2.1:1", "192.0.2.2:65535"), ("[2001:db8::1]:5", "192.0.2.2:80")];
        for (version, (source, destination)) in [ProxyVersion::V1, ProxyVersion::V2]
            .into_iter()
            .flat_map(|it| pairs.map(|pair| (it, pair)))
        {
            let wire =
                [&version.encode(&inet(source), &inet(destination))[..], b"PROXY\r\n"].concat();
            for cut in 1..wire.len() {
                let (header, rest) = read(&[&wire[..cut], &wire[cut..]]).unwrap();
                let found = header.unwrap().addresses;
                assert_eq!(
                    (found, &rest[..]),
                    (Some((inet(source), inet(destination))), &b"PROXY\r\n"[..])
                );
            }
        }
    }

    #[test]
    fn a_damaged_header_has_the_same_outcome_however_it_is_cut() {
        let outcome = |pieces: &[&[u8]]| {
            read(pieces)
                .ok()
                .map(|(header, rest)| (header.map(|it| (it.addresses, it.bytes)), rest))
        };
        let (source, destination) = (inet("192.0.2.1:1"), inet("192.0.2.2:80"));
        for version in [ProxyVersion::V1, ProxyVersion::V2] {
            let sound = [&version.encode(&source, &destination)[..], &[b'x'; 80], b"\r\n"].concat();
            for (at, byte) in (0..45).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
                let mut wire = sound.clone();
                wire[at] = byte;
                let pieces = Vec::from_iter(wire.chunks(1 + usize::from(byte) % 7));
                assert_eq!(outcome(&[&wire]), outcome(&pieces), "{}", wire.escape_ascii());
            }
        }
    }

    #[test]
    fn a_header_without_addresses_keeps_the_sockets() {
        let with_text = b"PROXY UNKNOWN ffff:f::ffff ffff:f::ffff 65535 65535\r\n".to_vec();
        let [v1, v2] = [ProxyVersion::V1, ProxyVersion::V2]
            .map(|it| it.encode(&Address::UNNAMED, &inet("[::1]:1")));
        for wire in [with_text, v1, v2] {
            let header = read(&[&wire]).unwrap().0.unwrap();
            assert_eq!((header.source(), header.destination()), (&Address::UNNAMED, None));
        }
    }

    #[test]
    fn unknown_tlvs_are_listed_and_one_that_is_cut_short_is_not() {
        let mut wire = ProxyVersion::V2.encode(&inet("192.0.2.1:1"), &inet("192.0.2.2:2"));
        wire.extend(b"\xEA\0\x02ab\x04\0\0\x02\0\x09short");
        wire[15] = (wire.len() - V2_FIXED) as u8;
        let header = read(&[&wire]).unwrap().0.unwrap();
        assert_eq!(Vec::from_iter(header.tlvs()), [(0xEA, &b"ab"[..]), (0x04, b"")]);
    }

    #[test]
    fn a_wrong_start_or_size_is_refused_without_waiting_for_more() {
        for (wire, cause) in [
            (&b"G"[..], "other data"),
            (b"PO", "other data"),
            (b"\r\nG", "other data"),
            (b"\x16\x03\x01", "a TLS handshake"),
            (b"\r\n\r\n\0\r\nQUIT\n\x21\x11\xff\xff", "longer than 256"),
            (b"\r\n\r\n\0\r\nQUIT\n\x31\x11\0\0", "malformed"),
            (b"PROXY TCP4 ::1 192.0.2.1 1 2\r\n", "malformed"),
            (b"PROXY TCP4 192.0.2.1 192.0.2.2 1 65536\r\n", "malformed"),
            (&[&b"PROXY UNKNOWN "[..], &[b'x'; 100]].concat(), "malformed"),
        ] {
            let error = read(&[wire]).map(drop).unwrap_err().to_string();
            assert!(error.contains(cause), "{}: {error}", wire.escape_ascii());
        }
    }
}
