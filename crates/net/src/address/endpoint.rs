//! `Endpoint`: what to listen on or dial, as users name it.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use super::{Address, syntax, unmap_ipv4};

/// What to listen on or dial: `127.0.0.1:2007`, `[::1]:2007`, `example.org:2007` or `unix:PATH`.
///
/// White space around the text is ignored. A path that starts with a NUL byte, as in
/// `"unix:\0name"`, is an abstract Unix address. `unix:@name` is a file called `@name`.
///
/// With `from`, text that is none of these is reported when the endpoint is used. With `parse`, it
/// is reported at once. Such text could hold a password, so it is never printed.
///
/// ```
/// use handbell::Endpoint;
///
/// let by_path = Endpoint::from(std::path::Path::new("/run/chat.sock"));
/// assert_eq!(by_path, Endpoint::from("unix:/run/chat.sock"));
///
/// assert!(":8080".parse::<Endpoint>().unwrap_err().to_string().contains("the host is missing"));
/// assert_eq!(Endpoint::from(":secret@cache:6379").to_string(), "a malformed address");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint(Target);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Target {
    Known(Address),
    /// A host that must be looked up.
    Named {
        host: Arc<str>,
        port: u16,
    },
    /// Text that is not an address. Only the cause is kept, so no secret can be printed.
    Invalid(&'static str),
}

impl Endpoint {
    /// The address, if it is known without a look-up.
    pub(crate) fn known(&self) -> Option<&Address> {
        if let Target::Known(address) = &self.0 { Some(address) } else { None }
    }

    /// The host and the port to look up, for an endpoint that is not [known](Self::known).
    pub(crate) fn name(&self) -> io::Result<(&Arc<str>, u16)> {
        match &self.0 {
            Target::Named { host, port } => Ok((host, *port)),
            Target::Invalid(cause) => Err(invalid_input(cause)),
            Target::Known(_) => Err(invalid_input("the address has no name to look up")),
        }
    }

    /// Returns the endpoint's addresses, of which there is at least one. Looking up a name blocks.
    ///
    /// # Errors
    /// If the text was malformed, or the name has no address.
    pub fn resolve(&self) -> io::Result<Vec<Address>> {
        if let Some(address) = self.known() {
            return Ok(vec![address.clone()]);
        }
        let (host, port) = self.name()?;
        Ok(resolve_host(host, port)?.into_iter().map(Address::inet).collect())
    }
}

/// Asks the system for the addresses of `host`, and blocks until it has at least one.
pub(crate) fn resolve_host(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let mut found = Vec::new();
    for address in (host, port).to_socket_addrs()?.map(unmap_ipv4) {
        if !found.contains(&address) {
            found.push(address);
        }
    }
    if found.is_empty() { Err(io::Error::other("the name has no address")) } else { Ok(found) }
}

fn invalid_input(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause)
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Target::Known(address) => address.fmt(f),
            Target::Named { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Target::Named { host, port } => write!(f, "{host}:{port}"),
            Target::Invalid(_) => f.write_str("a malformed address"),
        }
    }
}

/// Checks the form of the text, and looks nothing up. The error names the cause, and does not quote
/// the text.
impl FromStr for Endpoint {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        syntax::parse(text).map(Self).map_err(invalid_input)
    }
}

impl From<&str> for Endpoint {
    fn from(text: &str) -> Self {
        Self(syntax::parse(text).unwrap_or_else(Target::Invalid))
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
        Self(syntax::parse_host(host, port).unwrap_or_else(Target::Invalid))
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(inet: SocketAddr) -> Self {
        Self(Target::Known(Address::inet(inet)))
    }
}

impl From<&Path> for Endpoint {
    fn from(path: &Path) -> Self {
        Self(Target::Known(Address::unix(path)))
    }
}

impl From<PathBuf> for Endpoint {
    fn from(path: PathBuf) -> Self {
        path.as_path().into()
    }
}

impl From<&Address> for Endpoint {
    fn from(address: &Address) -> Self {
        Self(Target::Known(address.clone()))
    }
}

impl From<&Endpoint> for Endpoint {
    fn from(endpoint: &Endpoint) -> Self {
        endpoint.clone()
    }
}
