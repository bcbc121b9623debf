//! The ways to queue output on a `TcpConnection`.

use std::fs::File;
use std::io;
use std::ops::Range;

use super::TcpConnection;
use super::state::Outbound;
use super::table::{Arena, Table};
use crate::buffer::{FileRange, Output};
use crate::{CloseKind, CloseReason, Payload};

/// Input that is sent on is copied if it is smaller than this, and else written from where it is.
const WORTH_LENDING: usize = 1024;

#[inline]
pub(super) fn frame_length(body: &[u8]) -> [u8; 4] {
    u32::try_from(body.len()).expect("a frame is under 4 GiB").to_be_bytes()
}

impl TcpConnection<'_> {
    #[inline]
    fn queue(&mut self, push: impl FnOnce(&mut Output, Option<&Arena>)) {
        self.queue_up_to(Outbound::Open, push);
    }

    /// Runs `push`, which must add something, unless the output has gone past `last`. It gets the
    /// arena only if there is no backlog, since what must wait would be copied anyway.
    #[inline]
    pub(super) fn queue_up_to(
        &mut self,
        last: Outbound,
        push: impl FnOnce(&mut Output, Option<&Arena>),
    ) {
        let table = Table::of(self.cx);
        table.touch(self.key);
        let Some(conn) = table.conns.get_mut(self.key) else { return };
        if conn.outbound > last || conn.is_closed() {
            return;
        }
        if conn.backlog > conn.limits.max_output {
            return conn.fail(CloseReason::new(CloseKind::OutputLimit));
        }
        let arena = (conn.backlog == 0).then_some(&table.arena);
        push(conn.output.get_or_insert_with(|| table.outputs.take()), arena);
    }

    /// Queues a copy of `bytes`. All that one turn queues goes out in one write.
    ///
    /// Sends cannot fail: after `shutdown`, `close` or a failure they are dropped, and `on_close`
    /// gives the reason.
    #[inline]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.send_bytes(bytes.as_ref());
    }

    fn send_bytes(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        self.queue(|output, arena| {
            match arena.filter(|_| bytes.len() >= WORTH_LENDING).and_then(|a| a.locate(bytes)) {
                Some(range) => output.push_lent(range),
                None => output.push_copy(bytes),
            }
        });
    }

    /// Queues a `Vec`, a `String` or static bytes without a copy.
    pub fn send_owned(&mut self, bytes: impl Into<Payload>) {
        self.send_shared(&bytes.into());
    }

    /// Queues bytes that other connections may be queueing too, without a copy.
    pub fn send_shared(&mut self, payload: &Payload) {
        if !payload.is_empty() {
            self.queue(|output, _| output.push_shared(payload));
        }
    }

    /// Queues a 4-byte big-endian length and then `body`, for
    /// [`Input::take_frame`](crate::Input::take_frame).
    ///
    /// # Panics
    /// If `body` is 4 GiB or more.
    #[inline]
    pub fn send_frame(&mut self, body: impl AsRef<[u8]>) {
        let body = body.as_ref();
        let length = frame_length(body);
        if body.len() >= WORTH_LENDING {
            self.send_bytes(&length);
            return self.send_bytes(body);
        }
        self.queue(|output, _| {
            output.push_copy(&length);
            output.push_copy(body);
        });
    }

    /// Queues a range of a file: for `sendfile` on a plain socket, and for small reads under TLS.
    /// The loop waits for the disk if the range is not cached. If the file turns out shorter, the
    /// connection is reset.
    pub fn send_file(&mut self, file: File, range: Range<u64>) {
        if self.queued_bytes().saturating_add(range.end) > i64::MAX as u64 {
            let error = io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("no file has a range {range:?}"),
            );
            self.entry().fail(CloseReason::because(CloseKind::Io, error));
        } else if !range.is_empty() {
            self.queue(|output, _| output.push_file(FileRange { file, range }));
        }
    }

    /// How many bytes the kernel has yet to take, including files and what TLS has encrypted.
    #[must_use]
    pub fn queued_bytes(&self) -> u64 {
        let conn = self.view();
        conn.output.as_ref().map_or(0, |output| output.len())
            + conn.secure.as_ref().map_or(0, |secure| secure.wire.len() as u64)
    }

    /// Whether output is past the high-water mark. A handler whose replies can be much larger than
    /// its requests should then stop parsing: the input that it leaves comes again after the drain.
    #[inline]
    #[must_use]
    pub fn is_output_full(&self) -> bool {
        self.view().is_output_full()
    }
}

/// Writes are [`send`](TcpConnection::send)s, so they take everything and never fail.
impl io::Write for TcpConnection<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(bytes);
        Ok(bytes.len())
    }

    /// Does nothing: the loop flushes at the end of every turn.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
