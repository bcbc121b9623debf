//! `ServerBuilder`: describes a server.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use handbell_core::{Backend, Context, EventLoop, LoopBuilder, LoopHandle, LoopState, driver};

use super::service::{Factory, Filter};
use super::start::TakeOver;
use super::{Acceptor, Assignment, Incoming, PeerLimits, TcpServer, WhenFull};
use crate::api::{Needs, OnEachLoop};
use crate::{Address, EventLoopThreadPool, Handler, Limits, Payload};

#[derive(Debug)]
pub(crate) enum Loops {
    Threads(usize),
    Pool(EventLoopThreadPool),
}

pub(crate) type Callback = Box<dyn FnOnce(&mut Context)>;
pub(crate) type OnStarted = Box<dyn FnOnce(&TcpServer, &mut Context)>;
/// Binds a `LoopState` to the server's loops, and returns whether it had no others.
type BindState = Box<dyn FnOnce(&[LoopHandle]) -> bool>;

/// What one `listen` call says about its handlers.
#[derive(Clone)]
pub(crate) struct Handlers {
    pub factory: Arc<Factory>,
    /// The handlers' [`Needs::refusal`].
    pub refusal: fn(Payload) -> Payload,
}

/// The settings of a [`TcpServer`].
///
/// ```no_run
/// use handbell::prelude::*;
/// # struct Echo;
/// # impl Handler for Echo {
/// #     fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> { Ok(()) }
/// # }
///
/// TcpServer::builder()
///     .threads(4)
///     .listen("127.0.0.1:2007", |_| Echo)
///     .listen("unix:/run/echo.sock", |_| Echo)
///     .shutdown_on_signals(std::time::Duration::from_secs(10))
///     .run()?;
/// # Ok::<(), io::Error>(())
/// ```
#[must_use = "a builder does nothing until `run` or `start`"]
pub struct ServerBuilder {
    pub(crate) loops: Loops,
    /// `None` leaves the threads with the settings of the loop that starts them.
    pub(crate) loop_settings: Option<LoopBuilder>,
    pub(crate) states: Vec<BindState>,
    pub(crate) acceptors: Vec<(Acceptor, Handlers)>,
    pub(crate) limits: Limits,
    pub(crate) buffer_budget: usize,
    pub(crate) max_connections: usize,
    pub(crate) when_full: WhenFull,
    pub(crate) assignment: Assignment,
    pub(crate) filter: Option<Box<Filter>>,
    pub(crate) peer_limits: PeerLimits,
    pub(crate) signal_deadline: Option<Duration>,
    pub(crate) on_each_loop: Vec<OnEachLoop>,
    pub(crate) on_started: Vec<OnStarted>,
    pub(crate) on_stopped: Vec<Callback>,
    pub(crate) take_over: Option<Box<dyn TakeOver>>,
    pub(crate) inspector: Option<super::inspect::MakeInspector>,
}

impl TcpServer {
    /// Starts from the defaults, with nothing to listen on.
    pub fn builder() -> ServerBuilder {
        ServerBuilder {
            loops: Loops::Threads(0),
            loop_settings: None,
            states: Vec::new(),
            acceptors: Vec::new(),
            limits: Limits::default(),
            buffer_budget: ServerBuilder::default_buffer_budget(),
            max_connections: usize::MAX,
            when_full: WhenFull::Refuse(Payload::default()),
            assignment: Assignment::default(),
            filter: None,
            peer_limits: PeerLimits::default(),
            signal_deadline: None,
            on_each_loop: Vec::new(),
            on_started: Vec::new(),
            on_stopped: Vec::new(),
            take_over: None,
            inspector: None,
        }
    }
}

