//! `Portable`: all of a connection that travels with it to another loop or process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::Socket;

use crate::buffer::{MessageFormat, Output, Pool};
use crate::conn::{Connection, Direction, Role};
use crate::rate::{SetBy, Throttles};
use crate::reactor::callbacks::SubscriberHooks;
use crate::reactor::group::Membership;
use crate::remote::MailboxReceiver;
use crate::stats::Counters;
use crate::transport::Transport;
use crate::{Address, CloseReason, Framing, Limits, ProxyHeader, Throttle};

/// The part of a connection that travels to another loop or process. It is `Send`.
pub(crate) struct Portable {
    pub state: Connection,
    pub transport: Transport,
    pub peer: Address,
    pub membership: Option<Membership>,
    framing: Option<&'static Framing>,
    /// `None` for a connection that nobody else can reach, and that has no terms of its own.
    ties: Option<Box<Ties>>,
}

/// What ties a connection to the rest of the process.
#[derive(Default)]
struct Ties {
    mailbox: Option<Box<MailboxReceiver>>,
    subscriptions: Option<Box<dyn SubscriberHooks>>,
    terms: Option<Box<Terms>>,
    traffic: Option<Box<Traffic>>,
}

/// What is counted for a connection under inspection.
pub(crate) struct Traffic {
    pub since: Instant,
    pub received: u64,
    pub sent: u64,
}

/// The terms on which a connection was admitted.
#[derive(Default)]
struct Terms {
    proxy_header: Option<ProxyHeader>,
    /// The throttles for reading and for writing.
    throttles: [Throttles; 2],
    /// This slot counts the connection against its peer until it is dropped. That comes after the throttles
    /// have given back what they had reserved.
    peer_slot: Option<Box<dyn Send>>,
}

impl Portable {
    #[inline]
    pub fn has_ties(&self) -> bool {
        self.ties.is_some()
    }

    /// Queues the bytes with which the transport ends its stream, such as TLS's close_notify.
    pub fn finish_transport(&mut self, outputs: &mut Pool<Output>) {
        if !self.transport.is_plain() {
            self.state.encode(outputs, |output| self.transport.finish(output));
        }
    }

    #[inline]
    pub fn has_mailbox(&self) -> bool {
        self.ties.as_ref().is_some_and(|ties| ties.mailbox.is_some())
    }

    #[inline]
    pub fn mailbox(&mut self) -> Option<&mut MailboxReceiver> {
        self.ties.as_mut()?.mailbox.as_deref_mut()
    }

    pub fn set_mailbox(&mut self, mailbox: MailboxReceiver) {
        self.ties.get_or_insert_default().mailbox = Some(Box::new(mailbox));
        self.share_format();
    }

    /// Drops the mailbox, which puts the connection back on the steady path.
    pub fn remove_mailbox(&mut self) {
        self.ties.take_if(|ties| {
            ties.mailbox = None;
            matches!(**ties, Ties { subscriptions: None, terms: None, traffic: None, .. })
        });
    }

    /// The memory of the sends that wait in the mailbox.
    pub fn mailbox_memory(&self) -> usize {
        self.ties
            .as_ref()
            .and_then(|ties| ties.mailbox.as_ref())
            .map_or(0, |it| it.waiting_memory())
    }

    #[inline(always)]
    pub fn traffic(&self) -> Option<&Traffic> {
        self.ties.as_ref()?.traffic.as_deref()
    }

    #[inline(always)]
    fn traffic_mut(&mut self) -> Option<&mut Traffic> {
        self.ties.as_mut()?.traffic.as_deref_mut()
    }

    pub fn start_counting(&mut self, since: Instant) {
        let traffic = &mut self.ties.get_or_insert_default().traffic;
        traffic.get_or_insert_with(|| Box::new(Traffic { since, received: 0, sent: 0 }));
    }

    #[inline(always)]
    pub fn count_received(&mut self, of_loop: &Counters, bytes: usize) {
        of_loop.received.add(bytes as u64);
        if let Some(traffic) = self.traffic_mut() {
            traffic.received += bytes as u64;
        }
    }

    #[inline(always)]
    pub fn count_sent(&mut self, of_loop: &Counters, bytes: usize) {
        of_loop.sent.add(bytes as u64);
        if let Some(traffic) = self.traffic_mut() {
            traffic.sent += bytes as u64;
        }
    }

