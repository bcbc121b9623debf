//! `Session`: takes requests from a connection's input, one at a time, and sees each answered.

use std::mem::{self, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use handbell_net::{Input, TcpConnection};

use crate::body::{Decoder, Step};
use crate::deadlines::{Awaiting, Deadlines};
use crate::exchange::{Desk, Exchange, Progress};
use crate::head::{self, Framing, Head};
use crate::request::Sink;
use crate::status::Refusal;
use crate::{Reply, Request, Status};

pub(crate) const MAX_HEADERS: usize = 100;
/// How much chunk framing a buffered body may bring.
pub(crate) const MAX_FRAMING: usize = 7 << 20;
const TOO_LARGE: Refusal = Refusal(Status::CONTENT_TOO_LARGE, "the body is too long");
const PANICKED: Refusal = Refusal(Status::INTERNAL_SERVER_ERROR, "the body could not be handled");

pub(crate) type Route<'a> = &'a mut dyn FnMut(&Request, Reply);

type Pick = Box<dyn Fn(&Request) -> bool>;

pub(crate) struct Settings {
    pub max_head: usize,
    pub max_headers: usize,
    pub max_body: usize,
    pub streams: Option<Pick>,
}

enum Reading {
    /// So many bytes of a head have been parsed, and found incomplete.
    Head(usize),
    /// The request stays in the input until it is whole, so that the server's limits count it.
    Buffered(Scan),
    /// So many bytes of the body have been passed on.
    Streamed(Decoder, u64, Box<dyn Sink>),
}

/// How far a buffered body has been checked.
#[derive(Clone, Copy)]
struct Scan {
    decoder: Decoder,
    head_len: usize,
    /// From the start of the head.
    offset: usize,
    announced: u64,
}

pub(crate) struct Session {
    pub settings: Settings,
    pub deadlines: Deadlines,
    pub exchange: Exchange,
    reading: Reading,
}

impl Session {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            deadlines: Deadlines::new(),
            exchange: Exchange::default(),
            reading: Reading::Head(0),
        }
    }

    /// Whether part of a request has arrived, and the rest has not.
    pub fn is_mid_request(&self) -> bool {
        !matches!(self.reading, Reading::Head(0))
    }

    /// Answers all that can be answered now.
    #[inline]
    pub fn serve(
        &mut self,
        conn: &mut TcpConnection,
        input: &mut Input,
        desk: &mut Desk,
        route: Route,
    ) {
        let awaiting = loop {
            let step = match self.exchange.progress {
                Progress::Over => return,
                _ if matches!(self.reading, Reading::Streamed(..)) => self.pass_body(conn, input),
                Progress::Answered if input.is_empty() => Ok(Some(Awaiting::Request)),
                // What is left comes again after the drain.
                Progress::Answered if conn.is_output_full() => Ok(Some(Awaiting::Nothing)),
                Progress::Answered => self.take_request(conn, input, desk, route),
                _ if input.is_empty() => Ok(Some(Awaiting::Nothing)),
                _ => {
                    conn.pause_read();
                    Ok(Some(Awaiting::Nothing))
                }
            };
            match step {
                Ok(Some(awaiting)) => break awaiting,
                Ok(None) => self.conclude(conn, desk),
                Err(refusal) => self.refuse(conn, desk, refusal),
            }
        };
        self.deadlines.note(conn, awaiting);
    }

    /// Returns what it has to wait for, or `None` if it has run the route.
    #[inline]
    fn take_request(
        &mut self,
        conn: &mut TcpConnection,
        input: &mut Input,
        desk: &mut Desk,
        route: Route,
    ) -> Result<Option<Awaiting>, Refusal> {
        let awaiting = self.check_new_bytes(input)?;
        self.exchange.head_only = input.peek().starts_with(b"HEAD ");
        if awaiting.is_some() {
            return Ok(awaiting);
        }
        let (mut few, mut many) = ([MaybeUninit::uninit(); MAX_HEADERS], Vec::new());
        let room = few.get_mut(..self.settings.max_headers).unwrap_or_else(|| {
            many.resize(self.settings.max_headers, MaybeUninit::uninit());
            &mut many
        });
        let Some(head) = head::parse(input.peek(), room, self.settings.max_head)? else {
            self.reading = Reading::Head(input.len());
            return Ok(Some(Awaiting::Head));
        };

        let mut joined = Vec::new();
        let mut body = &[][..];
        let mut len = head.len;
        if head.framing != Framing::Length(0) {
            if self.is_streamed(conn, &head)? {
                self.exchange.body_pending = true;
                self.exchange.owes_continue = head.expects_continue;
            } else if let Some(end) = self.find_end(conn, &head, input.peek())? {
                (body, len) = (whole_body(head.framing, &input.peek()[len..end], &mut joined), end);
            } else {
                return Ok(Some(Awaiting::Body(input.len() as u64)));
            }
        }
        input.consume(len);
        self.run_route(conn, desk, route, &Request::new(&head, body));
        Ok(None)
    }

    /// Returns what to wait for, if parsing the head again would be a waste. So a request that
    /// arrives in small pieces takes linear time.
    #[inline]
    fn check_new_bytes(&mut self, input: &mut Input) -> Result<Option<Awaiting>, Refusal> {
        Ok(match &mut self.reading {
            Reading::Head(0) => {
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
            Reading::Streamed(..) => None,
        })
    }

    fn is_streamed(&mut self, conn: &mut TcpConnection, head: &Head) -> Result<bool, Refusal> {
        match (&self.settings.streams, &self.reading) {
            (None, _) | (_, Reading::Buffered(_)) => Ok(false),
            (Some(pick), _) => guard(conn, |_| pick(&Request::new(head, &[]))).ok_or(PANICKED),
        }
    }

    /// Where the request ends in `bytes`, if it is all there.
    fn find_end(
        &mut self,
        conn: &mut TcpConnection,
        head: &Head,
        bytes: &[u8],
    ) -> Result<Option<usize>, Refusal> {
        if let Reading::Buffered(scan) = self.reading {
            return Ok(Some(scan.offset));
        }
        let announced = if let Framing::Length(length) = head.framing { length } else { 0 };
        let decoder = Decoder::new(head.framing);
        let mut scan = Scan { decoder, head_len: head.len, offset: head.len, announced };
        if scan.advance(bytes, self.settings.max_body)? {
            return Ok(Some(scan.offset));
        }
        self.reading = Reading::Buffered(scan);
        self.exchange.owes_continue = head.expects_continue;
        self.exchange.send_continue(conn);
        Ok(None)
    }

    #[inline]
    fn run_route(
        &mut self,
        conn: &mut TcpConnection,
        desk: &mut Desk,
        route: Route,
        request: &Request,
    ) {
        self.reading = Reading::Head(0);
        self.deadlines.restart();
        self.exchange.begin(request.head);
        self.answer(conn, desk, |reply| route(request, reply));

        let Some(mut sink) = request.sink.take() else { return };
        if self.exchange.body_pending {
            if self.exchange.progress == Progress::Promised {
                self.exchange.send_continue(conn);
            }
            self.reading = Reading::Streamed(Decoder::new(request.head.framing), 0, sink);
            return;
        }
        let fed = guard(conn, |conn| {
            if !request.body.is_empty() {
                sink.data(request.body, conn);
            }
            sink.end(conn);
        });
        self.exchange.last |= fed.is_none();
    }

    /// Lends the reply to users' code.
    #[inline]
    pub fn answer(
        &mut self,
        conn: &mut TcpConnection,
        desk: &mut Desk,
        answer: impl FnOnce(Reply),
    ) {
        self.exchange.progress = Progress::Unanswered;
        let answered = guard(conn, |conn| answer(Reply::new(conn, &mut self.exchange, desk)));
        self.exchange.last |= answered.is_none();
    }

    /// Gives the sink what has arrived of a streamed body.
    fn pass_body(
        &mut self,
        conn: &mut TcpConnection,
        input: &mut Input,
    ) -> Result<Option<Awaiting>, Refusal> {
        while let Reading::Streamed(decoder, passed, sink) = &mut self.reading {
            // Resuming brings only input that is left, so a pause must not hold back the end alone.
            let held = !conn.is_open() || conn.is_read_paused() && *decoder != Decoder::Plain(0);
            match if held { Step::NeedMore } else { decoder.next(input)? } {
                Step::NeedMore => return Ok(Some(Awaiting::Body(*passed))),
                Step::Announced(_) => {}
                Step::Data(piece) => {
                    *passed += piece.len() as u64;
                    guard(conn, |conn| sink.data(piece, conn)).ok_or(PANICKED)?;
                }
                Step::End => break,
            }
        }
        if let Reading::Streamed(_, _, sink) = mem::replace(&mut self.reading, Reading::Head(0)) {
            guard(conn, |conn| sink.end(conn)).ok_or(PANICKED)?;
        }
        (self.exchange.body_pending, self.exchange.owes_continue) = (false, false);
        Ok(None)
    }

    /// Answers for a reply that was dropped, and closes after the last.
    #[inline]
    pub fn conclude(&mut self, conn: &mut TcpConnection, desk: &mut Desk) {
        if self.exchange.progress == Progress::Unanswered {
            Reply::new(conn, &mut self.exchange, desk).error(Status::INTERNAL_SERVER_ERROR);
        }
        if self.exchange.progress == Progress::Answered
            && self.exchange.last
            && (self.exchange.body_rejected || !self.is_mid_request())
        {
            self.close(conn);
        }
    }

    /// Says why, unless a reply has begun, and closes. The client can read it while still sending.
    #[cold]
    pub fn refuse(
        &mut self,
        conn: &mut TcpConnection,
        desk: &mut Desk,
        Refusal(status, why): Refusal,
    ) {
        let replied = self.exchange.body_pending && self.exchange.progress != Progress::Promised;
        if self.exchange.progress == Progress::Streaming {
            conn.abort();
        } else if !replied {
            self.exchange.last = true;
            Reply::new(conn, &mut self.exchange, desk)
                .status(status)
                .text(format!("{status}: {why}\n"));
        }
        self.close(conn);
    }

    pub fn close(&mut self, conn: &mut TcpConnection) {
        self.exchange.progress = Progress::Over;
        conn.close();
    }
}

