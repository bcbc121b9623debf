//! Carries out a plan against a real server, and then lets every connection finish.

use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use handbell::prelude::*;
use handbell::proxy_protocol::ProxyProtocol;
use handbell::topics::Topics;
use handbell::{Acceptor, EventLoopThread, Restart, Stats};
use suite::{PATIENCE, wait_until};
use tempfile::TempDir;

use crate::handler::{Actor, Order, World};
use crate::journal::SharedJournal;
use crate::peer::{Peer, TLS};
use crate::plan::{Act, ConnStep, NEVER, Plan, Reading, Settings, Step, When};
use crate::promises;
use crate::relay::Relay;
use crate::restored::Restored;
use crate::wire::{self, HANDLE_LANE, LONGEST, TOPIC_LANE};

struct Conn {
    peer: Peer,
    journal: SharedJournal,
    handle: ConnHandle,
    repliers: Vec<JoinHandle<()>>,
}

struct Generation {
    server: TcpServer,
    topics: Topics,
    stopped: mpsc::Receiver<()>,
    _accepting: EventLoopThread,
}

struct Scenario {
    world: Arc<World>,
    /// The last is the one that listens. Any other has been restarted.
    servers: Vec<Generation>,
    conns: Vec<Conn>,
    /// There are none unless the settings have a relay. The last is the one that listens.
    relays: Vec<Relay>,
    is_shutting_down: bool,
    outside: EventLoopThread,
    /// It holds the pattern's file and the restart socket.
    dir: TempDir,
}

/// Returns how many of the published records arrived. None is owed, since a close can come first.
pub fn run(plan: &Plan) -> u32 {
    let mut scenario = Scenario::start(&plan.settings);
    for step in &plan.steps {
        scenario.step(step);
        scenario.pump();
    }
    scenario.finish_connections();
    for conn in &mut scenario.conns {
        conn.repliers.drain(..).for_each(|replier| replier.join().unwrap());
        promises::check(&plan.settings, &conn.journal.lock(), &conn.peer);
    }
    let published =
        scenario.conns.iter().filter_map(|it| it.peer.reader.counts.get(&TOPIC_LANE)).sum();
    scenario.check_nothing_is_left();
    published
}

impl Generation {
    fn start<H: Handler + 'static>(
        settings: &Settings,
        (address, dir): (&str, &Path),
        factory: impl Fn(&Topics) -> H + Send + Sync + 'static,
    ) -> Self {
        let (on_stop, stopped) = mpsc::channel();
        let (given, mut acceptor, socket) =
            (settings.clone(), Acceptor::new(address), dir.join("restart"));
        if given.header.is_some() {
            acceptor = acceptor.proxy_protocol(ProxyProtocol::new().timeout(NEVER));
        }
        let topics = Topics::new();
        let shared = topics.clone();
        let start = move |_: &mut Context| {
            let restart = Restart::new(socket).topics(&shared);
            Ok(TcpServer::builder()
                .listen(if given.tls { acceptor.tls(&TLS.0) } else { acceptor }, move |_| {
                    factory(&shared)
                })
                .threads(given.threads)
                .limits(given.limits())
                .peer_limits(given.peer_limits())
                .buffer_budget(given.budget.unwrap_or(1 << 30))
                .restart(restart.timeout(PATIENCE).shutdown_deadline(NEVER))
                .on_stopped(move |_| _ = on_stop.send(())))
        };
        let (_accepting, server) = suite::rig::start_server(settings.backend, start).unwrap();
        Self { server, topics, stopped, _accepting }
    }
}

impl Scenario {
    fn start(settings: &Settings) -> Self {
        // The connections are made one at a time, and each finds its handler's parts here.
        let next = Arc::new(Mutex::new(None));
        let (parts, dir) = (next.clone(), TempDir::new().unwrap());
        let first = Generation::start(settings, ("127.0.0.1:0", dir.path()), move |_| {
            let (world, journal) = parts.lock().unwrap().take().unwrap();
            Actor::new(world, journal, None)
        });
        let builder = EventLoop::builder().backend(settings.backend);
        let (outside, ()) = builder.spawn("outside", |_| Ok(())).unwrap();
        let file = dir.path().join("pattern");
        std::fs::write(&file, &*wire::PATTERN).unwrap();
        let world = Arc::new(World {
            settings: settings.clone(),
            loops: [first.server.loops(), &[outside.handle()]].concat(),
            file,
            payloads: [40, 20_000, LONGEST].map(|len| Payload::copy_from(wire::piece(0, len))),
        });
        let direct = first.server.local_addr().as_inet().unwrap();
        let relay = settings
            .relay
            .map(|high_water| Relay::start(settings, high_water, direct, dir.path().join("relay")));
        let address = relay.as_ref().map_or(direct, Relay::address);
        let connect = |number| {
            let journal = SharedJournal::default();
            journal.lock().number = number;
            journal.lock().topics = first.topics.clone();
            *next.lock().unwrap() = Some((world.clone(), journal.clone()));
            let peer = Peer::connect(address, settings);
            wait_until("the connection opens", || journal.lock().handle.is_some());
            let handle = journal.lock().handle.clone().unwrap();
            Conn { peer, journal, handle, repliers: Vec::new() }
        };
        let conns = (0..settings.connections as u8).map(connect).collect();
        Self {
            world,
            servers: vec![first],
            conns,
            relays: Vec::from_iter(relay),
            is_shutting_down: false,
            outside,
            dir,
        }
    }

