//! A model of the reactor and the kernel around one `Connection`.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::mem;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use fastrand::Rng;
use handbell_core::driver::Ready;

use crate::buffer::{Output, Pool, Unread, Usage};
use crate::conn::{Connection, Event, Exit, Expiry, KernelQueues, Pause, Phase, Role, Round};
use crate::{CloseKind, CloseReason, Input, Limits, TimerKey};

const PERIOD: usize = 251;
/// Both directions carry this pattern. It is also the arena, and the content of every file.
pub static PATTERN: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..1 << 20).map(|at| (at % PERIOD) as u8).collect());

/// Where the pattern has `len` bytes of a stream, from its byte `from` on.
pub fn place(from: usize, len: usize) -> Range<usize> {
    from % PERIOD..from % PERIOD + len
}

/// The socket, as counts of plain bytes.
#[derive(Default)]
pub struct Kernel {
    pub arrived: usize,
    pub read: usize,
    pub peer_ended: bool,
    pub peer_reset: bool,
    /// The peer's next step in a handshake has arrived.
    pub handshake_step: bool,
    pub capacity: usize,
    pub unsent: usize,
    pub written: usize,
    pub fin_sent: bool,
}

/// What the present handler has been told, and has asked for.
#[derive(Default)]
pub struct HandlerState {
    pub opened: bool,
    pub told: Vec<Event>,
    pub timers: HashMap<TimerKey, Instant>,
}

pub struct Model {
    pub conn: Connection,
    pub rng: Rng,
    pub now: Instant,
    pub kernel: Kernel,
    pub handler: HandlerState,
    pub inputs: Pool<Unread>,
    pub outputs: Pool<Output>,
    /// The reasons that their owners have set and not cleared, apart from the budget's.
    pub pauses: Pause,
    pub holds: u32,
    pub sent: usize,
    pub consumed: usize,
    /// How much of the input a handler has been shown.
    pub shown: usize,
    pub has_transport: bool,
    /// Without `close_notify`, an orderly end of the socket is not one of the stream.
    pub transport_failed: bool,
    pub resets_at_end: bool,
    /// Nobody puts any more obstacles in the connection's way.
    pub finishing: bool,
    pub dirty: bool,
    pub history: Vec<String>,
    timer: Option<Instant>,
    phase: Phase,
}

impl Model {
    pub fn new(seed: u64) -> Self {
        let (mut rng, now) = (Rng::with_seed(seed), Instant::now());
        let role = if rng.bool() { Role::Accepted } else { Role::Dialled };
        let mut conn = Connection::new(role, Self::limits(&mut rng), now);
        conn.set_connect_timeout(Duration::from_secs(2));
        Self {
            conn,
            kernel: Kernel { capacity: rng.usize(1..4000), ..Kernel::default() },
            rng,
            now,
            handler: HandlerState::default(),
            inputs: Pool::default(),
            outputs: Pool::default(),
            pauses: Pause::empty(),
            holds: 0,
            sent: 0,
            consumed: 0,
            shown: 0,
            has_transport: false,
            transport_failed: false,
            resets_at_end: false,
            finishing: false,
            dirty: true,
            history: Vec::new(),
            timer: None,
            phase: Phase::Connecting,
        }
    }

    pub fn limits(rng: &mut Rng) -> Arc<Limits> {
        let mut time = || Duration::from_millis(rng.u64(..3000));
        let limits = Limits::new().write_stall_timeout(time()).linger_timeout(time());
        let (limits, idle) = (limits.hold_timeout(time()), time());
        let limits = limits.idle_timeout(rng.bool().then_some(idle)).high_water(rng.usize(..3000));
        let limits = limits.max_input(rng.usize(..20_000)).max_output(rng.usize(..200_000));
        Arc::new(limits.pause_at_high_water(rng.bool()))
    }

    /// Asserts what must hold between any two calls.
    pub fn check(&mut self) {
        let conn = &self.conn;
        assert!(mem::replace(&mut self.phase, conn.phase()) <= conn.phase(), "the phase went back");
        assert!(conn.phase() < Phase::Closing || conn.reason().is_some());
        assert_eq!(conn.inbound.pauses() - Pause::BUDGET, self.pauses);
        assert!(conn.output().is_none_or(Output::totals_are_right));
        assert!(!conn.is_drained() || self.kernel.written == self.sent, "dropped, yet drained");
        if conn.is_open() && !conn.is_handshaking() && !conn.inbound.pauses().is_empty() {
            assert!(!conn.wants_read(), "it reads while paused");
        }
    }

    /// Takes one turn of the loop, and returns whether there was anything to do.
    pub fn turn(&mut self) -> bool {
        if self.conn.is_closed() {
            return false;
        }
        self.poll();
        if self.timer.take_if(|due| *due <= self.now).is_some() {
            self.fire();
        }
        if self.pauses.contains(Pause::HANDSHAKE_QUEUE) && (self.finishing || self.rng.bool()) {
            self.resume(Pause::HANDSHAKE_QUEUE);
            self.receive();
        }
        let is_busy = mem::take(&mut self.dirty);
        if is_busy {
            self.write();
            self.settle();
        }
        is_busy || self.pauses.contains(Pause::HANDSHAKE_QUEUE)
    }

