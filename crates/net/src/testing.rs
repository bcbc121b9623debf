//! Tests a [`Handler`] with no port, thread or sleep.
//!
//! A [`TestLoop`] is a real loop with a clock that only you move. Each [`TestClient`] is the far
//! end of a socket pair whose near end is a real connection, so limits, deadlines and closing
//! behave as they do in a server. Every call runs the loop until it has nothing left to do.
//!
//! For a handler that dials, start its upstream as a server on the same loop, in [`TestLoop::with`].
//!
//! ```
//! use handbell::prelude::*;
//! use handbell::testing::TestLoop;
//!
//! struct Echo;
//!
//! impl Handler for Echo {
//!     fn on_message(&mut self, conn: &mut TcpConnection, _: &mut (), input: &mut Input) -> io::Result<()> {
//!         conn.send(input.take_all());
//!         Ok(())
//!     }
//! }
//!
//! let test = TestLoop::new();
//! let client = test.connect(Echo);
//! client.send("ding");
//! assert_eq!(client.take_text(), "ding");
//! client.half_close();
//! assert!(client.close_reason().is_some_and(|reason| reason.is_clean()));
//! ```

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use handbell_core::{Context, EventLoop, LoopHandle, PanicPolicy, Turn, driver};
use socket2::Socket;

use crate::conn::{Exit, ShutdownPlan};
use crate::reactor::{self, Callbacks, Detached, Group};
use crate::{Address, CloseReason, ConnHandle, ConnId, ContextExt, Handler, Limits};

/// A handler that is never done would otherwise hang the test.
const MAX_TURNS: usize = 100_000;
/// How much real time [`TestLoop::wait_until`] gives its condition.
const PATIENCE: Duration = Duration::from_secs(30);
/// How often that condition is checked while nothing wakes the loop.
const RECHECK: Duration = Duration::from_millis(2);

/// A loop on a virtual clock. See the [module's example](self).
///
/// # Panics
/// Its methods, and its clients', panic if a callback does, or if the loop never runs out of work.
pub struct TestLoop(Rc<RefCell<Harness>>);

/// A peer in a [`TestLoop`]. It reads whatever it is sent, unless it is stalled. Dropping it
/// closes its socket, which is a reset if it has left bytes unread. See the [module's example](self).
pub struct TestClient {
    harness: Rc<RefCell<Harness>>,
    index: usize,
    id: ConnId,
    handle: ConnHandle,
}

struct Harness {
    event_loop: EventLoop,
    group: Arc<Group>,
    peers: Vec<Peer>,
}

#[derive(Default)]
struct Peer {
    socket: Option<Socket>,
    unsent: VecDeque<u8>,
    received: Vec<u8>,
    stalled: bool,
    half_closing: bool,
    saw_eof: bool,
}

impl Peer {
    /// Returns whether anything happened.
    fn pump(&mut self) -> bool {
        let Some(mut socket) = self.socket.as_ref() else { return false };
        let before = (self.unsent.len(), self.received.len(), self.half_closing);
        if !self.unsent.is_empty() {
            match driver::send(socket.as_fd(), self.unsent.as_slices().0) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(error) if driver::is_transient(&error) => {}
                Err(_) => self.unsent.clear(),
            }
        } else if mem::take(&mut self.half_closing) {
            let _ = socket.shutdown(Shutdown::Write);
        }
        if !self.stalled {
            let read = socket.read_to_end(&mut self.received);
            self.saw_eof |= !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        }
        before != (self.unsent.len(), self.received.len(), self.half_closing)
    }
}

