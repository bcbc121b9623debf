//! `Acceptor`: where a server listens, and how its listening sockets are opened.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{self, Path, PathBuf};
use std::{fmt, fs, io};

use handbell_core::driver::{self, explain};
use socket2::{SockAddr, Socket, Type};

use crate::transport::CodecFactory;
use crate::{Address, Endpoint};

/// Where and how a server listens. Anything that makes an [`Endpoint`] makes one with the defaults.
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
    source: Source,
    backlog: i32,
    reuse_port: bool,
    /// `None` if the user has not chosen, so that the server's other addresses decide.
    only_v6: Option<bool>,
    pub(crate) codec: Option<CodecFactory>,
}

#[derive(Debug)]
enum Source {
    Endpoint(Endpoint),
    Inherited(Socket),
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
    /// on `uring` and `epoll` a new connection does not wake them all.
    pub fn from_fd(listener: impl Into<OwnedFd>) -> Self {
        Self::with(Source::Inherited(listener.into().into()))
    }

    fn with(source: Source) -> Self {
        // The kernel reduces a backlog that is too large to its own maximum.
        Self { source, backlog: i32::MAX, reuse_port: false, only_v6: None, codec: None }
    }

    /// How many connections may wait to be accepted. The default is the system's maximum,
    /// `net.core.somaxconn`. A socket from [`from_fd`](Self::from_fd) keeps its own.
    pub fn backlog(self, connections: u32) -> Self {
        Self { backlog: connections.try_into().unwrap_or(i32::MAX), ..self }
    }

    /// Gives each loop a TCP socket of its own, with `SO_REUSEPORT`. The kernel then assigns the
    /// connections, and other processes of this user can share the port. The default is off.
    pub fn reuse_port(self, reuse_port: bool) -> Self {
        Self { reuse_port, ..self }
    }

    /// Whether `[::]` refuses IPv4 clients. By default it takes them, unless the server is also
    /// given a numeric IPv4 address to listen on. The system's own default, `net.ipv6.bindv6only`,
    /// has no effect. A socket from [`from_fd`](Self::from_fd) keeps its own setting.
    pub fn only_v6(self, only_v6: bool) -> Self {
        Self { only_v6: Some(only_v6), ..self }
    }

    /// Whether the endpoint is a numeric IPv4 address.
    pub(super) fn names_ipv4(&self) -> bool {
        let Source::Endpoint(endpoint) = &self.source else { return false };
        endpoint.known().and_then(Address::as_inet).is_some_and(|inet| inet.is_ipv4())
    }

    /// Opens the listening sockets for a server that has this number of `loops`.
    pub(super) fn open(self, loops: usize, default_only_v6: bool) -> io::Result<Vec<Listener>> {
        let only_v6 = self.only_v6.unwrap_or(default_only_v6);
        let options = SocketOptions { backlog: self.backlog, reuse_port: self.reuse_port, only_v6 };
        match self.source {
            Source::Endpoint(endpoint) => options
                .bind_all(&endpoint, loops)
                .map_err(|error| explain(format_args!("cannot listen on {endpoint}"), error)),
            Source::Inherited(socket) => {
                let what = format!("cannot listen on descriptor {}", socket.as_raw_fd());
                Listener::inherit(socket).map(|one| vec![one]).map_err(|error| explain(what, error))
            }
        }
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
            .field("source", &self.source)
            .field("reuse_port", &self.reuse_port)
            .field("only_v6", &self.only_v6)
            .field("tls", &self.codec.is_some())
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy)]
struct SocketOptions {
    backlog: i32,
    reuse_port: bool,
    only_v6: bool,
}

