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
    stream: Stream,
}

impl RecordLayer {
    /// Only one of this layer and the copy may ever seal again. The restart's commit decides which.
    pub fn save(&self) -> SavedRecords {
        let [reading, writing] =
            [&self.reading, &self.writing].map(|keys| (keys.sequence(), keys.secret().clone()));
        let suite = self.reading.suite().id().into();
        SavedRecords { suite, reading, writing, stream: self.stream.clone() }
    }

    /// `None` if the suite is unknown, or `saved` could not have come from [`save`](Self::save).
    pub fn restore(saved: SavedRecords) -> Option<Self> {
        let SavedRecords { suite, reading, writing, stream } = saved;
        let suite = Suite::new(suite.into())?;
        let [reading, writing] =
            [reading, writing].map(|(sequence, secret)| Keys::new(suite, secret, sequence));
        let layer = Self { reading: reading?, writing: writing?, stream };
        let Stream { partial_record, partial_update, .. } = &layer.stream;
        let is_partial = layer.record_len(partial_record).ok()? > partial_record.len();
        (is_partial && usize::from(*partial_update) <= KEY_UPDATE.len()).then_some(layer)
    }
}
