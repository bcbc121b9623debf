//! The new process's side of a restart.
//!
//! Until it has committed, it reads and writes none of the connections that it has been sent, removes
//! no file, and runs no handler's callback.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{io, process, thread};

use handbell_core::Context;
use handbell_core::driver::{self, explain};
use socket2::{Domain, SockAddr, Socket};

use super::format::{Commit, Message, OfferedListener, SavedPartition, Version};
use super::link::{Link, unexpected};
use super::parts::FIRST_UNNAMED;
use super::predecessor::Predecessor;
use super::staging::Staging;
use super::version_1::Migration;
use super::{RestoreState, convert};
use crate::Address;
use crate::server::bind::{Offered, ServiceId};
use crate::server::listener::{AcceptedBy, Listener, SocketFile};
use crate::server::start::Starting;

/// `None` if no process is listening, which includes a file that a dead one has left.
pub(super) fn connect(path: &Path, timeout: Duration) -> io::Result<Option<Link>> {
    use io::ErrorKind::{ConnectionRefused, NotFound};
    let socket = driver::stream_socket(Domain::UNIX)?;
    match socket.connect(&SockAddr::unix(path)?) {
        Ok(()) => Link::new(socket, timeout).map(Some),
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The process that is being taken over.
pub(super) struct OldProcess {
    link: Link,
    version: Version,
    process: u32,
    /// The address of each listener that it has offered.
    addresses: Vec<Address>,
}

/// What only the first round has: the loop that starts the servers, and the state of the process.
struct FirstRound<'a> {
    cx: &'a mut Context,
    servers: &'a [Starting],
    restorers: Vec<Option<RestoreState>>,
}

impl OldProcess {
    /// Returns the old process, with its restart socket and the listeners that it offers.
    pub fn greet(
        mut link: Link,
        path: &Path,
        timeout: Duration,
    ) -> io::Result<(Self, Listener, Vec<Offered>)> {
        // A process of format 1 refuses any other greeting.
        let version = link.read_greeting().inspect_err(|_| link.greet(Version::Two));
        let offer = version.and_then(|version| {
            link.greet(version);
            Self::read_offer(link.clone(), version, path, timeout)
        });
        offer.inspect_err(|error| link.refuse(error))
    }

    fn read_offer(
        mut link: Link,
        version: Version,
        path: &Path,
        timeout: Duration,
    ) -> io::Result<(Self, Listener, Vec<Offered>)> {
        let mut received = link.receive()?;
        if received.0 == Message::Wait {
            log::info!("waiting for the busy connections of the last restart");
        }
        while received.0 == Message::Wait {
            link.set_timeout(timeout);
            received = link.receive()?;
        }
        let (Message::Offer { process, connections, listeners }, descriptors) = received else {
            return Err(unexpected());
        };
        let mut sockets = descriptors.into_iter().map(Socket::from);
        let own = sockets.next().expect("the format has checked the count");
        // This is done while the old server is still running, since it takes time.
        driver::reserve_descriptors(own.as_fd(), connections as usize + 1024);
        let own = Listener::not_owned(own, AcceptedBy::Home, SocketFile::at(path).ok())?;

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
        Ok((Self { link, version, process, addresses }, own, offered))
    }

    pub fn refuse(&mut self, error: &io::Error) {
        self.link.refuse(error);
    }

    /// Takes the connections that can move now, and has a thread take those that follow.
    pub fn take_over(
        mut self,
        cx: &mut Context,
        own: &Arc<Predecessor>,
        servers: &[Starting],
        restorers: Vec<Option<RestoreState>>,
    ) -> io::Result<()> {
        let timeout = own.settings().timeout;
        let first = FirstRound { cx, servers, restorers };
        let taken = self
            .accept(own, &first)
            .and_then(|mut staging| Ok((self.take_round(&mut staging, Some(first))?, staging)));
        let ((moved, follow_for), mut staging) = taken.map_err(|error| {
            self.refuse(&error);
            explain(format_args!("cannot take over from process {}", self.process), error)
        })?;
        log::info!("took over from process {}, with {moved} connections", self.process);
        if follow_for.is_zero() {
            return Ok(());
        }

        self.link.set_timeout(follow_for.saturating_add(timeout));
        let busy = own.begin_taking_followers();
        let take_followers = move || {
            // The old process closes the link when it has no more.
            let error = std::iter::repeat_with(|| self.take_round(&mut staging, None))
                .find_map(Result::err);
            self.link.refuse(error.expect("the rounds end only with an error"));
            drop(busy);
        };
        if let Err(error) = thread::Builder::new().name("restart".into()).spawn(take_followers) {
            log::warn!("cannot take the connections that were busy: {error}");
        }
        Ok(())
    }

    /// Tells the old process which listeners and services are wanted, upon which it pauses.
    fn accept(&mut self, own: &Predecessor, first: &FirstRound) -> io::Result<Staging> {
        check_not_stopped_by_call(first)?;
        let services = || first.servers.iter().flat_map(|server| &server.services);
        let inherited: Vec<_> = services()
            .flat_map(|(_, bound)| &bound.listeners)
            .filter(|it| !it.is_owned())
            .collect();
        inherited
            .iter()
            .try_for_each(|listener| driver::check_watchable(first.cx, &listener.socket))?;
        let is_taken = |address: &Address| inherited.iter().any(|it| it.address == *address);
        let listeners =
            (0..).zip(&self.addresses).filter(|(_, it)| is_taken(it)).map(|(index, _)| index);

        // Format 1 has only plain connections, and no way to decline one.
        let wanted = services()
            .filter(|(service, _)| self.version != Version::One || service.codec.is_none());
        let heirs: Vec<_> = wanted
            .flat_map(|(new, bound)| bound.inherited_from.iter().map(|old| (*old, new.clone())))
            .collect();
        let services = heirs.iter().map(|(old, _)| old.0).collect();
        // The old server gives up first, so that it is the one to say why.
        self.link.set_timeout(own.settings().timeout.saturating_mul(2));
        self.link.send(
            &Message::Accept { process: process::id(), listeners: listeners.collect(), services },
            &[],
        )?;
        let loops = first.servers.iter().flat_map(|starting| starting.server.loops());
        Ok(Staging::new(own.settings(), loops, heirs))
    }

    /// Takes one round of connections, up to its commit. Returns how many have moved, and for how long
    /// more may follow.
    fn take_round(
        &self,
        staging: &mut Staging,
        mut first: Option<FirstRound>,
    ) -> io::Result<(usize, Duration)> {
        let mut migration = Migration::default();
        loop {
            let (message, descriptors) = self.link.receive()?;
            match (migration.apply(message, &descriptors), &mut first) {
                (Message::State(name, state), Some(first)) => {
                    self.restore_state(first, staging, &name, state)?
                }
                (Message::Partitions(name, saved), Some(first)) => {
                    staging.add_partitions(first.cx, &name, saved)?
                }
                #[cfg(feature = "tls")]
                (Message::TicketKeys(keys), Some(_)) => crate::tls::restore_ticket_keys(&keys.0),
                #[cfg(not(feature = "tls"))]
                (Message::TicketKeys(_), Some(_)) => {}
                (Message::Payloads(payloads), _) => staging.add_payloads(payloads),
                (Message::Connections(saved), first) => {
                    staging.add(first.as_mut().map(|it| &mut *it.cx), saved, descriptors)?
                }
                (Message::End, _) => break,
                _ => return Err(unexpected()),
            }
        }
        let declined = staging.wait(self.link.deadline())?;
        match (self.version, declined.first()) {
            (Version::One, None) => self.link.send(&Message::ReadyV1, &[])?,
            (Version::One, Some((_, why))) => return Err(io::Error::other(why.clone())),
            (Version::Two, _) => self.link.send(&Message::Ready(declined), &[])?,
        }

        let (message, token) = self.link.receive()?;
        let Message::Commit(commit @ Commit { follow_for, .. }) = migration.apply(message, &token)
        else {
            return Err(unexpected());
        };
        if let Some(first) = &mut first
            && first.servers.iter().any(|server| server.is_stopped(first.cx))
        {
            return Err(stopped());
        }
        self.link.take_commit(token[0].as_fd())?;
        Ok((staging.commit(first.map(|it| it.cx), commit), follow_for))
    }

    fn restore_state(
        &self,
        first: &mut FirstRound,
        staging: &mut Staging,
        name: &str,
        state: bytes::Bytes,
    ) -> io::Result<()> {
        let settings = staging.settings();
        let Some(restore) =
            settings.states.find(name).and_then(|index| first.restorers[index].take())
        else {
            // Format 1 could not close moved state, so programs that had it on one loop saved it here.
            if self.version == Version::One && settings.loop_states.iter().len() > 0 {
                return staging.add_partitions(
                    first.cx,
                    FIRST_UNNAMED,
                    vec![SavedPartition { name: String::new(), state }],
                );
            }
            return Err(io::Error::other(format!(
                "it has saved state of its own, {name:?}, and this server cannot restore that"
            )));
        };
        let restored = driver::contain(first.cx, "a restart", |cx| restore(&state, cx));
        let restored = restored.unwrap_or_else(|| Err(io::Error::other("the callback panicked")));
        restored.map_err(|error| explain("cannot restore the server's state", error))
    }
}

/// A loop that is dropped without having run still runs its deferred tasks.
fn check_not_stopped_by_call(first: &FirstRound) -> io::Result<()> {
    let is_closing = first.servers.iter().any(|starting| starting.server.0.listeners.are_closing());
    if is_closing || driver::has_quit(&first.cx.handle()) { Err(stopped()) } else { Ok(()) }
}

fn stopped() -> io::Error {
    io::Error::new(io::ErrorKind::Interrupted, "the new process was told to stop")
}
