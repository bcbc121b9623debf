//! `Session`: takes requests from a connection's input one at a time, and has each one answered.

mod ending;

use std::io;
use std::mem::{self, MaybeUninit};

use handbell_net::{Input, TcpConnection};

use super::deadlines::{Awaiting, Deadlines};
use super::exchange::{Exchange, Progress, RequestBody};
use super::request::BodySink;
use super::shutdown::ShutdownQuota;
use super::{Reply, Request, extras};
use crate::proto::body::{BODY_TOO_LARGE, BodyScan, Decoder, Step, whole_body};
use crate::proto::head::{self, Framing, HEAD_TOO_LARGE, Head};
use crate::proto::head_buffer::{CONTINUE, HeadBuffer};
use crate::proto::{Refusal, Status};

/// The default limit on headers. Up to this many are parsed on the stack.
pub(crate) const MAX_HEADERS: usize = 100;
const PANICKED: Refusal = Refusal(Status::INTERNAL_SERVER_ERROR, "the body could not be handled");
/// What a session saves while it waits for the rest of a buffered body. At any other time it saves
/// no bytes. A later release must go on reading both.
const SAVED_IN_BODY: &[u8] = &[1];

pub(crate) type Route<'a> = &'a mut dyn FnMut(&Request, Reply);

/// Chooses the requests whose bodies are streamed.
type StreamFilter = Box<dyn Fn(&Request) -> bool>;

pub(crate) struct Settings {
    pub max_head: usize,
    pub max_headers: usize,
    pub max_body: usize,
    pub stream_filter: Option<StreamFilter>,
    /// The paths of the route, if a tower service has all the others.
    #[cfg(feature = "tower-0_5")]
    pub own_paths: Option<super::service::OwnPaths>,
}

/// Which part of a request is being read.
enum Reading {
    /// A head. The number is how many of its bytes have been seen, and is 0 between requests.
    Head(usize),
    /// A body that the route gets whole. The request stays in the connection's input until it is
    /// complete, so that the server's limits on memory count it.
    Buffered(BodyScan),
    /// A body that the process before this one was buffering. That process has sent any
    /// `100 Continue`, and this one has yet to parse the head.
    Restored,
    /// A body that goes to `sink` piece by piece. `delivered` counts its bytes so far.
    Streamed { decoder: Decoder, delivered: u64, sink: Box<dyn BodySink> },
}

/// The HTTP state of one connection.
pub(crate) struct Session {
    pub settings: Settings,
    pub deadlines: Deadlines,
    pub exchange: Exchange,
    reading: Reading,
    quota: ShutdownQuota,
}

