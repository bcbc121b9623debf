//! The ways to read an `AsyncConnection`. Each takes its input in the poll that completes it, so a
//! read that is cancelled has taken nothing.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

use handbell_net::{CloseReason, Framing, Input, PeerFault, Pulled, TcpConnection};

use super::AsyncConnection;
use super::shutdown::{Reader, Transfer};

type Read<T> = io::Result<Option<T>>;

impl AsyncConnection {
    /// The bytes that have arrived, at least one. See [`read_with`](Self::read_with) for the end of
    /// input and the errors.
    pub async fn read_bytes(&self) -> io::Result<Option<Vec<u8>>> {
        self.read_with(|input| Ok(Some(input.take_all().to_vec()))).await
    }

    /// The next line, as [`Input::take_line`] gives it. See [`read_with`](Self::read_with).
    pub async fn read_line(&self, max: usize) -> io::Result<Option<Vec<u8>>> {
        self.read_with(|input| Ok(input.take_line(max)?.map(<[u8]>::to_vec))).await
    }

    /// The next frame's body, as [`Input::take_frame`] gives it. See [`read_with`](Self::read_with).
    pub async fn read_frame(&self, max: usize) -> io::Result<Option<Vec<u8>>> {
        self.read_with(|input| Ok(input.take_frame(max)?.map(<[u8]>::to_vec))).await
    }

    /// The next message, as [`Input::take_message`] finds it: its header and then its body. See
    /// [`read_with`](Self::read_with).
    pub async fn read_message(&self, framing: Framing) -> io::Result<Option<Vec<u8>>> {
        self.read_with(|input| {
            Ok(input.take_message(framing)?.map(|it| [it.header, it.body].concat()))
        })
        .await
    }

    /// Reads a message in a format of your own. Whenever there is new input, `parse` gets all that
    /// is unread, and returns `Ok(None)` if it needs more. What it leaves stays for the next read,
    /// so cancelling a read loses nothing.
    ///
    /// This returns `None` at the end of input: the peer has ended its output, the server is
    /// shutting down, or the connection has been closed in order. On a connection that you have
    /// dialled, a shutdown first lets the reply to your last send arrive.
    ///
    /// # Errors
    /// If `parse` fails, if the peer ends its output inside a message, or if the connection has
    /// failed. It fails when `parse` wants more than [`max_input`](handbell_net::Limits::max_input).
    pub async fn read_with<T>(
        &self,
        mut parse: impl FnMut(&mut Input) -> io::Result<Option<T>>,
    ) -> io::Result<Option<T>> {
        poll_fn(|task| self.poll_read_with(task, Reader::Method, &mut parse)).await
    }

    pub(super) fn poll_read_with<T>(
        &self,
        task: &mut Context,
        reader: Reader,
        parse: impl FnOnce(&mut Input) -> Read<T>,
    ) -> Poll<Read<T>> {
        let polled = self.lend(|conn| {
            let mut parsed = Ok(None);
            Pulled::of(conn).take(|input| parsed = parse(input));
            match parsed {
                Ok(None) => self.poll_end(conn, task, reader).map_ok(|()| None),
                parsed => {
                    self.link.note_transfer(conn, Transfer::Read);
                    Poll::Ready(parsed)
                }
            }
        });
        let polled = polled.unwrap_or_else(|reason| Poll::Ready(end_for(reason).map(|()| None)));
        // The error of a connection that a task has dialled may go on to close the task's own,
        // whose peer is not to blame.
        polled.map_err(|error| match error.downcast::<PeerFault>() {
            Ok(fault) if self.link.is_served() => fault.into(),
            Ok(fault) => fault.into_cause(),
            Err(error) => error,
        })
    }

    /// Is ready if no more input will come, and otherwise asks for more.
    fn poll_end(
        &self,
        conn: &mut TcpConnection,
        task: &mut Context,
        reader: Reader,
    ) -> Poll<io::Result<()>> {
        if conn.is_open() && !Pulled::of(conn).is_withheld() {
            if self.link.has_peer_ended.get() {
                return Poll::Ready(check_complete(conn));
            } else if self.link.shutdown_ends_input(conn, reader) {
                conn.protocol().pause();
                return Poll::Ready(Ok(()));
            } else if self.link.is_winding_down()
                && self.link.is_unflushed.get()
                && !Pulled::of(conn).is_dialled()
            {
                // Otherwise a peer that keeps sending would never let the connection come to rest.
                self.link.writers.add(task.waker());
            } else {
                Pulled::of(conn).ask_for_more();
            }
        }
        // After a reset it stays open for the input that had arrived.
        if let Some(reason) = Pulled::of(conn).close_reason().filter(|_| !conn.is_open()) {
            return Poll::Ready(end_for(&reason));
        }
        self.link.readers.add(task.waker());
        Poll::Pending
    }
}

/// Fails if the peer has left part of a message.
fn check_complete(conn: &mut TcpConnection) -> io::Result<()> {
    match Pulled::of(conn).stored() {
        0 => Ok(()),
        left => Err(PeerFault::truncated(left).into()),
    }
}

/// What a connection's end means to someone who waits on it.
pub(super) fn end_for(reason: &CloseReason) -> io::Result<()> {
    if reason.is_clean() { Ok(()) } else { Err(reason.clone().into()) }
}