impl SocketOptions {
    fn bind_all(self, endpoint: &Endpoint, loops: usize) -> io::Result<Vec<Listener>> {
        let mut listeners: Vec<Listener> = Vec::new();
        let mut last_error = None;
        for address in endpoint.resolve()? {
            let mut address = address.to_kernel()?;
            // All the addresses of a name get the port that the first was given.
            let port = listeners.first().and_then(|first| first.address.as_inet());
            if let (Some(mut inet), Some(first)) = (address.as_socket(), port) {
                inet.set_port(first.port());
                address = inet.into();
            }
            match self.bind(&address, 0) {
                Ok(first) => {
                    let others = if let Place::Loop(_) = first.place { 1..loops } else { 0..0 };
                    let bound = first.socket.local_addr()?;
                    listeners.push(first);
                    for index in others {
                        listeners.push(self.bind(&bound, index)?);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
                // One address of a name is enough, because `localhost` resolves to `::1` even where
                // IPv6 is off.
                Err(error) => {
                    let address = Address::from_kernel(&address);
                    log::info!("not listening on {address}, an address of {endpoint}: {error}");
                    last_error = Some(error);
                }
            }
        }
        last_error.filter(|_| listeners.is_empty()).map_or(Ok(listeners), Err)
    }

    /// Opens one socket. With `reuse_port`, it belongs to the loop with this `index`.
    fn bind(self, address: &SockAddr, index: usize) -> io::Result<Listener> {
        let socket = driver::stream_socket(address.domain())?;
        let (mut place, mut file) = (Place::Home, None);
        if let Some(path) = address.as_pathname() {
            remove_if_stale(path, address)?;
            socket.bind(address)?;
            file = Some(SocketFile { path: path::absolute(path)?, file_id: file_id(path)? });
        } else if address.is_unix() {
            // An abstract address has no file, and is released when its socket closes.
            socket.bind(address)?;
        } else {
            socket.set_reuse_address(true)?;
            // Accepted sockets inherit this, which saves a call for each.
            socket.set_tcp_nodelay(true)?;
            if self.reuse_port {
                socket.set_reuse_port(true)?;
                place = Place::Loop(index);
            }
            if address.is_ipv6() {
                // This is set either way, because a new socket's default is a system setting.
                socket.set_only_v6(self.only_v6)?;
            }
            socket.bind(address)?;
        }
        socket.listen(self.backlog)?;
        Ok(Listener {
            address: Address::from_kernel(&socket.local_addr()?),
            _file: file,
            socket,
            place,
        })
    }
}

/// Which loop accepts from a socket.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// The loop that started the server accepts, and assigns each connection to a loop.
    Home,
    /// The same loop accepts, but other processes may be accepting from the socket too.
    Shared,
    /// The pool's loop with this index accepts, and serves those connections itself.
    Loop(usize),
}

pub(super) struct Listener {
    /// This field comes first so that the file is removed before the socket closes. After that,
    /// another server could have replaced the file with its own.
    _file: Option<SocketFile>,
    pub socket: Socket,
    pub address: Address,
    pub place: Place,
}

impl Listener {
    fn inherit(socket: Socket) -> io::Result<Self> {
        if socket.r#type()? != Type::STREAM || !socket.is_listener()? {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "not a listening stream socket",
            ));
        }
        socket.set_nonblocking(true)?;
        socket.set_cloexec(true)?;
        let address = Address::from_kernel(&socket.local_addr()?);
        if address.as_inet().is_some() {
            socket.set_tcp_nodelay(true)?;
        }
        Ok(Self { _file: None, socket, address, place: Place::Shared })
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A Unix socket's file. Dropping this removes the file, unless another has taken its place.
struct SocketFile {
    path: PathBuf,
    file_id: (u64, u64),
}

/// The device and inode numbers of a file.
fn file_id(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|found| (found.dev(), found.ino()))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if file_id(&self.path).is_ok_and(|found| found == self.file_id) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Removes a socket file on which nobody listens. A live server's file is left, so that `bind`
/// reports that the address is in use.
fn remove_if_stale(path: &Path, address: &SockAddr) -> io::Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    if !found.file_type().is_socket() {
        let message = "a file that is not a socket is there";
        return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
    }
    // The probe is non-blocking, because a live server with a full backlog would keep us waiting.
    match driver::stream_socket(address.domain())?.connect(address) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        _ => Ok(()),
    }
}
