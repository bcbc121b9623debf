//! `HeadBuffer`: writes the status line and the headers of a reply.

use std::cell::Cell;
use std::fmt::Write;
use std::time::{Instant, SystemTime};

use httpdate::HttpDate;

use super::Status;
use super::headers::{adds_up, value_without_content};

/// The interim reply that tells a client to send its body.
pub(crate) const CONTINUE: &str = "HTTP/1.1 100 Continue\r\n\r\n";
const OK_LINE: &str = "HTTP/1.1 200 OK\r\n";

/// How a reply tells the client where its body ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ReplyFraming {
    /// The status never has a body, so the head says nothing about one.
    NoBody,
    Length(u64),
    Chunked,
    /// The body ends when the connection closes.
    UntilClose,
}

/// The `Connection` header of a reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ConnectionHeader {
    /// HTTP/1.1 keeps the connection open without being told.
    Omitted,
    KeepAlive,
    Close,
}

/// The head of the reply that is being written. Each thread reuses one buffer, so that a reply
/// needs no allocation and the date is formatted only once a second.
#[derive(Default)]
pub(crate) struct HeadBuffer {
    bytes: Vec<u8>,
    /// How many bytes at the start of the header lines are [inherited](Self::inherit).
    inherited: usize,
    date_line: String,
    /// The turn of the loop in which the system clock was last read, and the second that it gave.
    date_read: Option<(Instant, u64)>,
}

thread_local! {
    static BUFFER: Cell<Option<Box<HeadBuffer>>> = const { Cell::new(None) };
}

impl HeadBuffer {
    /// Lends this thread's buffer to `work`. `turn` is the time at which the loop's turn began,
    /// and the system clock is read only when that changes.
    #[inline]
    pub fn with<R>(turn: Instant, work: impl FnOnce(&mut Self) -> R) -> R {
        let mut buffer = BUFFER.take().unwrap_or_default();
        if buffer.date_read.is_none_or(|(last_turn, _)| last_turn != turn) {
            buffer.set_date(turn, SystemTime::now());
        }
        let result = work(&mut buffer);
        BUFFER.set(Some(buffer));
        result
    }

    #[inline]
    fn set_date(&mut self, turn: Instant, time: SystemTime) {
        let second = time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs());
        if self.date_read.replace((turn, second)).is_none_or(|(_, old)| old != second) {
            let date = HttpDate::from(time.max(SystemTime::UNIX_EPOCH));
            self.date_line.clear();
            let _ = write!(self.date_line, "Date: {date}\r\n");
        }
    }

    /// Starts a new head. Its status is 200 until one of the `finish` methods sets another.
    #[inline]
    pub fn start(&mut self) {
        self.bytes.clear();
        self.inherited = 0;
        self.push(OK_LINE);
    }

    /// Starts a new head with lines that [`header_lines`](Self::header_lines) gave. A header that is
    /// added later replaces those of them that have its name, unless it is one that adds up.
    pub fn inherit(&mut self, lines: &[u8]) {
        self.start();
        self.push(lines);
        self.inherited = lines.len();
    }

    /// Adds a header whose name the caller has checked. Control characters in `value` become
    /// spaces, so that it cannot split the reply.
    #[inline]
    pub fn add_header(&mut self, name: &str, value: &[u8]) {
        if self.inherited > 0 {
            self.make_way_for(name.as_bytes());
        }
        let sanitize = |&byte: &u8| if byte.is_ascii_control() { b' ' } else { byte };
        self.push(name);
        self.push(": ");
        self.bytes.extend(value.iter().map(sanitize));
        self.push("\r\n");
    }

    #[inline(never)]
    fn make_way_for(&mut self, name: &[u8]) {
        if !adds_up(name) {
            self.inherited = self.rewrite(self.inherited, |other, value| {
                (!other.eq_ignore_ascii_case(name)).then_some(value)
            });
        }
    }

    /// Removes the headers that were meant for another body than that of an error or a redirect.
    pub fn drop_content_headers(&mut self) {
        self.drop_inherited_content_headers();
        self.rewrite(self.header_lines().len(), value_without_content);
    }

    /// [`drop_content_headers`](Self::drop_content_headers), for the inherited lines alone.
    pub fn drop_inherited_content_headers(&mut self) {
        self.inherited = self.rewrite(self.inherited, value_without_content);
    }

    /// Gives each header in the first `len` bytes of the lines the value that `edit` returns, or
    /// removes it. Returns the new length of those lines.
    fn rewrite(
        &mut self,
        len: usize,
        edit: impl for<'a> Fn(&[u8], &'a [u8]) -> Option<&'a [u8]>,
    ) -> usize {
        let (range, mut lines) = (OK_LINE.len()..OK_LINE.len() + len, Vec::new());
        for (name, value) in split_lines(&self.bytes[range.clone()]) {
            if let Some(value) = edit(name, value) {
                push_line(&mut lines, name, value);
            }
        }
        self.bytes.splice(range, lines.iter().copied());
        lines.len()
    }

    /// The header lines that have been added to a head which is not finished.
    pub fn header_lines(&self) -> &[u8] {
        &self.bytes[OK_LINE.len()..]
    }

    /// Adds lines that [`header_lines`](Self::header_lines) gave, except those whose name the head
    /// has already. `Set-Cookie` and `Vary` add up, so those are always added.
    pub fn add_missing(&mut self, lines: &[u8]) {
        let own = OK_LINE.len()..self.bytes.len();
        if own.is_empty() {
            return self.push(lines);
        }
        let mut cookies = Vec::new();
        for (name, value) in split_lines(lines) {
            let is_name = |other: &[u8]| name.eq_ignore_ascii_case(other);
            if is_name(b"set-cookie") {
                push_line(&mut cookies, name, value);
            } else if adds_up(name)
                || !split_lines(&self.bytes[own.clone()]).any(|(other, _)| is_name(other))
            {
                push_line(&mut self.bytes, name, value);
            }
        }
        // A client keeps the last cookie of each name, which must be the head's own.
        self.bytes.splice(own.start..own.start, cookies);
    }

    /// Adds the `Content-Type` of plain UTF-8 text.
    #[inline]
    pub fn add_plain_text_type(&mut self) {
        self.push("Content-Type: text/plain; charset=utf-8\r\n");
    }

    /// Sets the status, adds the headers that the server writes itself, and ends the head.
    #[inline]
    pub fn finish(&mut self, status: Status, framing: ReplyFraming, connection: ConnectionHeader) {
        if status != Status::OK {
            self.replace_status(status);
        }
        self.bytes.extend_from_slice(self.date_line.as_bytes());
        match framing {
            ReplyFraming::Length(length) => {
                self.push("Content-Length: ");
                self.push(itoa::Buffer::new().format(length));
                self.push("\r\n");
            }
            ReplyFraming::Chunked => self.push("Transfer-Encoding: chunked\r\n"),
            ReplyFraming::NoBody | ReplyFraming::UntilClose => {}
        }
        match connection {
            ConnectionHeader::Omitted => {}
            ConnectionHeader::KeepAlive => self.push("Connection: keep-alive\r\n"),
            ConnectionHeader::Close => self.push("Connection: close\r\n"),
        }
        self.push("\r\n");
    }

    /// Ends the head as that of a 101 reply, which has no date and no body.
    pub fn finish_upgrade(&mut self) {
        self.replace_status("101 Switching Protocols");
        self.push("\r\n");
    }

    /// Appends a body to the finished head, so that both can be sent in one call.
    #[inline]
    pub fn append_body(&mut self, body: &[u8]) {
        self.push(body);
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// This is kept out of line, so that the common 200 reply does not pay for its formatting.
    #[inline(never)]
    fn replace_status(&mut self, status: impl ToString) {
        let status = status.to_string();
        self.bytes.splice("HTTP/1.1 ".len()..OK_LINE.len() - "\r\n".len(), status.bytes());
    }

    #[inline]
    fn push(&mut self, text: impl AsRef<[u8]>) {
        self.bytes.extend_from_slice(text.as_ref());
    }
}

