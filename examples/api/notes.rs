//! The notes, which are kept in memory.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

/// Past this many notes, the oldest is forgotten.
pub const MAX_NOTES: usize = 1000;

#[derive(Clone, Deserialize, Serialize)]
pub struct Note {
    pub id: u64,
    pub text: String,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Notes {
    last_id: u64,
    by_id: BTreeMap<u64, Note>,
}

impl Notes {
    pub fn add(&mut self, text: String) -> Note {
        if self.by_id.len() >= MAX_NOTES {
            self.by_id.pop_first();
        }
        self.last_id += 1;
        let note = Note { id: self.last_id, text };
        self.by_id.insert(note.id, note.clone());
        note
    }

    pub fn get(&self, id: u64) -> Option<Note> {
        self.by_id.get(&id).cloned()
    }

    pub fn remove(&mut self, id: u64) -> Option<Note> {
        self.by_id.remove(&id)
    }

    /// The newest notes that contain `text`, newest first.
    pub fn search(&self, text: &str, limit: usize) -> Vec<Note> {
        self.by_id.values().rev().filter(|it| it.text.contains(text)).take(limit).cloned().collect()
    }

    /// The notes, for the process that takes over in a restart.
    pub fn save(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("numbers and strings can be written as JSON")
    }

    pub fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        *self = serde_json::from_slice(saved)?;
        Ok(())
    }
}
