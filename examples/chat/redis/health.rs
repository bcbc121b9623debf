//! Whether the link to the other servers works, and what the members and the log have been told of that.

use handbell::{CloseKind, CloseReason};

/// `page.js` reads these notices.
const DOWN: &str = "* the link to the other servers is down: only members of this one hear you";
const BACK: &str = "* the link to the other servers is back";
const UP: &str = "* the link to the other servers is up";
pub const REMOVED: &str = "* the link to the other servers is turned off";

/// The numbers are saved in a restart.
#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Up = 0,
    Down = 1,
    Unknown = 2,
}

pub struct HealthReport {
    /// This is unknown until the first attempt to reach Redis has ended.
    actual: Health,
    told: Health,
    logged_cause: String,
}

impl Default for HealthReport {
    /// Members who have been told nothing take the link to be up.
    fn default() -> Self {
        Self { actual: Health::Unknown, told: Health::Up, logged_cause: String::new() }
    }
}

impl HealthReport {
    pub fn is_down(&self) -> bool {
        self.actual == Health::Down
    }

    pub fn set(&mut self, actual: Health) {
        self.actual = actual;
    }

    /// What a newcomer needs to hear in order to know as much as the others.
    pub fn warning(&self) -> Option<&'static str> {
        (self.told == Health::Down).then_some(DOWN)
    }

    /// The notice that is due, if the link's health differs from what the members were last told.
    pub fn take_notice(&mut self) -> Option<&'static str> {
        let notice = match (self.told, self.actual) {
            (told, actual) if actual == told || actual == Health::Unknown => return None,
            (_, Health::Down) => DOWN,
            (Health::Down, _) => BACK,
            _ => UP,
        };
        self.told = self.actual;
        Some(notice)
    }

    /// One line covers an outage, unless Redis comes back and refuses us.
    pub fn log_failure(&mut self, reason: &CloseReason) {
        let kind = reason.kind();
        let cause =
            if kind == CloseKind::Aborted { "it is silent".into() } else { reason.to_string() };
        let is_refusal = matches!(kind, CloseKind::Handler | CloseKind::Protocol | CloseKind::Tls);
        if !self.is_down() || (is_refusal && cause != self.logged_cause) {
            log::warn!("no link to Redis, and trying again: {cause}");
            self.logged_cause = cause;
        }
    }

    pub fn save(&self) -> u64 {
        self.told as u64
    }

    pub fn restore(&mut self, saved: Option<u64>) {
        let known = [Health::Up, Health::Down].into_iter().find(|&it| Some(it as u64) == saved);
        self.told = known.unwrap_or(Health::Unknown);
    }
}
