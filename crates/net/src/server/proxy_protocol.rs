//! `ProxyProtocol`: who may send an acceptor a PROXY header, and within what limits.

use std::sync::Arc;
use std::time::Duration;

use crate::transport::{CodecFactory, ProxyReader};
use crate::{Address, IpNetwork};

/// The settings with which an [`Acceptor`](crate::Acceptor) requires a PROXY header, of version 1
/// or 2.
///
/// The header comes before any TLS. The handler, the server's factory and its limits then see the
/// client's address in place of the balancer's. A connection that has no header, or whose sender is
/// not trusted, is closed, logged, and counted in [`Stats::refused`](crate::Stats::refused).
///
/// ```
/// use handbell::proxy_protocol::ProxyProtocol;
/// use handbell::Acceptor;
///
/// let balancers = ProxyProtocol::new().trust("10.0.0.0/24".parse()?);
/// let acceptor = Acceptor::new("127.0.0.1:2007").proxy_protocol(balancers);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// A checksum TLV is not verified. A health check comes with the balancer's own address, which an
/// [`admit`](crate::ServerBuilder::admit) filter therefore has to allow.
///
/// | The log says | Likely cause |
/// |---|---|
/// | `it began with other data`, or `with a TLS handshake` | The balancer lacks `send-proxy`, or was bypassed |
/// | `it left without sending a PROXY header` | A health check lacks `check-send-proxy` |
/// | `no PROXY header came in time` | The balancer lacks `send-proxy`, and the client waits for the server to speak |
/// | `it is not among those that are trusted` | The balancer's address is missing from `trust` |
#[derive(Clone, Debug)]
#[must_use = "it applies only to the acceptors that are given it"]
pub struct ProxyProtocol {
    trusted: Vec<IpNetwork>,
    timeout: Duration,
    max_header: usize,
}

impl Default for ProxyProtocol {
    fn default() -> Self {
        Self { trusted: Vec::new(), timeout: Duration::from_secs(5), max_header: 4 << 10 }
    }
}

impl ProxyProtocol {
    /// The defaults, which trust only loopback addresses and Unix sockets.
    pub fn new() -> Self {
        Self::default()
    }

    /// Accepts headers from `network`. Once you call this, only the networks that you name are trusted, in
    /// place of loopback addresses and Unix sockets. Call it again to add more networks. A trusted sender can
    /// claim to be any client.
    pub fn trust(mut self, network: IpNetwork) -> Self {
        self.trusted.push(network);
        self
    }

    /// How long the whole header may take. The default is 5 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The longest header, with its TLVs. The default is 4 KiB.
    pub fn max_header(self, bytes: usize) -> Self {
        Self { max_header: bytes, ..self }
    }

    pub(super) fn trusts(&self, sender: &Address) -> bool {
        match (sender.as_inet(), &self.trusted[..]) {
            (inet, []) => inet.is_none_or(|inet| inet.ip().is_loopback()),
            (inet, trusted) => {
                inet.is_some_and(|inet| trusted.iter().any(|it| it.contains(inet.ip())))
            }
        }
    }

    /// The codec that reads the header of a connection from `sender`.
    pub(super) fn reader(&self, sender: Address) -> CodecFactory {
        let max_header = self.max_header;
        let make =
            Arc::new(move || Ok(Box::new(ProxyReader::new(sender.clone(), max_header)) as _));
        CodecFactory { make, handshake_timeout: self.timeout, admits: None, with_alpn: None }
    }
}

#[cfg(feature = "proxy-protocol")]
impl crate::Acceptor {
    /// Requires every connection to begin with a PROXY header.
    pub fn proxy_protocol(mut self, settings: ProxyProtocol) -> Self {
        self.proxy_protocol = Some(settings);
        self
    }
}
