//! Starts a server: its loops, its sockets, any take-over from an old process, and its signals.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{io, process};

use handbell_core::driver::{self, DropGuard};
use handbell_core::{Backend, ChannelId, Context, EventLoop, LoopHandle, Signal};

use super::bind::{Bound, Offered, ServiceId};
use super::builder::{Callback, Loops, OnStarted};
use super::handle::RunningServer;
use super::listener::{AcceptedBy, Listener};
use super::listeners::Listeners;
use super::peers::PeerTable;
use super::service::{ServerRules, Service};
use super::shutdown::Supervisor;
use super::{ServerBuilder, TcpServer, WhenFull};
use super::{accepting, inspect};
use crate::reactor::Group;
use crate::{Address, EventLoopThreadPool, Payload};

/// What runs when a server has stopped. It is filled in once the server has started.
type AtEnd = Rc<Cell<Vec<Callback>>>;

/// A restart's part in the start of a server.
pub(crate) trait TakeOver {
    /// Looks for a running process, and returns those of its listeners that no server has taken yet.
    fn offered(&mut self, cx: &mut Context, loops: &[LoopHandle]) -> io::Result<Vec<Offered>>;

    /// Calls the take-over off, because the server cannot start.
    fn refuse(&mut self, error: &io::Error);

    /// Has `servers` begin, now or once the old process has handed over.
    fn start(
        self: Box<Self>,
        cx: &mut Context,
        servers: Vec<Starting>,
        unused: Vec<Offered>,
    ) -> io::Result<()>;
}

/// A server that has its sockets, and has yet to accept from them.
pub(crate) struct Starting {
    pub server: TcpServer,
    pub services: Vec<(Arc<Service>, Bound)>,
    group: Arc<Group>,
    signals: Vec<ChannelId>,
    at_end: AtEnd,
    on_started: Vec<OnStarted>,
    pub(super) on_stopped: Vec<Callback>,
}

/// One `listen` call of a server that has begun.
#[cfg_attr(not(feature = "restart"), expect(dead_code))]
pub(crate) struct Listening {
    pub endpoint: Option<crate::Endpoint>,
    pub limits: Arc<crate::Limits>,
    pub has_tls: bool,
    pub listeners: Vec<std::sync::Weak<Listener>>,
}

impl ServerBuilder {
    /// Puts the server on a loop of yours. When this returns, clients can connect.
    ///
    /// The loop goes on after the server has stopped, whether for a signal or a restart. To end it
    /// then, as [`run`](Self::run) does, add `.on_stopped(|cx| cx.quit())`.
    ///
    /// With a `Restart`, this takes only the old process's listeners. The rest of the take-over comes when
    /// the loop first runs, and if that fails, the loop's `run` returns the error.
    ///
    /// # Errors
    /// If an address cannot be listened on, a thread cannot be started, the loop has quit, or a running
    /// server refuses to hand over. Nothing is left behind.
    pub fn start(mut self, cx: &mut Context) -> io::Result<TcpServer> {
        let mut take_over = self.take_over.take();
        let (servers, unused) = self.prepare_all(cx, &mut take_over).inspect_err(|error| {
            if let Some(take_over) = &mut take_over {
                take_over.refuse(error);
            }
        })?;
        let server = servers[0].server.clone();
        match take_over {
            Some(take_over) => take_over.start(cx, servers, unused)?,
            None => servers.into_iter().try_for_each(|it| it.begin(cx, false).map(drop))?,
        }
        Ok(server)
    }