    fn poll(&mut self) {
        let Some(interest) = self.conn.interest().filter(|_| self.phase > Phase::Connecting) else {
            return;
        };
        let kernel = &self.kernel;
        let has_input = match self.conn.is_handshaking() {
            true => kernel.handshake_step,
            false => kernel.read < kernel.arrived,
        };
        let found = Ready::empty()
            .with(Ready::READ, has_input || kernel.peer_ended || kernel.peer_reset)
            .with(Ready::WRITE, kernel.unsent < kernel.capacity)
            .with(Ready::PEER_CLOSED, kernel.peer_ended);
        let ready = (found & interest).with(Ready::HANG_UP | Ready::ERROR, kernel.peer_reset);
        if ready.is_empty() {
            return;
        }
        self.dirty = true;
        match self.conn.ready(ready) {
            true if self.conn.is_handshaking() => self.pause(Pause::HANDSHAKE_QUEUE),
            true => self.receive(),
            false if self.kernel.peer_reset => {
                self.conn.socket_failed(ErrorKind::ConnectionReset.into());
            }
            false => {}
        }
    }

    fn receive(&mut self) {
        if !self.conn.wants_read() {
            return;
        }
        let is_handshaking = self.conn.is_handshaking();
        if is_handshaking && mem::take(&mut self.kernel.handshake_step) {
            self.advance_handshake();
        } else if !is_handshaking && self.kernel.read < self.kernel.arrived {
            let len = self.rng.usize(1..=self.kernel.arrived - self.kernel.read);
            let bytes = &PATTERN[place(self.kernel.read, len)];
            self.kernel.read += len;
            self.take_bytes(bytes);
        } else if self.kernel.peer_reset {
            self.conn.socket_failed(ErrorKind::ConnectionReset.into());
            self.conn.input_ended(!self.has_transport);
        } else if self.kernel.peer_ended {
            if is_handshaking {
                self.conn.fail(CloseReason::new(CloseKind::Tls));
            }
            self.conn.input_ended(!self.has_transport || self.rng.u32(..4) > 0);
        }
        self.check();
    }

    fn take_bytes(&mut self, bytes: &[u8]) {
        self.conn.received(bytes.len());
        if !self.has_transport && self.conn.deliver_in_place() {
            let mut input = Input::new(bytes);
            self.on_message(&mut input);
            if !input.is_empty() {
                let mut unread = self.inputs.take();
                unread.keep(&input);
                self.conn.keep_input(unread, &mut self.inputs);
            }
        } else {
            self.conn.store_input(&mut self.inputs, |plain| plain.append(bytes));
            if self.conn.has_input_to_deliver() {
                self.deliver_stored();
            }
        }
    }

    fn deliver_stored(&mut self) {
        if let Some(mut unread) = self.conn.take_input() {
            unread.lend(|input| self.on_message(input));
            self.conn.keep_input(unread, &mut self.inputs);
        }
    }

    fn fire(&mut self) {
        self.dirty = true;
        if self.conn.tick(self.now) {
            self.conn.trim();
        }
        while let Some(key) = self.conn.take_due_timer(self.now) {
            let due = self.handler.timers.remove(&key).expect("the handler has no such timer");
            assert!(due <= self.now && !self.pauses.contains(Pause::HAND_OVER));
            self.callback();
        }
        if self.conn.next_peer_deadline().is_none_or(|due| due > self.now) {
            return;
        }
        if !self.conn.is_handshaking() {
            self.receive();
        }
        let unread = self.kernel.arrived - self.kernel.read;
        let queues = KernelQueues { unsent: self.kernel.unsent, unread };
        let mut judged = Vec::new();
        while let Some(expiry) = self.conn.expired(self.now, queues) {
            assert!(!judged.contains(&expiry), "{expiry:?} expired twice at one time");
            judged.push(expiry);
            match expiry {
                Expiry::Connect => self.conn.fail(CloseReason::new(CloseKind::ConnectFailed)),
                Expiry::Idle if self.rng.bool() => {
                    self.conn.close(CloseReason::new(CloseKind::Idle));
                }
                Expiry::Idle | Expiry::Protocol => self.callback(),
            }
        }
    }

    /// What is to be written next, and whether it is plain output. That waits for any handshake.
    fn next_write(&self) -> Option<(&[u8], bool)> {
        let output = self.conn.output().filter(|_| self.conn.can_write())?;
        if !output.wire().is_empty() {
            return Some((output.wire(), false));
        }
        let file = output.file().map(|it| &PATTERN[it.range.start as usize..it.range.end as usize]);
        let plain = file.or_else(|| output.slices(&PATTERN).next())?;
        (!self.conn.is_handshaking()).then_some((plain, true))
    }

