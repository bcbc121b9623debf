//! What handlers, other threads and the peer do to the model's connection.

use std::fs::File;
use std::time::Duration;

use super::reactor::{Model, PATTERN, place};
use crate::buffer::{FileRange, QueuedPayload};
use crate::conn::{Awaited, Pause, Phase, Sender, ShutdownPlan};
use crate::{CloseKind, CloseReason, Input, Payload, TimerKey};

impl Model {
    fn note(&mut self, what: &str) {
        self.history.push(what.into());
    }

    fn time(&mut self) -> Duration {
        let most = self.rng.choice([1, 20, 2000]).unwrap();
        Duration::from_millis(self.rng.u64(..most))
    }

    pub fn pause(&mut self, reason: Pause) {
        self.history.push(format!("pause {reason:?}"));
        self.conn.pause(reason);
        (self.pauses, self.dirty) = (self.pauses | reason, true);
    }

    pub fn resume(&mut self, reason: Pause) {
        self.history.push(format!("resume {reason:?}"));
        self.conn.resume(reason);
        (self.pauses, self.dirty) = (self.pauses - reason, true);
    }

    /// Lets one random thing happen.
    pub fn step(&mut self) {
        if self.conn.is_closed() {
            return;
        }
        if self.conn.phase() == Phase::Connecting && self.rng.u32(..3) == 0 {
            return self.connect();
        }
        match self.rng.u32(..200) {
            0..70 => {
                self.note("turn");
                self.turn();
            }
            70..115 => self.act(),
            115..140 if !self.kernel.peer_ended && !self.kernel.peer_reset => {
                self.note("the peer sends");
                self.kernel.arrived += self.rng.usize(1..2000);
                self.kernel.handshake_step = true;
            }
            140..165 => {
                self.note("the peer reads");
                self.kernel.unsent = self.rng.usize(..=self.kernel.unsent) / 2;
            }
            165..190 => {
                let time = self.time();
                self.history.push(format!("{time:?} pass"));
                self.now += time;
            }
            190..194 => {
                self.note("the peer ends");
                self.kernel.peer_ended = true;
            }
            194 => {
                self.note("the peer resets");
                self.kernel.peer_reset = true;
            }
            195..198 => {
                self.note("shutdown");
                let deadline = Some(self.now + self.time()).filter(|_| self.rng.bool());
                let plan = ShutdownPlan { deadline, grace: self.time() };
                self.conn.begin_shutdown(plan, self.kernel.arrived - self.kernel.read, self.now);
                self.dirty = true;
            }
            _ => {}
        }
        self.check();
    }

    fn connect(&mut self) {
        self.note("connected");
        self.dirty = true;
        if self.rng.u32(..3) == 0 { self.start_transport() } else { self.establish() }
    }

    fn start_transport(&mut self) {
        self.note("handshake");
        self.has_transport = true;
        if self.conn.is_open() {
            self.pause(Pause::NEW_TRANSPORT);
        }
        self.conn.start_handshake(Duration::from_secs(2));
    }

    fn establish(&mut self) {
        if self.conn.established() {
            assert!(!std::mem::replace(&mut self.handler.opened, true), "it opened twice");
            self.callback();
        }
    }

    /// Answers the peer's step, which may be the last, or a bad one.
    pub fn advance_handshake(&mut self) {
        let outcome = if self.finishing { 1 } else { self.rng.u32(..12) };
        self.history.push(format!("handshake step {outcome}"));
        self.conn.received(1);
        if outcome == 0 {
            self.transport_failed = true;
            self.conn.transport_failed(CloseReason::new(CloseKind::Tls));
        }
        self.conn.encode(&mut self.outputs, |it| it.append_wire(|_, wire| wire.append(b"record")));
        if outcome % 4 != 0 {
            self.establish();
        }
    }

    pub fn assert_can_deliver(&self) {
        assert!(self.conn.is_open() && self.handler.opened);
        assert!((self.pauses - Pause::HANDSHAKE_QUEUE).is_empty(), "delivered while paused");
    }