impl Harness {
    fn turn(&mut self, wait: Option<Duration>) -> Turn {
        self.event_loop.run_once(wait).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Closes a client's socket. A close alone goes unseen while another thread is starting a
    /// process, which holds a copy of the socket until its `exec`.
    fn hang_up(&mut self, client: &TestClient, exit: Exit) {
        let Some(mut socket) = self.peers[client.index].socket.take() else { return };
        let resets = exit == Exit::Reset || socket.read(&mut [0]).is_ok_and(|unread| unread > 0);
        if resets {
            // A Unix socket has no reset, so the connection is told of one directly. It is found
            // by its handle, since a move changes its id.
            let cx = self.event_loop.context();
            for id in self.group.connections(cx) {
                let Some(mut conn) = cx.connection(id) else { continue };
                if conn.handle() == client.handle {
                    conn.conn.0.state_mut().socket_failed(io::ErrorKind::ConnectionReset.into());
                }
            }
        }
        let _ = socket.shutdown(Shutdown::Both);
    }

    fn settle(&mut self) {
        for _ in 0..MAX_TURNS {
            let moved = self.peers.iter_mut().fold(false, |moved, peer| peer.pump() | moved);
            if self.turn(Some(Duration::ZERO)) != Turn::Busy && !moved {
                return;
            }
        }
        panic!(
            "the loop is still busy after {MAX_TURNS} turns: stall the client of an endless sender"
        );
    }
}

impl TestLoop {
    /// A loop with no connections.
    #[must_use]
    pub fn new() -> Self {
        let settings =
            EventLoop::builder().backend(driver::PLAIN_BACKEND).on_panic(PanicPolicy::Stop);
        let mut event_loop = settings.build().unwrap_or_else(|error| panic!("{error}"));
        let now = event_loop.context().now();
        driver::freeze_clock(event_loop.context(), now);
        let group = Arc::new(Group::new(&[event_loop.handle()], usize::MAX, None));
        Self(Rc::new(RefCell::new(Harness { event_loop, group, peers: Vec::new() })))
    }

    /// The test's one loop, for [`LoopState::new`](handbell_core::LoopState::new).
    #[must_use]
    pub fn loops(&self) -> Vec<LoopHandle> {
        vec![self.0.borrow().event_loop.handle()]
    }

    /// Connects a client to `handler`, as a server with default limits would.
    pub fn connect(&self, handler: impl Handler + 'static) -> TestClient {
        self.connect_with(Limits::default(), handler)
    }

    /// Connects a client to `handler`, as a server with these limits would.
    pub fn connect_with(&self, limits: Limits, handler: impl Handler + 'static) -> TestClient {
        self.attach(Address::UNNAMED, limits, Box::new(handler))
    }

    /// [`connect`](Self::connect), for a client whose
    /// [`peer_addr`](crate::Conn::peer_addr) is `peer`. Nothing is sent to that address.
    pub fn connect_from(&self, peer: SocketAddr, handler: impl Handler + 'static) -> TestClient {
        self.attach(Address::inet(peer), Limits::default(), Box::new(handler))
    }

    fn attach(&self, peer: Address, limits: Limits, handler: Box<dyn Callbacks>) -> TestClient {
        let pair = driver::stream_pair();
        let (socket, far) =
            pair.unwrap_or_else(|error| panic!("cannot make a socket pair: {error}"));
        let mut harness = self.0.borrow_mut();
        let (limits, membership) = (Arc::new(limits), harness.group.admit(usize::MAX, 0));
        let cx = harness.event_loop.context();
        let detached = Detached::accepted(socket, peer, limits, membership, cx.now());
        let id = reactor::attach(cx, detached, Some(handler), None);
        let handle = cx.connection(id).expect("no turn has passed").handle();
        harness.peers.push(Peer { socket: Some(far), ..Peer::default() });
        harness.settle();
        TestClient { harness: self.0.clone(), index: harness.peers.len() - 1, id, handle }
    }

    /// Moves the clock on, and stops at each timer on the way.
    pub fn advance(&self, time: Duration) {
        let end = self.with(|cx| cx.now()) + time;
        let next = |cx: &mut Context| {
            let now = driver::next_timer(cx).map_or(end, |due| due.clamp(cx.now(), end));
            driver::freeze_clock(cx, now);
            now
        };
        while self.with(next) < end {}
    }

    /// Blocks until every job that the loop gave to a [`WorkerPool`](handbell_core::WorkerPool) has
    /// come back, and the loop has acted on it. No other call waits for a worker.
    pub fn wait_for_workers(&self) {
        let mut harness = self.0.borrow_mut();
        harness.settle();
        while driver::has_jobs(harness.event_loop.context()) && harness.turn(None) != Turn::Quit {
            harness.settle();
        }
    }