    fn write(&mut self) {
        if let Some((bytes, is_plain)) = self.next_write() {
            assert!(!self.kernel.fin_sent, "it wrote after FIN");
            let offered = bytes.len();
            assert!(!is_plain || *bytes == PATTERN[place(self.kernel.written, offered)]);
            let outcome = match self.kernel.capacity - self.kernel.unsent {
                _ if self.kernel.peer_reset => Err(ErrorKind::BrokenPipe.into()),
                0 => Err(ErrorKind::WouldBlock.into()),
                room => Ok(room.min(offered)),
            };
            let written = self.conn.written(offered, outcome, &mut self.outputs);
            self.kernel.unsent += written;
            self.kernel.written += if is_plain { written } else { 0 };
        }
        self.conn.flushed(&PATTERN);
    }

    fn settle(&mut self) {
        let (mut round, mut events) = (Round::default(), Vec::new());
        while let Some(event) = self.conn.poll_event(&mut round) {
            let before = events.iter().filter(|&&seen| seen == event).count();
            assert!(before <= usize::from(event == Event::Input), "{event:?} after {events:?}");
            events.push(event);
            self.run_event(event);
            self.check();
        }
        if self.conn.is_ready_to_seal() {
            self.conn.seal();
        }
        if self.conn.advance() {
            assert!(!mem::replace(&mut self.kernel.fin_sent, true), "it sent FIN twice");
            self.assert_output_is_complete();
        }
        self.check();
        self.dirty |= self.next_write().is_some();
        if self.conn.start_deadlines(self.now) {
            self.timer = [self.timer, self.conn.next_deadline()].into_iter().flatten().min();
        }
        if let Some(due) = self.conn.next_deadline().filter(|_| !self.conn.is_closed()) {
            assert!(self.timer.is_some_and(|set| set <= due), "a deadline came sooner unannounced");
        }
    }

    fn run_event(&mut self, event: Event) {
        self.history.push(format!("{event:?}"));
        if matches!(event, Event::Eof | Event::Shutdown | Event::Closing) {
            assert!(self.handler.opened && !self.handler.told.contains(&event));
            self.handler.told.push(event);
        }
        match event {
            Event::CloseRequest => unreachable!("no action asks for that"),
            Event::NewTransport => {
                self.resume(Pause::NEW_TRANSPORT);
                self.consumed += self.conn.take_input_as_wire().map_or(0, |it| it.bytes().len());
                self.shown = self.consumed;
            }
            Event::HandOver => {
                assert!(self.conn.is_open() && !self.conn.is_handshaking());
                self.conn.change_handler();
                self.pauses -= Pause::OF_HANDLER;
                self.resume(Pause::HAND_OVER);
                // After a move, the new loop has no timer for it yet.
                self.timer.take_if(|_| self.rng.bool());
                self.handler = HandlerState { opened: true, ..HandlerState::default() };
                self.shown = self.consumed;
                self.callback();
            }
            Event::Input => self.deliver_stored(),
            Event::Eof => {
                self.assert_can_deliver();
                assert!(self.kernel.peer_ended, "an end of input that the peer never sent");
                assert_eq!(self.shown, self.kernel.arrived, "the end came before all the input");
                self.callback();
            }
            Event::WriteComplete => {
                assert_eq!(self.kernel.written, self.sent);
                self.callback();
            }
            Event::Closing => assert!(self.conn.reason().is_some()),
            Event::HighWater | Event::PeerEnded | Event::Shutdown => self.callback(),
        }
    }

    fn assert_output_is_complete(&self) {
        assert!(!self.resets_at_end, "it was to end with a reset");
        if !self.transport_failed {
            assert_eq!(self.kernel.written, self.sent, "dropped output ended in an orderly way");
            assert_eq!(self.holds, 0, "the output ended before a hold did");
        }
    }

    /// Takes every obstacle away, after which the connection must end. Returns why it did.
    pub fn finish(&mut self) -> CloseKind {
        self.remove_obstacles();
        for turn in 0.. {
            assert!(turn < 2000, "it never comes to rest");
            self.kernel.unsent = 0;
            if self.conn.is_closed() {
                break;
            } else if self.conn.is_open() && self.handler.told.contains(&Event::Eof) {
                self.conn.close_normally();
                self.dirty = true;
            }
            self.now += Duration::from_millis(1);
            let was_paused = self.conn.is_paused(Pause::BUDGET);
            if !self.turn() && !was_paused {
                // Any other wait for a deadline would be a hang that the deadline only hides.
                let drops_input =
                    |it: &CloseReason| it.kind() == CloseKind::Shutdown && !it.is_clean();
                assert!(
                    self.resets_at_end || self.conn.reason().is_some_and(drops_input),
                    "it is stuck"
                );
                self.now = self.timer.expect("it is stuck, with no deadline");
            }
        }
        self.check();
        assert_eq!((self.conn.usage(), self.conn.holds_buffers()), (Usage::default(), false));
        let had_closing = self.handler.told.contains(&Event::Closing);
        assert_eq!(
            u8::from(had_closing) + u8::from(self.conn.take_closing()),
            self.handler.opened.into()
        );
        let reason = self.conn.reason().unwrap();
        assert!(!reason.is_clean() || self.kernel.written == self.sent, "{reason:?} hides a loss");
        if self.conn.exit() == Exit::Orderly && !self.transport_failed {
            assert_eq!(self.kernel.written, self.sent, "dropped output ended in an orderly way");
        }
        reason.kind()
    }
}