impl Scan {
    /// Checks what is new in `bytes`, and returns whether the body is whole.
    fn advance(&mut self, bytes: &[u8], max_body: usize) -> Result<bool, Refusal> {
        let mut input = Input::new(&bytes[self.offset..]);
        loop {
            let with_framing = self.offset - self.head_len;
            if self.announced > max_body as u64
                || with_framing > max_body.saturating_add(MAX_FRAMING)
            {
                return Err(TOO_LARGE);
            }
            let step = self.decoder.next(&mut input)?;
            self.offset = bytes.len() - input.len();
            match step {
                Step::Announced(size) => self.announced = self.announced.saturating_add(size),
                Step::Data(_) => {}
                Step::NeedMore | Step::End => return Ok(step == Step::End),
            }
        }
    }
}

/// The body in `raw`, which has been checked: in place, or with its chunks joined.
fn whole_body<'a>(framing: Framing, raw: &'a [u8], joined: &'a mut Vec<u8>) -> &'a [u8] {
    if framing != Framing::Chunked {
        return raw;
    }
    let (mut decoder, mut input) = (Decoder::ChunkLine, Input::new(raw));
    while let Ok(step @ (Step::Data(_) | Step::Announced(_))) = decoder.next(&mut input) {
        if let Step::Data(piece) = step {
            joined.extend_from_slice(piece);
        }
    }
    joined
}

/// Runs users' code. A panic must not reset the connection before the 500 is out, so it is thrown
/// again later, where the loop logs it, counts it and applies its policy.
#[inline]
pub(crate) fn guard<R>(
    conn: &mut TcpConnection,
    work: impl FnOnce(&mut TcpConnection) -> R,
) -> Option<R> {
    let outcome = catch_unwind(AssertUnwindSafe(|| work(conn)));
    outcome.map_err(|panic| conn.context().defer(|_| resume_unwind(panic))).ok()
}