impl ServerBuilder {
    /// Listens on `address`, which may be an [`Acceptor`]. For each connection, `factory` makes a
    /// handler on that connection's loop. Call this again for more addresses.
    pub fn listen<H: Handler + 'static>(
        mut self,
        address: impl Into<Acceptor>,
        factory: impl Fn(&Incoming) -> H + Send + Sync + 'static,
    ) -> Self {
        let factory: Arc<Factory> = Arc::new(move |incoming| Box::new(factory(incoming)));
        let (mut acceptor, needs) = (address.into(), Needs::of::<H>());
        acceptor.codec = acceptor.codec.map(|codec| codec.offering(needs.alpn));
        self.on_each_loop.splice(..0, needs.on_each_loop);
        let handlers = Handlers { factory, refusal: needs.refusal };
        self.acceptors.extend(acceptor.split().map(|acceptor| (acceptor, handlers.clone())));
        self
    }

    /// [`listen`](Self::listen) and [`state`](Self::state) in one, for state that one listener's
    /// handlers have to themselves. `make` creates the value for each loop, and both closures also get the
    /// [`LoopState`].
    pub fn listen_with_state<H: Handler<S> + 'static, S: 'static>(
        self,
        address: impl Into<Acceptor>,
        make: impl Fn(&mut Context, &LoopState<S>) -> S + Send + Sync + 'static,
        factory: impl Fn(&Incoming, &LoopState<S>) -> H + Send + Sync + 'static,
    ) -> Self {
        let state = LoopState::per_loop_with_key(make);
        self.state(&state)
            .listen(address, move |incoming| factory(incoming, &state).with_state(&state))
    }

    /// Gives each of the server's loops a value of `state`, from [`LoopState::per_loop`], when the
    /// server starts. Any of its listeners can then use it, through [`Handler::with_state`].
    pub fn state<S: 'static>(mut self, state: &LoopState<S>) -> Self {
        let state = state.clone();
        self.states.push(Box::new(move |loops| driver::bind(&state, loops)));
        self
    }

    /// Chooses the back end of the loops that the server makes. The default is [`Backend::Auto`].
    pub fn backend(mut self, backend: Backend) -> Self {
        let settings = self.loop_settings.take().unwrap_or_else(EventLoop::builder);
        self.loop_settings(settings.backend(backend))
    }

    /// Gives all the settings, including the back end, of the loops that the server makes: its threads,
    /// and the loop of [`run`](Self::run).
    pub fn loop_settings(self, settings: LoopBuilder) -> Self {
        Self { loop_settings: Some(settings), ..self }
    }

    /// Starts this many threads, each with a loop, and runs the connections on them. With 0, the
    /// default, connections run on the loop that starts the server.
    pub fn threads(self, threads: usize) -> Self {
        Self { loops: Loops::Threads(threads), ..self }
    }

    /// Runs the connections on `pool`, in place of [`threads`](Self::threads).
    pub fn pool(self, pool: &EventLoopThreadPool) -> Self {
        Self { loops: Loops::Pool(pool.clone()), ..self }
    }

    /// Says how each connection's loop is chosen. The default is round-robin.
    pub fn assignment(self, assignment: Assignment) -> Self {
        Self { assignment, ..self }
    }

    /// The limits that each connection starts with.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// When the memory that all connections keep for output and input passes `bytes`, those that
    /// hold the most are reset. See [`default_buffer_budget`](Self::default_buffer_budget).
    ///
    /// A shared [`Payload`] of 16 KiB or more counts once, and its holders share that cost. A
    /// smaller one counts for each connection that has it queued.
    ///
    /// A buffer counts by its allocated size, and one that is mostly empty shrinks within a second. Between a send and
    /// the next write, output may exceed the budget by a quarter, or by 4 MiB if that is more. Connections that belong to
    /// no server, such as those from `cx.connect`, do not count.
    ///
    /// Resident memory then grows by at most 1.5 times the budget, since glibc is asked to return what has been freed.
    /// That bound does not hold for a budget under 16 MiB, for an allocator that keeps freed memory, or for a thread
    /// that goes on sending while a loop stays blocked.
    pub fn buffer_budget(self, bytes: usize) -> Self {
        Self { buffer_budget: bytes, ..self }
    }

    /// The [budget](Self::buffer_budget) that a server has by default: 1 GiB, or a quarter of the
    /// memory limit of the process's cgroup, as in a container, if that is less.
    #[must_use]
    pub fn default_buffer_budget() -> usize {
        crate::remote::Budget::default_limit(handbell_core::driver::memory_limit())
    }

    /// The most connections at once, including those that are closing. By default only the
    /// process's descriptors limit them.
    ///
    /// A new connection meets this limit first, and then any PROXY header, [`admit`](Self::admit) and
    /// [`peer_limits`](Self::peer_limits). Up to 64 refused clients are told why at a time, each with a descriptor. Past
    /// that, a plain client is sent the message and closed at once, and a TLS client is only closed. Each loop needs up to
    /// four further descriptors.
    pub fn max_connections(self, max_connections: usize, when_full: WhenFull) -> Self {
        Self { max_connections, when_full, ..self }
    }

    /// Asks `filter` whether to admit each peer, before it has a handler or a TLS handshake. One
    /// that is refused is closed, and counts in [`Stats::refused`](crate::Stats::refused). `filter`
    /// runs on a loop, and holds up other new clients, so it must be quick. If it panics, the peer is refused.
    pub fn admit(self, filter: impl Fn(&Address) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Some(Box::new(filter)), ..self }
    }

    /// Limits the connections and the rates of each peer, across all loops. A connection past the
    /// limit is refused, with the same message as for [`WhenFull::Refuse`].
    pub fn peer_limits(self, peer_limits: PeerLimits) -> Self {
        Self { peer_limits, ..self }
    }

    /// Calls [`TcpServer::shutdown`] on `SIGINT` or `SIGTERM`. A second signal ends the process
    /// at once, with the status 128 plus its number. See also [`Context::on_signal`].
    ///
    /// [`run`](Self::run) returns when the server has stopped. A loop that you gave to
    /// [`start`](Self::start) goes on until you quit it.
    pub fn shutdown_on_signals(self, deadline: Duration) -> Self {
        Self { signal_deadline: Some(deadline), ..self }
    }

    /// Runs `callback` once on each of the server's loops, and on the loop that starts it. On every
    /// loop, it comes before the server's first connection and before any [`state`](Self::state) is made.
    pub fn on_each_loop(mut self, callback: impl Fn(&mut Context) + Send + Sync + 'static) -> Self {
        self.on_each_loop.push(Arc::new(callback));
        self
    }

    /// Runs `callback` on the loop that started the server, once it serves clients, which is after any
    /// take-over from an old process. With
    /// [`run`](Self::run), this is how to learn the port, or get a way to shut down.
    pub fn on_started(mut self, callback: impl FnOnce(&TcpServer, &mut Context) + 'static) -> Self {
        self.on_started.push(Box::new(callback));
        self
    }

    /// Runs `callback` on the loop that started the server, once its sockets are closed and its
    /// own threads have ended. It also runs if that loop ends first.
    pub fn on_stopped(mut self, callback: impl FnOnce(&mut Context) + 'static) -> Self {
        self.on_stopped.push(Box::new(callback));
        self
    }

    /// Runs the server on this thread until it has stopped.
    ///
    /// # Errors
    /// As for [`start`](Self::start), or if a loop fails. It also fails for a [`pool`](Self::pool)
    /// with no threads that was started on this thread, since nothing would run that pool's loop.
    pub fn run(self) -> io::Result<()> {
        if let Loops::Pool(pool) = &self.loops
            && pool.loops().iter().any(LoopHandle::is_in_loop_thread)
        {
            let message =
                "cannot run the server: its pool has no threads, so start it on the pool's loop";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let mut event_loop =
            self.loop_settings.clone().unwrap_or_else(EventLoop::builder).build()?;
        self.on_stopped(Context::quit).start(event_loop.context())?;
        event_loop.run()
    }
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let acceptors: Vec<_> = self.acceptors.iter().map(|(acceptor, _)| acceptor).collect();
        f.debug_struct("ServerBuilder")
            .field("acceptors", &acceptors)
            .field("loops", &self.loops)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
