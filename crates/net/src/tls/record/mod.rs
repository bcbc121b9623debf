//! A server's TLS record layer, from the end of the handshake on. It does no I/O.
//!
//! rustls makes every handshake, but cannot save a session. So an accepted connection then keeps only
//! this, which is small and can move to another process. `keys` seals and opens single records with
//! the provider's ciphers. This file cuts the stream into records, and acts on alerts and key updates.
//! `saved` is the form in which it moves.
//!
//! It departs from RFC 5246 in two ways. An alert that is split between records is an error, as it is in
//! TLS 1.3. And close_notify ends only the peer's direction, so that a handler can still reply.

#[cfg(any(test, fuzzing))]
pub(super) mod fuzzing;
mod keys;
#[cfg(feature = "restart")]
mod saved;
#[cfg(all(test, not(fuzzing)))]
mod tests;

use std::{fmt, io, mem};

use rustls::{AlertDescription, ContentType};

use crate::buffer::Fifo;
pub(super) use keys::{Keys, Secret, Suite};
#[cfg(feature = "restart")]
pub(super) use saved::SavedRecords;

/// A record's type, version and length.
pub(super) const HEADER: usize = 5;

/// The most plain bytes in one record.
const MAX_CONTENT: usize = 1 << 14;

/// How many key updates, empty records and warnings a peer may send while no data goes either way.
const MOST_WITHOUT_DATA: u8 = 32;

/// A KeyUpdate message, up to the byte that says whether it asks for one in return.
const KEY_UPDATE: [u8; 4] = [24, 0, 0, 1];

const WARNING: u8 = 1;
const FATAL: u8 = 2;

/// Why a session has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// The peer is told with this alert.
    Found(AlertDescription, &'static str),
    /// The peer has sent this alert.
    Reported(AlertDescription),
}

impl Fault {
    const FORGED: Self =
        Self::Found(AlertDescription::BadRecordMac, "cannot decrypt the peer's record");
    const TOO_LONG: Self =
        Self::Found(AlertDescription::RecordOverflow, "the peer sent a record that is too long");
    const UNEXPECTED: Self = Self::Found(
        AlertDescription::UnexpectedMessage,
        "the peer sent a record that has no place here",
    );
    const MALFORMED: Self =
        Self::Found(AlertDescription::DecodeError, "the peer sent a malformed alert or key update");
    const BAD_REQUEST: Self = Self::Found(
        AlertDescription::IllegalParameter,
        "the peer's key update asks for something unknown",
    );
    const NO_DATA: Self = Self::Found(
        AlertDescription::UnexpectedMessage,
        "the peer sent too many records that hold no data",
    );
    const CIPHER_FAILED: Self = Self::Found(AlertDescription::InternalError, "the cipher failed");
    const FINISHED: Self =
        Self::Found(AlertDescription::InternalError, "the session has sent its last record");
    const EXHAUSTED: Self = Self::Found(
        AlertDescription::InternalError,
        "the session has sent as many records as its keys allow, and only TLS 1.3 can renew them",
    );
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Found(_, cause) => f.write_str(cause),
            Self::Reported(alert) => write!(f, "received fatal alert: {alert:?}"),
        }
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::new(io::ErrorKind::InvalidData, fault.to_string())
    }
}

pub(super) struct RecordLayer {
    reading: Keys,
    writing: Keys,
    stream: Stream,
}

/// All of a record layer but its keys. These fields, in this order, are part of restart format 2.
#[derive(Clone, Default)]
#[cfg_attr(feature = "restart", derive(serde::Serialize, serde::Deserialize))]
struct Stream {
    /// The start of a record whose rest has yet to arrive.
    partial_record: Vec<u8>,
    /// How much of [`KEY_UPDATE`] has arrived, in records that ended inside that message.
    partial_update: u8,
    /// Sealed records that must go out ahead of any others.
    sealed: Vec<u8>,
    /// The peer has asked for a key update, which must come before our next data.
    owes_update: bool,
    records_without_data: u8,
    has_refused_renegotiation: bool,
    /// We have sent close_notify or a fatal alert, or received the latter. Nothing is sealed after that.
    has_finished: bool,
    peer_has_finished: bool,
}

