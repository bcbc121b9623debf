//! A relay between the peers and the server. It splices whatever is large, TLS records included,
//! and the server's promises must hold through it, also when it is restarted.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};

use handbell::peers::Throttle;
use handbell::prelude::*;
use handbell::{Connector, EventLoopThread, Stats};
use suite::wait_until;

use crate::plan::{NEVER, RelayAct, Settings, rate};

pub struct Relay {
    server: TcpServer,
    /// Every side that has opened.
    sides: Arc<Mutex<Vec<ConnId>>>,
    thread: EventLoopThread,
    stopped: mpsc::Receiver<()>,
}

#[derive(Clone)]
struct Side {
    /// Only a peer's side has this.
    upstream: Option<Connector>,
    send_buffer: Option<usize>,
    sides: Arc<Mutex<Vec<ConnId>>>,
}

impl Handler for Side {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.sides.lock().unwrap().push(conn.id());
        self.send_buffer.into_iter().try_for_each(|bytes| conn.set_send_buffer_size(bytes))?;
        let Some(target) = self.upstream.take().filter(|_| !conn.is_restored()) else {
            return Ok(());
        };
        let upstream = conn.connect(target, self.clone());
        conn.relay(upstream)
    }

    fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        panic!("input came to the handler of a relay");
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

impl Relay {
    /// Starts a relay, which takes over from any that is running at `socket`.
    pub fn start(
        settings: &Settings,
        high_water: usize,
        upstream: SocketAddr,
        socket: PathBuf,
    ) -> Self {
        let limits = Limits::new().high_water(high_water).write_stall_timeout(NEVER);
        let (upstream, sides) = (Connector::new(upstream).limits(limits.clone()), Arc::default());
        let side = Side {
            upstream: Some(upstream),
            send_buffer: settings.send_buffer,
            sides: Arc::clone(&sides),
        };
        let (on_stop, stopped) = mpsc::channel();
        let build = move |_: &mut Context| {
            Ok(TcpServer::builder()
                .limits(limits)
                .listen("127.0.0.1:0", move |_| side.clone())
                .restart(
                    handbell::Restart::new(socket)
                        .timeout(suite::PATIENCE)
                        .shutdown_deadline(NEVER),
                )
                .on_stopped(move |_| _ = on_stop.send(())))
        };
        let (thread, server) = suite::rig::start_server(settings.backend, build).unwrap();
        Self { server, sides, thread, stopped }
    }

    /// Waits until the connections that a restart has left behind have ended.
    pub fn wait_until_stopped(&self) {
        suite::rig::next(&self.stopped);
    }

    pub fn address(&self) -> SocketAddr {
        self.server.local_addr().as_inet().unwrap()
    }

    pub fn act(&self, side: usize, act: RelayAct) {
        let sides = self.sides.lock().unwrap();
        let Some(&id) = sides.get(side % sides.len().max(1)) else { return };
        let throttle = |bytes: Option<u64>| bytes.map(rate).map(Throttle::new);
        let work = move |cx: &mut Context| {
            let Some(mut conn) = cx.connection(id) else { return };
            match act {
                RelayAct::Pause => conn.pause_read(),
                RelayAct::Resume => conn.resume_read(),
                RelayAct::ThrottleReads(bytes) => conn.throttle_reads(throttle(bytes)),
                RelayAct::ThrottleWrites(bytes) => conn.throttle_writes(throttle(bytes)),
            }
        };
        self.thread.handle().queue_in_loop(work).unwrap();
    }

    pub fn remove_obstacles(&self) {
        let count = self.sides.lock().unwrap().len();
        (0..count).for_each(|side| self.act(side, RelayAct::Resume));
    }

    /// The peers and the server's connections must have gone.
    pub fn check_nothing_is_left(&self) {
        let stats = || Stats::of(&self.thread.handle());
        wait_until("the relays have ended", || stats().open() == 0 && stats().queued_bytes() == 0);
        wait_until("their budget's charge is zero", || self.server.buffered_bytes() == 0);
        assert_eq!(stats().panics(), 0);
    }
}
