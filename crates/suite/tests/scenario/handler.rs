//! The server's side: a handler that does what the plan says, and checks each callback.

use std::any::Any;
use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;
use std::{panic, thread};

use handbell::peers::Throttle;
use handbell::prelude::*;
use handbell::{LoopHandle, task};

use crate::journal::{Journal, SharedJournal};
use crate::plan::{Act, Reading, Settings, Via, When, rate};
use crate::tasks;
use crate::wire::{self, FIRST_HOLD_LANE, HANDLE_LANE, LONGEST, LOOP_LANE};

/// What all the handlers of a scenario share.
pub struct World {
    pub settings: Settings,
    /// The server's loops, and then one outside it.
    pub loops: Vec<LoopHandle>,
    /// A file that holds the pattern.
    pub file: PathBuf,
    pub payloads: [Payload; 3],
}

/// What a handler is sent through its handle.
pub struct Order {
    pub acts: Vec<Act>,
    /// How many records the same thread had sent through the handle before.
    pub after_records: u32,
}

pub struct Actor {
    world: Arc<World>,
    journal: SharedJournal,
    index: usize,
    /// The loop that it was moved to.
    home: Option<LoopHandle>,
    timers: HashMap<u32, Instant>,
    seen: Vec<When>,
    paused: bool,
    /// It has asked for a successor.
    leaving: bool,
    /// The handler of the async connection that reads and closes in its place, if one does.
    reader: Option<Box<dyn Handler>>,
}

impl Actor {
    pub fn new(world: Arc<World>, journal: SharedJournal, home: Option<LoopHandle>) -> Self {
        let mut entries = journal.lock();
        let index = entries.closes.len();
        entries.closes.push(Vec::new());
        entries.live_handlers += 1;
        drop(entries);
        let (timers, seen) = Default::default();
        let reader = (world.settings.async_handlers >> (index % 64) & 1 == 1).then(|| {
            let journal = journal.clone();
            Box::new(task::serve(|conn| tasks::read_to_end(conn, journal))) as Box<dyn Handler>
        });
        Self { world, journal, index, home, timers, seen, paused: false, leaving: false, reader }
    }

    /// Checks what holds for every callback, and then does what was waiting for this one.
    fn callback(&mut self, conn: &mut TcpConnection, when: When) -> io::Result<()> {
        let mut journal = self.journal.lock();
        let is_repeat = self.seen.contains(&when);
        let comes_once = matches!(when, When::Open | When::Eof | When::Shutdown);
        journal.check(!(is_repeat && comes_once), &format!("{when:?} came twice"));
        journal.check(self.seen.is_empty() == (when == When::Open), "on_open was not first");
        let is_live = journal.closes[self.index].is_empty();
        journal.check(is_live, "a callback came after on_close");
        let is_home = self.home.as_ref().is_none_or(LoopHandle::is_in_loop_thread);
        journal.check(is_home, "a callback ran on the wrong loop");
        journal.check(conn.limits() == self.world.settings.limits(), "the limits changed");
        journal.check(conn.is_read_paused() == self.paused, "the pause is not the handler's own");
        if matches!(when, When::Message | When::Eof) {
            journal.check(!self.paused, "input came during a pause");
            journal.check(!self.leaving, "input came after a hand-over");
        }
        if !is_repeat {
            self.seen.push(when);
        }
        let next = journal.waiting.iter().position(|(wanted, _)| *wanted == when);
        let acts = next.map(|next| journal.waiting.remove(next).1).unwrap_or_default();
        drop(journal);
        acts.into_iter().try_for_each(|act| self.act(conn, act))
    }

