//! The codec of an accepted connection: rustls for the handshake, and then our own record layer.

use std::cell::RefCell;
use std::io;

use rustls::pki_types::CertificateDer;
use rustls::{ConnectionTrafficSecrets, KeyLog, ServerConnection};

use super::TlsInfo;
use super::boundaries::RecordCounter;
use super::record::{Keys, RecordLayer, Secret, Suite};
use super::resumption::{AuthoritiesDigest, RotatingConfig};
use crate::buffer::Fifo;
use crate::transport::Codec;
use crate::{CloseKind, CloseReason};

/// The first traffic secrets of TLS 1.3, for reading and for writing.
type TrafficSecrets = [Option<Secret>; 2];

thread_local! {
    /// What rustls has logged during the present call, which is for one connection.
    static LOGGED: RefCell<TrafficSecrets> = const { RefCell::new([None, None]) };
}

/// rustls gives out keys, but gives the secrets that a key update needs only to a key log. This one
/// ignores the client's random, which a client could copy from another.
#[derive(Debug)]
pub(super) struct SecretCatcher;

const LABELS: [&str; 2] = ["CLIENT_TRAFFIC_SECRET_0", "SERVER_TRAFFIC_SECRET_0"];

impl KeyLog for SecretCatcher {
    fn will_log(&self, label: &str) -> bool {
        LABELS.contains(&label)
    }

    fn log(&self, label: &str, _: &[u8], secret: &[u8]) {
        if let Some(index) = LABELS.iter().position(|it| *it == label) {
            LOGGED.with_borrow_mut(|logged| logged[index] = Some(secret.to_vec().into()));
        }
    }
}

struct Handshake {
    tls: ServerConnection,
    records: RecordCounter,
    secrets: TrafficSecrets,
    /// The wire bytes so far, which rustls may still hold.
    received: usize,
    peer_has_finished: bool,
}

/// What the handshake settled, beside the keys.
#[derive(Default)]
struct Settled {
    alpn: Option<Box<[u8]>>,
    server_name: Option<Box<str>>,
    certificates: Box<[CertificateDer<'static>]>,
}

/// The codec of an accepted connection. It has a handshake or a record layer, or neither if the change from one
/// to the other has failed.
#[derive(Default)]
pub(super) struct Accepted {
    handshake: Option<Box<Handshake>>,
    records: Option<RecordLayer>,
    settled: Settled,
    /// The client authorities that the handshake began with.
    authorities: AuthoritiesDigest,
}

impl Handshake {
    /// Gives rustls one record at a time, and returns what follows the client's Finished. A key update
    /// behind that would reset rustls's sequence number, while we had only the first secret.
    fn feed<'a>(&mut self, mut wire: &'a [u8]) -> io::Result<&'a [u8]> {
        while !wire.is_empty() && self.tls.is_handshaking() && !self.peer_has_finished {
            let mut part = self.records.take_part(&mut wire);
            self.received += part.len();
            while !part.is_empty() && !self.peer_has_finished {
                self.tls.read_tls(&mut part)?;
                LOGGED.take();
                let state = self.tls.process_new_packets();
                for (kept, logged) in self.secrets.iter_mut().zip(LOGGED.take()) {
                    *kept = logged.or(kept.take());
                }
                let state =
                    state.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
                self.peer_has_finished = state.peer_has_closed();
            }
        }
        Ok(wire)
    }

    fn finish(mut self) -> Option<(RecordLayer, Settled)> {
        let mut sealed = Vec::new();
        while self.tls.wants_write() {
            self.tls.write_tls(&mut sealed).ok()?;
        }
        let settled = Settled {
            alpn: self.tls.alpn_protocol().map(Into::into),
            server_name: self.tls.server_name().map(Into::into),
            certificates: self.tls.peer_certificates().unwrap_or_default().into(),
        };
        let suite = Suite::new(self.tls.negotiated_cipher_suite()?.suite())?;
        let (extracted, [reading, writing]) =
            (self.tls.dangerous_extract_secrets().ok()?, self.secrets);
        let (reading, writing) =
            (keys(suite, extracted.rx, reading)?, keys(suite, extracted.tx, writing)?);
        Some((RecordLayer::new(reading, writing, sealed), settled))
    }
}

/// `None` unless the key that we derive is the one that rustls was using.
fn keys(
    suite: Suite,
    (sequence, extracted): (u64, ConnectionTrafficSecrets),
    logged: Option<Secret>,
) -> Option<Keys> {
    use ConnectionTrafficSecrets::{Aes128Gcm, Aes256Gcm, Chacha20Poly1305};
    let (Aes128Gcm { key, iv } | Aes256Gcm { key, iv } | Chacha20Poly1305 { key, iv }) = extracted
    else {
        return None;
    };
    let extracted = Secret::from([key.as_ref(), iv.as_ref()].concat());
    let secret = if suite.is_tls13() { logged? } else { extracted.clone() };
    (suite.key_and_iv(&secret)? == extracted).then(|| Keys::new(suite, secret, sequence))?
}

