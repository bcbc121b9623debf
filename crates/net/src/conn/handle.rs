//! `ConnHandle`: how other threads reach a connection.

use std::any::Any;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::{error::Error, fmt, io, mem};

use handbell_core::LoopHandle;
use handbell_core::driver::Key;
use parking_lot::{Condvar, Mutex};

use super::TcpConnection;
use super::call::call;
use super::state::Conn;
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
        let backlog = self.output_weight();
        let Some(link) = self.extra.as_mut().and_then(|extra| extra.link.as_mut()) else { return };
        link.shared.max_output.store(self.limits.max_output, SeqCst);
        link.shared.backlog.store(backlog, SeqCst);
        link.shared.in_flight.fetch_sub(mem::take(&mut link.landed), SeqCst);
        if backlog == 0 {
            link.shared.wake_waiters();
        }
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
/// the connection may still end before the peer has the bytes.
///
/// ```
/// use handbell::TcpConnection;
///
/// fn answer_slowly(conn: &mut TcpConnection) {
///     let handle = conn.handle();
///     std::thread::spawn(move || handle.send("42\n").and_then(|()| handle.close()));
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
    pub fn handle(&mut self) -> ConnHandle {
        let (home, key) = (self.cx.handle(), self.key);
        let conn = self.entry();
        let reason = conn.reason().filter(|_| conn.is_closed()).cloned();
        let (backlog, max_output) = (conn.backlog.into(), conn.limits.max_output.into());
        let link = conn.extra().link.get_or_insert_with(|| {
            let shared = Shared {
                home,
                key,
                in_flight: AtomicUsize::new(0),
                backlog,
                max_output,
                reason: reason.map_or_else(OnceLock::new, OnceLock::from),
                waiters: AtomicUsize::new(0),
                lock: Mutex::new(()),
                changed: Condvar::new(),
            };
            Link { shared: Arc::new(shared), landed: 0 }
        });
        ConnHandle(link.shared.clone())
    }
}

impl ConnHandle {
    fn check(&self) -> Result<(), ConnClosed> {
        self.close_reason().map_or(Ok(()), |reason| Err(ConnClosed(reason)))
    }

    fn post(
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

    /// Queues `bytes`. They count against the cap on output from now on, so a thread that sends
    /// in bulk should pace itself with [`wait_until_drained`](Self::wait_until_drained).
    pub fn send(&self, bytes: impl Into<Payload>) -> Result<(), ConnClosed> {
        if self.pending() > self.0.max_output.load(SeqCst) {
            let reason = CloseReason::new(CloseKind::OutputLimit);
            let for_loop = reason.clone();
            self.post(|conn| conn.entry().fail(for_loop))?;
            let _ = self.0.reason.set(reason);
            return self.check();
        }
        let payload = bytes.into();
        let weight = payload.len() + PIECE_OVERHEAD;
        self.0.in_flight.fetch_add(weight, SeqCst);
        self.post(move |conn| {
            conn.send_shared(&payload);
            conn.entry().extra().link.as_mut().expect("it has a handle").landed += weight;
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