    /// Runs the loop until `condition` holds, for something that another thread does. The condition
    /// may use the loop and its clients. The loop's clock does not move.
    ///
    /// # Panics
    /// If the condition does not hold within 30 s of real time.
    #[track_caller]
    pub fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        let deadline = Instant::now() + PATIENCE;
        self.0.borrow_mut().settle();
        while !condition() {
            assert!(Instant::now() < deadline, "the condition did not hold within {PATIENCE:?}");
            let mut harness = self.0.borrow_mut();
            harness.turn(Some(RECHECK));
            harness.settle();
        }
    }

    /// Does what [`TcpServer::shutdown`](crate::TcpServer::shutdown) does. No client gets the
    /// second of grace for its first request, since none can have one on its way.
    pub fn shutdown(&self, deadline: Duration) {
        let group = self.0.borrow().group.clone();
        self.with(|cx| {
            let deadline = cx.now().checked_add(deadline);
            group.shut_down(cx, ShutdownPlan { deadline, grace: Duration::ZERO });
        });
    }

    /// Calls `work` with the loop's context, to reach its connections and state. Then this runs the
    /// loop, which also runs whatever other threads have posted.
    pub fn with<R>(&self, work: impl FnOnce(&mut Context) -> R) -> R {
        let mut harness = self.0.borrow_mut();
        let result = work(harness.event_loop.context());
        harness.settle();
        result
    }
}

impl Default for TestLoop {
    fn default() -> Self {
        Self::new()
    }
}

impl TestClient {
    fn act(&self, change: impl FnOnce(&mut Peer)) {
        let mut harness = self.harness.borrow_mut();
        change(&mut harness.peers[self.index]);
        harness.settle();
    }

    fn look<R>(&self, at: impl FnOnce(&mut Peer) -> R) -> R {
        self.act(|_| {});
        at(&mut self.harness.borrow_mut().peers[self.index])
    }

    /// The id of the handler's connection. It goes stale if the connection moves.
    #[must_use]
    pub fn id(&self) -> ConnId {
        self.id
    }

    /// Sends `bytes`, which the handler sees before any that are sent later. If the connection is
    /// not reading, they wait.
    pub fn send(&self, bytes: impl AsRef<[u8]>) {
        self.act(|peer| peer.unsent.extend(bytes.as_ref()));
    }

    /// What the client has read since the last call.
    pub fn take_bytes(&self) -> Vec<u8> {
        self.look(|peer| mem::take(&mut peer.received))
    }

    /// [`take_bytes`](Self::take_bytes), as text. What is not UTF-8 becomes U+FFFD.
    pub fn take_text(&self) -> String {
        String::from_utf8_lossy(&self.take_bytes()).into_owned()
    }

    /// Stops reading, so that output backs up once the kernel's buffer is full.
    pub fn stall(&self) {
        self.act(|peer| peer.stalled = true);
    }

    /// Undoes [`stall`](Self::stall).
    pub fn resume(&self) {
        self.act(|peer| peer.stalled = false);
    }

    /// Ends the client's output, behind what it has sent.
    pub fn half_close(&self) {
        self.act(|peer| peer.half_closing = true);
    }

    /// Resets the connection.
    pub fn reset(&self) {
        let mut harness = self.harness.borrow_mut();
        harness.hang_up(self, Exit::Reset);
        harness.settle();
    }

    /// Whether the client has read to the end of the handler's output.
    #[must_use]
    pub fn saw_eof(&self) -> bool {
        // Its close may not have reached the socket yet: see `hang_up`.
        let closed = self.close_reason().is_some();
        self.look(|peer| peer.saw_eof || (closed && !peer.stalled && peer.socket.is_some()))
    }

    /// What `on_close` was told, once the connection is gone. After the handler has called
    /// `close`, that takes a [`half_close`](Self::half_close) or the linger deadline.
    #[must_use]
    pub fn close_reason(&self) -> Option<CloseReason> {
        self.look(|_| self.handle.close_reason())
    }
}

impl Drop for TestClient {
    /// Leaves the loop to notice in the next call, since a drop should not panic.
    fn drop(&mut self) {
        if let Ok(mut harness) = self.harness.try_borrow_mut() {
            harness.hang_up(self, Exit::Orderly);
            harness.peers[self.index] = Peer::default();
        }
    }
}

impl fmt::Debug for TestLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestLoop").finish_non_exhaustive()
    }
}

impl fmt::Debug for TestClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestClient").field("id", &self.id).finish_non_exhaustive()
    }
}
