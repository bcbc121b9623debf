//! `Round`: sends a successor the connections that can move now, and lets go of them at the commit.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::{io, mem};

use bytes::Bytes;
use handbell_core::Context;

use super::convert;
use super::format::{
    Commit, LateChange, Message, Origin, SavedConnection, SavedHandler, SavedPartition, SavedPiece,
    Secret,
};
use super::link::{Link, unexpected};
use super::parts::Partition;
use super::verdict::{Scope, Side};
use crate::buffer::Queued;
use crate::conn::Direction;
use crate::rate::SetBy;
use crate::reactor::{Reactor, entry};
use crate::{ConnId, Framing, Payload, ProxyHeader};

/// A message of connections is sent once it has this many descriptors, or this many bytes.
const BATCH: (usize, usize) = (1000, 4 << 20);

/// A connection that has been sent.
struct Sent {
    id: ConnId,
    /// The number of the other side of its relay.
    relay: Option<u32>,
    partition: Option<u32>,
    /// What its handler has saved, if it is in a partition.
    saved: Option<Bytes>,
    /// The sets of topics that it subscribes to.
    topics: Vec<usize>,
    is_dialled: bool,
    stays: bool,
}

/// The connections that wait for the next message.
#[derive(Default)]
struct Batch {
    connections: Vec<SavedConnection>,
    /// The files of each of those connections.
    files: Vec<Vec<Arc<File>>>,
    payloads: Vec<Bytes>,
    descriptors: usize,
    bytes: usize,
}

/// One exchange, from its first connection to its commit. The first round of a restart visits every
/// loop in turn, and each later one has the followers of a single loop.
pub(super) struct Round {
    link: Link,
    scope: Arc<Scope>,
    /// The connections that have been sent, indexed by their numbers.
    sent: Vec<Sent>,
    ids: HashSet<ConnId>,
    batch: Batch,
    /// The number of each payload, by its place in memory. The clone keeps that place from being reused.
    payloads: HashMap<(usize, usize), (u32, Payload)>,
    /// The number of the partition of each connection that has one.
    members: HashMap<ConnId, u32>,
    partitions_sent: u32,
    old_loop: u32,
    commit: Commit,
    /// The connections that the successor cannot take, with its reasons.
    declined: HashMap<ConnId, String>,
}

impl Round {
    pub fn new(link: Link, scope: Arc<Scope>) -> Self {
        let (sent, batch, payloads, members, commit, declined) = Default::default();
        Self {
            link,
            scope,
            sent,
            ids: HashSet::new(),
            batch,
            payloads,
            members,
            partitions_sent: 0,
            old_loop: 0,
            commit,
            declined,
        }
    }

    /// Sends this loop's partitions, and then all its connections that can move.
    pub fn send_loop(&mut self, cx: &mut Context) -> io::Result<()> {
        let scope = self.scope.clone();
        scope.settings.topics.iter().for_each(|topics| topics.flush(cx));
        for (index, state) in scope.settings.loop_states.iter().enumerate() {
            let mut saved = Vec::new();
            for Partition { name, state, connections } in state.save(cx) {
                self.members.extend(connections.into_iter().map(|id| (id, self.partitions_sent)));
                saved.push(SavedPartition { name, state: state.into() });
                self.partitions_sent += 1;
            }
            self.link
                .send(&Message::Partitions(scope.settings.loop_states.name(index), saved), &[])?;
        }
        let (candidates, mut second_sides) = (scope.candidates(cx), HashSet::new());
        self.old_loop = scope.loops().iter().position(|it| *it == cx.handle()).unwrap_or(0) as u32;
        for id in candidates {
            if second_sides.contains(&id) {
                continue;
            }
            let verdict = scope.judge(cx, id);
            match (verdict.sides, self.members.get(&id)) {
                (Ok(sides), _) => {
                    second_sides.extend(sides.get(1).map(|side| side.id));
                    self.add(cx, sides)?;
                }
                (Err(_), Some(&partition)) => {
                    self.commit.absent.push((partition, verdict.saved.map(Bytes::from)))
                }
                (Err(_), None) => {}
            }
        }
        self.flush(cx)
    }

