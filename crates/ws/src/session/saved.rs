//! The bytes in which a `Session` goes to the next process in a restart.
//!
//! They are `TAG`, a byte for the window of compression or 0 for none, and then three fields, each
//! behind a 4-byte length: the subprotocol, the incomplete message and the handler's own state.

use std::io;

use handbell_net::{Input, Saved};

use super::held::{Contents, Held};
use super::{Phase, Session};
use crate::codec::{Context, Decoder, Deflate, Partial, Role, WindowBits};

/// The first bytes of a saved session. This tag ends in the version of the format, which a later release must
/// go on reading.
const TAG: &[u8] = b"websocket 1\n";

impl Session {
    pub fn why_it_stays(&self) -> Option<&'static str> {
        let keeps_context =
            |it: Deflate| it.sending == Context::Kept || it.receiving == Context::Kept;
        if self.phase != Phase::Open || self.role != Role::Server {
            Some("it is a WebSocket that was closing, or was dialled")
        } else {
            self.agreement
                .deflate
                .is_some_and(keeps_context)
                .then_some("it is a WebSocket that keeps a compression context")
        }
    }

    /// Adds the session to the state of the user's handler.
    pub fn save(&self, handler: &[u8]) -> Saved {
        let is_inflating = self.held.with(|held| held.decoder.has_context()) == Some(true);
        if is_inflating { Saved::Later } else { self.encode(handler).into() }
    }

    fn encode(&self, handler: &[u8]) -> Option<Vec<u8>> {
        let (deflate, mut partial) = (self.agreement.deflate, Vec::new());
        self.held.with(|held| {
            if let Some(incomplete) = held.decoder.partial() {
                incomplete.save(&mut partial);
            }
        });
        let mut saved = TAG.to_vec();
        saved.push(deflate.map_or(0, |deflate| deflate.window.get()));
        for field in [self.protocol().unwrap_or_default().as_bytes(), &partial, handler] {
            saved.extend(u32::try_from(field.len()).ok()?.to_be_bytes());
            saved.extend(field);
        }
        Some(saved)
    }

    /// Undoes [`save`](Self::save), and returns the handler's own state.
    pub fn restore<'a>(&mut self, saved: &'a [u8]) -> io::Result<&'a [u8]> {
        let invalid = |why: &str| io::Error::new(io::ErrorKind::InvalidData, why);
        let unknown = || invalid("the saved state is not that of a WebSocket");
        let mut saved = Input::new(saved.strip_prefix(TAG).ok_or_else(unknown)?);
        self.agreement.deflate = match saved.take_u8().ok_or_else(unknown)? {
            0 => None,
            bits => Some(Deflate {
                sending: Context::PerMessage,
                receiving: Context::PerMessage,
                window: WindowBits::new(bits).ok_or_else(unknown)?,
            }),
        };
        let mut field = || saved.take_frame(usize::MAX)?.ok_or_else(unknown);
        let (protocol, partial, handler) = (field()?, field()?, field()?);
        if !protocol.is_empty() {
            let index = self.settings.find_protocol(|name| name.as_bytes() == protocol);
            let why = format!("the subprotocol {} is no longer spoken", protocol.escape_ascii());
            self.agreement.protocol = Some(index.ok_or_else(|| invalid(&why))?);
        }
        if !partial.is_empty() {
            let decoder = Decoder::resuming(Partial::restore(partial).ok_or_else(unknown)?);
            self.held = Held::new(Contents { decoder, deflater: None });
        }
        crate::FRAMINGS.iter().for_each(|framing| framing.register());
        Ok(handler)
    }
}