    fn server(&self) -> &TcpServer {
        &self.servers.last().unwrap().server
    }

    /// The connections that cannot move are shut down. Those that do move get new handles, and can
    /// go on to the old server's loops, which are now outside their own.
    fn restart(&mut self) {
        self.add_cause(CloseKind::Moved);
        self.add_cause(CloseKind::Shutdown);
        let journals = Vec::from_iter(self.conns.iter().map(|conn| conn.journal.clone()));
        let (world, address) = (self.world.clone(), self.server().local_addr().to_string());
        let factory =
            move |topics: &Topics| Restored::new(world.clone(), journals.clone(), topics.clone());
        let successor =
            Generation::start(&self.world.settings, (&address, self.dir.path()), factory);
        for target in successor.server.loops() {
            // This runs behind the post that opens the restored connections.
            let (done, wait) = mpsc::channel();
            target.queue_in_loop(move |_| _ = done.send(())).unwrap();
            wait.recv_timeout(PATIENCE).unwrap();
        }
        for conn in &mut self.conns {
            conn.handle = conn.journal.lock().handle.clone().unwrap();
        }
        self.servers.push(successor);
        if let Some(high_water) = self.world.settings.relay {
            let upstream = self.server().local_addr().as_inet().unwrap();
            self.relays.push(Relay::start(
                &self.world.settings,
                high_water,
                upstream,
                self.dir.path().join("relay"),
            ));
        }
    }

    fn step(&mut self, step: &Step) {
        match *step {
            Step::Conn(index, ref step) => self.conns[index].step(step),
            Step::Wait(time) => {
                let end = Instant::now() + time;
                while Instant::now() < end {
                    self.pump_or_rest();
                }
            }
            Step::BlockLoop(index, time) => {
                let target = &self.world.loops[index % self.world.loops.len()];
                // A loop that has quit cannot be blocked.
                let _ = target.queue_in_loop(move |_| thread::sleep(time));
            }
            Step::QuitOutsideLoop => {
                self.add_cause(CloseKind::Shutdown);
                self.outside.handle().quit();
            }
            Step::Relay(side, act) => self.relays.iter().for_each(|relay| relay.act(side, act)),
            Step::Restart if self.is_shutting_down => {}
            Step::Restart => self.restart(),
            Step::Shutdown(deadline) => {
                self.add_cause(CloseKind::Shutdown);
                self.is_shutting_down = true;
                self.server().shutdown(deadline);
            }
        }
    }

    fn add_cause(&self, kind: CloseKind) {
        self.conns.iter().for_each(|conn| conn.journal.lock().causes.push(kind));
    }

    fn pump(&mut self) -> bool {
        self.conns.iter_mut().fold(false, |moved, conn| conn.peer.pump() | moved)
    }

    fn pump_or_rest(&mut self) {
        if !self.pump() {
            thread::sleep(Duration::from_micros(200));
        }
    }

    /// Takes away every obstacle, after which each connection must end by itself.
    fn finish_connections(&mut self) {
        self.conns.iter_mut().for_each(Conn::remove_obstacles);
        self.relays.iter().for_each(Relay::remove_obstacles);
        let start = Instant::now();
        while let Some(index) = self.conns.iter().position(|conn| !conn.is_over()) {
            if start.elapsed() > PATIENCE {
                let Conn { peer, journal, .. } = &self.conns[index];
                panic!("connection {index} is stuck: {:?}, {:?}", peer.end, journal.lock());
            }
            // In a shutdown the server must end first, which shows that every handler was told.
            for conn in &mut self.conns {
                if !self.is_shutting_down || conn.peer.end.is_some() {
                    conn.step(&ConnStep::PeerHalfCloses);
                }
            }
            self.pump_or_rest();
        }
    }

