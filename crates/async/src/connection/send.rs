//! The ways to send on an `AsyncConnection`, and to wait for its output.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

use handbell_net::{Pulled, TcpConnection};

use super::AsyncConnection;
use super::read::end_for;

impl AsyncConnection {
    /// Queues a copy of `bytes`, and then waits for the output to drain if it is past the
    /// high-water mark. All the bytes are queued when the future is first polled, so cancelling it
    /// after that ends only the wait.
    ///
    /// # Errors
    /// If the output has ended, or the connection has.
    pub async fn send(&self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        // The closure owns the bytes, so that no copy waits outside the budget.
        let is_full = self.queue(move |conn| conn.send(bytes))?;
        self.wait_if(is_full).await
    }

    /// As [`send`](Self::send), with a length in front, as [`TcpConnection::send_frame`] writes it.
    pub async fn send_frame(&self, body: impl AsRef<[u8]>) -> io::Result<()> {
        let is_full = self.queue(move |conn| conn.send_frame(body))?;
        self.wait_if(is_full).await
    }

    /// As [`send`](Self::send), in the framing from [`TcpConnection::set_framing`].
    pub async fn send_message(&self, message: impl AsRef<[u8]>) -> io::Result<()> {
        let is_full = self.queue(move |conn| conn.send_message(message))?;
        self.wait_if(is_full).await
    }

    /// Waits until the kernel has taken all that was sent. The loop writes at the end of every turn
    /// without this, and a close loses nothing.
    ///
    /// # Errors
    /// If the connection fails first.
    pub async fn flush(&self) -> io::Result<()> {
        poll_fn(|task| self.poll_drained(task)).await
    }

    /// Runs `send`, and returns whether the output is full.
    pub(super) fn queue(&self, send: impl FnOnce(&mut TcpConnection)) -> io::Result<bool> {
        self.with(|conn| {
            send(conn);
            check_output(conn).map(|()| conn.is_output_full())
        })?
    }

    async fn wait_if(&self, is_full: bool) -> io::Result<()> {
        if is_full { poll_fn(|task| self.poll_room(task)).await } else { Ok(()) }
    }

    pub(super) fn poll_room(&self, task: &mut Context) -> Poll<io::Result<()>> {
        if self.queue(|_| {})? {
            self.link.writers.add(task.waker());
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }

    pub(super) fn poll_drained(&self, task: &mut Context) -> Poll<io::Result<()>> {
        if !self.link.is_unflushed.get() {
            return Poll::Ready(Ok(()));
        }
        match self.lend(|conn| conn.protocol().is_drained()) {
            Ok(true) => Poll::Ready(Ok(())),
            Ok(false) => {
                self.link.writers.add(task.waker());
                Poll::Pending
            }
            Err(reason) => Poll::Ready(end_for(reason)),
        }
    }
}

/// Fails if sends are being dropped.
fn check_output(conn: &mut TcpConnection) -> io::Result<()> {
    if Pulled::of(conn).can_send() {
        return Ok(());
    }
    match Pulled::of(conn).close_reason() {
        Some(reason) => Err(reason.into()),
        None => Err(io::Error::new(io::ErrorKind::BrokenPipe, "cannot send: the output has ended")),
    }
}
