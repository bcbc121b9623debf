//! `Exchange`: how far the present request has been answered, and what its reply must say.

use std::cell::Cell;
use std::fmt::Write;
use std::time::{Instant, SystemTime};

use handbell_net::TcpConnection;

use crate::Method;
use crate::head::{Head, Version};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Progress {
    /// The route has the `Reply`, or dropped it.
    Unanswered,
    /// A `LaterReply` is out.
    Promised,
    /// The head is sent, and a `BodyStream` is out.
    Streaming,
    #[default]
    Answered,
    /// The connection is closing, or is another handler's.
    Over,
}

#[derive(Debug, Default)]
pub(crate) struct Exchange {
    pub progress: Progress,
    pub version: Version,
    pub head_only: bool,
    /// No request is read after this one.
    pub last: bool,
    /// A streamed body has yet to end, and may never be read.
    pub body_pending: bool,
    /// The reply is an error, so the rest of that body is not wanted.
    pub body_rejected: bool,
    /// The client is waiting for `100 Continue`.
    pub owes_continue: bool,
}

impl Exchange {
    #[inline]
    pub fn begin(&mut self, head: &Head) {
        self.progress = Progress::Unanswered;
        self.version = head.version;
        self.head_only = head.method == Method::HEAD;
        self.last |= !head.keep_alive;
    }

    pub fn send_continue(&mut self, conn: &mut TcpConnection) {
        if std::mem::take(&mut self.owes_continue) {
            conn.send("HTTP/1.1 100 Continue\r\n\r\n");
        }
    }
}

/// A thread's space for writing heads. It saves every reply an allocation, and a formatted date.
#[derive(Default)]
pub(crate) struct Desk {
    pub head: Vec<u8>,
    date: String,
    /// The turn in which the date was checked, and its second.
    dated: Option<(Instant, httpdate::HttpDate)>,
}

thread_local! {
    static DESK: Cell<Option<Box<Desk>>> = const { Cell::new(None) };
}

impl Desk {
    /// Lends the desk, with the date of the turn that began at `now`.
    #[inline]
    pub fn with<R>(now: Instant, work: impl FnOnce(&mut Self) -> R) -> R {
        let mut desk = DESK.take().unwrap_or_default();
        if desk.dated.is_none_or(|(turn, _)| turn != now) {
            let date = SystemTime::now().max(SystemTime::UNIX_EPOCH).into();
            if desk.dated.replace((now, date)).is_none_or(|(_, old)| old != date) {
                desk.date.clear();
                let _ = write!(desk.date, "Date: {date}\r\n");
            }
        }
        let result = work(&mut desk);
        DESK.set(Some(desk));
        result
    }

    #[inline]
    pub fn add(&mut self, text: impl AsRef<[u8]>) {
        self.head.extend_from_slice(text.as_ref());
    }

    #[inline]
    pub fn add_date(&mut self) {
        self.head.extend_from_slice(self.date.as_bytes());
    }
}
