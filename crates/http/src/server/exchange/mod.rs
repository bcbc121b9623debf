//! `Exchange`: the state of one request and its reply. It does no I/O.

use super::extras::{Extras, Serial};
use super::queued_files::QueuedFiles;
use super::watch::Interrupts;
use crate::proto::head::{Head, Version};
use crate::proto::head_buffer::{ConnectionHeader, ReplyFraming};
use crate::proto::{Method, Status};

/// How far the current request has been answered.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Progress {
    /// The user's code has the `Reply`, or has dropped it without answering.
    Unanswered,
    /// The reply was put off, and a `LaterReply` will give it.
    Deferred,
    /// The head has been sent, and a `BodyStream` is sending the body.
    Streaming,
    /// No reply is owed. A new connection starts here.
    #[default]
    Answered,
    /// The connection is closing, or has been handed to another handler.
    Closed,
}

/// The state of the request's body.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum RequestBody {
    /// The whole body has been read, or there is none.
    #[default]
    Complete,
    /// The body is streamed, and the client will not send it before `100 Continue`.
    AwaitingContinue,
    /// The body is streamed and has not ended. The route may never read it.
    Arriving,
    /// The body has not ended, but the reply is an error, so the rest is not wanted.
    Rejected,
}

/// Whether the reply's body is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum ReplyBody {
    #[default]
    Sent,
    /// The request's method is `HEAD`, or the status allows no body.
    Omitted,
}

/// What becomes of the connection after the reply. `Close` is never taken back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Persistence {
    #[default]
    KeepAlive,
    Close,
}

/// What a reply's head must say, and whether a body follows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ReplyPlan {
    pub framing: ReplyFraming,
    pub connection: ConnectionHeader,
    pub body: ReplyBody,
}

/// The current request of a connection, and its reply.
///
/// Invariant: a reply that has begun while the request's body is incomplete is the connection's
/// last. Otherwise the rest of that body could be parsed as the next request.
#[derive(Debug, Default)]
pub(crate) struct Exchange {
    progress: Progress,
    version: Version,
    request_body: RequestBody,
    reply_body: ReplyBody,
    persistence: Persistence,
    /// Whether `StaticFiles` has looked a path up for this connection.
    pub has_looked_up_file: bool,
    pub queued_files: QueuedFiles,
    pub interrupts: Interrupts,
    /// `None` until the connection uses a hook or a stream, or keeps something for a later reply.
    pub extras: Option<Box<Extras>>,
}

impl Exchange {
    #[inline]
    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// The extras, which are made if need be.
    pub fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// Identifies the reply that is owed now.
    pub fn serial(&self) -> Serial {
        self.extras.as_ref().map_or_else(Serial::default, |extras| extras.serial())
    }

    /// Whether a `LaterReply` or a `BodyStream` has yet to finish the reply.
    pub fn is_reply_pending(&self) -> bool {
        matches!(self.progress, Progress::Deferred | Progress::Streaming)
    }

    /// Whether the request has a streamed body that has not ended.
    #[inline]
    pub fn is_body_incomplete(&self) -> bool {
        self.request_body != RequestBody::Complete
    }

    /// Whether the request that is being read has its reply already, or the start of it. That can
    /// only happen to a request with a streamed body.
    pub fn has_replied_early(&self) -> bool {
        self.is_body_incomplete() && self.progress != Progress::Deferred
    }

    /// Whether the last reply is complete, so that the connection should close now. If a request
    /// is partly read, the close waits for the rest of it, unless its body was rejected.
    #[inline]
    pub fn should_close(&self, mid_request: bool) -> bool {
        self.progress == Progress::Answered
            && self.persistence == Persistence::Close
            && (self.request_body == RequestBody::Rejected || !mid_request)
    }

    /// Looks at the first bytes of the next request, so that the refusal of a `HEAD` request has
    /// no body even if its head cannot be parsed.
    #[inline]
    pub fn preview_request(&mut self, bytes: &[u8]) {
        self.reply_body =
            if bytes.starts_with(b"HEAD ") { ReplyBody::Omitted } else { ReplyBody::Sent };
    }

