//! `Session`: the protocol's state for one connection, apart from the user's handler.
//!
//! This file has the opening and the sending. `closing` has the closing handshake and the
//! deadlines, and `held` the memory that the budget counts. `transfer` passes a session to the next
//! handler, and `saved` to the next process.

mod closing;
mod held;
mod saved;
mod transfer;

use std::sync::Arc;
use std::{io, mem};

use handbell_net::{CloseKind, Input, PeerFault, TcpConnection};
use held::Held;
use transfer::Transfer;

use crate::codec::{self, Context, Decoder, Deflate, Deflater, Opcode, Role, Rules, Sink};
use crate::config::Settings;
use crate::handshake::{Agreement, ClientHandshake};
use crate::{CloseStatus, Message, WsConfig, WsRequest, framing};

/// A shorter message is not worth compressing by itself.
const WORTH_COMPRESSING: usize = 64;

/// How far the WebSocket has come. It only moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    /// A client waits for the server to accept.
    Opening,
    Open,
    /// We have given our Close frame, and wait for the peer's.
    Closing,
    /// No more frames are read or sent.
    Closed,
}

/// The last of `on_open` and `on_closing` that the present handler has had.
#[derive(Clone, Copy, PartialEq)]
enum Notified {
    Nothing,
    Open,
    Closing,
}

/// The protocol's state for one WebSocket. It is kept small, since every idle WebSocket costs one. It is
/// `Send`, so that it can move.
pub(crate) struct Session {
    settings: Arc<Settings>,
    held: Held,
    extra: Option<Box<Extra>>,
    agreement: Agreement,
    role: Role,
    phase: Phase,
    notified: Notified,
}

/// The state of an opening, a ping, a close or a hand-over that is under way.
#[derive(Default)]
struct Extra {
    handshake: Option<ClientHandshake>,
    /// The payload of the latest ping that came while the output was full.
    owed_pong: Option<Vec<u8>>,
    /// The heartbeat has sent a ping, and nothing has arrived since.
    awaits_pong: bool,
    status: Option<CloseStatus>,
    transfer: Option<Transfer>,
}

impl Session {
    pub fn new(config: &WsConfig, role: Role, agreement: Agreement) -> Self {
        Self {
            settings: config.0.clone(),
            held: Held::default(),
            extra: None,
            agreement,
            role,
            phase: Phase::Open,
            notified: Notified::Nothing,
        }
    }

    /// A client's session, which begins with the handshake.
    pub fn client(config: &WsConfig, request: WsRequest) -> Self {
        let mut session = Self::new(config, Role::Client, Agreement::default());
        session.phase = Phase::Opening;
        session.extra().handshake = Some(ClientHandshake::new(request, &config.0));
        session
    }

    fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    fn release_extra_if_empty(&mut self) {
        self.extra.take_if(|extra| {
            matches!(
                **extra,
                Extra {
                    handshake: None,
                    owed_pong: None,
                    awaits_pong: false,
                    status: None,
                    transfer: None
                }
            )
        });
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn protocol(&self) -> Option<&str> {
        self.agreement.protocol.map(|index| self.settings.protocol(index))
    }

    pub fn is_compressed(&self) -> bool {
        self.agreement.deflate.is_some()
    }

    /// Records that the handler is getting `on_open`, so that it is owed `on_closing`.
    pub fn note_opened(&mut self) {
        self.notified = Notified::Open;
    }

    /// Takes up the connection, as its first handler or after a hand-over, a move or a restart.
    pub fn start(&mut self, conn: &mut TcpConnection) -> io::Result<()> {
        self.arrive();
        if self.phase == Phase::Opening {
            conn.send(self.handshake().head()?);
        } else if conn.protocol().framing() != Some(framing::binary(self.role)) {
            conn.set_framing(framing::text(self.role));
        }
        conn.protocol().reserve_output();
        self.held.report(conn);
        self.restart_deadline(conn);
        Ok(())
    }

    fn handshake(&self) -> &ClientHandshake {
        let handshake = self.extra.as_ref().and_then(|extra| extra.handshake.as_ref());
        handshake.expect("a session that is opening has a handshake")
    }

    /// Reads the server's answer, and returns whether the WebSocket has opened.
    pub fn read_answer(&mut self, conn: &mut TcpConnection, input: &mut Input) -> io::Result<bool> {
        let answer = self.handshake().read_answer(input, &self.settings);
        let answer = answer.map_err(|cause| PeerFault::new(CloseKind::ConnectFailed, cause));
        let Some(agreement) = answer? else { return Ok(false) };
        (self.agreement, self.phase) = (agreement, Phase::Open);
        self.extra().handshake = None;
        self.release_extra_if_empty();
        conn.set_framing(framing::text(self.role));
        self.restart_deadline(conn);
        Ok(true)
    }

    /// Sets the deadline of the present phase.
    fn restart_deadline(&self, conn: &mut TcpConnection) {
        let timeout = match self.phase {
            Phase::Opening => Some(self.settings.handshake_timeout),
            Phase::Open => self.settings.heartbeat,
            Phase::Closing | Phase::Closed => Some(self.settings.close_timeout),
        };
        conn.protocol().set_deadline(timeout);
    }

    /// Records that bytes have arrived, which shows that the peer is alive.
    #[inline]
    pub fn note_input(&mut self, conn: &mut TcpConnection) {
        if self.settings.heartbeat.is_some() && self.phase == Phase::Open {
            if let Some(extra) = &mut self.extra {
                extra.awaits_pong = false;
            }
            self.release_extra_if_empty();
            self.restart_deadline(conn);
        }
    }

    /// What the peer may send now.
    #[inline]
    pub fn rules(&self) -> Rules {
        Rules {
            role: self.role,
            deflate: self.agreement.deflate,
            max_message: self.settings.max_message,
            skips_messages: self.phase != Phase::Open,
        }
    }

    /// Takes the decoder for one callback, which must then [keep](Self::keep_decoder) it.
    #[inline]
    pub fn take_decoder(&mut self) -> Decoder {
        self.held.with(|held| mem::take(&mut held.decoder)).unwrap_or_default()
    }

    /// Keeps a decoder that held `before` bytes when it was taken.
    #[inline]
    pub fn keep_decoder(&mut self, conn: &mut TcpConnection, decoder: Decoder, before: usize) {
        if (decoder.memory() > 0 || before > 0) && self.phase != Phase::Closed {
            self.held.store(conn, |held| held.decoder = decoder);
            self.held.report(conn);
        }
    }

    #[inline]
    pub fn send(&mut self, conn: &mut TcpConnection, message: Message) {
        match self.agreement.deflate {
            Some(deflate) => self.send_compressed(conn, message, deflate),
            None => self.send_frame(conn, Opcode::of(message), message.as_bytes()),
        }
    }

    #[inline]
    pub fn send_frame(&self, conn: &mut TcpConnection, opcode: Opcode, payload: &[u8]) {
        if self.phase == Phase::Open {
            codec::encode(self.role, opcode, payload, conn);
        }
    }

    #[inline(never)]
    fn send_compressed(&mut self, conn: &mut TcpConnection, message: Message, deflate: Deflate) {
        let (opcode, bytes) = (Opcode::of(message), message.as_bytes());
        let keeps_context = deflate.sending == Context::Kept;
        let is_open = self.phase == Phase::Open && conn.is_open();
        let shortest = if keeps_context { 1 } else { WORTH_COMPRESSING };
        if bytes.len() < shortest || !deflate.window.can_compress() || !is_open {
            return self.send_frame(conn, opcode, bytes);
        }
        let sender = (self.role, deflate.window);
        if !keeps_context {
            return codec::encode_compressed(sender, None, opcode, bytes, conn);
        }
        let kept = self.held.with(|held| held.deflater.take()).flatten();
        let is_new = kept.is_none();
        let mut deflater = kept.unwrap_or_else(|| Box::new(Deflater::new(deflate.window)));
        codec::encode_compressed(sender, Some(&mut deflater), opcode, bytes, conn);
        self.held.store(conn, |held| held.deflater = Some(deflater));
        if is_new {
            self.held.report(conn);
        }
    }

    /// While the output is full, only the latest ping is answered, as RFC 6455 allows. So a peer
    /// that never reads cannot make pongs pile up.
    pub fn answer_ping(&mut self, conn: &mut TcpConnection, payload: &[u8]) {
        if conn.is_output_full() {
            let owed = self.extra().owed_pong.get_or_insert_default();
            owed.clear();
            owed.extend_from_slice(payload);
        } else {
            self.send_owed_pong(conn);
            self.send_frame(conn, Opcode::Pong, payload);
        }
    }

    #[inline]
    pub fn send_owed_pong(&mut self, conn: &mut TcpConnection) {
        if let Some(payload) = self.extra.as_mut().and_then(|extra| extra.owed_pong.take()) {
            self.send_frame(conn, Opcode::Pong, &payload);
            self.release_extra_if_empty();
        }
    }
}

impl Sink for TcpConnection<'_> {
    #[inline(always)]
    fn write(&mut self, head: &[u8], body: &[u8]) {
        self.send_parts(head, body);
    }
}

#[test]
fn an_idle_session_is_four_words() {
    assert!(size_of::<Session>() <= 32, "{}", size_of::<Session>());
}
