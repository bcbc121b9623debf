//! `Connector`: the settings of an outgoing connection.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::transport::CodecFactory;
#[cfg(feature = "proxy-protocol")]
use crate::{Address, ProxyVersion};
use crate::{Endpoint, Limits, Payload};

/// The address to dial, with a timeout and other settings. Anything that converts to an
/// [`Endpoint`], such as a string, also converts to a `Connector` with the default settings.
///
/// ```
/// use std::time::Duration;
/// use handbell::Connector;
///
/// let upstream = Connector::new("localhost:6379").timeout(Duration::from_secs(2));
/// ```
#[derive(Clone)]
#[must_use = "a connector dials only when given to `connect` or a `TcpClient`"]
pub struct Connector {
    pub(super) endpoint: Endpoint,
    pub(super) timeout: Duration,
    pub(super) limits: Arc<Limits>,
    /// What each connection sends first.
    pub(super) preamble: Payload,
    pub(crate) codec: Option<CodecFactory>,
}

impl Connector {
    /// Dials `endpoint`. A name is looked up off the loop. If it has several addresses, the next is
    /// tried as soon as one has failed or has taken 250 ms, and the first to answer is used.
    ///
    /// Dials of one name share a look-up. Up to 64 names are looked up at once, and up to 16,384 dials can wait.
    pub fn new(endpoint: impl Into<Endpoint>) -> Self {
        let timeout = Duration::from_secs(10);
        Self {
            endpoint: endpoint.into(),
            timeout,
            limits: Arc::default(),
            preamble: Payload::default(),
            codec: None,
        }
    }

    /// How long the look-up, and then each address, may take. The default is 10 s.
    ///
    /// If the process is out of descriptors, the dial first waits for one, for between half of this
    /// time and all of it.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sends a PROXY header at the start of each connection, before any TLS. It says that a client
    /// at `source` has connected to `destination`. If either is not an IP address, it says that
    /// both are unknown.
    #[cfg(feature = "proxy-protocol")]
    pub fn send_proxy_header(
        self,
        version: ProxyVersion,
        source: &Address,
        destination: &Address,
    ) -> Self {
        Self { preamble: version.encode(source, destination).into(), ..self }
    }

    /// The limits of each connection.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits: Arc::new(limits), ..self }
    }
}

impl<E: Into<Endpoint>> From<E> for Connector {
    fn from(endpoint: E) -> Self {
        Self::new(endpoint)
    }
}

impl From<&Connector> for Connector {
    fn from(connector: &Connector) -> Self {
        connector.clone()
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector")
            .field("endpoint", &self.endpoint)
            .field("timeout", &self.timeout)
            .field("tls", &self.codec.is_some())
            .finish_non_exhaustive()
    }
}
