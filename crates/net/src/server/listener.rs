//! `Listener`: one listening socket of a server, and the file that it may have.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{self, Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fs, io};

use handbell_core::driver::{self, KeepAlive, LogLimit};
use parking_lot::Mutex;
use socket2::{SockAddr, Socket, Type};

use crate::Address;

/// Which loop accepts from a socket.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AcceptedBy {
    /// The loop that started the server accepts, and assigns each connection to a loop.
    Home,
    /// The loop that started the server accepts, but other processes may be accepting from the socket too.
    HomeAndOthers,
    /// Whichever of the pool's loops is free accepts, and assigns each connection to a loop.
    AnyLoop,
    /// The pool's loop with this index accepts, and serves those connections itself.
    Loop(usize),
}

pub(crate) struct Listener {
    pub socket: Socket,
    pub address: Address,
    pub accepted_by: AcceptedBy,
    pub file: Option<SocketFile>,
    /// The socket was listening before it got our options, so its first connections may lack them.
    pub has_older_backlog: bool,
    /// A loop holds this while it accepts and assigns a connection, so that connections are admitted and
    /// assigned in the order in which they came. It guards the warning that the socket cannot accept.
    pub accept_lock: Mutex<LogLimit>,
    /// In a restart, both processes have the socket for a time. Only one of them owns it, and only
    /// that one accepts from it or removes its file.
    owned: AtomicBool,
}

impl Listener {
    pub fn new(
        socket: Socket,
        accepted_by: AcceptedBy,
        file: Option<SocketFile>,
    ) -> io::Result<Self> {
        let address = Address::from_kernel(&socket.local_addr()?);
        let (accept_lock, owned) = (Mutex::default(), AtomicBool::new(true));
        Ok(Self {
            socket,
            address,
            accepted_by,
            file,
            has_older_backlog: false,
            accept_lock,
            owned,
        })
    }

    /// Gives a socket that is listening already the options that its connections are to inherit.
    fn adopt(
        socket: Socket,
        accepted_by: AcceptedBy,
        file: Option<SocketFile>,
    ) -> io::Result<Self> {
        let mut listener = Self::new(socket, accepted_by, file)?;
        if listener.address.as_inet().is_some() {
            listener.socket.set_tcp_nodelay(true)?;
            KeepAlive::ensure(&listener.socket)?;
            listener.has_older_backlog = true;
        }
        Ok(listener)
    }

    /// A socket that another process still owns.
    #[cfg(feature = "restart")]
    pub fn not_owned(
        socket: Socket,
        accepted_by: AcceptedBy,
        file: Option<SocketFile>,
    ) -> io::Result<Self> {
        Self::adopt(socket, accepted_by, file).inspect(|listener| listener.set_owned(false))
    }

    /// Takes a listening socket that the user has made or inherited.
    pub fn from_user(socket: Socket) -> io::Result<Self> {
        if socket.r#type()? != Type::STREAM || !driver::is_listener(&socket)? {
            let message = "not a listening stream socket";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        socket.set_nonblocking(true)?;
        socket.set_cloexec(true)?;
        Self::adopt(socket, AcceptedBy::HomeAndOthers, None)
    }

    pub fn is_owned(&self) -> bool {
        self.owned.load(SeqCst)
    }

    pub fn set_owned(&self, owned: bool) {
        self.owned.store(owned, SeqCst);
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Listener {
    /// The file goes before the socket closes. After that, another server could have replaced it.
    fn drop(&mut self) {
        if let Some(file) = self.file.as_ref().filter(|_| self.is_owned())
            && file_id(&file.path).is_ok_and(|found| found == file.id)
        {
            let _ = fs::remove_file(&file.path);
        }
    }
}

/// The file of a Unix socket. Its id shows whether another file has taken its place.
pub(crate) struct SocketFile {
    path: PathBuf,
    id: (u64, u64),
}

impl SocketFile {
    /// The file that is at `path` now.
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path::absolute(path)?, id: file_id(path)? })
    }

    #[cfg(feature = "restart")]
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// The device and inode numbers of a file.
fn file_id(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|found| (found.dev(), found.ino()))
}

/// Removes a socket file on which nobody listens. A live server's file is left, so that `bind`
/// reports that the address is in use.
pub(crate) fn remove_if_stale(path: &Path, address: &SockAddr) -> io::Result<()> {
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
