//! `Decoder`: takes frames from the input, and gives whole messages and control frames.

use std::mem;

use handbell_net::Input;

use super::deflate::{Context, Deflate, Inflater};
use super::frame::MessageKind;
use super::frame::{Header, Opcode, ShortMessage};
use super::mask::Mask;
use super::partial::{FrameRest, Partial};
use super::{KEPT_CAPACITY, Role, Violation, Work};
use crate::{CloseCode, Message};

/// How many finished [`Partial`]s a thread keeps, so that messages in pieces allocate nothing.
const SPARE_PARTIALS: usize = 16;
/// This is as much as four reads can bring.
const LARGE_MESSAGE: usize = 256 << 10;

#[derive(Debug, PartialEq)]
pub(crate) enum Event<'a> {
    Message(Message<'a>),
    Ping(&'a [u8]),
    Pong(&'a [u8]),
    Close(CloseCode, &'a str),
}

/// What the peer may send.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    /// Our own role.
    pub role: Role,
    pub deflate: Option<Deflate>,
    pub max_message: usize,
    /// Nobody is going to get its messages, so they are not put together or inflated.
    pub skips_messages: bool,
}

/// The buffers that all the decoders of a thread share.
#[derive(Default)]
pub(crate) struct Scratch {
    /// Holds the payload that an event borrows. Whatever it holds from earlier is overwritten.
    payload: Vec<u8>,
    #[expect(clippy::vec_box, reason = "the boxes themselves are what is used again")]
    partials: Vec<Box<Partial>>,
    inflater: Option<Box<Inflater>>,
    /// What the running callback has done.
    pub work: Work,
}

impl Scratch {
    /// Frees the room of a large message.
    #[inline]
    pub fn trim(&mut self) {
        if self.payload.capacity() > KEPT_CAPACITY {
            self.payload = Vec::new();
        }
    }

    #[inline]
    fn unmask<'a>(&'a mut self, payload: &'a [u8], mask: Option<Mask>) -> &'a [u8] {
        let Some(mask) = mask else { return payload };
        if self.payload.len() < payload.len() {
            self.payload.resize(payload.len(), 0);
        }
        let plain = &mut self.payload[..payload.len()];
        mask.copy(payload, plain);
        plain
    }
}

/// Turns frames into events. It holds nothing between messages, unless the peer keeps its compression context.
#[derive(Default)]
pub(crate) struct Decoder {
    partial: Option<Box<Partial>>,
    inflater: Option<Box<Inflater>>,
}

impl Decoder {
    pub fn resuming(partial: Box<Partial>) -> Self {
        Self { partial: Some(partial), inflater: None }
    }

    pub fn partial(&self) -> Option<&Partial> {
        self.partial.as_deref()
    }

    /// Whether more input may complete a message that is far larger than that input.
    #[inline]
    pub fn has_large_partial(&self) -> bool {
        self.partial().is_some_and(|partial| partial.bytes.len() > LARGE_MESSAGE)
    }

    pub fn has_context(&self) -> bool {
        self.inflater.is_some()
    }

    /// The memory that it keeps allocated.
    #[inline]
    pub fn memory(&self) -> usize {
        self.partial.as_ref().map_or(0, |partial| size_of::<Partial>() + partial.bytes.capacity())
            + self.inflater.as_ref().map_or(0, |_| Inflater::MEMORY)
    }

    /// The next event, or `None` if that needs more input or `scratch` has counted enough work. In
    /// the first case, all that it leaves in `input` is part of a header or of a control frame. After
    /// an error it must not be called again.
    #[inline]
    pub fn next<'a, 'i: 'a>(
        &mut self,
        input: &mut Input<'i>,
        rules: Rules,
        scratch: &'a mut Scratch,
    ) -> Result<Option<Event<'a>>, Violation> {
        if let Some(ShortMessage { opcode, mask, payload }) = ShortMessage::parse(input.peek())
            && (self.partial.is_none() && rules.role == Role::Server)
            && payload.len() <= rules.max_message
        {
            input.consume(ShortMessage::HEADER + payload.len());
            return event(opcode, scratch.unmask(payload, Some(mask))).map(Some);
        }
        while !scratch.work.is_enough() {
            if self.partial.as_ref().is_none_or(|partial| partial.frame.len == 0) {
                let Some((header, rest)) = Header::parse(input.peek())? else { return Ok(None) };
                self.check(header, rules)?;
                let header_len = input.len() - rest.len();
                let is_alone = header.opcode != Opcode::Continuation
                    && header.is_final
                    && !header.is_compressed;
                if is_alone && header.len <= rest.len() as u64 {
                    let payload = &rest[..header.len as usize];
                    input.consume(header_len + payload.len());
                    return event(header.opcode, scratch.unmask(payload, header.mask)).map(Some);
                } else if header.opcode.is_control() {
                    return Ok(None);
                }
                input.consume(header_len);
                self.begin_frame(header, scratch);
            }
            match self.take_payload(input, rules, &mut scratch.work)? {
                FrameRest { len: 1.., .. } => break,
                FrameRest { is_final: true, .. } if rules.skips_messages => self.partial = None,
                FrameRest { is_final: true, .. } => return self.finish(rules, scratch).map(Some),
                FrameRest { is_final: false, .. } => {}
            }
        }
        Ok(None)
    }

    #[inline]
    fn check(&self, header: Header, rules: Rules) -> Result<(), Violation> {
        match (rules.role, header.mask) {
            (Role::Server, None) => return Err(Violation::protocol("a frame is not masked")),
            (Role::Client, Some(_)) => return Err(Violation::protocol("a frame is masked")),
            _ => {}
        }
        if header.is_compressed && (rules.deflate.is_none() || header.opcode.kind().is_none()) {
            return Err(Violation::protocol("a reserved bit is set"));
        }
        let (is_compressed, so_far) = match (header.opcode, &self.partial) {
            (Opcode::Close | Opcode::Ping | Opcode::Pong, _) => return Ok(()),
            (Opcode::Continuation, Some(partial)) => (partial.is_compressed, partial.bytes.len()),
            (Opcode::Continuation, None) => {
                return Err(Violation::protocol("a fragment continues no message"));
            }
            (_, Some(_)) => return Err(Violation::protocol("a message begins inside another")),
            (_, None) => (header.is_compressed, 0),
        };
        let room = if is_compressed {
            // Compression makes some data larger, by an eighth at worst.
            rules.max_message.saturating_add(rules.max_message / 8 + 64)
        } else {
            rules.max_message.saturating_sub(so_far)
        };
        if header.len > room as u64 { Err(Violation::TOO_BIG) } else { Ok(()) }
    }

    fn begin_frame(&mut self, header: Header, scratch: &mut Scratch) {
        let partial =
            self.partial.get_or_insert_with(|| scratch.partials.pop().unwrap_or_default());
        if let Some(kind) = header.opcode.kind() {
            (partial.kind, partial.is_compressed) = (kind, header.is_compressed);
        }
        let mask = header.mask.unwrap_or_default();
        partial.frame = FrameRest { len: header.len, mask, is_final: header.is_final };
        if header.is_compressed && self.inflater.is_none() {
            self.inflater = Some(scratch.inflater.take().unwrap_or_else(Inflater::new));
        }
    }

    /// Takes what has arrived of the present frame, as far as `work` allows, and returns what is left
    /// of it.
    fn take_payload(
        &mut self,
        input: &mut Input,
        rules: Rules,
        work: &mut Work,
    ) -> Result<FrameRest, Violation> {
        let partial = self.partial.as_mut().expect("a frame has begun");
        let FrameRest { len, mask, is_final } = partial.frame;
        let piece = &input.peek()[..len.min(input.len() as u64) as usize];
        let (mut taken, max) = (piece.len(), rules.max_message);
        match &mut self.inflater {
            _ if rules.skips_messages => {}
            Some(inflater) if partial.is_compressed => {
                let (mut rest, mut unmasked) = (piece, [0; 2048]);
                while !rest.is_empty() && !work.is_enough() {
                    let chunk = &rest[..rest.len().min(unmasked.len())];
                    let unmasked = &mut unmasked[..chunk.len()];
                    mask.after(piece.len() - rest.len()).copy(chunk, unmasked);
                    let push = |plain: &[u8]| partial.push(plain, Mask::default(), max);
                    rest = &rest[inflater.inflate(unmasked, work, push)?..];
                }
                taken -= rest.len();
            }
            _ => partial.push(piece, mask, max)?,
        }
        input.consume(taken);
        partial.frame = FrameRest { len: len - taken as u64, mask: mask.after(taken), is_final };
        Ok(partial.frame)
    }

    /// Moves the finished message to `scratch`, and gives back what was borrowed from there.
    fn finish<'a>(
        &mut self,
        rules: Rules,
        scratch: &'a mut Scratch,
    ) -> Result<Event<'a>, Violation> {
        let mut partial = self.partial.take().expect("a message has begun");
        if let Some(mut inflater) = self.inflater.take_if(|_| partial.is_compressed) {
            inflater.finish(|plain| partial.push(plain, Mask::default(), rules.max_message))?;
            if rules.deflate.is_some_and(|deflate| deflate.receiving == Context::Kept) {
                self.inflater = Some(inflater);
            } else {
                inflater.reset();
                scratch.inflater = Some(inflater);
            }
        }
        let opcode = if partial.kind == MessageKind::Text { Opcode::Text } else { Opcode::Binary };
        scratch.work.add_assembled(partial.bytes.len());
        scratch.trim();
        let mut bytes = mem::replace(&mut scratch.payload, mem::take(&mut partial.bytes));
        if scratch.partials.len() < SPARE_PARTIALS {
            bytes.clear();
            *partial = Partial { bytes, ..Partial::default() };
            scratch.partials.push(partial);
        }
        event(opcode, &scratch.payload)
    }
}

#[inline]
fn event(opcode: Opcode, payload: &[u8]) -> Result<Event<'_>, Violation> {
    let text = |bytes| simdutf8::basic::from_utf8(bytes).map_err(|_| Violation::NOT_UTF8);
    Ok(match (opcode, payload) {
        (Opcode::Text, _) => Event::Message(Message::Text(text(payload)?)),
        (Opcode::Binary | Opcode::Continuation, _) => Event::Message(Message::Binary(payload)),
        (Opcode::Ping, _) => Event::Ping(payload),
        (Opcode::Pong, _) => Event::Pong(payload),
        (Opcode::Close, []) => Event::Close(CloseCode::NO_STATUS, ""),
        (Opcode::Close, [_]) => return Err(Violation::protocol("the close code is cut short")),
        (Opcode::Close, [high, low, reason @ ..]) => {
            let code = CloseCode::new(u16::from_be_bytes([*high, *low]));
            let code = code.ok_or(Violation::protocol("the close code is not allowed"))?;
            Event::Close(code, text(reason)?)
        }
    })
}