    fn act(&mut self, conn: &mut TcpConnection, act: Act) -> io::Result<()> {
        let shared = self.journal.clone();
        let mut journal = shared.lock();
        match act {
            Act::Resume => {
                self.paused = false;
                conn.resume_read();
            }
            _ if journal.finishing => {}
            Act::Send(via, len) => self.send(conn, &mut journal, via, len),
            Act::Read(reading) => journal.reading = reading,
            Act::Pause => {
                self.paused = true;
                conn.pause_read();
            }
            Act::ThrottleReads(bytes) => conn.throttle_reads(bytes.map(rate).map(Throttle::new)),
            Act::ThrottleWrites(bytes) => conn.throttle_writes(bytes.map(rate).map(Throttle::new)),
            Act::Hold => {
                let (lane, is_owed) =
                    (FIRST_HOLD_LANE + journal.holds_taken, can_send(conn, &journal));
                journal.holds_taken += 1;
                journal.holds.push_back((conn.hold(), lane, is_owed));
            }
            Act::Task(delay, len) => {
                // After a restart, the first server's loops are outside the connection's server too.
                let is_outside =
                    |home| journal.is_restored || Some(home) == self.world.loops.last();
                if self.home.as_ref().is_some_and(is_outside) {
                    // That loop may quit after the connection has moved on, and the reply is lost.
                    journal.causes.push(CloseKind::Aborted);
                }
                tasks::reply_later(conn, &mut journal, delay, len);
            }
            Act::HandOver => {
                journal.causes.push(CloseKind::HandedOver);
                drop(journal);
                self.leaving = true;
                conn.hand_over(Self::new(self.world.clone(), shared, self.home.clone()));
            }
            Act::Move(index) => {
                journal.causes.push(CloseKind::Moved);
                drop(journal);
                let target = self.world.loops[index % self.world.loops.len()].clone();
                let (world, home) = (self.world.clone(), Some(target.clone()));
                if conn.move_to(&target, move |_| Self::new(world, shared, home)).is_ok() {
                    self.leaving = true;
                }
            }
            Act::SetTimer(key, delay) => {
                self.timers.insert(key, Instant::now() + delay);
                conn.set_timer(TimerKey(key), delay);
            }
            Act::CancelTimer(key) => {
                self.timers.remove(&key);
                conn.cancel_timer(TimerKey(key));
            }
            Act::Block(time) => {
                drop(journal);
                thread::sleep(time);
            }
            Act::Shutdown => {
                journal.output_may_end = true;
                conn.shutdown();
            }
            Act::Close => {
                journal.causes.push(CloseKind::Closed);
                conn.close();
            }
            Act::Abort => {
                journal.causes.push(CloseKind::Aborted);
                conn.abort();
            }
            Act::AbortAfterDrain => {
                journal.causes.push(CloseKind::Aborted);
                conn.abort_after_drain();
            }
            Act::Fail => {
                journal.causes.push(CloseKind::Handler);
                return Err(io::Error::other("planned"));
            }
            Act::Panic => {
                journal.causes.push(CloseKind::Panicked);
                drop(journal);
                // Unlike `panic!`, this prints nothing.
                panic::resume_unwind(Box::new("planned"));
            }
        }
        Ok(())
    }

    /// A successor must hear of the end of input or the shutdown again, and closes then.
    fn close_unless_leaving(&self, conn: &mut TcpConnection) {
        if !self.leaving && self.reader.is_none() {
            conn.close();
        }
    }

    fn send(&self, conn: &mut TcpConnection, journal: &mut Journal, via: Via, len: usize) {
        let shared = &self.world.payloads[len % self.world.payloads.len()];
        let (from, len) = match via {
            Via::Shared => (0, shared.len()),
            _ => (len % 1000, len),
        };
        let number = journal.next_record(LOOP_LANE, len, can_send(conn, journal));
        conn.send(match via {
            Via::Frame => wire::label(LOOP_LANE, number, from),
            _ => wire::header(LOOP_LANE, number, from, len),
        });
        let body = wire::piece(from, len);
        match via {
            Via::Copy => conn.send(body),
            Via::Owned => conn.send_owned(body.to_vec()),
            Via::Static => conn.send_owned(body),
            Via::Shared => conn.send_shared(shared),
            Via::Frame => conn.send_frame(body),
            Via::File => {
                let range = from as u64..(from + len) as u64;
                conn.send_file(File::open(&self.world.file).unwrap(), range);
            }
        }
    }

    fn read(&self, conn: &mut TcpConnection, input: &mut Input) {
        let mut journal = self.journal.lock();
        let is_next = wire::is_pattern(journal.consumed, input.peek());
        journal.check(is_next, "input was lost, repeated or damaged");
        let (leave, echoes) = match journal.reading {
            Reading::EchoUntilFull if conn.is_output_full() => return,
            Reading::Echo | Reading::EchoUntilFull => (0, true),
            Reading::Discard => (0, false),
            Reading::Leave(bytes) => (bytes, false),
        };
        for bytes in input.take(input.len().saturating_sub(leave)).unwrap().chunks(LONGEST) {
            if echoes {
                let is_owed = can_send(conn, &journal);
                let number = journal.next_record(LOOP_LANE, bytes.len(), is_owed);
                conn.send(wire::header(LOOP_LANE, number, journal.consumed, bytes.len()));
                conn.send(bytes);
            }
            journal.consumed += bytes.len();
        }
    }
}

