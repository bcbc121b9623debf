//! Writes the access log on a thread of its own, so that a slow reader cannot block the loops.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

/// While this many bytes wait to be written, further lines are counted and left out.
const MAX_WAITING: usize = 16 << 20;

enum Message {
    Line(String),
    /// The thread answers this once it has written the lines before it.
    Flush(Sender<()>),
}

#[derive(Clone)]
pub struct LogWriter {
    queue: Sender<Message>,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    skipped_lines: AtomicU64,
}

impl LogWriter {
    pub fn new(mut output: impl Write + Send + 'static) -> io::Result<Self> {
        let (queue, messages) = mpsc::channel();
        let writer = Self { queue, backlog: Arc::default() };
        let backlog = writer.backlog.clone();
        thread::Builder::new().name("access log".into()).spawn(move || {
            // The service goes on if its log cannot be written.
            for message in messages {
                let skipped = backlog.skipped_lines.swap(0, SeqCst);
                if skipped > 0 {
                    let _ = writeln!(output, "the log fell behind, and skips {skipped} lines");
                }
                match message {
                    Message::Line(line) => {
                        let _ = writeln!(output, "{line}");
                        backlog.bytes.fetch_sub(line.len(), SeqCst);
                    }
                    Message::Flush(done) => _ = done.send(()),
                }
            }
        })?;
        Ok(writer)
    }

    pub fn write(&self, line: String) {
        if self.backlog.bytes.load(SeqCst) < MAX_WAITING {
            self.backlog.bytes.fetch_add(line.len(), SeqCst);
            let _ = self.queue.send(Message::Line(line));
        } else {
            self.backlog.skipped_lines.fetch_add(1, SeqCst);
        }
    }

    /// Waits until the lines so far have been written, or `limit` has passed.
    pub fn flush(&self, limit: Duration) {
        let (done, finished) = mpsc::channel();
        let _ = self.queue.send(Message::Flush(done));
        let _ = finished.recv_timeout(limit);
    }
}