    #[inline]
    pub fn subscriptions(&self) -> Option<&dyn SubscriberHooks> {
        self.ties.as_ref()?.subscriptions.as_deref()
    }

    pub fn take_subscriptions(&mut self) -> Option<Box<dyn SubscriberHooks>> {
        self.ties.as_mut()?.subscriptions.take()
    }

    pub fn subscriptions_slot(&mut self) -> &mut Option<Box<dyn SubscriberHooks>> {
        &mut self.ties.get_or_insert_default().subscriptions
    }

    pub fn format(&self) -> MessageFormat {
        MessageFormat { framing: self.framing, is_reserved: self.state.is_output_reserved() }
    }

    pub fn set_format(&mut self, format: MessageFormat) {
        self.framing = format.framing;
        self.state.set_output_reserved(format.is_reserved);
        self.share_format();
    }

    /// Shows the format to the connection's handles.
    pub fn share_format(&mut self) {
        let format = self.format();
        if let Some(mailbox) = self.mailbox() {
            mailbox.set_format(format);
        }
    }

    fn terms(&mut self) -> &mut Terms {
        self.ties.get_or_insert_default().terms.get_or_insert_default()
    }

    pub fn proxy_header(&self) -> Option<&ProxyHeader> {
        self.ties.as_ref()?.terms.as_ref()?.proxy_header.as_ref()
    }

    /// Makes the client that `header` names the peer.
    pub fn set_proxy_header(&mut self, header: ProxyHeader) {
        self.peer = header.source().clone();
        self.terms().proxy_header = Some(header);
    }

    pub fn throttles(&mut self, direction: Direction) -> Option<&mut Throttles> {
        Some(&mut self.ties.as_mut()?.terms.as_mut()?.throttles[direction as usize])
    }

    pub fn set_throttle(&mut self, direction: Direction, by: SetBy, throttle: Option<Throttle>) {
        let throttles = &mut self.terms().throttles[direction as usize];
        throttles.set(by, throttle);
        let is_throttled = !throttles.is_empty();
        self.state.set_throttled(direction, is_throttled);
    }

    /// Keeps `slot` for as long as the connection lives, and applies its peer's read and write rates.
    pub fn set_peer_limits(&mut self, slot: Box<dyn Send>, [read, write]: [Option<Throttle>; 2]) {
        self.terms().peer_slot = Some(slot);
        self.set_throttle(Direction::Read, SetBy::PeerLimits, read);
        self.set_throttle(Direction::Write, SetBy::PeerLimits, write);
    }
}

/// A connection that is on no loop and has no handler.
pub(crate) struct Detached {
    pub conn: Portable,
    pub socket: Option<Socket>,
}

impl Detached {
    /// A socket that has just been accepted.
    pub fn accepted(
        socket: Socket,
        peer: Address,
        limits: Arc<Limits>,
        membership: Option<Membership>,
        now: Instant,
    ) -> Self {
        let conn = Self::without_socket(Role::Accepted, limits, membership, now).conn;
        Self { conn: Portable { peer, ..conn }, socket: Some(socket) }
    }

    pub fn without_socket(
        role: Role,
        limits: Arc<Limits>,
        membership: Option<Membership>,
        now: Instant,
    ) -> Self {
        let conn = Portable {
            state: Connection::new(role, limits, now),
            transport: Transport::default(),
            peer: Address::UNNAMED,
            membership,
            framing: None,
            ties: None,
        };
        Self { conn, socket: None }
    }

    pub fn peer(&self) -> &Address {
        &self.conn.peer
    }

    /// Counts the connection in the load of its server's `index`th loop.
    pub fn assign(&mut self, index: usize) {
        if let Some(membership) = &mut self.conn.membership {
            membership.assign(Some(index));
        }
    }

    /// Gives up all of an accepted connection but its socket, including its place in the server.
    pub fn into_socket(self) -> Socket {
        self.socket.expect("an accepted connection has a socket")
    }

    /// Resets the connection, because it can get no loop or no handler.
    pub fn abort(mut self, reason: &CloseReason) {
        if let Some(socket) = &self.socket {
            let _ = socket.set_linger(Some(Duration::ZERO));
        }
        if let Some(mailbox) = self.conn.mailbox() {
            mailbox.close(reason);
        }
    }
}
