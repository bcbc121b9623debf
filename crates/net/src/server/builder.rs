//! `ServerBuilder`: describes a server, and starts it.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, process};

use handbell_core::driver::{self, DropGuard};
use handbell_core::{ChannelId, Context, EventLoop, LoopHandle, LoopState, Signal};

use super::accepting::{self, Factory, Service};
use super::acceptor::Place;
use super::handle::RunningServer;
use super::listeners::Listeners;
use super::shutdown::Supervisor;
use super::{Acceptor, Assignment, Incoming, TcpServer, WhenFull};
use crate::reactor::Group;
use crate::{EventLoopThreadPool, Handler, Limits, Payload};

#[derive(Debug)]
enum Loops {
    Threads(usize),
    Pool(EventLoopThreadPool),
}

type Callback = Box<dyn FnOnce(&mut Context)>;
type OnStarted = Box<dyn FnOnce(&TcpServer, &mut Context)>;
/// Makes a factory, once the server's loops are known.
type MakeFactory = Box<dyn FnOnce(&[LoopHandle]) -> Box<Factory>>;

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
    loops: Loops,
    acceptors: Vec<(Acceptor, MakeFactory)>,
    limits: Limits,
    buffer_budget: usize,
    max_connections: usize,
    when_full: WhenFull,
    assignment: Assignment,
    signal_deadline: Option<Duration>,
    on_started: Vec<OnStarted>,
    on_stopped: Vec<Callback>,
}