impl Accepted {
    /// The configuration of `tls` must allow secrets to be extracted, and have a [`SecretCatcher`].
    pub fn new(mut tls: ServerConnection, authorities: AuthoritiesDigest) -> Self {
        // The connection's own limits count the output.
        tls.set_buffer_limit(None);
        let handshake = Handshake {
            tls,
            records: RecordCounter::default(),
            secrets: [None, None],
            received: 0,
            peer_has_finished: false,
        };
        Self { handshake: Some(Box::new(handshake)), authorities, ..Self::default() }
    }

    pub fn is_admitted_by(&self, config: &RotatingConfig) -> bool {
        config.admits(self.authorities, &self.settled.certificates)
    }

    pub fn info(&self) -> TlsInfo<'_> {
        let Settled { alpn, server_name, certificates } = &self.settled;
        TlsInfo::new(alpn.as_deref(), server_name.as_deref(), certificates)
    }

    fn records(&mut self) -> io::Result<&mut RecordLayer> {
        self.records
            .as_mut()
            .ok_or_else(|| io::Error::other("cannot take over the session's keys from rustls"))
    }
}

impl Codec for Accepted {
    fn decode(&mut self, mut wire: &[u8], plain: &mut Fifo) -> io::Result<()> {
        if let Some(handshake) = &mut self.handshake {
            wire = handshake.feed(wire)?;
            let Some(done) = self.handshake.take_if(|it| !it.tls.is_handshaking()) else {
                return Ok(());
            };
            if let Some((records, settled)) = done.finish() {
                (self.records, self.settled) = (Some(records), settled);
            }
        }
        Ok(self.records()?.decode(wire, plain)?)
    }

    fn encode(&mut self, plain: &[u8], wire: &mut Fifo) -> io::Result<()> {
        Ok(self.records()?.encode(plain, wire)?)
    }

    fn finish(&mut self) {
        if let Some(records) = &mut self.records {
            records.finish();
        }
    }

    fn has_output(&self) -> bool {
        match &self.handshake {
            Some(handshake) => handshake.tls.wants_write(),
            None => self.records.as_ref().is_some_and(RecordLayer::has_output),
        }
    }

    fn drain(&mut self, wire: &mut Fifo) {
        while let Some(handshake) = self.handshake.as_mut().filter(|it| it.tls.wants_write()) {
            handshake.tls.write_tls(wire).expect("a buffer takes every write");
        }
        if let Some(records) = &mut self.records {
            records.drain(wire);
        }
    }

    fn is_handshaking(&self) -> bool {
        self.records.is_none()
    }

    fn peer_has_finished(&self) -> bool {
        match &self.handshake {
            Some(handshake) => handshake.peer_has_finished,
            None => self.records.as_ref().is_some_and(RecordLayer::peer_has_finished),
        }
    }

    fn memory(&self) -> usize {
        match &self.handshake {
            Some(handshake) if handshake.received > super::session::IDLE_BUFFER => {
                handshake.received
            }
            _ => self.records.as_ref().map_or(0, RecordLayer::memory),
        }
    }

    fn failure(&self, error: io::Error) -> CloseReason {
        CloseReason::because(CloseKind::Tls, error)
    }

    #[cfg(feature = "restart")]
    fn can_save(&self) -> bool {
        true
    }

    #[cfg(feature = "restart")]
    fn save(&self) -> Option<Secret> {
        let Settled { alpn, server_name, certificates } = &self.settled;
        let certificates: Vec<&[u8]> = certificates.iter().map(|der| &**der).collect();
        crate::transport::to_secret_bytes(&(
            self.records.as_ref()?.save(),
            alpn,
            server_name,
            certificates,
            self.authorities.0,
        ))
    }
}

/// Undoes [`Codec::save`].
#[cfg(feature = "restart")]
pub(crate) fn restore_session(saved: &[u8]) -> Option<Box<dyn Codec>> {
    let (records, alpn, server_name, certificates, authorities): (
        super::record::SavedRecords,
        _,
        _,
        Vec<Vec<u8>>,
        _,
    ) = postcard::from_bytes(saved).ok()?;
    let settled = Settled {
        alpn,
        server_name,
        certificates: certificates.into_iter().map(Into::into).collect(),
    };
    Some(Box::new(Accepted {
        handshake: None,
        records: Some(RecordLayer::restore(records)?),
        settled,
        authorities: AuthoritiesDigest(authorities),
    }))
}