    /// Prepares the server and any inspector. It also returns the offered listeners that neither has taken.
    fn prepare_all(
        mut self,
        cx: &mut Context,
        take_over: &mut Option<Box<dyn TakeOver>>,
    ) -> io::Result<(Vec<Starting>, Vec<Offered>)> {
        let make_inspector = self.inspector.take();
        let (mut main, unused) = self.prepare(cx, false, |cx, loops| {
            take_over.as_mut().map_or(Ok(Vec::new()), |it| it.offered(cx, loops))
        })?;
        let Some(make_inspector) = make_inspector else { return Ok((vec![main], unused)) };
        let prepared = make_inspector(main.server.clone()).and_then(|builder| {
            builder
                .threads(1)
                .loop_settings(EventLoop::builder())
                .prepare(cx, true, |_, _| Ok(unused))
        });
        let (mut inspector, unused) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => {
                main.abandon(cx);
                return Err(driver::explain("cannot start the inspector", error));
            }
        };
        inspect::join(&mut main, &mut inspector);
        Ok((vec![main, inspector], unused))
    }

    /// Does all that can fail. `find_offered` gives the listeners of any old process, and those that the
    /// server does not take are returned.
    fn prepare(
        self,
        cx: &mut Context,
        is_inspector: bool,
        find_offered: impl FnOnce(&mut Context, &[LoopHandle]) -> io::Result<Vec<Offered>>,
    ) -> io::Result<(Starting, Vec<Offered>)> {
        if !(1..=u16::MAX.into()).contains(&self.acceptors.len()) {
            let cause = if self.acceptors.is_empty() { "nothing" } else { "too much" };
            let message = format!("cannot start the server: it was given {cause} to listen on");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        if driver::has_quit(&cx.handle()) {
            return Err(io::Error::other("cannot start the server: its loop has quit"));
        }
        let pool = match self.loops {
            Loops::Threads(threads) => {
                let settings = self.loop_settings.unwrap_or_else(|| driver::settings(cx));
                EventLoopThreadPool::start_with(cx, threads, &settings, |_| Ok(()))?
            }
            Loops::Pool(pool) => pool,
        };
        for callback in self.on_each_loop {
            callback(cx);
            for target in pool.loops().iter().filter(|&target| *target != cx.handle()) {
                let callback = callback.clone();
                target.queue_in_loop(move |cx| callback(cx))?;
            }
        }
        if !self.states.into_iter().all(|bind| bind(pool.loops())) {
            let message =
                "cannot start the server: it was given a LoopState that belongs to other loops";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        if let Some(error) = driver::failure(cx) {
            // A callback has failed the loop, which must then not take over from another process.
            return Err(error);
        }
        let mut offered = find_offered(cx, pool.loops())?;
        let only_v6 =
            self.acceptors.iter().any(|(acceptor, _)| acceptor.source().is_numeric_ipv4());
        let (mut sockets, mut settings) = (Vec::new(), Vec::new());
        for (mut acceptor, handlers) in self.acceptors {
            settings.push((handlers, acceptor.codec.take(), acceptor.proxy_protocol.take()));
            sockets.push(Bound::new(acceptor, only_v6, &mut offered)?);
        }

        let at_end = AtEnd::default();
        let (server, group) =
            new_server(cx, pool, addresses(&sockets), self.buffer_budget, is_inspector, &at_end);
        let message = match &self.when_full {
            WhenFull::Refuse(message) => message.clone(),
            WhenFull::Wait => Payload::default(),
        };
        let rules = Arc::new(ServerRules {
            limits: Arc::new(self.limits),
            max_connections: self.max_connections,
            when_full: self.when_full,
            assignment: self.assignment,
            filter: self.filter,
            peers: PeerTable::new(self.peer_limits, cx.handle()),
            refusals: Default::default(),
            warnings: Default::default(),
        });
        let services = (0..).zip(settings).map(|(id, (handlers, codec, proxy_protocol))| {
            Arc::new(Service {
                id: ServiceId(id),
                server: server.clone(),
                factory: handlers.factory,
                refusal: (handlers.refusal)(message.clone()),
                codec,
                proxy_protocol,
                rules: rules.clone(),
                assigned: 0.into(),
            })
        });
        let services = services.zip(sockets).collect();
        let signals = catch_signals(cx, &server, self.signal_deadline)?;
        let (on_started, on_stopped) = (self.on_started, self.on_stopped);
        Ok((Starting { server, services, group, signals, at_end, on_started, on_stopped }, offered))
    }
}

impl Starting {
    /// Whether a signal or a call has asked the server to stop.
    #[cfg(feature = "restart")]
    pub fn is_stopped(&self, cx: &mut Context) -> bool {
        for &signal in &self.signals {
            driver::run_channel(cx, signal);
        }
        self.server.0.listeners.are_closing()
    }

    pub fn abandon(self, cx: &mut Context) {
        stop(cx, &self.server, self.signals);
    }

    /// Begins to accept. Once the process `took_over`, it must not fail for what it can do without.
    pub fn begin(self, cx: &mut Context, took_over: bool) -> io::Result<Vec<Listening>> {
        let Self { server, mut services, group, signals, at_end, on_started, on_stopped } = self;
        let completed = services.iter_mut().try_for_each(|(_, bound)| {
            match bound.complete(server.loops().len()) {
                Err(error) if took_over => {
                    log::warn!("{error}");
                    Ok(())
                }
                outcome => outcome,
            }
        });
        let accept = |(service, bound)| start_accepting(cx, &group, &service, bound);
        let listening = match completed.and_then(|()| services.into_iter().map(accept).collect()) {
            Ok(listening) => listening,
            Err(error) => {
                stop(cx, &server, signals);
                return Err(error);
            }
        };
        for callback in on_started {
            let server = server.clone();
            cx.defer(move |cx| callback(&server, cx));
        }
        let stop: Callback = Box::new(move |cx| stop(cx, &server, signals));
        at_end.set([stop].into_iter().chain(on_stopped).collect());
        Ok(listening)
    }
}

fn stop(cx: &mut Context, server: &TcpServer, signals: Vec<ChannelId>) {
    // If this loop ended first, the server may still be running on a shared pool.
    server.shutdown(Duration::ZERO);
    signals.into_iter().for_each(|id| cx.remove_channel(id));
}

fn addresses(sockets: &[Bound]) -> Vec<Address> {
    let listeners = sockets.iter().flat_map(|bound| &bound.listeners);
    let mut addresses = Vec::new();
    for listener in listeners {
        if !addresses.contains(&listener.address) {
            addresses.push(listener.address.clone());
        }
    }
    addresses
}

/// The server stops when the group is dropped, with its last acceptor or connection.
fn new_server(
    cx: &mut Context,
    pool: EventLoopThreadPool,
    addresses: Vec<Address>,
    budget: usize,
    is_inspector: bool,
    at_end: &AtEnd,
) -> (TcpServer, Arc<Group>) {
    let (loops, at_end) = (pool.loops().to_vec(), at_end.clone());
    let running = Arc::new(DropGuard::new(cx, move |cx| {
        drop(pool);
        at_end.take().into_iter().for_each(|callback| callback(cx));
    }));
    let listeners = Arc::new(Listeners::default());
    let supervisor = Box::new(Supervisor { listeners: listeners.clone(), running });
    let group = Arc::new(Group::new(&loops, budget, Some(supervisor)));
    let ledger = group.budget().ledger().clone();
    let running = RunningServer {
        addresses,
        loops,
        listeners,
        group: Arc::downgrade(&group),
        ledger,
        budget,
        home: cx.handle(),
        inspector: Default::default(),
        is_inspector,
        #[cfg(feature = "restart")]
        predecessor: Default::default(),
    };
    (TcpServer(Arc::new(running)), group)
}

fn start_accepting(
    cx: &mut Context,
    group: &Arc<Group>,
    service: &Arc<Service>,
    bound: Bound,
) -> io::Result<Listening> {
    let loops = service.server.loops();
    // A thread that only accepts costs each connection a wake-up. Only epoll can wake one loop of several.
    let shares_accepting =
        loops.len() > 1 && matches!(cx.backend(), Backend::Uring | Backend::Epoll);
    let mut listeners = Vec::new();
    for mut listener in bound.listeners {
        if shares_accepting && listener.accepted_by == AcceptedBy::Home {
            listener.accepted_by = AcceptedBy::AnyLoop;
        }
        let (listener, owned, group) = (Arc::new(listener), service.clone(), group.clone());
        listeners.push(Arc::downgrade(&listener));
        let accepted_by = listener.accepted_by;
        let start = move |cx: &mut Context| accepting::start(cx, listener, owned, group);
        let start_or_fail = start.clone();
        let start_or_fail =
            move |cx: &mut Context| start_or_fail(cx).unwrap_or_else(|e| driver::fail(cx, e));
        match accepted_by {
            AcceptedBy::Home | AcceptedBy::HomeAndOthers => start(cx)?,
            AcceptedBy::Loop(index) => loops[index].run_in_loop(cx, start_or_fail)?,
            AcceptedBy::AnyLoop => {
                let loops = loops.to_vec();
                // No client is served before the program has begun to run the loop that it has started on.
                cx.defer(move |_| {
                    for target in loops {
                        // A loop that has quit has no clients to serve.
                        let _ = target.queue_in_loop(start_or_fail.clone());
                    }
                });
            }
        }
    }
    Ok(Listening {
        endpoint: bound.endpoint,
        limits: service.rules.limits.clone(),
        has_tls: service.codec.is_some(),
        listeners,
    })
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
