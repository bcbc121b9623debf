//! Where sockets are: `Endpoint` as users name it, and `Address` as the kernel reports it.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use socket2::SockAddr;

/// The address of a socket: IPv4, IPv6 or Unix.
///
/// ```
/// use handbell::Address;
///
/// fn is_local(peer: &Address) -> bool {
///     peer.as_inet().is_none_or(|inet| inet.ip().is_loopback())
/// }
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address(Family);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Family {
    Inet(SocketAddr),
    Unix(Arc<Path>),
    Unnamed,
}

impl Address {
    pub(crate) const UNNAMED: Self = Self(Family::Unnamed);

    /// The IP address and port, if it has them.
    #[must_use]
    pub fn as_inet(&self) -> Option<SocketAddr> {
        if let Family::Inet(inet) = self.0 { Some(inet) } else { None }
    }

    /// The path of a Unix socket. The dialling end of one has none.
    #[must_use]
    pub fn as_path(&self) -> Option<&Path> {
        if let Family::Unix(path) = &self.0 { Some(path) } else { None }
    }

    pub(crate) fn from_kernel(address: &SockAddr) -> Self {
        let unix = || address.as_pathname().map(|path| Family::Unix(path.into()));
        Self(address.as_socket().map(Family::Inet).or_else(unix).unwrap_or(Family::Unnamed))
    }

    pub(crate) fn to_kernel(&self) -> io::Result<SockAddr> {
        match &self.0 {
            Family::Inet(inet) => Ok((*inet).into()),
            Family::Unix(path) if !path.as_os_str().is_empty() => SockAddr::unix(path),
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "the socket has no name")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Family::Inet(inet) => inet.fmt(f),
            // A peer chooses its own path, and this text goes into logs.
            Family::Unix(path) => write!(f, "unix:{}", path.to_string_lossy().escape_debug()),
            Family::Unnamed => f.write_str("(unnamed)"),
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What to listen on or dial: `127.0.0.1:2007`, `[::1]:2007`, `example.org:2007` or `unix:PATH`.
///
/// Text that is none of these is reported when the endpoint is used.
///
/// ```
/// use handbell::Endpoint;
///
/// let by_path = Endpoint::from(std::path::Path::new("/run/chat.sock"));
/// assert_eq!(by_path, Endpoint::from("unix:/run/chat.sock"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint(Place);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Place {
    Known(Address),
    Named(Arc<str>),
}

impl Endpoint {
    /// The address, if finding it takes no look-up.
    pub(crate) fn known(&self) -> Option<&Address> {
        if let Place::Known(address) = &self.0 { Some(address) } else { None }
    }

    /// Its addresses, of which there is at least one. Looking up a name blocks.
    pub(crate) fn resolve(&self) -> io::Result<Vec<Address>> {
        let name = match &self.0 {
            Place::Known(address) => return Ok(vec![address.clone()]),
            Place::Named(name) => name,
        };
        if name.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_err()) {
            let expected = "expected HOST:PORT, with a port up to 65535, or unix:PATH";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, expected));
        }
        let mut found = Vec::new();
        for address in name.to_socket_addrs()?.map(|inet| Address(Family::Inet(inet))) {
            if !found.contains(&address) {
                found.push(address);
            }
        }
        if found.is_empty() { Err(io::Error::other("the name has no address")) } else { Ok(found) }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Known(address) => address.fmt(f),
            Place::Named(name) => name.escape_debug().fmt(f),
        }
    }
}

impl From<&str> for Endpoint {
    fn from(text: &str) -> Self {
        match (text.strip_prefix("unix:"), text.parse::<SocketAddr>()) {
            (Some(path), _) => Path::new(path).into(),
            (None, Ok(inet)) => inet.into(),
            (None, Err(_)) => Self(Place::Named(text.into())),
        }
    }
}

impl From<String> for Endpoint {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&String> for Endpoint {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

/// A host and a port. Use this for a host that a peer has named: it is never taken for `unix:PATH`.
impl From<(&str, u16)> for Endpoint {
    fn from((host, port): (&str, u16)) -> Self {
        let named = |_| Self(Place::Named(format!("{host}:{port}").into()));
        host.parse().map_or_else(named, |ip| SocketAddr::new(ip, port).into())
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(inet: SocketAddr) -> Self {
        Self(Place::Known(Address(Family::Inet(inet))))
    }
}

impl From<&Path> for Endpoint {
    fn from(path: &Path) -> Self {
        Self(Place::Known(Address(Family::Unix(path.into()))))
    }
}

impl From<PathBuf> for Endpoint {
    fn from(path: PathBuf) -> Self {
        path.as_path().into()
    }
}

impl From<&Address> for Endpoint {
    fn from(address: &Address) -> Self {
        Self(Place::Known(address.clone()))
    }
}

impl From<&Endpoint> for Endpoint {
    fn from(endpoint: &Endpoint) -> Self {
        endpoint.clone()
    }
}