    pub fn on_message(&mut self, input: &mut Input) {
        self.assert_can_deliver();
        assert!(*input.peek() == PATTERN[place(self.consumed, input.len())]);
        self.shown = self.consumed + input.len();
        let taken = if self.rng.bool() { input.len() } else { self.rng.usize(..=input.len()) };
        self.history.push(format!("take {taken} of {}", input.len()));
        input.consume(taken);
        self.consumed += taken;
        self.callback();
    }

    /// Does what a handler might in any callback.
    pub fn callback(&mut self) {
        while self.conn.is_open() && !self.finishing && self.rng.u32(..3) == 0 {
            self.act();
        }
    }

    /// Makes one call of those that users and protocols can make at any time.
    fn act(&mut self) {
        self.dirty = true;
        let reason = self.rng.choice([Pause::USER, Pause::PROTOCOL, Pause::POSTS]).unwrap();
        let (key, time) = (TimerKey(self.rng.u32(..3)), self.time());
        let action = self.rng.u32(..100);
        self.history.push(format!("action {action}"));
        match action {
            0..30 => self.send(Sender::Ordinary),
            30..38 if self.holds > 0 => self.send(Sender::Hold),
            // A hold that is taken once the output has ended keeps nothing open.
            38..43 if self.conn.accepts(Sender::Hold) => {
                self.holds += 1;
                self.conn.add_hold();
            }
            43..49 if self.holds > 0 => self.release_hold(),
            49..55 => self.pause(reason),
            55..69 => self.resume(reason),
            69..71 => self.conn.pause_for_budget(self.now),
            71..75 => self.pause(Pause::HAND_OVER),
            75..77 if self.conn.is_open() && !self.has_transport => self.start_transport(),
            77..83 => {
                self.handler.timers.insert(key, self.now + time);
                self.conn.set_timer(key, Some(self.now + time));
            }
            83 => {
                self.handler.timers.remove(&key);
                self.conn.set_timer(key, None);
            }
            84..86 => self.conn.set_protocol_deadline(Awaited::Input, time),
            86..88 => self.conn.set_protocol_deadline(Awaited::Output, time),
            88 => self.conn.clear_protocol_deadline(),
            89 => self.conn.watch_peer_end(),
            90 => self.conn.trim_soon(self.now),
            91..93 => self.conn.set_limits(Self::limits(&mut self.rng)),
            93..95 => self.conn.end_output(),
            95..98 => self.conn.close_normally(),
            98 => {
                self.resets_at_end = true;
                self.conn.close_with_reset(CloseReason::new(CloseKind::Aborted));
            }
            99 if self.rng.bool() => self.conn.fail(CloseReason::new(CloseKind::Aborted)),
            99 => self.conn.cut_short(),
            _ => {}
        }
        self.check();
    }

    fn send(&mut self, sender: Sender) {
        let range = place(self.sent, self.rng.usize(1..2000));
        let bytes = &PATTERN[range.clone()];
        let Some(output) = self.conn.queue(sender, &mut self.outputs) else {
            assert!(sender != Sender::Hold || self.conn.reason().is_some(), "a hold was refused");
            return;
        };
        assert!(!self.kernel.fin_sent, "it took a send after FIN");
        self.sent += bytes.len();
        match self.rng.u32(..12) {
            0..3 => output.push_copy(bytes),
            3..6 => output.push_lent(range),
            6..9 => output.push_payload(QueuedPayload::new(bytes.to_vec().into(), None)),
            9..11 => output.push_shared(&Payload::from(bytes), None),
            _ => {
                // The model takes a file's bytes from the pattern, so any file will do.
                let file = File::open("/dev/null").unwrap().into();
                output.push_file(FileRange { file, range: range.start as u64..range.end as u64 });
            }
        }
    }

    fn release_hold(&mut self) {
        self.holds -= 1;
        self.conn.release_hold();
    }

    pub fn remove_obstacles(&mut self) {
        self.note("finishing");
        self.finishing = true;
        (0..self.holds).for_each(|_| self.release_hold());
        self.resume(Pause::OF_HANDLER | Pause::POSTS);
        if self.conn.phase() == Phase::Connecting {
            self.connect();
        }
        self.kernel.capacity = 1 << 20;
        self.kernel.handshake_step = true;
        self.kernel.peer_ended = true;
    }
}