    /// Adds a connection, or the two sides of a relay.
    pub fn add(&mut self, cx: &mut Context, sides: Vec<Side>) -> io::Result<()> {
        let (first, is_relay) = (self.sent.len() as u32, sides.len() == 2);
        for (side, other) in sides.into_iter().zip([first + 1, first]) {
            self.save(cx, side, is_relay.then_some(other))?;
        }
        if self.batch.descriptors >= BATCH.0 || self.batch.bytes >= BATCH.1 {
            self.flush(cx)
        } else {
            Ok(())
        }
    }

    fn save(&mut self, cx: &mut Context, side: Side, relay: Option<u32>) -> io::Result<()> {
        let (Side { id, service, output_end, handler, own_state, subscriptions }, now) =
            (side, cx.clock());
        // Two copies of one TLS session would use the same nonces.
        if !self.ids.insert(id) {
            return Err(io::Error::other("a connection was about to be sent twice"));
        }
        let Reactor { table, arena, .. } = Reactor::of(cx);
        let conn = &mut table.entries[id.key];
        conn.state.note_socket_shared();
        let throttles = [Direction::Read, Direction::Write]
            .map(|direction| Some(conn.throttles(direction)?.get(SetBy::User)?.describe()));

        let (mut output, mut files) = (Vec::new(), Vec::new());
        for piece in conn.state.output().into_iter().flat_map(|output| output.queued(arena)) {
            output.push(match piece {
                Queued::Bytes(bytes) => {
                    self.batch.bytes += bytes.len();
                    SavedPiece::Bytes(Bytes::copy_from_slice(bytes))
                }
                Queued::Payload(payload, sent) => {
                    SavedPiece::Payload(self.number_of(payload), sent as u64)
                }
                Queued::File(file) => {
                    files.push(file.file.clone());
                    SavedPiece::File(file.range.start, file.range.end)
                }
            });
        }
        let tls = conn.transport.codec().map(|codec| {
            codec.save().map(Secret).ok_or_else(|| io::Error::other("cannot save a TLS session"))
        });
        let (header, limits, partition) =
            (conn.proxy_header(), conn.state.shared_limits(), self.members.get(&id).copied());
        let mut topics: Vec<_> = subscriptions.iter().map(|it| it.set).collect();
        topics.dedup();
        let state = match &handler {
            SavedHandler::Saved { state, .. } | SavedHandler::Entering { state, .. } => {
                Some(state.clone())
            }
            SavedHandler::None | SavedHandler::Unopened => None,
        };
        let saved = SavedConnection {
            service: service.number,
            origin: service.origin,
            peer: convert::save_address(header.map_or(&conn.peer, ProxyHeader::socket_peer)),
            proxy_header: header.map(|header| Bytes::copy_from_slice(header.as_bytes())),
            limits: (service.origin == Origin::Dialled || *limits != service.limits)
                .then(|| convert::save_limits(limits)),
            tls: tls.transpose()?,
            input: Bytes::copy_from_slice(conn.state.unread_input()),
            wire: Bytes::copy_from_slice(conn.state.output().map_or(&[], |output| output.wire())),
            output,
            output_end,
            handler,
            // A connection that only drains has no protocol to register its framing.
            framing: conn.format().framing.filter(|_| state.is_some()).map(Framing::saved_name),
            subscriptions: subscriptions
                .into_iter()
                .map(|it| convert::save_subscription(it, &self.scope.settings))
                .collect(),
            timers: conn
                .state
                .timers()
                .map(|(key, due)| (key.0, due.saturating_duration_since(now)))
                .collect(),
            deadline: conn.state.input_timeout(),
            throttles,
            partition,
            old_loop: self.old_loop,
            relay,
        };
        self.batch.bytes +=
            saved.input.len() + saved.wire.len() + state.as_ref().map_or(0, Bytes::len);
        self.batch.descriptors += saved.descriptors();
        self.batch.connections.push(saved);
        self.batch.files.push(files);
        self.sent.push(Sent {
            id,
            relay,
            partition,
            saved: own_state.filter(|_| partition.is_some()).map(Bytes::from),
            topics,
            is_dialled: service.origin == Origin::Dialled,
            stays: false,
        });
        Ok(())
    }

