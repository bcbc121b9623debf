//! Who has which name. The loops must agree on that, so it has a lock, which no message takes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

/// In bytes, since every line repeats the name: this bounds what one read can make the room send.
const MAX_NAME: usize = 32;

pub struct Roster {
    /// By their lower case.
    names: Mutex<BTreeMap<String, String>>,
    guests: AtomicU64,
}

impl Roster {
    /// Guests are numbered from just above `guests`.
    pub fn new(guests: u64) -> Self {
        Self { names: Mutex::default(), guests: guests.into() }
    }

    /// The number of the latest guest, for the process that takes over.
    pub fn last_guest(&self) -> u64 {
        self.guests.load(Ordering::Relaxed)
    }

    pub fn set_last_guest(&self, number: u64) {
        self.guests.store(number, Ordering::Relaxed);
    }

    fn names(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.names.lock().expect("nothing panics under the lock")
    }

    /// Returns the new member's name.
    pub fn join(&self) -> String {
        loop {
            let name = format!("guest{}", self.guests.fetch_add(1, Ordering::Relaxed) + 1);
            if self.rename("", &name).is_ok() {
                return name;
            }
        }
    }

    /// The error is for the member to read.
    pub fn rename(&self, old: &str, new: &str) -> Result<(), String> {
        let allowed = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        if !(1..=MAX_NAME).contains(&new.len()) || !new.chars().all(allowed) {
            return Err(format!(
                "a name is 1 to {MAX_NAME} bytes of letters, digits, dots, dashes or underscores"
            ));
        }
        let mut names = self.names();
        if names.get(&new.to_lowercase()).is_some_and(|holder| holder != old) {
            return Err(format!("the name {new} is taken"));
        }
        names.remove(&old.to_lowercase());
        names.insert(new.to_lowercase(), new.into());
        Ok(())
    }

    pub fn leave(&self, name: &str) {
        self.names().remove(&name.to_lowercase());
    }

    pub fn list(&self) -> Vec<String> {
        self.names().values().cloned().collect()
    }
}
