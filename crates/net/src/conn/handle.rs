//! `ConnHandle`: how other threads reach a connection.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::{error::Error, fmt, io, mem};

use handbell_core::LoopHandle;
use handbell_core::driver::Key;
use parking_lot::{Condvar, Mutex};

use super::TcpConnection;
use super::call::call;
use super::send::frame_length;
use super::state::{Conn, Outbound};
use super::table::Table;
use crate::buffer::PIECE_OVERHEAD;
use crate::{CloseKind, CloseReason, Payload};

struct Shared {
    home: LoopHandle,
    key: Key,
    /// Sent through a handle, and not yet counted in `backlog`.
    in_flight: AtomicUsize,
    /// These two are copies, made after each flush.
    backlog: AtomicUsize,
    max_output: AtomicUsize,
    /// A send was refused, so every later one must be, or the stream would have a hole.
    overflowed: AtomicBool,
    reason: OnceLock<CloseReason>,
    /// The lock is touched only while a thread waits.
    waiters: AtomicUsize,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Shared {
    fn wake_waiters(&self) {
        if self.waiters.fetch_add(0, SeqCst) > 0 {
            drop(self.lock.lock());
            self.changed.notify_all();
        }
    }
}

/// The connection's end of its handles.
pub(super) struct Link {
    shared: Arc<Shared>,
    /// What has arrived from handles since the last flush.
    landed: usize,
    pub holds: usize,
}

impl Link {
    pub fn is_held(&self) -> bool {
        self.holds > 0
    }
}

impl Drop for Link {
    /// Frees the waiters of a connection that its loop dropped without `on_close`.
    fn drop(&mut self) {
        self.shared.reason.get_or_init(|| CloseReason::new(CloseKind::Shutdown));
        self.shared.wake_waiters();
    }
}

impl Conn {
    pub(super) fn publish(&mut self) {
        // That output was dropped, not drained. The waiters hear of it when the connection ends.
        if self.outbound == Outbound::Broken || self.is_closed() {
            return;
        }
        let backlog = self.output_weight();
        let Some(link) = self.extra.as_mut().and_then(|extra| extra.link.as_mut()) else { return };
        link.shared.max_output.store(self.limits.max_output, SeqCst);
        link.shared.backlog.store(backlog, SeqCst);
        link.shared.in_flight.fetch_sub(mem::take(&mut link.landed), SeqCst);
        if backlog == 0 {
            link.shared.wake_waiters();
        }
    }

    /// The link of a connection that has a handle.
    pub(super) fn link(&mut self) -> &mut Link {
        self.extra().link.as_mut().expect("it has a handle")
    }

    pub(super) fn publish_end(&mut self, reason: &CloseReason) {
        if let Some(link) = &self.extra().link {
            let _ = link.shared.reason.set(reason.clone());
            link.shared.wake_waiters();
        }
    }
}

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
pub struct ConnHandle(Arc<Shared>);

/// The connection behind a [`ConnHandle`] is gone.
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
        let conn = self.entry();
        let reason = conn.reason().filter(|_| conn.is_closed()).cloned();
        conn.extra().link.get_or_insert_with(|| {
            let shared = Shared {
                home,
                key,
                in_flight: AtomicUsize::new(0),
                backlog: AtomicUsize::new(0),
                max_output: AtomicUsize::new(usize::MAX),
                overflowed: AtomicBool::new(false),
                reason: reason.map_or_else(OnceLock::new, OnceLock::from),
                waiters: AtomicUsize::new(0),
                lock: Mutex::new(()),
                changed: Condvar::new(),
            };
            Link { shared: Arc::new(shared), landed: 0, holds: 0 }
        });
        conn.publish();
        ConnHandle(conn.link().shared.clone())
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
        let key = self.0.key;
        let posted = self.0.home.queue_in_loop(move |cx| {
            if Table::of(cx).conns.get(key).is_some() {
                work(&mut TcpConnection { cx, key });
            }
        });
        posted.map_err(|quit| ConnClosed(CloseReason::because(CloseKind::Shutdown, quit.into())))
    }

    fn pending(&self) -> usize {
        // In this order, since the loop adds to the one before it takes from the other.
        self.0.in_flight.load(SeqCst) + self.0.backlog.load(SeqCst)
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
        if self.0.overflowed.load(SeqCst) || self.pending() > self.0.max_output.load(SeqCst) {
            self.0.overflowed.store(true, SeqCst);
            let reason = || CloseReason::new(CloseKind::OutputLimit);
            self.post(move |conn| {
                // After a close, the send would have been dropped anyway.
                if conn.view().outbound == Outbound::Open {
                    conn.entry().fail(reason());
                }
            })?;
            return Err(ConnClosed(reason()));
        }
        let payload = bytes.into();
        let weight = payload.len() + PIECE_OVERHEAD;
        self.0.in_flight.fetch_add(weight, SeqCst);
        self.post(move |conn| {
            conn.send_shared(&payload);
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
        self.0.reason.get().cloned()
    }

    /// Blocks until the kernel has taken all the output, or the connection has ended. The
    /// write-stall deadline bounds the wait for a peer that reads nothing.
    ///
    /// # Panics
    /// On the connection's own loop thread, where it would wait for ever.
    pub fn wait_until_drained(&self) -> Result<(), ConnClosed> {
        let shared = &*self.0;
        assert!(!shared.home.is_in_loop_thread(), "a loop cannot wait for its own connection");
        let mut guard = shared.lock.lock();
        shared.waiters.fetch_add(1, SeqCst);
        while self.check().is_ok() && self.pending() > 0 {
            shared.changed.wait(&mut guard);
        }
        shared.waiters.fetch_sub(1, SeqCst);
        self.check()
    }
}

/// Handles are equal if they reach the same connection.
impl PartialEq for ConnHandle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for ConnHandle {}

impl Hash for ConnHandle {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).hash(hasher);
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