impl TcpServer {
    /// Starts from the defaults, with nothing to listen on.
    pub fn builder() -> ServerBuilder {
        ServerBuilder {
            loops: Loops::Threads(0),
            acceptors: Vec::new(),
            limits: Limits::default(),
            buffer_budget: 1 << 30,
            max_connections: usize::MAX,
            when_full: WhenFull::Refuse(Payload::default()),
            assignment: Assignment::default(),
            signal_deadline: None,
            on_started: Vec::new(),
            on_stopped: Vec::new(),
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
        self.acceptors.push((address.into(), Box::new(|_| boxed(factory))));
        self
    }

    /// [`listen`](Self::listen), for handlers that share state. This makes a [`LoopState`] from
    /// `make` for the server's loops, gives its key to `factory`, and lends it to the handlers.
    /// Like any loop state, it lives as long as those loops.
    pub fn listen_with_state<H: Handler<S> + 'static, S: 'static>(
        mut self,
        address: impl Into<Acceptor>,
        make: impl Fn(&mut Context, &LoopState<S>) -> S + Send + Sync + 'static,
        factory: impl Fn(&Incoming, &LoopState<S>) -> H + Send + Sync + 'static,
    ) -> Self {
        let make_factory = |loops: &[LoopHandle]| {
            let state = LoopState::new(loops, make);
            boxed(move |incoming| factory(incoming, &state).with_state(&state))
        };
        self.acceptors.push((address.into(), Box::new(make_factory)));
        self
    }

    /// Runs the connections on so many threads of the server's own. With 0, the default, they run
    /// on the loop that accepts them.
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
    /// hold the most are reset. The default is 1 GiB.
    ///
    /// A shared [`Payload`] of 16 KiB or more counts once, and its holders share that cost. A
    /// smaller one counts for each connection that has it queued.
    pub fn buffer_budget(self, bytes: usize) -> Self {
        Self { buffer_budget: bytes, ..self }
    }

    /// The most connections at once, including those that are closing. By default only the
    /// process's descriptors limit them.
    pub fn max_connections(self, max_connections: usize, when_full: WhenFull) -> Self {
        Self { max_connections, when_full, ..self }
    }

    /// Calls [`TcpServer::shutdown`] on `SIGINT` or `SIGTERM`. A second signal ends the process
    /// at once, with the status 128 plus its number. See also [`Context::on_signal`].
    pub fn shutdown_on_signals(self, deadline: Duration) -> Self {
        Self { signal_deadline: Some(deadline), ..self }
    }

    /// Runs `callback` on the loop that started the server, once clients can connect. With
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

    /// Runs the server on this thread until it has stopped, on a new loop with default settings.
    pub fn run(self) -> io::Result<()> {
        let mut event_loop = EventLoop::new()?;
        self.on_stopped(Context::quit).start(event_loop.context())?;
        event_loop.run()
    }

    /// Puts the server on a loop of yours. When this returns, clients can connect.
    ///
    /// # Errors
    /// If an address cannot be listened on, a thread cannot be started, or the loop has quit.
    /// Nothing is left behind.
    pub fn start(self, cx: &mut Context) -> io::Result<TcpServer> {
        if self.acceptors.is_empty() {
            let message = "cannot start the server: it was given nothing to listen on";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        if driver::has_quit(&cx.handle()) {
            return Err(io::Error::other("cannot start the server: its loop has quit"));
        }
        let pool = match self.loops {
            Loops::Threads(threads) => EventLoopThreadPool::start(cx, threads)?,
            Loops::Pool(pool) => pool,
        };
        let loops = pool.loops().to_vec();
        let only_v6 = self.acceptors.iter().any(|(acceptor, _)| acceptor.names_ipv4());
        let mut opened = Vec::new();
        for (mut acceptor, factory) in self.acceptors {
            let codec = acceptor.codec.take();
            opened.push((acceptor.open(loops.len(), only_v6)?, factory, codec));
        }
        let listeners = opened.iter().flat_map(|(listeners, ..)| listeners);
        let mut addresses: Vec<_> = listeners.map(|listener| listener.address.clone()).collect();
        addresses.dedup();

        // The group is dropped with its last acceptor or connection, and `running` after it.
        let at_end = Rc::new(Cell::new(Vec::<Callback>::new()));
        let callbacks = at_end.clone();
        let running = Arc::new(DropGuard::new(cx, move |cx| {
            drop(pool);
            callbacks.take().into_iter().for_each(|callback| callback(cx));
        }));
        let listeners = Arc::new(Listeners::default());
        let supervisor = Box::new(Supervisor { listeners: listeners.clone(), running });
        let group = Arc::new(Group::new(&loops, self.buffer_budget, Some(supervisor)));
        let running = RunningServer { addresses, loops, listeners, group: Arc::downgrade(&group) };
        let server = TcpServer(Arc::new(running));

        let limits = Arc::new(self.limits);
        let started = opened.into_iter().try_for_each(|(listeners, factory, codec)| {
            let service = Arc::new(Service {
                server: server.clone(),
                factory: factory(server.loops()),
                codec,
                limits: limits.clone(),
                max_connections: self.max_connections,
                when_full: self.when_full.clone(),
                assignment: self.assignment.clone(),
            });
            listeners.into_iter().try_for_each(|listener| {
                let (service, group) = (service.clone(), group.clone());
                let Place::Loop(index) = listener.place else {
                    return accepting::start(cx, listener, service, group);
                };
                Ok(server.loops()[index].run_in_loop(cx, |cx| {
                    accepting::start(cx, listener, service, group)
                        .unwrap_or_else(|e| driver::fail(cx, e));
                })?)
            })
        });
        let signals = started.and_then(|()| catch_signals(cx, &server, self.signal_deadline));
        let signals = signals.inspect_err(|_| server.shutdown(Duration::ZERO))?;

        let mut callbacks = self.on_stopped;
        let stopped = server.clone();
        callbacks.insert(
            0,
            Box::new(move |cx| {
                // If this loop ended first, the server may still be running on a pool that is shared.
                stopped.shutdown(Duration::ZERO);
                signals.into_iter().for_each(|id| cx.remove_channel(id));
            }),
        );
        at_end.set(callbacks);
        for callback in self.on_started {
            let server = server.clone();
            cx.defer(move |cx| callback(&server, cx));
        }
        Ok(server)
    }
}

fn boxed<H: Handler + 'static>(
    factory: impl Fn(&Incoming) -> H + Send + Sync + 'static,
) -> Box<Factory> {
    Box::new(move |incoming| Box::new(factory(incoming)))
}

fn catch_signals(
    cx: &mut Context,
    server: &TcpServer,
    deadline: Option<Duration>,
) -> io::Result<Vec<ChannelId>> {
    let Some(deadline) = deadline else { return Ok(Vec::new()) };
    let signalled = Rc::new(Cell::new(false));
    let catch = |signal: Signal| {
        let (server, signalled) = (server.clone(), signalled.clone());
        cx.on_signal(signal, move |_| {
            if signalled.replace(true) {
                process::exit(128 + signal.number());
            }
            server.shutdown(deadline);
        })
    };
    [Signal::Interrupt, Signal::Terminate].into_iter().map(catch).collect()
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