impl RecordLayer {
    /// `sealed` is the end of the handshake, which has yet to be sent.
    pub fn new(reading: Keys, writing: Keys, sealed: Vec<u8>) -> Self {
        Self { reading, writing, stream: Stream { sealed, ..Stream::default() } }
    }

    pub fn peer_has_finished(&self) -> bool {
        self.stream.peer_has_finished
    }

    /// The memory that it holds for input.
    pub fn memory(&self) -> usize {
        self.stream.partial_record.capacity()
    }

    /// Takes the next bytes from the peer, and appends their data to `plain`. After an error it must be
    /// given no more, and [`drain`](Self::drain) has any alert.
    pub fn decode(&mut self, wire: &[u8], plain: &mut Fifo) -> Result<(), Fault> {
        self.take_records(wire, plain).inspect_err(|&fault| {
            if let Fault::Found(alert, _) = fault {
                self.send_alert(FATAL, alert);
            }
            self.stream.has_finished = true;
            self.reading.forget();
            self.writing.forget();
        })
    }

    fn take_records(&mut self, mut wire: &[u8], plain: &mut Fifo) -> Result<(), Fault> {
        while !wire.is_empty() && !self.stream.peer_has_finished {
            if self.stream.partial_record.is_empty()
                && let Some(record) = wire.split_off(..self.record_len(wire)?)
            {
                self.take_record(record, plain)?;
                continue;
            }
            let mut record = mem::take(&mut self.stream.partial_record);
            let missing = self.record_len(&record)? - record.len();
            let (part, rest) = wire.split_at(missing.min(wire.len()));
            record.extend_from_slice(part);
            wire = rest;
            if record.len() == self.record_len(&record)? {
                self.take_record(&record, plain)?;
            } else {
                self.stream.partial_record = record;
            }
        }
        Ok(())
    }

    /// The length of the record that `bytes` begin, or of a header if they do not hold one.
    fn record_len(&self, bytes: &[u8]) -> Result<usize, Fault> {
        let Some(&[kind, _, _, high, low]) = bytes.first_chunk() else { return Ok(HEADER) };
        let (suite, len) = (self.reading.suite(), usize::from(u16::from_be_bytes([high, low])));
        let is_expected = match kind.into() {
            ContentType::ApplicationData => true,
            ContentType::Alert | ContentType::Handshake => !suite.is_tls13(),
            _ => false,
        };
        if !is_expected {
            Err(Fault::UNEXPECTED)
        } else if len > suite.longest_body() {
            Err(Fault::TOO_LONG)
        } else {
            Ok(HEADER + len)
        }
    }

    fn take_record(&mut self, record: &[u8], plain: &mut Fifo) -> Result<(), Fault> {
        let (header, body) = record.split_first_chunk().expect("a record has a header");
        let before = plain.len();
        let opened = self.reading.open(header, body, plain);
        if opened == Ok(ContentType::ApplicationData)
            && plain.len() > before
            && self.stream.partial_update == 0
        {
            self.stream.records_without_data = 0;
            return Ok(());
        }
        let outcome = opened.and_then(|kind| self.take_control(kind, &plain[before..]));
        plain.truncate(before);
        outcome
    }

