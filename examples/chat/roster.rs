//! Who has which name. The loops must agree on that, so it has a lock, which no message takes.

use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use shared::{check_name, fold_name};

pub struct Roster {
    /// Each name follows its folded form.
    names: Mutex<BTreeSet<(String, String)>>,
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
        check_name(new)?;
        let (mut names, folded) = (self.names.lock(), fold_name(new));
        let from_here = names.range((folded.clone(), String::new())..);
        if from_here.take_while(|(it, _)| *it == folded).any(|(_, holder)| holder != old) {
            return Err(format!("the name {new} is taken"));
        }
        names.remove(&entry(old));
        names.insert(entry(new));
        Ok(())
    }

    /// Adds a member from another process, who keeps their name even if its rules were looser.
    pub fn restore(&self, name: &str) {
        self.names.lock().insert(entry(name));
    }

    pub fn leave(&self, name: &str) {
        self.names.lock().remove(&entry(name));
    }

    pub fn list(&self) -> Vec<String> {
        self.names.lock().iter().map(|(_, name)| name.clone()).collect()
    }
}

fn entry(name: &str) -> (String, String) {
    (fold_name(name), name.into())
}