    /// Starts on a request that is ready for the route.
    #[inline]
    pub fn begin_request(&mut self, head: &Head, body: RequestBody) {
        debug_assert_eq!(self.progress, Progress::Answered, "requests are served one at a time");
        self.progress = Progress::Unanswered;
        self.version = head.version;
        self.request_body = body;
        self.reply_body =
            if head.method == Method::HEAD { ReplyBody::Omitted } else { ReplyBody::Sent };
        if !head.keep_alive {
            self.close_after_reply();
        }
    }

    /// Returns whether the client is waiting for `100 Continue`, which the caller must then send.
    #[must_use]
    pub fn take_continue(&mut self) -> bool {
        let awaited = self.request_body == RequestBody::AwaitingContinue;
        if awaited {
            self.request_body = RequestBody::Arriving;
        }
        awaited
    }

    /// Records that a streamed request body has been read to its end.
    pub fn end_request_body(&mut self) {
        self.request_body = RequestBody::Complete;
    }

    /// Records that a `LaterReply` will give the reply.
    pub fn defer_reply(&mut self) {
        self.set_progress(Progress::Deferred);
    }

    /// Records that the user's code is about to be given the reply that it put off.
    pub fn resume_reply(&mut self) {
        self.set_progress(Progress::Unanswered);
    }

    /// Records that the reply is being sent, and decides what its head must say. `length` is the
    /// length of the body, if that is known.
    #[inline]
    pub fn send_reply(&mut self, status: Status, length: Option<u64>) -> ReplyPlan {
        let (framing, body) = match (status, length, self.version) {
            (Status::NO_CONTENT | Status::NOT_MODIFIED, ..) => {
                (ReplyFraming::NoBody, ReplyBody::Omitted)
            }
            (Status::RESET_CONTENT, ..) => (ReplyFraming::Length(0), ReplyBody::Omitted),
            (_, Some(length), _) => (ReplyFraming::Length(length), self.reply_body),
            (_, None, Version::Http11) => (ReplyFraming::Chunked, self.reply_body),
            (_, None, Version::Http10) => {
                self.close_after_reply();
                (ReplyFraming::UntilClose, self.reply_body)
            }
        };
        if self.is_body_incomplete() {
            self.close_after_reply();
            if status >= Status::BAD_REQUEST {
                self.request_body = RequestBody::Rejected;
            }
        }
        self.set_progress(Progress::Answered);
        let connection = match (self.persistence, self.version) {
            (Persistence::Close, _) => ConnectionHeader::Close,
            (Persistence::KeepAlive, Version::Http10) => ConnectionHeader::KeepAlive,
            (Persistence::KeepAlive, Version::Http11) => ConnectionHeader::Omitted,
        };
        ReplyPlan { framing, connection, body }
    }

    /// Has a body of unknown length end with the connection, as it must for HTTP/1.0.
    pub fn forgo_chunks(&mut self) {
        self.version = Version::Http10;
    }

    /// Records that `send_reply` covered only the head, and that a `BodyStream` sends the body.
    pub fn begin_stream(&mut self) {
        debug_assert_eq!(self.progress, Progress::Answered, "the head is sent before the body");
        self.set_progress(Progress::Streaming);
    }

    /// Goes on with a body that another process has begun, and that ends with the connection.
    pub fn resume_stream(&mut self) {
        self.close_after_reply();
        self.set_progress(Progress::Streaming);
    }

    /// Records that the `BodyStream` has sent the whole body.
    pub fn end_stream(&mut self) {
        if self.progress == Progress::Streaming {
            self.set_progress(Progress::Answered);
        }
    }

    /// Makes the current request the connection's last.
    #[inline]
    pub fn close_after_reply(&mut self) {
        self.persistence = Persistence::Close;
    }

    /// Records that HTTP is done with the connection, because of a close or an upgrade.
    pub fn close(&mut self) {
        self.set_progress(Progress::Closed);
    }

    #[inline]
    fn set_progress(&mut self, progress: Progress) {
        self.progress = progress;
        let replying = matches!(progress, Progress::Streaming | Progress::Answered);
        debug_assert!(
            !(replying && self.is_body_incomplete()) || self.persistence == Persistence::Close,
            "a reply that begins before the request's body has ended must be the last: {self:?}"
        );
    }
}

#[cfg(test)]
mod tests;
