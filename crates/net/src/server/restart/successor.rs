//! The new process's side of a restart. It runs inside `ServerBuilder::start`.
//!
//! Until it has committed, it only ever closes the sockets that it has been sent: it makes no call
//! on them, removes no file, and runs no handler's callback.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::{io, mem, process};

use handbell_core::driver::{self, explain};
use handbell_core::{Context, EventLoopThread};
use socket2::{Domain, SockAddr, Socket};

use super::format::{Message, OfferedListener};
use super::link::{Link, unexpected};
use super::predecessor::{OwnService, Predecessor};
use super::restore::Restoring;
use super::{Restart, control, convert};
use crate::reactor::Group;
use crate::server::bind::{Bound, Offered, ServiceId};
use crate::server::listener::{AcceptedBy, Listener, SocketFile};
use crate::server::service::Service;
use crate::{Address, Endpoint, TcpServer};

/// A restart's part in the start of a server. It does nothing for a server that has no `Restart`.
pub(in crate::server) struct Startup(Option<Restartable>);

struct Restartable {
    settings: Restart,
    socket: Listener,
    /// It will listen on `socket`.
    thread: EventLoopThread,
    predecessor: Option<OldServer>,
    services: Vec<OwnService>,
}

/// The server that is being taken over.
struct OldServer {
    link: Link,
    process: u32,
    /// The address of each listener that it has offered.
    addresses: Vec<Address>,
}

impl Startup {
    /// Looks for a running server, and returns the listeners that it offers.
    pub fn begin(settings: Option<Restart>) -> io::Result<(Self, Vec<Offered>)> {
        let Some(settings) = settings else { return Ok((Self(None), Vec::new())) };
        let what = |action| format!("cannot {action} {}", settings.path.display());
        let thread = control::spawn().map_err(|error| explain(what("listen at"), error))?;
        let (socket, predecessor, offered) = match connect(&settings) {
            Ok(None) => {
                let bound = control::bind(&settings.path);
                (
                    bound.map_err(|error| explain(what("make the restart socket"), error))?,
                    None,
                    Vec::new(),
                )
            }
            Ok(Some(mut link)) => read_offer(link.clone(), &settings)
                .inspect_err(|error| link.refuse(error))
                .map_err(|error| explain(what("take over from the server at"), error))?,
            Err(error) => return Err(explain(what("use the restart socket"), error)),
        };
        Ok((
            Self(Some(Restartable { settings, socket, thread, predecessor, services: Vec::new() })),
            offered,
        ))
    }

    /// Tells the old server why this one cannot start.
    pub fn refuse(&mut self, error: &io::Error) {
        if let Some(old) = self.0.as_mut().and_then(|it| it.predecessor.as_mut()) {
            old.link.refuse(error);
        }
    }

    /// Takes the old server's connections, and returns whether there was such a server.
    pub fn take_over(
        &mut self,
        cx: &mut Context,
        group: &Arc<Group>,
        services: &[(Arc<Service>, Bound)],
    ) -> io::Result<bool> {
        let Some(Restartable { settings, socket, predecessor, .. }) = &mut self.0 else {
            return Ok(false);
        };
        let loops = services[0].0.server.loops();
        if settings.loop_state.as_ref().is_some_and(|state| state.loops() != loops) {
            let cause = "the state of Restart::loop_state was not made for the server's loops";
            let error = io::Error::new(io::ErrorKind::InvalidInput, cause);
            self.refuse(&error);
            return Err(explain("cannot start the server", error));
        }
        let Some(mut old) = predecessor.take() else { return Ok(false) };
        let moved = old.take_over(cx, settings, group, services).map_err(|error| {
            old.link.refuse(&error);
            explain(format_args!("cannot take over from process {}", old.process), error)
        })?;
        socket.set_owned(true);
        log::info!("took over from process {}, with {moved} connections", old.process);
        Ok(true)
    }

    /// Records what the next successor is to be offered.
    pub fn add_service(
        &mut self,
        service: &Service,
        endpoint: Option<Endpoint>,
        sockets: &[Arc<Listener>],
    ) {
        if let Some(restartable) = &mut self.0 {
            let listeners = sockets.iter().map(Arc::downgrade).collect();
            restartable.services.push(OwnService {
                endpoint,
                limits: service.rules.limits.clone(),
                listeners,
            });
        }
    }

    /// Listens for the next successor, until the server begins to shut down.
    pub fn await_successor(self, cx: &Context, server: &TcpServer) -> io::Result<()> {
        let Some(Restartable { settings, socket, thread, services, .. }) = self.0 else {
            return Ok(());
        };
        let predecessor = Predecessor {
            socket: Arc::new(socket),
            server: server.clone(),
            home: cx.handle(),
            services,
            save: settings.save,
            loop_state: settings.loop_state,
            after_commit: settings.after_commit,
            topics: settings.topics,
            timeout: settings.timeout,
            shutdown_deadline: settings.shutdown_deadline,
        };
        control::start(&thread, predecessor)?;
        server.0.listeners.keep_until_closed(thread);
        Ok(())
    }
}