    fn check_nothing_is_left(mut self) {
        if self.servers.len() > 1 {
            // A connection that was closing has moved without a handler, and lingers until its peer ends.
            for conn in &mut self.conns {
                conn.step(&ConnStep::PeerHalfCloses);
            }
            wait_until("the peers have ended", || {
                !self.pump() && self.conns.iter().all(|it| !it.peer.owes_fin())
            });
        }
        let is_empty = |stats: Stats| stats.open() == 0 && stats.queued_bytes() == 0;
        wait_until("the counts are zero", || self.world.loops.iter().map(Stats::of).all(is_empty));
        for Generation { server, stopped, .. } in &self.servers {
            wait_until("its counts are zero", || {
                server.loops().iter().map(Stats::of).all(is_empty)
            });
            wait_until("the budget's charge is zero", || server.buffered_bytes() == 0);
            server.shutdown(NEVER);
            stopped.recv_timeout(PATIENCE).expect("the server never stopped");
        }
        drop(self.conns);
        self.relays.iter().rev().skip(1).for_each(Relay::wait_until_stopped);
        self.relays.iter().for_each(Relay::check_nothing_is_left);
    }
}

impl Conn {
    fn step(&mut self, step: &ConnStep) {
        let mut journal = self.journal.lock();
        // A handle's errors are not judged here. What arrives at the peer is.
        match step {
            ConnStep::Handler(When::Notify, acts) => {
                let after_records = journal.sent.get(&HANDLE_LANE).copied().unwrap_or(0);
                _ = self.handle.notify(Order { acts: acts.clone(), after_records });
            }
            ConnStep::Handler(when, acts) => journal.waiting.push((*when, acts.clone())),
            ConnStep::PeerSends(_) | ConnStep::PeerHalfCloses if self.peer.has_ended_output => {}
            ConnStep::PeerSends(len) => {
                self.peer.send(wire::piece(journal.peer_sent, *len));
                journal.peer_sent += len;
            }
            ConnStep::PeerStalls(stalled) => self.peer.stalled = *stalled,
            ConnStep::PeerHalfCloses => {
                journal.causes.push(CloseKind::PeerClosed);
                self.peer.half_close();
            }
            ConnStep::PeerResets => {
                journal.causes.push(CloseKind::Reset);
                self.peer.reset();
            }
            ConnStep::HandleSends(len) => {
                let number = journal.next_record(HANDLE_LANE, *len, false);
                drop(journal);
                _ = self.handle.send_owned(wire::record(HANDLE_LANE, number, *len));
            }
            ConnStep::Publish(len) => {
                let record =
                    wire::record(TOPIC_LANE, journal.next_record(TOPIC_LANE, *len, false), *len);
                let (topics, topic) = (journal.topics.clone(), journal.number.to_string());
                drop(journal);
                // This fails for a connection that a restart has left behind.
                _ = topics.publish(&topic, record);
            }
            ConnStep::HandleShutsDown => {
                journal.output_may_end = true;
                _ = self.handle.shutdown();
            }
            ConnStep::HandleCloses => {
                journal.causes.push(CloseKind::Closed);
                _ = self.handle.close();
            }
            ConnStep::HandleAborts => {
                journal.causes.push(CloseKind::Aborted);
                _ = self.handle.abort();
            }
            ConnStep::Reply(lengths) => {
                let Some((hold, lane, is_owed)) = journal.holds.pop_front() else { return };
                let record =
                    |&len| wire::record(lane, journal.next_record(lane, len, is_owed), len);
                let records: Vec<_> = lengths.iter().map(record).collect();
                let reply = move || records.into_iter().for_each(|it| _ = hold.send_owned(it));
                self.repliers.push(thread::spawn(reply));
            }
        }
    }

    fn remove_obstacles(&mut self) {
        let mut journal = self.journal.lock();
        (journal.finishing, journal.reading) = (true, Reading::Discard);
        let holds = journal.holds.len();
        drop(journal);
        (0..holds).for_each(|_| self.step(&ConnStep::Reply(vec![100])));
        self.step(&ConnStep::Handler(When::Notify, vec![Act::Resume]));
        // A connection that has followed since the restart has a new handle, and may have paused again.
        let latest = self.journal.lock().handle.clone().unwrap();
        if latest != self.handle {
            _ = latest.notify(Order { acts: vec![Act::Resume], after_records: 0 });
        }
        self.step(&ConnStep::PeerStalls(false));
        // This completes any partial message, so that a shutdown need not wait out its grace.
        self.step(&ConnStep::PeerSends(1));
    }

    fn is_over(&self) -> bool {
        self.peer.end.is_some() && self.journal.lock().final_reason().is_some()
    }
}
