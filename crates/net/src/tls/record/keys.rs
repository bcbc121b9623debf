//! `Keys`: one direction's key and sequence number, and how a record is sealed and opened with them.
//!
//! The layouts are those of RFC 8446 section 5.2, RFC 5288 for AES-GCM under TLS 1.2, and RFC 7905 for
//! ChaCha20-Poly1305 under TLS 1.2.

use aws_lc_rs::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES;
use rustls::crypto::tls13::OkmBlock;
use rustls::{CipherSuite, ContentType, SupportedCipherSuite};
use zeroize::Zeroizing;

use super::{Fault, HEADER, MAX_CONTENT};
use crate::buffer::Fifo;

const TAG: usize = 16;

/// The part of the nonce that a record of TLS 1.2 with AES-GCM carries.
const EXPLICIT_NONCE: usize = 8;

pub(in crate::tls) type Secret = Zeroizing<Vec<u8>>;

/// A cipher suite of the provider's, with the cipher that it uses.
#[derive(Clone, Copy)]
pub(in crate::tls) struct Suite {
    rustls: &'static SupportedCipherSuite,
    aead: &'static aead::Algorithm,
}

impl Suite {
    pub fn new(id: CipherSuite) -> Option<Self> {
        use CipherSuite::*;
        let aead = match id {
            TLS13_AES_128_GCM_SHA256
            | TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
            | TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 => &aead::AES_128_GCM,
            TLS13_AES_256_GCM_SHA384
            | TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
            | TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384 => &aead::AES_256_GCM,
            TLS13_CHACHA20_POLY1305_SHA256
            | TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
            | TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256 => &aead::CHACHA20_POLY1305,
            _ => return None,
        };
        Some(Self { rustls: ALL_CIPHER_SUITES.iter().find(|suite| suite.suite() == id)?, aead })
    }

    #[cfg(feature = "restart")]
    pub fn id(self) -> CipherSuite {
        self.rustls.suite()
    }

    pub fn is_tls13(self) -> bool {
        self.rustls.tls13().is_some()
    }

    /// How many records one key may seal.
    pub(super) fn record_limit(self) -> u64 {
        match *self.rustls {
            SupportedCipherSuite::Tls12(suite) => suite.common.confidentiality_limit,
            SupportedCipherSuite::Tls13(suite) => suite.common.confidentiality_limit,
        }
    }

    /// The longest body that a record's header may announce.
    pub(super) fn longest_body(self) -> usize {
        MAX_CONTENT + if self.is_tls13() { 256 } else { 2048 }
    }

    fn explicit_nonce_len(self) -> usize {
        if self.is_tls13() || self.aead == &aead::CHACHA20_POLY1305 { 0 } else { EXPLICIT_NONCE }
    }

    /// HKDF-Expand-Label of RFC 8446 section 7.1, with an empty context.
    fn expand(self, secret: &[u8], label: &[u8], len: usize) -> Option<Secret> {
        let suite = self
            .rustls
            .tls13()
            .filter(|suite| suite.common.hash_provider.output_len() == secret.len())?;
        let info =
            [&(len as u16).to_be_bytes()[..], &[6 + label.len() as u8], b"tls13 ", label, &[0]];
        let mut output = Zeroizing::new(vec![0; len]);
        suite
            .hkdf_provider
            .expander_for_okm(&OkmBlock::new(secret))
            .expand_slice(&info, &mut output)
            .ok()?;
        Some(output)
    }

    /// The key, and then the IV. Under TLS 1.2, which derives nothing later, the secret is just those.
    pub fn key_and_iv(self, secret: &[u8]) -> Option<Secret> {
        let key_len = self.aead.key_len();
        if !self.is_tls13() {
            return (secret.len() == key_len + NONCE_LEN).then(|| secret.to_vec().into());
        }
        let (key, iv) =
            (self.expand(secret, b"key", key_len)?, self.expand(secret, b"iv", NONCE_LEN)?);
        Some([&key[..], &iv].concat().into())
    }
}

/// Invariant: a sequence number is used once. Nothing clones this, and the number only rises.
pub(in crate::tls) struct Keys {
    suite: Suite,
    secret: Secret,
    key: LessSafeKey,
    iv: Zeroizing<[u8; NONCE_LEN]>,
    sequence: u64,
}

impl Keys {
    /// `None` if `secret` has the wrong length for the suite.
    pub fn new(suite: Suite, secret: Secret, sequence: u64) -> Option<Self> {
        let both = suite.key_and_iv(&secret)?;
        let (key, iv) = both.split_last_chunk()?;
        let key = LessSafeKey::new(UnboundKey::new(suite.aead, key).ok()?);
        Some(Self { suite, secret, key, iv: (*iv).into(), sequence })
    }

    pub(super) fn suite(&self) -> Suite {
        self.suite
    }