/// `None` if no server is listening, which includes a file that a dead one has left.
fn connect(settings: &Restart) -> io::Result<Option<Link>> {
    use io::ErrorKind::{ConnectionRefused, NotFound};
    let socket = driver::stream_socket(Domain::UNIX)?;
    match socket.connect(&SockAddr::unix(&settings.path)?) {
        Ok(()) => Link::new(socket, settings.timeout).map(Some),
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => Ok(None),
        Err(error) => Err(error),
    }
}

fn read_offer(
    link: Link,
    settings: &Restart,
) -> io::Result<(Listener, Option<OldServer>, Vec<Offered>)> {
    link.read_greeting()?;
    let (Message::Offer { process, connections, listeners }, descriptors) = link.receive()? else {
        return Err(unexpected());
    };
    let mut sockets = descriptors.into_iter().map(Socket::from);
    let own = sockets.next().expect("the format has checked the count");
    // This is done while the old server is still running, since it takes time.
    driver::reserve_descriptors(own.as_fd(), connections as usize + 1024);
    let own = Listener::not_owned(own, AcceptedBy::Home, SocketFile::at(&settings.path).ok())?;

    let mut offered = Vec::new();
    for (OfferedListener { service, endpoint, shared, file }, socket) in
        listeners.into_iter().zip(sockets)
    {
        let file = file.and_then(|path| SocketFile::at(convert::restore_path(&path)).ok());
        let accepted_by = if shared { AcceptedBy::HomeAndOthers } else { AcceptedBy::Home };
        let listener = Listener::not_owned(socket, accepted_by, file)?;
        offered.push(Offered { listener, service: ServiceId(service), endpoint });
    }
    let addresses = offered.iter().map(|it| it.listener.address.clone()).collect();
    Ok((own, Some(OldServer { link, process, addresses }), offered))
}

impl OldServer {
    /// Returns how many connections have moved.
    fn take_over(
        &mut self,
        cx: &mut Context,
        settings: &mut Restart,
        group: &Arc<Group>,
        services: &[(Arc<Service>, Bound)],
    ) -> io::Result<usize> {
        let listeners = services.iter().flat_map(|(_, bound)| &bound.listeners);
        let inherited: Vec<_> = listeners.filter(|listener| !listener.is_owned()).collect();
        inherited.iter().try_for_each(|listener| driver::check_watchable(cx, &listener.socket))?;
        let is_taken = |address: &Address| inherited.iter().any(|it| it.address == *address);
        let listeners =
            (0..).zip(&self.addresses).filter(|(_, it)| is_taken(it)).map(|(index, _)| index);

        // A plain connection must not carry on under an acceptor that now asks for TLS.
        let plain = services.iter().filter(|(service, _)| service.codec.is_none());
        let heirs: Vec<_> = plain
            .flat_map(|(new, bound)| bound.inherited_from.iter().map(|old| (*old, new.clone())))
            .collect();
        let accept = Message::Accept {
            process: process::id(),
            listeners: listeners.collect(),
            services: heirs.iter().map(|(old, _)| old.0).collect(),
        };
        // The old server gives up first, so that it is the one to say why.
        self.link.set_timeout(settings.timeout.saturating_mul(2));
        self.link.send(&accept, &[])?;

        let loops = services[0].0.server.loops();
        let mut restoring = Restoring::new(group, loops, heirs, settings.topics.clone());
        loop {
            match self.link.receive()? {
                (Message::State(state), _) => restore_state(cx, settings, &state)?,
                (Message::Partitions(saved), _) => {
                    let cause =
                        "it has saved loop state, and this server has no Restart::loop_state";
                    let loop_state = settings.loop_state.as_ref().ok_or(io::Error::other(cause))?;
                    restoring.add_partitions(cx, loop_state, saved)?;
                }
                (Message::Connections(saved), sockets) => restoring.add(cx, saved, sockets)?,
                (Message::End, _) => break,
                _ => return Err(unexpected()),
            }
        }
        restoring.wait(self.link.deadline())?;
        self.link.send(&Message::Ready, &[])?;
        let (Message::Commit(changes), token) = self.link.receive()? else {
            return Err(unexpected());
        };
        if !take_token(token[0].as_fd()) {
            return Err(self.link.receive().err().unwrap_or_else(unexpected));
        }
        // The old server does not need this to find out. It only saves that one its wait.
        let _ = self.link.send(&Message::Done, &[]);
        Ok(restoring.commit(changes))
    }
}

fn restore_state(cx: &mut Context, settings: &mut Restart, state: &[u8]) -> io::Result<()> {
    let restore = mem::take(&mut settings.restore).ok_or_else(|| {
        io::Error::other("it has saved state of its own, and this server cannot restore any")
    })?;
    let restored = driver::contain(cx, "a restart", |cx| restore(state, cx));
    let restored = restored.unwrap_or_else(|| Err(io::Error::other("the callback panicked")));
    restored.map_err(|error| explain("cannot restore the server's state", error))
}

/// Whether this process is the one that gets the commit's one byte.
pub(super) fn take_token(token: BorrowedFd<'_>) -> bool {
    loop {
        match driver::receive(token, &mut [0]) {
            Err(error)
                if error.kind() != io::ErrorKind::WouldBlock && driver::is_transient(&error) => {}
            outcome => return matches!(outcome, Ok(1)),
        }
    }
}
