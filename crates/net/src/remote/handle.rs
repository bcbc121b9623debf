//! `ConnHandle`: how other threads reach a connection.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::{error::Error, fmt, io};

use handbell_core::Context;

use super::hold::Release;
use super::mailbox::Mailbox;
use super::{Command, boxed};
use crate::buffer::{MessageFormat, frame_length};
use crate::conn::Sender;
use crate::{CloseKind, CloseReason, Payload};

/// Who owns a view of a connection, or a handle to it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    /// The connection's own handler, which may always send raw bytes.
    Handler,
    /// Anyone else. If a protocol has reserved the output, a guest's bytes are sent as messages.
    Guest,
}

/// A send up to this size passes through the mailbox's own buffer. A larger one is copied only once.
const LARGEST_COPY: usize = 16 << 10;

/// Reaches one connection from any thread. Cheap to clone, and dropping it does nothing.
///
/// One thread's calls take effect in order. They travel through the loop's queue, so they come
/// after whatever the loop sends directly in the meantime, though before a close that it makes.
/// `Ok` means that the call was queued: the connection may still end before the peer has the bytes.
/// For a reply that a close must wait for, use a [`Hold`](crate::Hold).
///
/// Every sender has the same three ways to keep to its peer's pace: ask with
/// [`is_output_full`](Self::is_output_full), wait with [`wait_until_drained`](Self::wait_until_drained),
/// or be called back with [`when_drained`](Self::when_drained).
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
    access: Access,
}

/// The error of every handle, hold and stream: its connection is gone, or takes no more from it.
///
/// [`ConnHandle::send_message`] also returns this for a message that the framing cannot carry. The connection
/// then stays open, and the reason holds an `InvalidInput` error.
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
    pub(super) fn new(mailbox: Arc<Mailbox>, access: Access) -> Self {
        Self { mailbox, release: None, access }
    }

    /// Whether the connection's protocol keeps this handle from sending raw bytes.
    fn is_shut_out(&self) -> bool {
        self.access == Access::Guest && self.mailbox.state.lock().format.is_reserved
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
    /// budget, so a thread that sends in bulk should pace itself.
    ///
    /// While the server is far past its budget, and its loops have yet to free what they must, this
    /// can wait for up to 100 ms. It never waits on a loop's thread.
    pub fn send(&self, bytes: impl AsRef<[u8]>) -> Result<(), ConnClosed> {
        let bytes = bytes.as_ref();
        if self.is_shut_out() { self.send_message(bytes) } else { self.send_raw(bytes) }
    }

    fn send_raw(&self, bytes: &[u8]) -> Result<(), ConnClosed> {
        if bytes.len() > LARGEST_COPY {
            return self.mailbox.send(self.sender(), Payload::copy_from(bytes)).map_err(ConnClosed);
        }
        self.mailbox.send_copy(self.sender(), bytes).map_err(ConnClosed)
    }

    /// As [`send`](Self::send), in the connection's framing, like [`Conn::send_message`](crate::Conn::send_message).
    pub fn send_message(&self, message: impl AsRef<[u8]>) -> Result<(), ConnClosed> {
        let format = self.mailbox.state.lock().format;
        if format.refuses_messages() {
            let refusal = || {
                CloseReason::because(
                    CloseKind::Closed,
                    io::Error::new(io::ErrorKind::InvalidInput, MessageFormat::NO_MESSAGES),
                )
            };
            return Err(ConnClosed(self.close_reason().unwrap_or_else(refusal)));
        }
        let Some(framing) = format.framing else { return self.send_raw(message.as_ref()) };
        let mut wire = Vec::new();
        framing.try_encode(message.as_ref(), &mut wire).map_err(|why| {
            let cause = io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("cannot send a message: {why}"),
            );
            ConnClosed(CloseReason::because(CloseKind::Closed, cause))
        })?;
        self.send_raw(&wire)
    }

    /// As [`send`](Self::send), with the length in front, like
    /// [`TcpConnection::send_frame`](crate::TcpConnection::send_frame).
    pub fn send_frame(&self, body: impl AsRef<[u8]>) -> Result<(), ConnClosed> {
        let frame = [&frame_length(body.as_ref()), body.as_ref()].concat();
        if frame.len() > LARGEST_COPY { self.send_owned(frame) } else { self.send(frame) }
    }

    /// [`send`](Self::send), for a `Vec`, a `String` or a shared [`Payload`], without a copy.
    pub fn send_owned(&self, bytes: impl Into<Payload>) -> Result<(), ConnClosed> {
        if self.is_shut_out() {
            return self.send_message(&*bytes.into());
        }
        self.mailbox.send(self.sender(), bytes.into()).map_err(ConnClosed)
    }

    /// [`TcpConnection::shutdown`](crate::TcpConnection::shutdown).
    pub fn shutdown(&self) -> Result<(), ConnClosed> {
        self.post(if self.is_shut_out() { Command::RequestClose } else { Command::Shutdown })
    }

    /// [`TcpConnection::close`](crate::TcpConnection::close).
    pub fn close(&self) -> Result<(), ConnClosed> {
        self.post(if self.access == Access::Guest { Command::RequestClose } else { Command::Close })
    }

    /// [`Conn::abort`](crate::Conn::abort).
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

    /// Whether the peer has fallen behind: the output, with what this handle has yet to deliver to the
    /// loop, is past the [high-water mark](crate::Limits::high_water). A sender that cannot wait can then
    /// skip a message.
    #[must_use]
    pub fn is_output_full(&self) -> bool {
        self.mailbox.is_output_full()
    }

    /// Gives the handle to `resume`, on the connection's loop, once the kernel has taken all that was
    /// sent. If the connection ends first, `resume` is dropped.
    pub fn when_drained(self, resume: impl FnOnce(Self, &mut Context) + Send + 'static) {
        // This fails only if the connection is gone.
        let _ = self.mailbox.clone().post(Command::WhenDrained(Box::new(|cx| resume(self, cx))));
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
    /// Why the call failed.
    #[must_use]
    pub fn reason(&self) -> &CloseReason {
        &self.0
    }
}

/// For the senders of a protocol of your own.
impl From<CloseReason> for ConnClosed {
    fn from(reason: CloseReason) -> Self {
        Self(reason)
    }
}

impl fmt::Display for ConnClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.error().filter(|error| error.kind() == io::ErrorKind::InvalidInput) {
            // The connection may be open, and only this message is refused.
            Some(refusal) if self.0.kind() == CloseKind::Closed => refusal.fmt(f),
            _ => write!(f, "the connection is gone: {}", self.0),
        }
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
