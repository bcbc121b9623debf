//! `Io`: a loop's poller and batch, and the sockets that it watches for its driver.

mod driver_slot;
mod token;

use std::ops::Index;
use std::os::fd::AsRawFd;
use std::{fmt, io};

use slotmap::SlotMap;
use socket2::Socket;

use crate::backend::Backend;
use crate::error::explain;
use crate::readiness::{Ready, Trigger};
use crate::sys::{BACKENDS, Batch, Poller};
pub use driver_slot::Driver;
pub(crate) use driver_slot::DriverSlot;
pub use token::Key;
pub(crate) use token::Source;

slotmap::new_key_type! {
    /// Names a socket that an [`Io`] owns.
    pub struct SocketId;
}

#[derive(Debug)]
struct OwnedSocket {
    socket: Socket,
    /// The driver's own name for the socket, which its events carry.
    key: Key,
    /// `None` while the poller does not have the socket.
    interest: Option<Ready>,
}

/// The sockets that an [`Io`] owns. Indexing with a stale id panics.
#[derive(Debug, Default)]
pub struct Sockets(SlotMap<SocketId, OwnedSocket>);

impl Index<SocketId> for Sockets {
    type Output = Socket;

    #[inline]
    fn index(&self, id: SocketId) -> &Socket {
        &self.0[id].socket
    }
}

/// What a driver needs to watch its sockets and move their bytes. It owns the sockets, so none can
/// be closed while the poller still has it.
pub struct Io {
    poller: Poller,
    sockets: Sockets,
    pub(crate) batch: Batch,
}

impl Io {
    pub(crate) fn new(backend: Backend) -> io::Result<Self> {
        backend.check_available()?;
        let batch = match backend {
            Backend::Uring => {
                Batch::with_ring().map_err(|e| explain("io_uring is unavailable", e))?
            }
            Backend::Auto if BACKENDS.contains(&Backend::Uring) => Batch::with_ring()
                .unwrap_or_else(|error| {
                    log::info!("io_uring is unavailable, so this loop uses epoll: {error}");
                    Batch::default()
                }),
            _ => Batch::default(),
        };
        Ok(Self { poller: Poller::new(backend)?, sockets: Sockets::default(), batch })
    }

    /// See [`Context::placeholder`](crate::Context::placeholder).
    pub(crate) fn placeholder(&self) -> Self {
        let poller = self.poller.placeholder();
        Self { poller, sockets: Sockets::default(), batch: Batch::default() }
    }

    #[inline]
    pub(crate) fn poller(&mut self) -> &mut Poller {
        &mut self.poller
    }

    /// The sockets, to make calls on them.
    #[inline]
    pub fn sockets(&self) -> &Sockets {
        &self.sockets
    }

    /// The batch, and the sockets to give it.
    #[inline]
    pub fn batch(&mut self) -> (&mut Batch, &Sockets) {
        (&mut self.batch, &self.sockets)
    }

    /// Takes a socket, without watching it yet. Its events will carry `key`.
    pub fn add_socket(&mut self, socket: Socket, key: Key) -> SocketId {
        self.sockets.0.insert(OwnedSocket { socket, key, interest: None })
    }

    /// Stops watching a socket, and gives it back.
    pub fn remove_socket(&mut self, id: SocketId) -> Socket {
        let owned = self.sockets.0.remove(id).expect("a socket is removed once");
        if owned.interest.is_some() {
            self.poller.remove(owned.socket.as_raw_fd());
        }
        owned.socket
    }

    /// What a socket is being watched for.
    #[inline]
    pub fn interest(&self, id: SocketId) -> Option<Ready> {
        self.sockets.0[id].interest
    }

    /// Says what to watch a socket for, level-triggered. With an empty interest it still reports
    /// hang-ups and errors, and with `None` it reports nothing.
    #[inline]
    pub fn watch(&mut self, id: SocketId, interest: Option<Ready>) -> io::Result<()> {
        if self.interest(id) == interest { Ok(()) } else { self.rewatch(id, interest) }
    }

    fn rewatch(&mut self, id: SocketId, interest: Option<Ready>) -> io::Result<()> {
        let owned = &mut self.sockets.0[id];
        let fd = owned.socket.as_raw_fd();
        match interest.map(|to| Source::Driver(owned.key).watch(fd, to, Trigger::Level)) {
            Some(watch) if owned.interest.is_none() => self.poller.add(watch)?,
            Some(watch) => self.poller.modify(watch)?,
            None => self.poller.remove(fd),
        }
        owned.interest = interest;
        Ok(())
    }
}

impl fmt::Debug for Io {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Io").field("batch", &self.batch).finish_non_exhaustive()
    }
}
