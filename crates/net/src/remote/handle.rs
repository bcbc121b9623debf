//! `ConnHandle`: how other threads reach a connection.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::{error::Error, fmt, io};

use super::hold::Release;
use super::mailbox::Mailbox;
use super::{Command, boxed};
use crate::buffer::frame_length;
use crate::conn::Sender;
use crate::{CloseReason, Payload};

/// A send up to this size passes through the mailbox's own buffer. A larger one is copied only once.
const LARGEST_COPY: usize = 16 << 10;

/// Reaches one connection from any thread. Cheap to clone, and dropping it does nothing.
///
/// One thread's calls take effect in order. They travel through the loop's queue, so they come
/// after whatever the loop sends directly in the meantime, though before a close that it makes.
/// `Ok` means that the call was queued: the connection may still end before the peer has the bytes.
/// For a reply that a close must wait for, use a [`Hold`](crate::Hold).
///
/// ```
/// use handbell::TcpConnection;
///
/// fn ring_for_ever(conn: &mut TcpConnection) {
///     let handle = conn.handle();
///     std::thread::spawn(move || while handle.send("ding\n").and(handle.wait_until_drained()).is_ok() {});
/// }
/// ```
#[derive(Clone)]
pub struct ConnHandle {
    pub(super) mailbox: Arc<Mailbox>,
    /// In a hold, this releases it when the last clone is dropped.
    release: Option<Arc<Release>>,
}

/// The connection behind a [`ConnHandle`] is gone, or takes no more output.
///
/// ```
/// fn reply(handle: &handbell::ConnHandle) {
///     if let Err(gone) = handle.send("done\n") {
///         eprintln!("nobody to tell: {}", gone.reason());
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct ConnClosed(CloseReason);

impl ConnHandle {
    pub(super) fn new(mailbox: Arc<Mailbox>) -> Self {
        Self { mailbox, release: None }
    }

    /// This handle, as the one inside a hold.
    pub(super) fn into_holding(self) -> Self {
        Self { release: Some(Arc::new(Release(self.mailbox.clone()))), ..self }
    }

    fn sender(&self) -> Sender {
        if self.release.is_some() { Sender::Hold } else { Sender::Ordinary }
    }

    fn post(&self, command: Command) -> Result<(), ConnClosed> {
        self.mailbox.post(command).map_err(ConnClosed)
    }

    /// Queues a copy of `bytes`. From now on they count against the cap on output and the server's
    /// budget, so a thread that sends in bulk should pace itself with
    /// [`wait_until_drained`](Self::wait_until_drained).
    ///
    /// While the server is far past its budget, and its loops have yet to free what they must, this
    /// can wait for up to 100 ms. It never waits on a loop's thread.
    pub fn send(&self, bytes: impl AsRef<[u8]>) -> Result<(), ConnClosed> {
        let bytes = bytes.as_ref();
        if bytes.len() > LARGEST_COPY {
            return self.send_owned(Payload::copy_from(bytes));
        }
        self.mailbox.send_copy(self.sender(), bytes).map_err(ConnClosed)
    }

    /// As [`send`](Self::send), with the length in front, like
    /// [`TcpConnection::send_frame`](crate::TcpConnection::send_frame).
    pub fn send_frame(&self, body: impl AsRef<[u8]>) -> Result<(), ConnClosed> {
        let frame = [&frame_length(body.as_ref()), body.as_ref()].concat();
        if frame.len() > LARGEST_COPY { self.send_owned(frame) } else { self.send(frame) }
    }

    /// [`send`](Self::send), for a `Vec`, a `String` or a shared [`Payload`], without a copy.
    pub fn send_owned(&self, bytes: impl Into<Payload>) -> Result<(), ConnClosed> {
        self.mailbox.send(self.sender(), bytes.into()).map_err(ConnClosed)
    }

    /// [`TcpConnection::shutdown`](crate::TcpConnection::shutdown).
    pub fn shutdown(&self) -> Result<(), ConnClosed> {
        self.post(Command::Shutdown)
    }

    /// [`TcpConnection::close`](crate::TcpConnection::close).
    pub fn close(&self) -> Result<(), ConnClosed> {
        self.post(Command::Close)
    }

    /// [`TcpConnection::abort`](crate::TcpConnection::abort).
    pub fn abort(&self) -> Result<(), ConnClosed> {
        self.post(Command::Abort)
    }

    /// Passes `value` to [`on_notify`](crate::Handler::on_notify), unless the connection has begun
    /// to close when it arrives. A `Box<dyn Any + Send>` arrives as it is. No limit counts it on its
    /// way.
    pub fn notify(&self, value: impl Any + Send) -> Result<(), ConnClosed> {
        self.post(Command::Notify(boxed::sendable(value)))
    }

    /// Why the connection ended, if it has.
    #[must_use]
    pub fn close_reason(&self) -> Option<CloseReason> {
        self.mailbox.close_reason()
    }

    /// Blocks until the kernel has taken all the output, whoever sent it, or the connection has
    /// ended. The write-stall deadline bounds the wait for a peer that reads nothing.
    ///
    /// # Panics
    /// On the connection's own loop thread, where it would wait for ever.
    pub fn wait_until_drained(&self) -> Result<(), ConnClosed> {
        self.mailbox.wait_until_drained(self.sender()).map_err(ConnClosed)
    }
}

/// Handles are equal if they reach the same connection.
impl PartialEq for ConnHandle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.mailbox, &other.mailbox)
    }
}

impl Eq for ConnHandle {}

impl Hash for ConnHandle {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.mailbox).hash(hasher);
    }
}

impl fmt::Debug for ConnHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnHandle").field("closed", &self.close_reason()).finish_non_exhaustive()
    }
}

impl ConnClosed {
    /// Why it ended.
    #[must_use]
    pub fn reason(&self) -> &CloseReason {
        &self.0
    }
}

impl fmt::Display for ConnClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the connection is gone: {}", self.0)
    }
}

impl Error for ConnClosed {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

impl From<ConnClosed> for io::Error {
    fn from(error: ConnClosed) -> Self {
        Self::new(io::ErrorKind::BrokenPipe, error)
    }
}
