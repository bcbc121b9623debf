//! The form in which a record layer moves to another process. It is part of restart format 2, so its
//! fields never change.

use serde::{Deserialize, Serialize};

use super::{KEY_UPDATE, Keys, RecordLayer, Secret, Stream, Suite};

/// The saved state of a record layer. It has no `Debug`, since it holds secrets.
#[derive(Serialize, Deserialize)]
pub(in crate::tls) struct SavedRecords {
    /// The suite's number in IANA's registry.
    suite: u16,
    /// Each direction's next sequence number, and its traffic secret or, under TLS 1.2, key and IV.
    reading: (u64, Secret),
    writing: (u64, Secret),
    partial_record: Vec<u8>,
    partial_update: u8,
    sealed: Vec<u8>,
    owes_update: bool,
    records_without_data: u8,
    has_refused_renegotiation: bool,
    has_finished: bool,
    peer_has_finished: bool,
}

impl RecordLayer {
    /// Only one of this layer and the copy may ever seal again. The restart's commit decides which.
    pub fn save(&self) -> SavedRecords {
        let [reading, writing] =
            [&self.reading, &self.writing].map(|keys| (keys.sequence(), keys.secret().clone()));
        let Stream {
            partial_record,
            partial_update,
            sealed,
            owes_update,
            records_without_data,
            has_refused_renegotiation,
            has_finished,
            peer_has_finished,
        } = self.stream.clone();
        SavedRecords {
            suite: self.reading.suite().id().into(),
            reading,
            writing,
            partial_record,
            partial_update,
            sealed,
            owes_update,
            records_without_data,
            has_refused_renegotiation,
            has_finished,
            peer_has_finished,
        }
    }

    /// `None` if the suite is unknown, or `saved` could not have come from [`save`](Self::save).
    pub fn restore(saved: SavedRecords) -> Option<Self> {
        let SavedRecords {
            suite,
            reading,
            writing,
            partial_record,
            partial_update,
            sealed,
            owes_update,
            records_without_data,
            has_refused_renegotiation,
            has_finished,
            peer_has_finished,
        } = saved;
        let suite = Suite::new(suite.into())?;
        let [reading, writing] =
            [reading, writing].map(|(sequence, secret)| Keys::new(suite, secret, sequence));
        let stream = Stream {
            partial_record,
            partial_update,
            sealed,
            owes_update,
            records_without_data,
            has_refused_renegotiation,
            has_finished,
            peer_has_finished,
        };
        let layer = Self { reading: reading?, writing: writing?, stream };
        let is_partial = layer.record_len(&layer.stream.partial_record).ok()?
            > layer.stream.partial_record.len();
        (is_partial && usize::from(partial_update) <= KEY_UPDATE.len()).then_some(layer)
    }
}