    /// Acts on a record that holds no data for the handler.
    fn take_control(&mut self, kind: ContentType, content: &[u8]) -> Result<(), Fault> {
        let is_tls13 = self.reading.suite().is_tls13();
        match (kind, content) {
            (ContentType::Handshake, [_, ..]) if is_tls13 => return self.take_key_update(content),
            // No other record may come between the parts of a handshake message.
            _ if self.stream.partial_update > 0 => return Err(Fault::UNEXPECTED),
            (ContentType::ApplicationData, _) => {}
            (ContentType::Handshake, [_, ..]) if !self.stream.has_refused_renegotiation => {
                self.stream.has_refused_renegotiation = true;
                self.send_alert(WARNING, AlertDescription::NoRenegotiation);
            }
            (ContentType::Alert, &[level, alert]) => match alert.into() {
                AlertDescription::CloseNotify => {
                    self.stream.peer_has_finished = true;
                    return Ok(());
                }
                AlertDescription::UserCanceled if is_tls13 => {}
                _ if level == WARNING && !is_tls13 => {}
                alert => return Err(Fault::Reported(alert)),
            },
            (ContentType::Alert, [_, ..]) => return Err(Fault::MALFORMED),
            _ => return Err(Fault::UNEXPECTED),
        }
        self.count_record_without_data()
    }

    fn count_record_without_data(&mut self) -> Result<(), Fault> {
        self.stream.records_without_data = self.stream.records_without_data.saturating_add(1);
        if self.stream.records_without_data > MOST_WITHOUT_DATA {
            Err(Fault::NO_DATA)
        } else {
            Ok(())
        }
    }

    /// A key update is the only handshake message that a client may send now.
    fn take_key_update(&mut self, mut content: &[u8]) -> Result<(), Fault> {
        while let Some(expected) = KEY_UPDATE.get(usize::from(self.stream.partial_update)) {
            match content.split_off_first() {
                None => return Ok(()),
                Some(byte) if byte == expected => self.stream.partial_update += 1,
                Some(_) if self.stream.partial_update == 0 => return Err(Fault::UNEXPECTED),
                Some(_) => return Err(Fault::MALFORMED),
            }
        }
        match *content {
            [] => return Ok(()),
            [is_requested @ (0 | 1)] => self.stream.owes_update |= is_requested == 1,
            [_] => return Err(Fault::BAD_REQUEST),
            // The keys change here, so the record must end here too.
            _ => return Err(Fault::UNEXPECTED),
        }
        self.stream.partial_update = 0;
        self.reading.update();
        self.count_record_without_data()
    }

    /// Appends `plain` to `wire` as one record, behind any that must come first.
    pub fn encode(&mut self, plain: &[u8], wire: &mut Fifo) -> Result<(), Fault> {
        assert!(plain.len() <= MAX_CONTENT, "the caller cuts its output into records");
        if self.stream.has_finished {
            return Err(Fault::FINISHED);
        }
        self.drain(wire);
        // A peer that only listens may still update its keys now and then.
        self.stream.records_without_data = self.stream.records_without_data.saturating_sub(1);
        // Two records are kept back, for a key update or a warning, and for an alert. TLS 1.2 cannot renew
        // its keys, so its connection is reset here.
        let is_worn = self.writing.sequence() >= self.writing.suite().record_limit() - 2;
        if mem::take(&mut self.stream.owes_update) || is_worn {
            if !self.writing.suite().is_tls13() {
                return Err(Fault::EXHAUSTED);
            }
            self.writing.seal(ContentType::Handshake, &[&KEY_UPDATE[..], &[0]].concat(), wire)?;
            self.writing.update();
        }
        self.writing.seal(ContentType::ApplicationData, plain, wire)
    }

    /// Ends the stream with close_notify, unless it has ended.
    pub fn finish(&mut self) {
        self.send_alert(WARNING, AlertDescription::CloseNotify);
        self.stream.has_finished = true;
    }

    fn send_alert(&mut self, level: u8, alert: AlertDescription) {
        let mut record = Fifo::default();
        // If this fails, the peer sees a stream that is cut short.
        if !self.stream.has_finished
            && self.writing.seal(ContentType::Alert, &[level, alert.into()], &mut record).is_ok()
        {
            self.stream.sealed.extend_from_slice(&record);
        }
    }

    pub fn has_output(&self) -> bool {
        !self.stream.sealed.is_empty()
    }

    /// Moves the records that it has sealed of its own accord to `wire`.
    #[inline]
    pub fn drain(&mut self, wire: &mut Fifo) {
        if self.has_output() {
            wire.append(&mem::take(&mut self.stream.sealed));
        }
    }
}