    /// A payload is sent once, however many connections have it queued.
    fn number_of(&mut self, payload: &Payload) -> u32 {
        let next = self.payloads.len() as u32;
        let known =
            self.payloads.entry((payload.as_ptr().addr(), payload.len())).or_insert_with(|| {
                self.batch.payloads.push(payload.to_bytes());
                self.batch.bytes += payload.len();
                (next, payload.clone())
            });
        known.0
    }

    /// Sends the connections that have been added. They are all on this loop.
    pub fn flush(&mut self, cx: &Context) -> io::Result<()> {
        let Batch { connections, files, payloads, .. } = mem::take(&mut self.batch);
        if !payloads.is_empty() {
            self.link.send(&Message::Payloads(payloads), &[])?;
        }
        let mut descriptors = Vec::new();
        for (sent, files) in self.sent[self.sent.len() - connections.len()..].iter().zip(&files) {
            descriptors.push(sent.id.socket(cx).expect("it is connected").as_fd());
            descriptors.extend(files.iter().map(|file| file.as_fd()));
        }
        self.link.send(&Message::Connections(connections), &descriptors)
    }

    /// Says that all the connections have been sent, and waits until the successor has restored them.
    pub fn await_ready(&mut self) -> io::Result<()> {
        self.link.send(&Message::End, &[])?;
        let Message::Ready(declined) = self.link.receive()?.0 else { return Err(unexpected()) };
        for (number, why) in declined {
            let sent = self.sent.get(number as usize).ok_or_else(unexpected)?;
            for side in [Some(number), sent.relay].into_iter().flatten() {
                self.declined
                    .insert(self.sent[side as usize].id, why.replace(char::is_control, " "));
            }
            self.keep(number);
        }
        Ok(())
    }

    /// Has a connection stay after all, and with it the other side of its relay.
    fn keep(&mut self, number: u32) {
        for side in [Some(number), self.sent[number as usize].relay].into_iter().flatten() {
            self.sent[side as usize].stays = true;
        }
    }

    /// Makes the handles of this loop's connections fail from now on, and adds what they have sent since
    /// the snapshot. If one has asked for anything else, its connection stays.
    pub fn suspend_handles(&mut self, cx: &mut Context) {
        for number in 0..self.sent.len() as u32 {
            let Sent { id, stays: false, .. } = self.sent[number as usize] else { continue };
            if id.find(cx).is_none() {
                continue;
            }
            match entry(cx, id.key).mailbox().map(|mailbox| mailbox.suspend()) {
                Some(None) => self.keep(number),
                Some(Some(output)) if !output.is_empty() => {
                    self.commit.changes.push((number, LateChange::MoreOutput(output.into())))
                }
                _ => {}
            }
        }
    }

    /// Lets the successor take the connections. After an error, they all stay.
    pub fn commit(&mut self, follow_for: std::time::Duration) -> io::Result<()> {
        let mut commit = Commit { follow_for, ..mem::take(&mut self.commit) };
        commit.changes.retain(|&(number, _)| !self.sent[number as usize].stays);
        for (number, sent) in (0..).zip(&self.sent).filter(|(_, sent)| sent.stays) {
            commit.changes.push((number, LateChange::Stays));
            commit.absent.extend(sent.partition.map(|partition| (partition, sent.saved.clone())));
        }
        self.link.offer_commit(commit)
    }

    /// Acts on the outcome, on this loop. The connections that have moved end here without a word to their
    /// peers, and the handles of the others work again.
    pub fn settle(&self, cx: &mut Context, has_committed: bool) {
        for sent in &self.sent {
            let Some(mut conn) = sent.id.find(cx) else { continue };
            if has_committed && !sent.stays {
                conn.state_mut().let_go();
            } else if let Some(mailbox) = conn.entry_mut().mailbox() {
                mailbox.resume();
            }
        }
    }

    /// How many accepted connections move.
    pub fn moving(&self) -> usize {
        self.sent.iter().filter(|sent| !sent.stays && !sent.is_dialled).count()
    }

    /// Whether a member of the `index`th set of topics moves.
    pub fn moves_subscriber(&self, index: usize) -> bool {
        self.sent.iter().any(|sent| !sent.stays && sent.topics.contains(&index))
    }

    pub fn is_member(&self, id: ConnId) -> bool {
        self.members.contains_key(&id)
    }

    pub fn why_declined(&self, id: ConnId) -> Option<&str> {
        self.declined.get(&id).map(String::as_str)
    }
}
