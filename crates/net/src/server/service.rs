//! `Service`: takes a socket that has just been accepted through any PROXY header, the server's
//! admission and the choice of a loop, to its handler.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use handbell_core::Context;
use handbell_core::driver::{self, LogLimit};
use parking_lot::Mutex;
use socket2::Socket;

use super::bind::ServiceId;
use super::listener::AcceptedBy;
use super::peers::{Arrival, PeerTable};
use super::refusal::{self, Refusals};
use super::{Assignment, Incoming, ProxyProtocol, TcpServer, WhenFull};
use crate::reactor::{self, Callbacks, Detached, Group, Membership};
use crate::stats::Counters;
use crate::transport::{CodecFactory, ProxyReader};
use crate::{Address, CloseKind, CloseReason, Limits, Payload};

pub(crate) type Factory = dyn Fn(&Incoming) -> Box<dyn ServerHandler> + Send + Sync;
pub(crate) type Filter = dyn Fn(&Address) -> bool + Send + Sync;

/// What a factory makes. A restart sees it as a `Handler`, and the reactor through its callbacks.
pub(crate) trait ServerHandler: crate::Handler + Callbacks {}

impl<H: crate::Handler> ServerHandler for H {}

/// What all the sockets of one `listen` call have in common.
pub(crate) struct Service {
    pub id: ServiceId,
    pub server: TcpServer,
    pub factory: Arc<Factory>,
    /// What a client is told when a limit on connections turns it away.
    pub refusal: Payload,
    pub codec: Option<CodecFactory>,
    pub proxy_protocol: Option<ProxyProtocol>,
    pub rules: Arc<ServerRules>,
    /// Counts the connections that have been assigned, for round-robin.
    pub assigned: AtomicUsize,
}

/// What all the services of one server have in common.
pub(crate) struct ServerRules {
    pub limits: Arc<Limits>,
    pub max_connections: usize,
    pub when_full: WhenFull,
    pub assignment: Assignment,
    pub filter: Option<Box<Filter>>,
    pub peers: Option<Arc<PeerTable>>,
    pub refusals: Refusals,
    /// Each kind of refusal has its own limit, so that a flood of one cannot hide another.
    pub warnings: [Mutex<LogLimit>; 5],
}

/// Why a connection gets no handler.
#[derive(Clone, Copy)]
enum Refusal {
    Full,
    Untrusted,
    NoHeader,
    Filtered,
    PeerIsFull,
}

/// A connection that has been admitted, and the index of the loop that is to serve it.
#[must_use]
pub(crate) struct Assigned(Detached, usize);

impl Service {
    /// Takes a new connection that the server has room for. It returns nothing if the connection is
    /// refused, or must first send a PROXY header.
    pub fn accept(
        self: &Arc<Self>,
        cx: &mut Context,
        (socket, peer): (Socket, Address),
        membership: Membership,
        accepted_by: AcceptedBy,
    ) -> Option<Assigned> {
        if self.proxy_protocol.as_ref().is_some_and(|settings| !settings.trusts(&peer)) {
            let why = "it is not among those that are trusted to send a PROXY header";
            self.note_refusal(cx, &peer, Refusal::Untrusted, &why);
            refusal::close(&socket);
            return None;
        }
        let reader = self.proxy_protocol.as_ref().map(|settings| settings.reader(peer.clone()));
        let (group, limits) = (membership.group().clone(), self.rules.limits.clone());
        let detached = Detached::accepted(socket, peer, limits, Some(membership), cx.now());
        let Some(reader) = reader else { return self.admit(cx, detached, &group, accepted_by) };

        // The header is read on the loop that accepted the connection, which need not be one of the server's own.
        group.remember_loop(&cx.handle());
        let service = self.clone();
        reactor::read_preamble(cx, detached, &reader, move |cx, outcome| match outcome {
            Ok((mut detached, codec)) => {
                let reader = (codec as Box<dyn Any>).downcast::<ProxyReader>().ok();
                detached
                    .conn
                    .set_proxy_header(reader.and_then(|it| it.into_header()).expect("it was read"));
                if let Some(assigned) = service.admit(cx, detached, &group, accepted_by) {
                    service.hand_to_loop(cx, assigned, &group);
                }
            }
            Err((peer, reason)) => {
                service.note_refusal(cx, peer, Refusal::NoHeader, &NoHeader(reason));
            }
        });
        None
    }