pub fn can_send(conn: &TcpConnection, journal: &Journal) -> bool {
    conn.is_open() && !journal.output_may_end
}

impl Handler for Actor {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        if let Some(bytes) = self.world.settings.send_buffer {
            conn.set_send_buffer_size(bytes)?;
        }
        let mut journal = self.journal.lock();
        if self.world.settings.subscribes && self.index == 0 {
            conn.subscribe(&journal.topics, &journal.number.to_string());
        }
        let is_same = *journal.handle.get_or_insert_with(|| conn.handle()) == conn.handle();
        journal.check(is_same, "the handle changed");
        journal.check(conn.tls().is_some() == self.world.settings.tls, "the transport changed");
        let is_proxied = self.world.settings.header.is_some();
        journal.check(conn.proxy_header().is_some() == is_proxied, "the header came or went");
        let is_named = conn.peer_addr().to_string() == wire::CLIENT;
        journal.check(is_named == is_proxied, "the peer's address is wrong");
        drop(journal);
        self.reader.iter_mut().try_for_each(|reader| reader.on_open(conn, &mut ()))?;
        self.callback(conn, When::Open)
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        match &mut self.reader {
            Some(reader) => reader.on_message(conn, &mut (), input)?,
            None => self.read(conn, input),
        }
        self.callback(conn, When::Message)
    }

    fn on_eof(&mut self, conn: &mut TcpConnection, _: &mut (), left: &mut Input) -> io::Result<()> {
        let mut journal = self.journal.lock();
        let is_true = journal.has_cause(CloseKind::PeerClosed)
            && journal.consumed + left.len() == journal.peer_sent;
        journal.check(is_true, "on_eof came before the end of the input");
        drop(journal);
        self.reader.iter_mut().try_for_each(|reader| reader.on_eof(conn, &mut (), left))?;
        self.callback(conn, When::Eof)?;
        self.close_unless_leaving(conn);
        Ok(())
    }

    fn on_high_water(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.callback(conn, When::HighWater)
    }

    fn on_write_complete(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.journal.lock().check(conn.queued_bytes() == 0, "on_write_complete came too soon");
        self.reader.iter_mut().try_for_each(|reader| reader.on_write_complete(conn, &mut ()))?;
        self.callback(conn, When::WriteComplete)
    }

    fn on_timer(&mut self, conn: &mut TcpConnection, _: &mut (), key: TimerKey) -> io::Result<()> {
        let is_due = self.timers.remove(&key.0).is_some_and(|due| due <= Instant::now());
        self.journal.lock().check(is_due, "a timer fired early, or was not this handler's");
        self.callback(conn, When::Timer)
    }

    fn on_notify(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        value: Box<dyn Any>,
    ) -> io::Result<()> {
        let order = value.downcast::<Order>().unwrap();
        let mut journal = self.journal.lock();
        if can_send(conn, &journal) {
            let owed = journal.owed.entry(HANDLE_LANE).or_default();
            *owed = order.after_records.max(*owed);
        }
        drop(journal);
        self.callback(conn, When::Notify)?;
        order.acts.into_iter().try_for_each(|act| self.act(conn, act))
    }

    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        let mut journal = self.journal.lock();
        let is_true = journal.has_cause(CloseKind::Shutdown);
        journal.check(is_true, "on_shutdown came without a shutdown");
        drop(journal);
        self.reader.iter_mut().try_for_each(|reader| reader.on_shutdown(conn, &mut ()))?;
        self.callback(conn, When::Shutdown)?;
        self.close_unless_leaving(conn);
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        // An async connection cannot be saved.
        self.reader.is_none().then(|| vec![self.journal.lock().number])
    }

    fn on_closing(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        self.reader.iter_mut().for_each(|reader| reader.on_closing(conn, &mut (), reason));
    }

    fn on_close(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        self.reader.iter_mut().for_each(|reader| reader.on_close(conn, &mut (), reason));
        self.journal.lock().closes[self.index].push(reason.clone());
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        self.journal.lock().live_handlers -= 1;
    }
}
