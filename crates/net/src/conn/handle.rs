//! `ConnHandle`: how other threads reach a connection.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::{error::Error, fmt, io};

use super::TcpConnection;
use super::call::call;
use super::link::Shared;
use super::send::frame_length;
use super::state::Outbound;
use super::table::Table;
use crate::buffer::PIECE_OVERHEAD;
use crate::{CloseKind, CloseReason, Payload};

/// Reaches one connection from any thread. Cheap to clone, and dropping it does nothing.
///
/// One thread's calls take effect in order. They travel through the loop's queue, so they come
/// after whatever the loop sends directly in the meantime. `Ok` means that the call was queued:
/// the connection may still end before the peer has the bytes. For a reply that a close must wait
/// for, use a [`Hold`](crate::Hold).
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
    shared: Arc<Shared>,
    /// In a hold, this releases it when the last clone is dropped.
    pub(super) hold: Option<Arc<dyn Any + Send + Sync>>,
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

impl TcpConnection<'_> {
    /// A handle that reaches this connection from any thread.
    #[must_use]
    pub fn handle(&mut self) -> ConnHandle {
        let (home, key) = (self.cx.handle(), self.key);
        ConnHandle { shared: self.entry().share(home, key), hold: None }
    }
}

impl ConnHandle {
    fn check(&self) -> Result<(), ConnClosed> {
        self.close_reason().map_or(Ok(()), |reason| Err(ConnClosed(reason)))
    }

    pub(super) fn post(
        &self,
        work: impl FnOnce(&mut TcpConnection) + Send + 'static,
    ) -> Result<(), ConnClosed> {
        self.check()?;
        let key = self.shared.key;
        let posted = self.shared.home.queue_in_loop(move |cx| {
            if Table::of(cx).conns.get(key).is_some() {
                work(&mut TcpConnection { cx, key });
            }
        });
        posted.map_err(|quit| ConnClosed(CloseReason::because(CloseKind::Shutdown, quit.into())))
    }

    /// The last state of the output in which this handle can send.
    fn last(&self) -> Outbound {
        if self.hold.is_some() { Outbound::Held } else { Outbound::Open }
    }

    /// [`check`](Self::check), and that none of the sends so far was dropped.
    fn check_sends(&self) -> Result<(), ConnClosed> {
        self.check()?;
        self.shared.refusal(self.last()).get().cloned().map(ConnClosed).map_or(Ok(()), Err)
    }

    /// Queues a copy of `bytes`. They count against the cap on output from now on, so a thread that
    /// sends in bulk should pace itself with [`wait_until_drained`](Self::wait_until_drained).
    pub fn send(&self, bytes: impl AsRef<[u8]>) -> Result<(), ConnClosed> {
        self.send_owned(Payload::copy_from(bytes.as_ref()))
    }

    /// [`send`](Self::send), behind a length as in [`TcpConnection::send_frame`].
    pub fn send_frame(&self, body: impl AsRef<[u8]>) -> Result<(), ConnClosed> {
        self.send_owned([&frame_length(body.as_ref()), body.as_ref()].concat())
    }

    /// [`send`](Self::send), for a `Vec`, a `String` or a shared [`Payload`], without a copy.
    pub fn send_owned(&self, bytes: impl Into<Payload>) -> Result<(), ConnClosed> {
        self.check_sends()?;
        let last = self.last();
        if self.shared.is_over_cap() {
            let reason = || CloseReason::new(CloseKind::OutputLimit);
            self.post(move |conn| {
                // After a close, the send would have been dropped anyway.
                if conn.view().outbound <= last {
                    conn.entry().fail(reason());
                }
            })?;
            self.shared.refusal(last).get_or_init(reason);
            return self.check_sends();
        }
        let payload = bytes.into();
        let weight = payload.len() + PIECE_OVERHEAD;
        self.shared.in_flight.fetch_add(weight, SeqCst);
        self.post(move |conn| {
            if conn.view().outbound > last {
                conn.entry()
                    .link()
                    .shared
                    .refusal(last)
                    .get_or_init(|| CloseReason::new(CloseKind::Closed));
            } else if !payload.is_empty() {
                conn.queue_up_to(last, |output, _| output.push_shared(&payload));
            }
            conn.entry().link().landed += weight;
        })
    }

    /// [`TcpConnection::shutdown`].
    pub fn shutdown(&self) -> Result<(), ConnClosed> {
        self.post(|conn| conn.shutdown())
    }

    /// [`TcpConnection::close`].
    pub fn close(&self) -> Result<(), ConnClosed> {
        self.post(|conn| conn.close())
    }

    /// [`TcpConnection::abort`].
    pub fn abort(&self) -> Result<(), ConnClosed> {
        self.post(|conn| conn.abort())
    }

    /// Passes `value` to [`on_notify`](crate::Handler::on_notify), if the connection is open when
    /// it arrives. No limit counts it on its way.
    pub fn notify(&self, value: impl Any + Send) -> Result<(), ConnClosed> {
        self.post(|conn| {
            call(conn.cx, conn.key, |handler, conn| {
                handler.on_notify(conn, &mut (), Box::new(value))
            });
        })
    }

    /// Why the connection ended, if it has.
    #[must_use]
    pub fn close_reason(&self) -> Option<CloseReason> {
        self.shared.reason.get().cloned()
    }

    /// Blocks until the kernel has taken all the output, or the connection has ended. The
    /// write-stall deadline bounds the wait for a peer that reads nothing.
    ///
    /// # Panics
    /// On the connection's own loop thread, where it would wait for ever.
    pub fn wait_until_drained(&self) -> Result<(), ConnClosed> {
        assert!(!self.shared.home.is_in_loop_thread(), "a loop cannot wait for its own connection");
        self.shared.wait_until_drained();
        self.check_sends()
    }
}

/// Handles are equal if they reach the same connection.
impl PartialEq for ConnHandle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Eq for ConnHandle {}

impl Hash for ConnHandle {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.shared).hash(hasher);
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

impl Error for ConnClosed {}

impl From<ConnClosed> for io::Error {
    fn from(error: ConnClosed) -> Self {
        Self::new(io::ErrorKind::BrokenPipe, error)
    }
}