fn push_line(lines: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    for part in [name, b": ", value, b"\r\n"] {
        lines.extend_from_slice(part);
    }
}

/// The names and values in header lines that a `HeadBuffer` has written.
pub(crate) fn split_lines(lines: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    lines.split(|&byte| byte == b'\n').filter_map(|line| {
        let (name, rest) = line.split_at(memchr::memchr(b':', line)?);
        Some((name, rest.strip_prefix(b": ")?.strip_suffix(b"\r")?))
    })
}

/// The value of the first of those lines that has this name.
pub(crate) fn find_in_lines<'a>(lines: &'a [u8], name: &str) -> Option<&'a [u8]> {
    Some(split_lines(lines).find(|(found, _)| found.eq_ignore_ascii_case(name.as_bytes()))?.1)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const DATE: &str = "Date: Thu, 01 Jan 1970 00:00:00 GMT\r\n";

    fn started() -> HeadBuffer {
        let mut head = HeadBuffer::default();
        head.set_date(Instant::now(), SystemTime::UNIX_EPOCH);
        head.start();
        head
    }

    fn text(head: &HeadBuffer) -> &str {
        str::from_utf8(head.as_bytes()).unwrap()
    }

    #[test]
    fn the_status_is_set_last_and_a_value_cannot_split_the_head() {
        let mut head = started();
        head.add_header("A", b"b\r\nC: d");
        head.finish(Status::NOT_FOUND, ReplyFraming::Length(2), ConnectionHeader::Omitted);
        head.append_body(b"no");
        let expected =
            format!("HTTP/1.1 404 Not Found\r\nA: b  C: d\r\n{DATE}Content-Length: 2\r\n\r\nno");
        assert_eq!(text(&head), expected);
    }

    #[test]
    fn framing_and_connection_have_their_headers() {
        use {ConnectionHeader::*, ReplyFraming::*};
        let mut head = started();
        for (framing, connection, lines) in [
            (Chunked, Omitted, "Transfer-Encoding: chunked\r\n"),
            (UntilClose, Close, "Connection: close\r\n"),
            (NoBody, KeepAlive, "Connection: keep-alive\r\n"),
        ] {
            head.start();
            head.finish(Status::OK, framing, connection);
            assert_eq!(text(&head), format!("{OK_LINE}{DATE}{lines}\r\n"));
        }
    }

    #[test]
    fn the_date_follows_the_clock_but_not_to_before_1970() {
        let (mut head, second) = (started(), Duration::from_secs(1));
        head.set_date(Instant::now(), SystemTime::UNIX_EPOCH + second);
        assert_eq!(head.date_line, DATE.replace(":00 ", ":01 "));
        head.set_date(Instant::now(), SystemTime::UNIX_EPOCH - second);
        assert_eq!(head.date_line, DATE);
    }
}
