//! The I/O traits of futures-io and tokio, for an `AsyncConnection`.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::AsyncConnection;
use super::shutdown::Reader;

/// The most that one write takes, so that the output stays near its high-water mark.
const LARGEST_WRITE: usize = 64 << 10;

impl AsyncConnection {
    /// Gives `put` up to `room` bytes, and returns how many. That is 0 at the end of input.
    fn poll_take(
        &self,
        task: &mut Context,
        room: usize,
        put: impl FnOnce(&[u8]),
    ) -> Poll<io::Result<usize>> {
        if room == 0 {
            return Poll::Ready(Ok(0));
        }
        let taken = self.poll_read_with(task, Reader::Stream, |input| {
            Ok(input.take(room.min(input.len())).inspect(|bytes| put(bytes)).map(<[u8]>::len))
        });
        taken.map_ok(Option::unwrap_or_default)
    }

    fn poll_give(&self, task: &mut Context, slices: &[IoSlice]) -> Poll<io::Result<usize>> {
        ready!(self.poll_room(task))?;
        let mut taken = 0;
        self.queue(|conn| {
            for slice in slices {
                let part = &slice[..slice.len().min(LARGEST_WRITE - taken)];
                conn.send(part);
                taken += part.len();
            }
        })?;
        Poll::Ready(Ok(taken))
    }

    /// Ends the output, and goes on reading.
    fn poll_end_output(&self, task: &mut Context) -> Poll<io::Result<()>> {
        // If the connection has ended, what matters is whether its output was written.
        let _ = self.lend(|conn| conn.shutdown());
        self.poll_drained(task)
    }
}

/// Writes the methods that both `AsyncWrite` traits have, which differ in the name of the last.
macro_rules! write_methods {
    ($end:ident) => {
        fn poll_write(
            self: Pin<&mut Self>,
            task: &mut Context,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            self.poll_give(task, &[IoSlice::new(bytes)])
        }

        fn poll_write_vectored(
            self: Pin<&mut Self>,
            task: &mut Context,
            slices: &[IoSlice],
        ) -> Poll<io::Result<usize>> {
            self.poll_give(task, slices)
        }

        fn poll_flush(self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
            self.poll_drained(task)
        }

        fn $end(self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
            self.poll_end_output(task)
        }
    };
}

#[cfg(feature = "futures-io-0_3")]
impl futures_io::AsyncRead for AsyncConnection {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_take(task, buffer.len(), |bytes| buffer[..bytes.len()].copy_from_slice(bytes))
    }
}

#[cfg(feature = "futures-io-0_3")]
impl futures_io::AsyncWrite for AsyncConnection {
    write_methods!(poll_close);
}

#[cfg(feature = "tokio-1")]
impl tokio::io::AsyncRead for AsyncConnection {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context,
        buffer: &mut tokio::io::ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.poll_take(task, buffer.remaining(), |bytes| buffer.put_slice(bytes)).map_ok(drop)
    }
}

#[cfg(feature = "tokio-1")]
impl tokio::io::AsyncWrite for AsyncConnection {
    write_methods!(poll_shutdown);

    fn is_write_vectored(&self) -> bool {
        true
    }
}
