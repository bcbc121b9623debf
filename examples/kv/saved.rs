//! What moves to the new process in a restart: the database, and each client's session.
//!
//! Each is a version byte, and then a value in postcard's encoding. That encoding has no field
//! names, so any change to these types or to `Session` needs a new version.

use std::io;

use handbell::{Partition, Payload};
use serde::{Deserialize, Serialize};

use crate::Database;
use crate::store::{Store, Time};

const VERSION: u8 = 1;

#[derive(Serialize, Deserialize)]
struct SavedDatabase<'a> {
    last_client_id: u64,
    /// See [`Store::clock_offset`].
    clock_offset: i64,
    #[serde(borrow)]
    entries: Vec<SavedEntry<'a>>,
}

#[derive(Serialize, Deserialize)]
struct SavedEntry<'a> {
    #[serde(with = "serde_bytes")]
    key: &'a [u8],
    #[serde(with = "serde_bytes")]
    value: &'a [u8],
    expires: Option<i64>,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![VERSION]).expect("a vector takes any number of bytes")
}

pub fn decode<'a, T: Deserialize<'a>>(saved: &'a [u8]) -> io::Result<T> {
    let decoded = match saved {
        [VERSION, rest @ ..] => postcard::from_bytes(rest).map_err(|error| error.to_string()),
        _ => Err(format!("it is not version {VERSION} of kv's state")),
    };
    decoded.map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
}

impl Database {
    /// There is one loop, so the database is a single partition that names no clients.
    pub fn save(&self) -> Vec<Partition> {
        let entries = self.store.iter().map(|(key, entry)| SavedEntry {
            key,
            value: &entry.value,
            expires: entry.expires.map(|time| time.0),
        });
        let saved = encode(&SavedDatabase {
            last_client_id: self.last_client_id,
            clock_offset: self.store.clock_offset(),
            entries: entries.collect(),
        });
        vec![Partition::new("", saved, [])]
    }

    pub fn restore(&mut self, _partition: &str, saved: &[u8]) -> io::Result<()> {
        let SavedDatabase { last_client_id, clock_offset, entries } = decode(saved)?;
        self.last_client_id = last_client_id;
        self.store = Store::new(entries.len(), clock_offset);
        for SavedEntry { key, value, expires } in entries {
            self.store.set(key, Payload::copy_from(value), expires.map(Time));
        }
        Ok(())
    }
}
