//! Starts a server: its loops, its sockets, any take-over from an old process, and its signals.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{io, process};

use handbell_core::driver::{self, DropGuard};
use handbell_core::{ChannelId, Context, Signal};

use super::accepting;
use super::bind::{Bound, ServiceId};
use super::builder::{Callback, Loops};
use super::handle::RunningServer;
use super::listener::{AcceptedBy, Listener};
use super::listeners::Listeners;
use super::peers::PeerTable;
use super::restart::Startup;
use super::service::{ServerRules, Service};
use super::shutdown::Supervisor;
use super::{ServerBuilder, TcpServer, WhenFull};
use crate::reactor::Group;
use crate::{Address, EventLoopThreadPool, Payload};

/// What runs when a server has stopped. It is filled in once the server has started.
type AtEnd = Rc<Cell<Vec<Callback>>>;

impl ServerBuilder {
    /// Puts the server on a loop of yours. When this returns, clients can connect.
    ///
    /// The loop goes on after the server has stopped, whether for a signal or a restart. To end it
    /// then, as [`run`](Self::run) does, add `.on_stopped(|cx| cx.quit())`.
    ///
    /// # Errors
    /// If an address cannot be listened on, a thread cannot be started, the loop has quit, or a
    /// take-over from a running server fails. Nothing is left behind.
    pub fn start(self, cx: &mut Context) -> io::Result<TcpServer> {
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
            return Err(io::Error::new(error.kind(), error.to_string()));
        }
        let (mut startup, mut offered) = Startup::begin(self.restart)?;
        let only_v6 =
            self.acceptors.iter().any(|(acceptor, _)| acceptor.source().is_numeric_ipv4());
        let (mut sockets, mut settings) = (Vec::new(), Vec::new());
        for (mut acceptor, handlers) in self.acceptors {
            settings.push((handlers, acceptor.codec.take(), acceptor.proxy_protocol.take()));
            let bound = Bound::new(acceptor, only_v6, &mut offered);
            sockets.push(bound.inspect_err(|error| startup.refuse(error))?);
        }
        drop(offered);

        let at_end = AtEnd::default();
        let (server, group) =
            new_server(cx, pool, addresses(&sockets), self.buffer_budget, &at_end);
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
        let mut services: Vec<_> = services.zip(sockets).collect();

        // The signals come before the take-over, since nothing should fail after that.
        let signals = catch_signals(cx, &server, self.signal_deadline)?;
        let started = startup.take_over(cx, &group, &services).and_then(|took_over| {
            for (_, bound) in &mut services {
                match bound.complete(server.loops().len()) {
                    Err(error) if took_over => log::warn!("{error}"),
                    outcome => outcome?,
                }
            }
            start_accepting(cx, &group, services, startup)
        });
        let stop = {
            let server = server.clone();
            move |cx: &mut Context| {
                // If this loop ended first, the server may still be running on a shared pool.
                server.shutdown(Duration::ZERO);
                signals.into_iter().for_each(|id| cx.remove_channel(id));
            }
        };
        if let Err(error) = started {
            stop(cx);
            return Err(error);
        }
        at_end.set([Box::new(stop) as Callback].into_iter().chain(self.on_stopped).collect());
        for callback in self.on_started {
            let server = server.clone();
            cx.defer(move |cx| callback(&server, cx));
        }
        Ok(server)
    }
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
    let running =
        RunningServer { addresses, loops, listeners, group: Arc::downgrade(&group), ledger };
    (TcpServer(Arc::new(running)), group)
}

fn start_accepting(
    cx: &mut Context,
    group: &Arc<Group>,
    services: Vec<(Arc<Service>, Bound)>,
    mut startup: Startup,
) -> io::Result<()> {
    let server = services[0].0.server.clone();
    for (service, bound) in services {
        let listeners: Vec<Arc<Listener>> = bound.listeners.into_iter().map(Arc::new).collect();
        startup.add_service(&service, bound.endpoint, &listeners);
        for listener in listeners {
            let (service, group) = (service.clone(), group.clone());
            let AcceptedBy::Loop(index) = listener.accepted_by else {
                accepting::start(cx, listener, service, group)?;
                continue;
            };
            server.loops()[index].run_in_loop(cx, |cx| {
                accepting::start(cx, listener, service, group)
                    .unwrap_or_else(|e| driver::fail(cx, e));
            })?;
        }
    }
    startup.await_successor(cx, &server)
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
