//! The layer between a connection's queues and its socket when it has TLS. It sees the cipher
//! only through a trait, so the rest of this folder is the same with and without the feature.

use std::any::Any;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use handbell_core::driver;

use super::TcpConnection;
use super::state::{Conn, Flags, Inbound, Outbound, Phase};
use crate::buffer::{Fifo, Output};
use crate::{CloseKind, CloseReason};

/// Encryption stops for the turn once this much waits to be written.
const WIRE_TARGET: usize = 96 << 10;
/// The most plain text in one TLS record.
const RECORD: usize = 16 << 10;

/// One TLS session, without I/O.
pub(crate) trait Cipher: Any {
    /// Takes all of `wire`, and appends what it decrypts to `plain`.
    fn decrypt(&mut self, wire: &[u8], plain: &mut Fifo) -> io::Result<()>;
    /// Queues `plain`. The handshake must be over.
    fn encrypt(&mut self, plain: &[u8]) -> io::Result<()>;
    /// Queues close_notify.
    fn finish(&mut self);
    /// Moves what is queued to `wire`.
    fn drain(&mut self, wire: &mut Fifo);
    fn is_handshaking(&self) -> bool;
    fn peer_has_finished(&self) -> bool;
}

/// How to secure each connection of a server or a connector.
#[derive(Clone)]
pub(crate) struct Security {
    pub new_cipher: Arc<dyn Fn() -> io::Result<Box<dyn Cipher>> + Send + Sync>,
    pub handshake_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Asked for on an open connection. The unread input has yet to be given to the cipher.
    Requested,
    Running,
    /// close_notify is queued.
    Finished,
}

pub(super) struct Secure {
    pub cipher: Box<dyn Cipher>,
    /// What goes to the socket next.
    pub wire: Fifo,
    /// How much of the output was sent before TLS began, and so goes out as it is.
    clear: u64,
    stage: Stage,
    deadline: Option<Instant>,
}

impl Secure {
    pub fn is_handshaking(&self) -> bool {
        self.stage != Stage::Finished && self.cipher.is_handshaking()
    }

    /// Whether the flush can put nothing on the wire until the peer has answered.
    pub fn is_waiting_for_peer(&self) -> bool {
        self.is_handshaking() && self.clear == 0 && self.wire.is_empty()
    }

    pub fn handshake_deadline(&self) -> Option<Instant> {
        self.deadline.filter(|_| self.is_handshaking())
    }

    pub fn peer_has_finished(&self) -> bool {
        self.cipher.peer_has_finished()
    }

    pub fn has_started(&self) -> bool {
        self.stage != Stage::Requested
    }

    pub fn has_finished(&self) -> bool {
        self.stage == Stage::Finished
    }

    /// Returns whether it had yet to start.
    pub fn take_start(&mut self) -> bool {
        let requested = self.stage == Stage::Requested;
        if requested {
            self.stage = Stage::Running;
        }
        requested
    }

    /// Moves output to the wire, a record at a time.
    fn fill_wire(&mut self, output: &mut Output, arena: &[u8]) -> io::Result<()> {
        let mut record = [0; RECORD];
        while output.len() > 0 && self.wire.len() < WIRE_TARGET {
            if self.clear == 0 && self.cipher.is_handshaking() {
                break;
            }
            let most = if self.clear > 0 { self.clear.min(RECORD as u64) as usize } else { RECORD };
            let plain = next_record(output, arena, &mut record[..most])?;
            if self.clear > 0 {
                self.wire.append(plain);
                self.clear -= plain.len() as u64;
            } else {
                self.cipher.encrypt(plain)?;
                self.cipher.drain(&mut self.wire);
            }
            let len = plain.len();
            output.advance(len);
        }
        Ok(())
    }
}

/// The front of `output`: in place if it is one piece, and else gathered into `record`.
fn next_record<'a>(
    output: &'a Output,
    arena: &'a [u8],
    record: &'a mut [u8],
) -> io::Result<&'a [u8]> {
    if let Some(file) = output.file() {
        let len = file.next_len(record.len());
        let read = file.check(file.file.read_at(&mut record[..len], file.range.start)?)?;
        return Ok(&record[..read]);
    }
    let mut len = 0;
    for slice in output.slices(arena) {
        let part = &slice[..slice.len().min(record.len() - len)];
        if part.len() == record.len() || part.len() as u64 == output.len() {
            return Ok(part);
        }
        record[len..][..part.len()].copy_from_slice(part);
        len += part.len();
        if len == record.len() {
            break;
        }
    }
    Ok(&record[..len])
}