    /// Takes a new connection that the server has no room for.
    pub fn refuse_as_full(&self, cx: &mut Context, (socket, peer): (Socket, Address)) {
        let max = self.rules.max_connections;
        self.note_refusal(cx, &peer, Refusal::Full, &format_args!("{max} are open"));
        match &self.proxy_protocol {
            Some(settings) if !settings.trusts(&peer) => refusal::close(&socket),
            settings => {
                let reader = settings.as_ref().map(|settings| settings.reader(peer.clone()));
                self.turn_away(cx, (socket, peer), reader);
            }
        }
    }

    /// Asks the filter and the peer's limit, and then chooses the connection's loop.
    fn admit(
        &self,
        cx: &mut Context,
        mut detached: Detached,
        group: &Group,
        accepted_by: AcceptedBy,
    ) -> Option<Assigned> {
        let is_wanted = self.rules.filter.as_ref().is_none_or(|filter| {
            driver::contain(cx, "an admission filter", |_| filter(detached.peer())) == Some(true)
        });
        if !is_wanted {
            let why = "the server's filter does not admit it";
            self.note_refusal(cx, detached.peer(), Refusal::Filtered, &why);
            refusal::close(&detached.into_socket());
            return None;
        }
        if !self.count_peer(&mut detached, Arrival::New) {
            let (peer, why) =
                (detached.peer().clone(), "that peer has as many connections as it may");
            self.note_refusal(cx, &peer, Refusal::PeerIsFull, &why);
            self.turn_away(cx, (detached.into_socket(), peer), None);
            return None;
        }
        let index = match accepted_by {
            AcceptedBy::Loop(index) => index,
            _ => driver::contain(cx, "an assignment", |_| self.choose_loop(detached.peer(), group))
                .unwrap_or(0),
        };
        detached.assign(index);

        Some(Assigned(detached, index))
    }

    /// Has the connection's loop make its handler.
    pub fn hand_to_loop(
        self: &Arc<Self>,
        cx: &mut Context,
        Assigned(detached, index): Assigned,
        group: &Group,
    ) {
        let service = self.clone();
        // If that loop has quit, the socket is closed, and the server is about to stop.
        let _ = group.event_loop(index).run_in_loop(cx, move |cx| {
            let incoming = Incoming::new(&detached, &service.server);
            match driver::contain(cx, "a handler factory", |_| (service.factory)(&incoming)) {
                Some(handler) => {
                    _ = reactor::attach(cx, detached, Some(handler), service.codec.as_ref())
                }
                None => detached.abort(&CloseReason::new(CloseKind::Panicked)),
            }
        });
    }

    /// Counts a connection against its peer, and gives it that peer's rates. Returns whether the
    /// peer had room for it.
    pub fn count_peer(&self, detached: &mut Detached, arrival: Arrival) -> bool {
        let Some(peers) = &self.rules.peers else { return true };
        let admitted = peers.admit(detached.peer(), arrival);
        admitted
            .map(|(slot, throttles)| detached.conn.set_peer_limits(Box::new(slot), throttles))
            .is_some()
    }

    /// The index of the loop for `peer`. This may run users' code.
    pub fn choose_loop(&self, peer: &Address, group: &Group) -> usize {
        self.rules.assignment.choose(peer, group, self.assigned.fetch_add(1, Relaxed))
    }

    /// Counts and logs a refusal.
    fn note_refusal(&self, cx: &Context, peer: &Address, refusal: Refusal, why: &dyn fmt::Display) {
        driver::published::<Counters>(&cx.handle()).refused.add(1);
        if self.rules.warnings[refusal as usize].lock().allows(cx.now()) {
            log::warn!("refusing connections, such as one from {peer}: {why}");
        }
    }
}

/// Says why a connection that was to send a PROXY header has ended without one.
struct NoHeader<'a>(&'a CloseReason);

impl fmt::Display for NoHeader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ADVICE: &str = "check that the balancer is set to send one";
        match (self.0.kind(), self.0.error()) {
            (_, Some(error)) if error.kind() == std::io::ErrorKind::InvalidData => error.fmt(f),
            (CloseKind::HandshakeTimeout, _) => write!(f, "no PROXY header came in time: {ADVICE}"),
            (CloseKind::Shutdown, _) => f.write_str("no PROXY header came before the shutdown"),
            _ => write!(
                f,
                "it left without sending a PROXY header: {ADVICE}, in its health checks too"
            ),
        }
    }
}
