//! `SnapshotWriter`: sends a successor the partitions and the connections of one loop after another.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::{io, mem};

use handbell_core::Context;

use super::connection::WhyStay;
use super::convert;
use super::format::{MAX_BODY, Message, SavedConnection, SavedPartition};
use super::link::Link;
use super::partition::{Partition, SharedPartitioned};
use crate::reactor::ConnRef;
use crate::reactor::Group;
use crate::topics::RestartTopics;
use crate::{ConnId, Limits, ProxyHeader};

/// A message of connections is sent once it has this many, or this many bytes.
const BATCH: (usize, usize) = (1000, 4 << 20);

/// How many accepted connections were not sent, by cause.
pub(super) type Stayers = BTreeMap<WhyStay, usize>;

pub(super) struct SnapshotWriter {
    link: Link,
    group: Arc<Group>,
    /// The limits of each service whose connections the successor takes.
    wanted: Vec<Option<Arc<Limits>>>,
    topics: RestartTopics,
    loop_state: Option<SharedPartitioned>,
    bytes_left: usize,
    partitions_sent: u32,
    stayers: Stayers,
}

impl SnapshotWriter {
    pub fn new(
        link: Link,
        group: Arc<Group>,
        wanted: Vec<Option<Arc<Limits>>>,
        (topics, loop_state): (RestartTopics, Option<SharedPartitioned>),
    ) -> Self {
        // Each connection gets its own copy of a shared payload, so those can add up to more.
        let bytes_left = group.budget().limit().saturating_mul(2);
        let stayers = Stayers::new();
        Self { link, group, wanted, topics, loop_state, bytes_left, partitions_sent: 0, stayers }
    }

    pub fn into_stayers(self) -> Stayers {
        self.stayers
    }

    /// Sends this loop's partitions, and then its connections that can move. Returns those.
    pub fn send_all(&mut self, cx: &mut Context) -> io::Result<Vec<ConnId>> {
        let partitions = self.send_partitions(cx)?;
        let (mut ids, mut batch, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut members = self.group.connections(cx).into_iter().peekable();
        while let Some(id) = members.next() {
            if let Some(mut conn) = id.find(cx)
                && let Some(service) = conn.membership().and_then(|it| it.service())
            {
                match self.save(&mut conn, service, partitions.get(&id).copied()) {
                    Ok(saved) => {
                        bytes += saved.input.len() + saved.output.len() + saved.handler.len();
                        ids.push(id);
                        batch.push(saved);
                    }
                    Err(cause) => *self.stayers.entry(cause).or_default() += 1,
                }
            }
            if batch.len() >= BATCH.0 || bytes >= BATCH.1 || members.peek().is_none() {
                let sockets = ids[ids.len() - batch.len()..].iter().filter_map(|id| id.socket(cx));
                let sockets: Vec<_> = sockets.map(AsFd::as_fd).collect();
                self.link.send(&Message::Connections(mem::take(&mut batch)), &sockets)?;
                bytes = 0;
            }
        }
        Ok(ids)
    }

    /// Returns the number of the partition of each connection that has one.
    fn send_partitions(&mut self, cx: &mut Context) -> io::Result<HashMap<ConnId, u32>> {
        let (mut numbers, mut saved) = (HashMap::new(), Vec::new());
        for Partition { name, state, connections } in
            self.loop_state.iter().flat_map(|loop_state| loop_state.save(cx))
        {
            numbers.extend(connections.into_iter().map(|id| (id, self.partitions_sent)));
            saved.push(SavedPartition { name, state: state.into() });
            self.partitions_sent += 1;
        }
        if !saved.is_empty() {
            self.link.send(&Message::Partitions(saved), &[])?;
        }
        Ok(numbers)
    }

    fn save(
        &mut self,
        conn: &mut ConnRef,
        service: u16,
        partition: Option<u32>,
    ) -> Result<SavedConnection, WhyStay> {
        let unwanted = if conn.is_plain() { WhyStay::Listener } else { WhyStay::Transport };
        let usual_limits = self.wanted[usize::from(service)].as_ref().ok_or(unwanted)?;
        let subscriptions = self.topics.save(conn).ok_or(WhyStay::Topics)?;
        let snapshot = conn.snapshot(self.bytes_left.min(MAX_BODY / 2))?;
        self.bytes_left -= snapshot.input.len() + snapshot.output.len();
        let header = conn.entry().proxy_header();
        Ok(SavedConnection {
            service,
            peer: convert::save_address(
                header.map_or(&conn.entry().peer, ProxyHeader::socket_peer),
            ),
            proxy_header: header.map(|header| header.as_bytes().to_vec().into()),
            limits: (snapshot.limits != *usual_limits)
                .then(|| convert::save_limits(&snapshot.limits)),
            input: snapshot.input.into(),
            output: snapshot.output.into(),
            handler: snapshot.handler.into(),
            subscriptions: subscriptions.into_iter().map(convert::save_subscription).collect(),
            partition,
        })
    }
}
