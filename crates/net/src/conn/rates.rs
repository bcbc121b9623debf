//! How a `Connection` waits for a throttle. The throttles themselves are the reactor's.

use std::time::Instant;

use super::deadlines::OwnDeadline;
use super::{Connection, Facts, Pause, Phase};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Direction {
    fn deadline(self) -> OwnDeadline {
        if self == Self::Read { OwnDeadline::ReadRate } else { OwnDeadline::WriteRate }
    }
}

impl Connection {
    pub fn is_throttled(&self, direction: Direction) -> bool {
        match direction {
            // What a closing connection reads is only discarded, to get to the peer's FIN.
            Direction::Read => {
                self.facts.contains(Facts::READ_THROTTLED) && self.phase() < Phase::Closing
            }
            Direction::Write => self.outbound.is_throttled(),
        }
    }

    /// Says whether there is a throttle now. Any wait for an earlier one ends.
    pub fn set_throttled(&mut self, direction: Direction, throttled: bool) {
        match direction {
            Direction::Read => self.facts.set(Facts::READ_THROTTLED, throttled),
            Direction::Write => self.outbound.set_throttled(throttled),
        }
        self.end_wait_for_rate(direction);
    }

    /// Stops reading or writing from `now` until `due`.
    pub fn wait_for_rate(&mut self, direction: Direction, now: Instant, due: Instant) {
        match direction {
            Direction::Read => {
                self.pause(Pause::RATE);
                self.deadlines.stop_peers(now);
            }
            Direction::Write => self.outbound.set_waiting_for_rate(true),
        }
        self.deadlines.set_own(direction.deadline(), due);
    }

    pub(super) fn end_due_waits_for_rate(&mut self, now: Instant) {
        for direction in [Direction::Read, Direction::Write] {
            if self.deadlines.take_own(direction.deadline(), now) {
                self.end_wait_for_rate(direction);
            }
        }
    }

    fn end_wait_for_rate(&mut self, direction: Direction) {
        match direction {
            Direction::Read => self.resume(Pause::RATE),
            Direction::Write => self.outbound.set_waiting_for_rate(false),
        }
    }

    /// Whether our own step of a handshake waits for a throttle, so that the peer cannot answer.
    pub(super) fn is_handshake_waiting_to_write(&self) -> bool {
        self.outbound.is_throttled()
            && self.output().is_some_and(|output| !output.wire().is_empty())
            && !self.outbound.is_kernel_full()
    }
}