impl Session {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            deadlines: Deadlines::new(),
            exchange: Exchange::default(),
            reading: Reading::Head(0),
            quota: ShutdownQuota::default(),
        }
    }

    /// Whether part of a request has arrived, and the rest has not.
    pub fn is_mid_request(&self) -> bool {
        !matches!(self.reading, Reading::Head(0))
    }

    /// Whether the next input is, or goes on with, the head of a request that can be served now.
    #[cfg(feature = "tower-0_5")]
    pub fn awaits_head(&self) -> bool {
        self.exchange.progress() == Progress::Answered && matches!(self.reading, Reading::Head(_))
    }

    /// Whether every request so far has been read and answered.
    pub fn is_between_requests(&self) -> bool {
        self.exchange.progress() == Progress::Answered && !self.is_mid_request()
    }

    /// What another process needs beside the unread input. `None` if the connection must stay,
    /// because the user's code has part of the exchange or the connection is about to close.
    pub fn save(&self) -> Option<Vec<u8>> {
        if self.exchange.progress() != Progress::Answered || self.exchange.should_close(false) {
            return None;
        }
        match self.reading {
            Reading::Head(_) => Some(Vec::new()),
            Reading::Buffered(_) | Reading::Restored => Some(SAVED_IN_BODY.into()),
            Reading::Streamed { .. } => None,
        }
    }

    /// Takes what [`save`](Self::save) gave.
    pub fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.reading = match saved {
            [] => Reading::Head(0),
            SAVED_IN_BODY => Reading::Restored,
            _ => {
                let message = "the saved state is not HTTP's, and no Restart::handler takes it";
                return Err(io::Error::new(io::ErrorKind::InvalidData, message));
            }
        };
        Ok(())
    }

    /// Serves the requests in `input` until it has to wait, and then starts the right deadline.
    #[inline]
    pub fn serve(
        &mut self,
        conn: &mut TcpConnection,
        input: &mut Input,
        buffer: &mut HeadBuffer,
        route: Route,
    ) {
        let awaiting = loop {
            let step = match self.exchange.progress() {
                Progress::Closed => return,
                _ if matches!(self.reading, Reading::Streamed { .. }) => {
                    self.deliver_body(conn, input)
                }
                Progress::Answered if input.is_empty() => Ok(Some(Awaiting::Request)),
                // The connection offers the remaining input again once its output has drained.
                Progress::Answered if conn.is_output_full() => Ok(Some(Awaiting::Nothing)),
                Progress::Answered if self.exchange.queued_files.is_full(conn) => {
                    conn.protocol().pause();
                    Ok(Some(Awaiting::Nothing))
                }
                Progress::Answered => self.take_request(conn, input, buffer, route),
                _ if input.is_empty() => Ok(Some(self.await_reply(conn))),
                // A pipelined request has to wait for the reply before it.
                _ => {
                    conn.protocol().pause();
                    Ok(Some(self.await_reply(conn)))
                }
            };
            match step {
                // The connection would close for this much unread input, and tell the client nothing.
                Ok(Some(Awaiting::Head)) if input.len() > conn.protocol().max_input() => {
                    self.refuse(conn, buffer, HEAD_TOO_LARGE);
                }
                Ok(Some(Awaiting::Body(_)))
                    if matches!(self.reading, Reading::Buffered(_))
                        && input.len() > conn.protocol().max_input() =>
                {
                    self.refuse(conn, buffer, BODY_TOO_LARGE);
                }
                Ok(Some(awaiting)) => break awaiting,
                Ok(None) => self.finish_exchange(conn, buffer),
                Err(refusal) => self.refuse(conn, buffer, refusal),
            }
        };
        self.deadlines.wait_for(conn, awaiting);
        if self.quota.has_begun() && awaiting == Awaiting::Request {
            // What looked like another request may have been only empty lines.
            self.check_shutdown(conn, input.peek());
            self.finish_exchange(conn, buffer);
        }
    }

    /// What to wait for while a reply is deferred or streaming, and its request has been read.
    fn await_reply(&self, conn: &mut TcpConnection) -> Awaiting {
        if self.exchange.interrupts.has_client_ended() {
            return Awaiting::Reply;
        }
        conn.protocol().watch_peer_end();
        Awaiting::Nothing
    }

    /// If the server is shutting down, tells the reply's owner, and makes the current request the
    /// last unless another had arrived. `rest` is the unconsumed input that the callback was lent.
    #[inline]
    pub fn check_shutdown(&mut self, conn: &mut TcpConnection, rest: &[u8]) {
        if conn.is_shutting_down() {
            self.wind_down(conn, rest);
        }
    }

    /// [`check_shutdown`](Self::check_shutdown), for a shutdown that is known to have begun.
    #[cold]
    pub fn wind_down(&mut self, conn: &mut TcpConnection, rest: &[u8]) {
        self.exchange.interrupts.report_shutdown();
        if !self.quota.has_more(conn, rest) {
            self.exchange.close_after_reply();
        }
    }

    /// Parses the next request and runs the route, in which case it returns `None`. If the request
    /// is incomplete, it returns the part that is missing.
    #[inline]
    fn take_request(
        &mut self,
        conn: &mut TcpConnection,
        input: &mut Input,
        buffer: &mut HeadBuffer,
        route: Route,
    ) -> Result<Option<Awaiting>, Refusal> {
        let awaiting = self.check_new_bytes(input)?;
        self.exchange.preview_request(input.peek());
        if awaiting.is_some() {
            return Ok(awaiting);
        }
        let (mut on_stack, mut on_heap) = ([MaybeUninit::uninit(); MAX_HEADERS], Vec::new());
        let slots = on_stack.get_mut(..self.settings.max_headers).unwrap_or_else(|| {
            on_heap.resize(self.settings.max_headers, MaybeUninit::uninit());
            &mut on_heap
        });
        let mut spare_slots = Vec::new();
        let parsed = head::parse(input.peek(), slots, &mut spare_slots, self.settings.max_head)?;
        let Some(head) = parsed else {
            self.reading = Reading::Head(input.len());
            return Ok(Some(Awaiting::Head));
        };

        if self.exchange.extras.is_some() {
            extras::begin_exchange(conn, &mut self.exchange, buffer, Some(&head))?;
        }

        let mut joined = Vec::new();
        let mut body = &[][..];
        let mut len = head.len;
        let mut body_state = RequestBody::Complete;
        if head.framing != Framing::Length(0) {
            if self.is_streamed(conn, &head)? {
                body_state = if head.expects_continue {
                    RequestBody::AwaitingContinue
                } else {
                    RequestBody::Arriving
                };
            } else if let Some(end) = self.find_end(conn, &head, input.peek())? {
                (body, len) = (whole_body(head.framing, &input.peek()[len..end], &mut joined), end);
            } else {
                return Ok(Some(Awaiting::Body(input.len() as u64)));
            }
        }
        input.consume(len);
        self.quota.consume(len);
        self.check_shutdown(conn, input.peek());
        self.exchange.begin_request(&head, body_state);
        self.run_route(
            conn,
            buffer,
            route,
            &Request { max_body: self.settings.max_body, ..Request::new(&head, body) },
        );
        Ok(None)
    }

    /// Looks only at the bytes that are new, and returns what to wait for if they cannot have
    /// completed the request. This saves parsing the head again for every small piece that arrives.
    #[inline]
    fn check_new_bytes(&mut self, input: &mut Input) -> Result<Option<Awaiting>, Refusal> {
        Ok(match &mut self.reading {
            Reading::Head(0) => {
                // RFC 9112 asks a server to ignore empty lines before a request.
                while let [b'\n', ..] | [b'\r', b'\n', ..] = input.peek() {
                    input.consume(1);
                }
                matches!(input.peek(), [] | [b'\r']).then_some(Awaiting::Request)
            }
            Reading::Head(seen) => {
                let new_line = input.peek()[mem::replace(seen, input.len())..].contains(&b'\n');
                (!new_line && input.len() < self.settings.max_head).then_some(Awaiting::Head)
            }
            Reading::Buffered(scan) => {
                let whole = scan.advance(input.peek(), self.settings.max_body)?;
                (!whole).then_some(Awaiting::Body(input.len() as u64))
            }
            Reading::Restored | Reading::Streamed { .. } => None,
        })
    }

    /// Asks the user whether to stream this body. A body that is being buffered stays so.
    fn is_streamed(&mut self, conn: &mut TcpConnection, head: &Head) -> Result<bool, Refusal> {
        #[cfg(feature = "tower-0_5")]
        if self.settings.own_paths.is_some_and(|own| !own.contains(Request::new(head, &[]).path()))
        {
            let is_new = matches!(self.reading, Reading::Head(_));
            return Ok(super::service::streams_body(head, self.settings.max_body)? && is_new);
        }
        match (&self.settings.stream_filter, &self.reading) {
            (None, _) | (_, Reading::Buffered(_) | Reading::Restored) => Ok(false),
            (Some(pick), _) => {
                conn.protocol().run_request(|_| pick(&Request::new(head, &[]))).ok_or(PANICKED)
            }
        }
    }

    /// Returns where a request with a buffered body ends in `bytes`. If the body is incomplete, it
    /// starts to wait for the rest, and returns `None`.
    fn find_end(
        &mut self,
        conn: &mut TcpConnection,
        head: &Head,
        bytes: &[u8],
    ) -> Result<Option<usize>, Refusal> {
        if let Reading::Buffered(scan) = self.reading {
            return Ok(Some(scan.request_len()));
        }
        let mut scan = BodyScan::new(head);
        if scan.advance(bytes, self.settings.max_body.min(conn.protocol().max_input()))? {
            return Ok(Some(scan.request_len()));
        }
        let before = mem::replace(&mut self.reading, Reading::Buffered(scan));
        if head.expects_continue && !matches!(before, Reading::Restored) {
            conn.send(CONTINUE);
        }
        Ok(None)
    }

    /// Calls the route. If the route asks to read the body, this also starts to deliver it.
    #[inline]
    fn run_route(
        &mut self,
        conn: &mut TcpConnection,
        buffer: &mut HeadBuffer,
        route: Route,
        request: &Request,
    ) {
        self.reading = Reading::Head(0);
        self.deadlines.restart();
        self.lend_reply(conn, buffer, |reply| route(request, reply));

        let Some(mut sink) = request.sink.take() else { return };
        if self.exchange.is_body_incomplete() {
            if self.exchange.progress() == Progress::Deferred && self.exchange.take_continue() {
                conn.send(CONTINUE);
            }
            conn.protocol().watch_peer_end();
            let decoder = Decoder::new(request.head.framing);
            self.reading = Reading::Streamed { decoder, delivered: 0, sink };
            return;
        }
        let outcome = conn.protocol().run_request(|conn| {
            if !request.body.is_empty() {
                sink.data(request.body, conn);
            }
            sink.end(conn);
        });
        if outcome.is_none() {
            self.exchange.close_after_reply();
        }
    }

    /// Gives a `Reply` to the user's code. If that code panics, this request is the last.
    #[inline]
    pub fn lend_reply(
        &mut self,
        conn: &mut TcpConnection,
        buffer: &mut HeadBuffer,
        answer: impl FnOnce(Reply),
    ) {
        let outcome = conn
            .protocol()
            .run_request(|conn| answer(Reply::new(conn, &mut self.exchange, buffer)));
        if outcome.is_none() {
            self.exchange.close_after_reply();
        }
    }

    /// [`lend_reply`](Self::lend_reply), for a reply that was put off.
    pub fn resume_reply(
        &mut self,
        conn: &mut TcpConnection,
        buffer: &mut HeadBuffer,
        answer: impl FnOnce(Reply),
    ) {
        self.check_shutdown(conn, &[]);
        self.exchange.resume_reply();
        self.lend_reply(conn, buffer, |reply| answer(reply.resumed()));
    }

    /// Gives the sink what has arrived of a streamed body. Returns `None` once the body has ended.
    fn deliver_body(
        &mut self,
        conn: &mut TcpConnection,
        input: &mut Input,
    ) -> Result<Option<Awaiting>, Refusal> {
        while let Reading::Streamed { decoder, delivered, sink } = &mut self.reading {
            // A pause holds back data, but not the end of the body. Resuming calls the handler
            // only if there is unread input, so an end that was held back might never be reported.
            let held = !conn.is_open() || conn.is_read_paused() && !decoder.is_finished();
            let before = input.len();
            let step = if held { Step::NeedMore } else { decoder.next(input)? };
            self.quota.consume(before - input.len());
            match step {
                Step::NeedMore => return Ok(Some(Awaiting::Body(*delivered))),
                Step::Announced(_) => {}
                Step::Data(piece) => {
                    *delivered += piece.len() as u64;
                    conn.protocol().run_request(|conn| sink.data(piece, conn)).ok_or(PANICKED)?;
                }
                Step::End => break,
            }
        }
        if let Reading::Streamed { sink, .. } = mem::replace(&mut self.reading, Reading::Head(0)) {
            conn.protocol().run_request(|conn| sink.end(conn)).ok_or(PANICKED)?;
        }
        self.exchange.end_request_body();
        self.check_shutdown(conn, input.peek());
        Ok(None)
    }
}