impl TcpConnection<'_> {
    /// Runs `work`, which may call into users' rustls configuration, and contains its panic.
    pub(super) fn with_cipher<R>(&mut self, work: impl FnOnce(&mut Conn) -> R) -> Option<R> {
        let key = self.key;
        let outcome = driver::contain(self.cx, "a TLS callback", |cx| {
            work(TcpConnection { cx, key }.entry())
        });
        if outcome.is_none() {
            self.entry().fail(CloseReason::new(CloseKind::Panicked));
        }
        outcome
    }

    /// Starts TLS. On an open connection, what is queued already still goes out in the clear.
    pub(super) fn begin_handshake(&mut self, security: &Security) {
        let deadline = self.cx.now().checked_add(security.handshake_timeout);
        self.with_cipher(|conn| match (security.new_cipher)() {
            _ if conn.is_closed() => {}
            Ok(cipher) => conn.add_cipher(cipher, deadline),
            Err(error) => conn.fail(CloseReason::because(CloseKind::Tls, error)),
        });
    }
}

#[cfg(feature = "tls")]
impl TcpConnection<'_> {
    pub(crate) fn cipher(&self) -> Option<&dyn Cipher> {
        Some(&*self.view().secure.as_ref()?.cipher)
    }

    pub(crate) fn secure(&mut self, security: &Security) -> io::Result<()> {
        if !self.is_open() || self.cipher().is_some() {
            let message = "cannot start TLS: the connection is not open, or has it already";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        self.begin_handshake(security);
        Ok(())
    }
}

impl Conn {
    fn add_cipher(&mut self, cipher: Box<dyn Cipher>, deadline: Option<Instant>) {
        let mut secure =
            Secure { cipher, wire: Fifo::default(), clear: 0, stage: Stage::Running, deadline };
        if self.phase == Phase::Open {
            secure.clear = self.output.as_ref().map_or(0, |output| output.len());
            secure.stage = Stage::Requested;
            self.flags.set(Flags::SWITCHING, true);
        } else {
            self.phase = Phase::Handshaking;
        }
        self.secure = Some(Box::new(secure));
    }

    /// Returns whether the session is established.
    pub(super) fn decrypt(&mut self, wire: &[u8], plain: &mut Fifo) -> bool {
        let secure = self.secure.as_mut().expect("the connection has TLS");
        if secure.has_finished() && secure.cipher.is_handshaking() {
            return false;
        }
        let Err(error) = secure.cipher.decrypt(wire, plain) else {
            if secure.cipher.peer_has_finished() && self.inbound == Inbound::Open {
                self.inbound = Inbound::Ending;
            }
            return !secure.cipher.is_handshaking();
        };
        // Only the alert that says why is still written. There is no close_notify after it, so
        // the peer cannot take the stream for complete.
        secure.stage = Stage::Finished;
        secure.clear = 0;
        secure.cipher.drain(&mut secure.wire);
        self.output = None;
        self.phase = self.phase.max(Phase::Closing);
        self.outbound = self.outbound.max(Outbound::Ending);
        self.blame(CloseReason::because(CloseKind::Tls, error));
        false
    }

    /// Fills the wire from the handshake, the output, and at last close_notify.
    pub(super) fn encrypt(&mut self, arena: &[u8]) {
        let secure = self.secure.as_mut().expect("the connection has TLS");
        if let Some(output) = &mut self.output
            && let Err(error) = secure.fill_wire(output, arena)
        {
            return self.fail(CloseReason::because(CloseKind::Io, error));
        }
        let flushed = self.output.as_ref().is_none_or(|output| output.len() == 0);
        let ending = self.outbound == Outbound::Ending && secure.stage == Stage::Running;
        if ending && flushed && !secure.cipher.is_handshaking() {
            secure.cipher.finish();
            secure.stage = Stage::Finished;
        }
        if secure.clear == 0 {
            secure.cipher.drain(&mut secure.wire);
        }
    }
}