    pub(super) fn sequence(&self) -> u64 {
        self.sequence
    }

    #[cfg(feature = "restart")]
    pub(super) fn secret(&self) -> &Secret {
        &self.secret
    }

    /// Moves on to the next traffic secret of TLS 1.3.
    pub(super) fn update(&mut self) {
        let next = self.suite.expand(&self.secret, b"traffic upd", self.secret.len());
        *self = next
            .and_then(|next| Self::new(self.suite, next, 0))
            .expect("the present secret has the right length");
    }

    /// Erases the keys of a session that has failed. No record can be sealed or opened afterwards.
    pub(super) fn forget(&mut self) {
        let zeros = Zeroizing::new(vec![0; self.secret.len()]);
        *self = Self::new(self.suite, zeros, u64::MAX).expect("it has the present secret's length");
    }

    /// Uses up a sequence number, and returns it with its nonce.
    fn next(&mut self) -> Result<([u8; 8], [u8; NONCE_LEN]), Fault> {
        let sequence = self.sequence.to_be_bytes();
        self.sequence = self.sequence.checked_add(1).ok_or(Fault::EXHAUSTED)?;
        let mut nonce = *self.iv;
        nonce[NONCE_LEN - 8..].iter_mut().zip(sequence).for_each(|(byte, mask)| *byte ^= mask);
        Ok((sequence, nonce))
    }

    /// Appends one record to `wire`. `content` is at most [`MAX_CONTENT`] bytes.
    pub(super) fn seal(
        &mut self,
        kind: ContentType,
        content: &[u8],
        wire: &mut Fifo,
    ) -> Result<(), Fault> {
        let (sequence, nonce) = self.next()?;
        let (is_tls13, explicit) = (self.suite.is_tls13(), self.suite.explicit_nonce_len());
        let outer = if is_tls13 { ContentType::ApplicationData } else { kind };
        let [high, low] =
            ((explicit + content.len() + usize::from(is_tls13) + TAG) as u16).to_be_bytes();
        let header = [outer.into(), 3, 3, high, low];

        let before = wire.len();
        wire.append(&header);
        wire.append(&nonce[NONCE_LEN - explicit..]);
        wire.append(content);
        if is_tls13 {
            wire.append(&[kind.into()]);
        }
        let tls12_aad = tls12_aad(sequence, &header, content.len());
        let aad = Aad::from(if is_tls13 { &header[..] } else { &tls12_aad });
        let sealed = wire.tail_mut(before + HEADER + explicit);
        let Ok(tag) =
            self.key.seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), aad, sealed)
        else {
            wire.truncate(before);
            return Err(Fault::CIPHER_FAILED);
        };
        wire.append(tag.as_ref());
        Ok(())
    }

    /// Appends the content of a whole record to `plain`, and returns its type. After an error, the
    /// caller must drop what was appended.
    pub(super) fn open(
        &mut self,
        header: &[u8; HEADER],
        body: &[u8],
        plain: &mut Fifo,
    ) -> Result<ContentType, Fault> {
        let (sequence, mut nonce) = self.next()?;
        let (explicit, sealed) =
            body.split_at_checked(self.suite.explicit_nonce_len()).ok_or(Fault::FORGED)?;
        nonce[NONCE_LEN - explicit.len()..].copy_from_slice(explicit);
        let tls12_aad =
            tls12_aad(sequence, header, sealed.len().checked_sub(TAG).ok_or(Fault::FORGED)?);
        let aad = Aad::from(if self.suite.is_tls13() { &header[..] } else { &tls12_aad });

        let before = plain.len();
        plain.append(sealed);
        let opened = self.key.open_in_place(
            Nonce::assume_unique_for_key(nonce),
            aad,
            plain.tail_mut(before),
        );
        let opened = opened.map_err(|_| Fault::FORGED)?;
        if opened.len() > MAX_CONTENT + usize::from(self.suite.is_tls13()) {
            return Err(Fault::TOO_LONG);
        }
        let (kind, len) = if self.suite.is_tls13() {
            // The true type is the last byte that is not padding.
            let at = opened.iter().rposition(|&byte| byte != 0).ok_or(Fault::UNEXPECTED)?;
            (opened[at], at)
        } else {
            (header[0], opened.len())
        };
        plain.truncate(before + len);
        Ok(kind.into())
    }
}

/// The additional data of RFC 5246 section 6.2.3.3.
fn tls12_aad(sequence: [u8; 8], header: &[u8; HEADER], content_len: usize) -> [u8; 13] {
    let mut aad = [0; 13];
    aad[..8].copy_from_slice(&sequence);
    aad[8..11].copy_from_slice(&header[..3]);
    aad[11..].copy_from_slice(&(content_len as u16).to_be_bytes());
    aad
}
