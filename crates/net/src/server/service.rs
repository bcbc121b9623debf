//! `Service`: takes a socket that has just been accepted through any PROXY header, the server's
//! admission and the choice of a loop, to its handler.

use std::any::Any;
use std::fmt;
use std::io::Read;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use handbell_core::Context;
use handbell_core::driver::{self, LogLimit};
use parking_lot::Mutex;
use socket2::Socket;

use super::bind::ServiceId;
use super::listener::AcceptedBy;
use super::peers::{Arrival, PeerTable};
use super::{Assignment, Incoming, ProxyProtocol, TcpServer, WhenFull};
use crate::reactor::{self, Detached, Group, Membership};
use crate::stats::Counters;
use crate::transport::{CodecFactory, ProxyReader};
use crate::{Address, CloseKind, CloseReason, Handler, Limits};

pub(super) type Factory = dyn Fn(&Incoming) -> Box<dyn Handler> + Send + Sync;
pub(super) type Filter = dyn Fn(&Address) -> bool + Send + Sync;

/// What all the sockets of one `listen` call have in common.
pub(super) struct Service {
    pub id: ServiceId,
    pub server: TcpServer,
    pub factory: Box<Factory>,
    pub codec: Option<CodecFactory>,
    pub proxy_protocol: Option<ProxyProtocol>,
    pub rules: Arc<ServerRules>,
    /// Counts the connections that have been assigned, for round-robin.
    pub assigned: AtomicUsize,
}

/// What all the services of one server have in common.
pub(super) struct ServerRules {
    pub limits: Arc<Limits>,
    pub max_connections: usize,
    pub when_full: WhenFull,
    pub assignment: Assignment,
    pub filter: Option<Box<Filter>>,
    pub peers: Option<Arc<PeerTable>>,
    /// Each [`Refusal`] has its own limit, so that a flood of one cannot hide another.
    pub warnings: [Mutex<LogLimit>; 5],
}

/// Why a connection gets no handler.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Refusal {
    Full,
    Untrusted,
    NoHeader,
    Filtered,
    PeerIsFull,
}

impl Service {
    /// Takes a new connection that the server has room for.
    pub fn accept(
        self: &Arc<Self>,
        cx: &mut Context,
        (socket, peer): (Socket, Address),
        membership: Membership,
        accepted_by: AcceptedBy,
    ) {
        if self.proxy_protocol.as_ref().is_some_and(|settings| !settings.trusts(&peer)) {
            let why = "it is not among those that are trusted to send a PROXY header";
            return self.refuse(cx, Some(&socket), &peer, Refusal::Untrusted, &why);
        }
        let reader = self.proxy_protocol.as_ref().map(|settings| settings.reader(peer.clone()));
        let (group, limits) = (membership.group().clone(), self.rules.limits.clone());
        let detached = Detached::accepted(socket, peer, limits, Some(membership), cx.now());
        let Some(reader) = reader else { return self.admit(cx, detached, &group, accepted_by) };

        // The header is read on the accepting loop, which need not be one of the server's own.
        group.remember_loop(&cx.handle());
        let service = self.clone();
        reactor::read_preamble(cx, detached, &reader, move |cx, outcome| match outcome {
            Ok((mut detached, codec)) => {
                let reader = (codec as Box<dyn Any>).downcast::<ProxyReader>().ok();
                detached
                    .set_proxy_header(reader.and_then(|it| it.into_header()).expect("it was read"));
                service.admit(cx, detached, &group, accepted_by);
            }
            Err((peer, reason)) => {
                service.refuse(cx, None, peer, Refusal::NoHeader, &NoHeader(reason))
            }
        });
    }

    /// Asks the filter and the peer's limit, and then gives the connection to a loop.
    fn admit(
        self: &Arc<Self>,
        cx: &mut Context,
        mut detached: Detached,
        group: &Group,
        accepted_by: AcceptedBy,
    ) {
        let is_wanted = self.rules.filter.as_ref().is_none_or(|filter| {
            driver::contain(cx, "an admission filter", |_| filter(detached.peer())) == Some(true)
        });
        let refusal = if !is_wanted {
            Some((Refusal::Filtered, "the server's filter does not admit it"))
        } else if !self.count_peer(&mut detached, Arrival::New) {
            Some((Refusal::PeerIsFull, "that peer has as many connections as it may"))
        } else {
            None
        };
        if let Some((refusal, why)) = refusal {
            return self.refuse(cx, detached.socket(), detached.peer(), refusal, &why);
        }
        let index = match accepted_by {
            AcceptedBy::Loop(index) => index,
            _ => self.choose_loop(cx, detached.peer(), group),
        };
        detached.assign(index);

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
            .map(|(slot, throttles)| detached.set_peer_limits(Box::new(slot), throttles))
            .is_some()
    }

    /// The index of the loop for `peer`.
    pub fn choose_loop(&self, cx: &mut Context, peer: &Address, group: &Group) -> usize {
        let turn = self.assigned.fetch_add(1, Relaxed);
        let choose = |_: &mut Context| self.rules.assignment.choose(peer, group, turn);
        driver::contain(cx, "an assignment", choose).unwrap_or(0)
    }

    /// Counts and logs a refusal, and ends `socket` in order. The caller then closes that.
    pub fn refuse(
        &self,
        cx: &Context,
        socket: Option<&Socket>,
        peer: &Address,
        refusal: Refusal,
        why: &dyn fmt::Display,
    ) {
        driver::published::<Counters>(&cx.handle()).refused.add(1);
        if self.rules.warnings[refusal as usize].lock().allows(cx.now()) {
            log::warn!("refusing connections, such as one from {peer}: {why}");
        }
        let Some(mut socket) = socket else { return };
        if let (WhenFull::Refuse(message), None) = (&self.rules.when_full, &self.codec)
            && matches!(refusal, Refusal::Full | Refusal::PeerIsFull)
        {
            let _ = driver::send(socket.as_fd(), message);
        }
        // Closing with input unread would reset, and the peer might lose the message.
        let _ = socket.shutdown(Shutdown::Write);
        let _ = socket.read(&mut [0; 16 << 10]);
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
