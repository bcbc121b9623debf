//! `Address`: a socket's address, as the kernel reports it. `Endpoint` is how users name one.

mod endpoint;
mod network;
mod syntax;

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

pub use endpoint::Endpoint;
pub(crate) use endpoint::resolve_host;
use handbell_core::driver;
pub use network::IpNetwork;
use socket2::SockAddr;

/// The address of a socket: IPv4, IPv6 or Unix.
///
/// An IPv4 client of an IPv6 socket has an IPv4 address, never one such as `::ffff:127.0.0.1`.
///
/// ```
/// use handbell::Address;
///
/// fn is_local(peer: &Address) -> bool {
///     peer.as_inet().is_none_or(|inet| inet.ip().is_loopback())
/// }
///
/// let mut event_loop = handbell::EventLoop::new()?;
/// # use handbell::prelude::*;
/// # struct Quiet;
/// # impl Handler for Quiet {
/// #     fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> { Ok(()) }
/// # }
/// let server = TcpServer::builder().listen("127.0.0.1:0", |_| Quiet).start(event_loop.context())?;
/// assert!(is_local(server.local_addr()));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address(Family);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Family {
    Inet(SocketAddr),
    /// The path of a socket file, or a NUL byte and then an abstract name.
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

    /// The path of a Unix socket. The dialling end of one usually has none. An abstract address
    /// is given as a path that starts with a NUL byte, and names no file.
    #[must_use]
    pub fn as_path(&self) -> Option<&Path> {
        if let Family::Unix(path) = &self.0 { Some(path) } else { None }
    }

    /// The address of an IP socket.
    #[must_use]
    pub fn inet(inet: SocketAddr) -> Self {
        Self(Family::Inet(unmap_ipv4(inet)))
    }

    pub(crate) fn unix(path: &Path) -> Self {
        Self(Family::Unix(path.into()))
    }

    pub(crate) fn from_kernel(address: &SockAddr) -> Self {
        if let Some(inet) = address.as_socket() {
            Self::inet(inet)
        } else if let Some(path) = address.as_pathname() {
            Self::unix(path)
        } else if let Some(name) = address.as_abstract_namespace() {
            Self::unix(OsStr::from_bytes(&[b"\0", name].concat()).as_ref())
        } else {
            Self::UNNAMED
        }
    }

    pub(crate) fn to_kernel(&self) -> io::Result<SockAddr> {
        let path = match &self.0 {
            Family::Inet(inet) => return Ok((*inet).into()),
            Family::Unix(path) => path,
            Family::Unnamed => Path::new(""),
        };
        let unix = || SockAddr::unix(path).map_err(|_| "the path is too long for a Unix socket");
        let address = match path.as_os_str().as_bytes() {
            [] => Err("the socket has no name"),
            // The kernel would take the NUL for the end of the path, and use another file.
            [1..=255, rest @ ..] if rest.contains(&0) => Err("the path has a NUL byte in it"),
            [0, ..] => driver::check_abstract_names().and_then(|()| unix()),
            _ => unix(),
        };
        address.map_err(|cause| io::Error::new(io::ErrorKind::InvalidInput, cause))
    }
}

/// Turns an IPv4-mapped address, which is how an IPv6 socket reports IPv4, into the IPv4 address.
pub(crate) fn unmap_ipv4(inet: SocketAddr) -> SocketAddr {
    let ip = inet.ip().to_canonical();
    // A real IPv6 address is returned as it is, so that it keeps its scope.
    if ip.is_ipv4() { SocketAddr::new(ip, inet.port()) } else { inet }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Family::Inet(inet) => inet.fmt(f),
            // The path is escaped because a peer chooses its own, and this text goes into logs.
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
