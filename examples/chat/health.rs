//! Whether the link to the other servers works, and what this server's members have been told.

use crate::room::Room;

/// `page.js` reads these notices.
const DOWN: &str = "* the link to the other servers is down: only members of this one hear you\n";
const BACK: &str = "* the link to the other servers is back\n";
const UP: &str = "* the link to the other servers is up\n";
pub const REMOVED: &str = "* the link to the other servers is turned off\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Up,
    Down,
    Unknown,
}

/// Members hear whenever the link's health differs from what they were last told.
pub struct HealthReport {
    /// Unknown until the first attempt to reach Redis has ended.
    actual: Health,
    told: Health,
    /// While members are arriving from another process, a notice would miss some of them.
    is_paused: bool,
}

impl Default for HealthReport {
    /// Members who have been told nothing take the link to be up.
    fn default() -> Self {
        Self { actual: Health::Unknown, told: Health::Up, is_paused: false }
    }
}

impl HealthReport {
    pub fn is_down(&self) -> bool {
        self.actual == Health::Down
    }

    pub fn told(&self) -> Health {
        self.told
    }

    /// What a newcomer needs to hear in order to know as much as the others.
    pub fn warning(&self) -> Option<&'static str> {
        (self.told == Health::Down).then_some(DOWN)
    }

    pub fn set(&mut self, actual: Health, room: &Room) {
        self.actual = actual;
        self.tell(room);
    }

    /// Expects the members of another process, who were last `told` this.
    pub fn pause(&mut self, told: Health) {
        (self.told, self.is_paused) = (told, true);
    }

    /// The other process's members have all arrived.
    pub fn resume(&mut self, room: &Room) {
        self.is_paused = false;
        self.tell(room);
    }

    fn tell(&mut self, room: &Room) {
        if self.is_paused || self.actual == Health::Unknown || self.actual == self.told {
            return;
        }
        room.notify(match (self.told, self.actual) {
            (_, Health::Down) => DOWN,
            (Health::Down, _) => BACK,
            _ => UP,
        });
        self.told = self.actual;
    }
}
