//! `Partial`: a message that is put together from pieces.

use super::Violation;
use super::frame::MessageKind;
use super::mask::Mask;

/// Invariant: it holds no more than the limit on messages, and text is UTF-8 as far as it goes.
#[derive(Default)]
pub(crate) struct Partial {
    pub(super) kind: MessageKind,
    pub(super) is_compressed: bool,
    /// The message so far, unmasked and inflated.
    pub(super) bytes: Vec<u8>,
    /// How many of the bytes are whole characters that have been checked.
    pub(super) checked: usize,
    pub(super) frame: FrameRest,
}

/// What is left of the frame that is arriving. Between frames its length is 0.
#[derive(Clone, Copy, Default)]
pub(super) struct FrameRest {
    pub len: u64,
    pub mask: Mask,
    pub is_final: bool,
}

impl Partial {
    /// Unmasks `piece` onto the end of the message.
    pub(super) fn push(&mut self, piece: &[u8], mask: Mask, max: usize) -> Result<(), Violation> {
        let room = max.saturating_sub(self.bytes.len());
        let (fits, excess) = piece.split_at(piece.len().min(room));
        let needed = self.bytes.len() + fits.len();
        if needed > self.bytes.capacity() {
            // An announced length reserves nothing, so a peer must send what it makes us hold.
            let capacity = needed.max(self.bytes.capacity() * 2).min(max);
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        mask.append(fits, &mut self.bytes);
        if self.kind == MessageKind::Text {
            self.check_text()?;
        }
        if excess.is_empty() { Ok(()) } else { Err(Violation::TOO_BIG) }
    }

    /// Checks only what is new, so that the work stays linear.
    fn check_text(&mut self) -> Result<(), Violation> {
        match simdutf8::compat::from_utf8(&self.bytes[self.checked..]) {
            Ok(_) => self.checked = self.bytes.len(),
            Err(cut) if cut.error_len().is_none() => self.checked += cut.valid_up_to(),
            Err(_) => return Err(Violation::NOT_UTF8),
        }
        Ok(())
    }

    /// Appends its state to `to`, for a restart. It must not be compressed.
    pub fn save(&self, to: &mut Vec<u8>) {
        to.extend([u8::from(self.kind == MessageKind::Text), self.frame.is_final.into()]);
        to.extend(self.frame.mask.0);
        to.extend(self.frame.len.to_be_bytes());
        to.extend(&self.bytes);
    }

    /// Undoes [`save`](Self::save).
    pub fn restore(saved: &[u8]) -> Option<Box<Self>> {
        let (&[is_text, is_final], saved) = saved.split_first_chunk()?;
        let (&key, saved) = saved.split_first_chunk()?;
        let (&len, bytes) = saved.split_first_chunk()?;
        let frame =
            FrameRest { len: u64::from_be_bytes(len), mask: Mask(key), is_final: is_final != 0 };
        let kind = if is_text == 0 { MessageKind::Binary } else { MessageKind::Text };
        Some(Box::new(Self { kind, bytes: bytes.to_vec(), frame, ..Self::default() }))
    }
}
