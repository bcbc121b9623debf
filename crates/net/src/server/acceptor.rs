//! `Acceptor`: where and how a server listens.

use std::fmt;
use std::os::fd::OwnedFd;

use socket2::Socket;

use crate::transport::CodecFactory;
use crate::{Address, Endpoint, ProxyProtocol};

/// Where and how a server listens. If the defaults will do, pass `listen` an address instead, or
/// anything else that converts to an [`Endpoint`].
///
/// ```
/// use handbell::Acceptor;
///
/// let bound_later = Acceptor::new("127.0.0.1:2007").backlog(128);
/// let bound_already = Acceptor::from_fd(std::net::TcpListener::bind("127.0.0.1:0")?);
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "an acceptor listens only once its server has started"]
pub struct Acceptor {
    /// Where the sockets come from. There is at least one source.
    pub(crate) sources: Vec<Source>,
    pub(crate) backlog: i32,
    pub(crate) reuse_port: bool,
    /// `None` if the user has not chosen, so that the server's other addresses decide.
    pub(crate) only_v6: Option<bool>,
    pub(crate) proxy_protocol: Option<ProxyProtocol>,
    pub(crate) codec: Option<CodecFactory>,
}

#[derive(Debug)]
pub(crate) enum Source {
    Endpoint(Endpoint),
    Inherited(Socket),
    /// The sockets that a service manager has passed to this process or to one before it, and the endpoint
    /// to use if there are none.
    #[cfg_attr(not(feature = "systemd"), expect(dead_code))]
    Activated(Vec<Socket>, Endpoint),
}

impl Source {
    pub fn is_numeric_ipv4(&self) -> bool {
        let Self::Endpoint(endpoint) = self else { return false };
        endpoint.known().and_then(Address::as_inet).is_some_and(|inet| inet.is_ipv4())
    }
}

impl Acceptor {
    /// Listens on `endpoint`, and for a name on each of its addresses. Port 0 takes a free port.
    ///
    /// A Unix socket file is replaced only if no server answers on it, and is removed at the end.
    /// By default `[::]` takes IPv4 too: see [`only_v6`](Self::only_v6).
    pub fn new(endpoint: impl Into<Endpoint>) -> Self {
        Self::with(Source::Endpoint(endpoint.into()))
    }

    /// Uses a listening socket that you made or inherited. Several processes can share one, and
    /// on `uring` and `epoll` a new connection does not wake them all. If the socket has keep-alive
    /// on, its connections get its settings in place of the default ones.
    pub fn from_fd(listener: impl Into<OwnedFd>) -> Self {
        Self::with(Source::Inherited(listener.into().into()))
    }

    /// Also listens on `endpoint`, with the same settings and handlers.
    pub fn and(mut self, endpoint: impl Into<Endpoint>) -> Self {
        self.sources.push(Source::Endpoint(endpoint.into()));
        self
    }

    /// One acceptor for each source.
    pub(crate) fn split(mut self) -> impl Iterator<Item = Self> {
        std::mem::take(&mut self.sources).into_iter().map(move |source| Self {
            sources: vec![source],
            proxy_protocol: self.proxy_protocol.clone(),
            codec: self.codec.clone(),
            ..self
        })
    }

    /// The source of an acceptor that has been [split](Self::split).
    pub(crate) fn source(&self) -> &Source {
        &self.sources[0]
    }

    pub(crate) fn with(source: Source) -> Self {
        // The kernel reduces a backlog that is too large to its own maximum.
        Self {
            sources: vec![source],
            backlog: i32::MAX,
            reuse_port: false,
            only_v6: None,
            proxy_protocol: None,
            codec: None,
        }
    }

    /// How many connections may wait to be accepted. The default is the system's maximum,
    /// `net.core.somaxconn`. A socket from [`from_fd`](Self::from_fd) keeps its own.
    pub fn backlog(self, connections: u32) -> Self {
        Self { backlog: connections.try_into().unwrap_or(i32::MAX), ..self }
    }

    /// Gives each loop a TCP socket of its own, with `SO_REUSEPORT`. The kernel then assigns the
    /// connections, and other processes of this user can share the port. The default is off. When
    /// such a socket closes, the kernel drops the connections in its backlog.
    ///
    /// On macOS, whose kernel would give every connection to one socket, the server fails to start.
    pub fn reuse_port(self, reuse_port: bool) -> Self {
        Self { reuse_port, ..self }
    }

    /// Whether a listener on `[::]` refuses IPv4 clients.
    ///
    /// By default it accepts them, unless the server also listens on a numeric IPv4 address. The
    /// system's setting `net.ipv6.bindv6only` has no effect. A socket from
    /// [`from_fd`](Self::from_fd) keeps its own setting.
    pub fn only_v6(self, only_v6: bool) -> Self {
        Self { only_v6: Some(only_v6), ..self }
    }
}

impl<E: Into<Endpoint>> From<E> for Acceptor {
    fn from(endpoint: E) -> Self {
        Self::new(endpoint)
    }
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acceptor")
            .field("sources", &self.sources)
            .field("reuse_port", &self.reuse_port)
            .field("only_v6", &self.only_v6)
            .field("proxy_protocol", &self.proxy_protocol)
            .field("tls", &self.codec.is_some())
            .finish_non_exhaustive()
    }
}
