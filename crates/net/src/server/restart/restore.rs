//! `Restoring`: makes a handler for each connection that arrives, and starts them all at the commit.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use handbell_core::driver::{self, KeepAlive, explain};
use handbell_core::{Context, LoopHandle, LoopState};
use parking_lot::RwLock;
use socket2::Socket;

use super::convert;
use super::format::{LateChange, SavedConnection, SavedPartition, invalid};
use super::parked::Pending;
use super::partition::SharedPartitioned;
use crate::reactor::{Callbacks, Detached, Group};
use crate::server::Incoming;
use crate::server::bind::ServiceId;
use crate::server::peers::Arrival;
use crate::server::service::Service;
use crate::topics::RestartTopics;
use crate::{Payload, ProxyHeader};

/// A connection that has arrived, on its way to its loop.
struct Arrived {
    number: u32,
    service: Arc<Service>,
    detached: Detached,
    saved: SavedConnection,
}

/// A connection that has its handler, and waits on its loop for the commit.
struct Staged {
    number: u32,
    detached: Detached,
    handler: Box<dyn Callbacks>,
}

/// Dropping it closes our copies of the sockets, which the peers do not notice.
pub(super) struct Restoring {
    group: Arc<Group>,
    /// Which of our services takes the connections of each of the old server's.
    heirs: Vec<(ServiceId, Arc<Service>)>,
    topics: RestartTopics,
    staged: LoopState<Vec<Staged>>,
    staging: Vec<Pending<io::Result<()>>>,
    count: u32,
    /// The index of the loop of each partition that has arrived.
    partition_loops: Vec<usize>,
}

impl Restoring {
    pub fn new(
        group: &Arc<Group>,
        loops: &[LoopHandle],
        heirs: Vec<(ServiceId, Arc<Service>)>,
        topics: RestartTopics,
    ) -> Self {
        let staged = LoopState::new(loops, |_, _| Vec::new());
        let (staging, partition_loops) = (Vec::new(), Vec::new());
        Self { group: group.clone(), heirs, topics, staged, staging, count: 0, partition_loops }
    }

    /// Has each partition restored on the loop for its name.
    pub fn add_partitions(
        &mut self,
        cx: &mut Context,
        loop_state: &SharedPartitioned,
        saved: Vec<SavedPartition>,
    ) -> io::Result<()> {
        let loops = self.staged.loops();
        let mut shares: Vec<Vec<_>> = loops.iter().map(|_| Vec::new()).collect();
        for partition in saved {
            let target = loop_state.loop_for(&partition.name);
            let index = loops.iter().position(|it| it == target).expect("the start has checked");
            self.partition_loops.push(index);
            shares[index].push(partition);
        }
        for (target, share) in loops.iter().zip(shares) {
            let loop_state = loop_state.clone();
            let (job, pending) = Pending::new(move |cx| {
                share.iter().try_for_each(|SavedPartition { name, state }| {
                    loop_state.restore(cx, name, state).map_err(|error| {
                        explain(format_args!("cannot restore the partition {name:?}"), error)
                    })
                })
            });
            target.run_in_loop(cx, job)?;
            self.staging.push(pending);
        }
        Ok(())
    }

    /// Assigns each connection to a loop, and has that loop restore its handler.
    pub fn add(
        &mut self,
        cx: &mut Context,
        saved: Vec<SavedConnection>,
        sockets: Vec<OwnedFd>,
    ) -> io::Result<()> {
        let mut shares: Vec<Vec<Arrived>> =
            self.staged.loops().iter().map(|_| Vec::new()).collect();
        for (saved, socket) in saved.into_iter().zip(sockets) {
            let heir = self.heirs.iter().find(|(old, _)| old.0 == saved.service);
            let (_, service) =
                heir.ok_or_else(|| invalid("a connection came that was not asked for"))?;
            let peer = convert::restore_address(&saved.peer)?;
            let socket = Socket::from(socket);
            if peer.as_inet().is_some() {
                // This fails only if the connection has, which its first read reports.
                let _ = KeepAlive::ensure(&socket);
            }
            // These clients were let in already, so no limit or filter turns them away.
            let membership = self.group.admit(usize::MAX, service.id.0);
            let own_limits = saved.limits.as_ref().map(|it| Arc::new(convert::restore_limits(it)));
            let limits = own_limits.unwrap_or_else(|| service.rules.limits.clone());
            let mut detached = Detached::accepted(socket, peer, limits, membership, cx.now());
            if let Some(bytes) = &saved.proxy_header {
                let header = ProxyHeader::parse(bytes, detached.peer(), usize::MAX)?;
                detached.conn.set_proxy_header(
                    header.ok_or_else(|| invalid("a PROXY header is cut short"))?,
                );
            }
            service.count_peer(&mut detached, Arrival::Restored);
            let index = match saved.partition {
                None => service.choose_loop(cx, detached.peer(), &self.group),
                Some(number) => *(self.partition_loops.get(number as usize))
                    .ok_or_else(|| invalid("a connection came before its partition"))?,
            };
            detached.assign(index);
            shares[index].push(Arrived {
                number: self.count,
                service: service.clone(),
                detached,
                saved,
            });
            self.count += 1;
        }
        for (target, share) in self.staged.loops().iter().zip(shares) {
            let (staged, topics) = (self.staged.clone(), self.topics.clone());
            let (job, pending) = Pending::new(move |cx| {
                let share: io::Result<Vec<_>> =
                    share.into_iter().map(|it| it.restore(cx, &topics)).collect();
                staged.with(cx, |staged, _| share.map(|share| staged.extend(share)))
            });
            target.run_in_loop(cx, job)?;
            self.staging.push(pending);
        }
        Ok(())
    }

    /// Waits until every handler has been restored.
    pub fn wait(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        self.staging.drain(..).try_for_each(|pending| pending.wait(deadline)?)
    }

    /// Starts the connections, and returns how many there are.
    pub fn commit(self, changes: Vec<(u32, LateChange)>) -> usize {
        let stayed = changes.iter().filter(|(_, change)| *change == LateChange::Stays).count();
        // No loop may start before all have been told to. Otherwise its first broadcast could reach
        // another loop ahead of that loop's own connections.
        let changes = Arc::new(RwLock::new(changes.into_iter().collect::<HashMap<_, _>>()));
        let all_told = changes.write();
        for target in self.staged.loops() {
            let (staged, changes) = (self.staged.clone(), changes.clone());
            let _ = target.queue_in_loop(move |cx| start_all(cx, &staged, &changes.read()));
        }
        drop(all_told);
        (self.count as usize).saturating_sub(stayed)
    }
}

impl Drop for Restoring {
    fn drop(&mut self) {
        // After a commit, this comes behind the posts that have taken everything.
        let _ = self.staged.broadcast(|staged, _| *staged = Vec::new());
    }
}

impl Arrived {
    fn restore(self, cx: &mut Context, topics: &RestartTopics) -> io::Result<Staged> {
        let Self { number, service, mut detached, saved } = self;
        let restored = driver::contain(cx, "a handler factory", |cx| {
            let subscriptions: io::Result<Vec<_>> = saved
                .subscriptions
                .iter()
                .map(|it| convert::restore_subscription(it, topics))
                .collect();
            topics.restore(&mut detached, &subscriptions?)?;
            let mut handler = (service.factory)(&Incoming::new(&detached, &service.server));
            let buffers =
                (&saved.input[..], Payload::from(Vec::from(saved.output)), &saved.handler[..]);
            detached.restore(cx, &mut *handler, buffers).map(|()| handler)
        });
        match restored.unwrap_or_else(|| Err(io::Error::other("its handler panicked"))) {
            Ok(handler) => Ok(Staged { number, detached, handler }),
            Err(error) => Err(explain(
                format_args!("cannot restore the connection of {}", detached.peer()),
                error,
            )),
        }
    }
}

fn start_all(
    cx: &mut Context,
    staged: &LoopState<Vec<Staged>>,
    changes: &HashMap<u32, LateChange>,
) {
    for Staged { number, mut detached, handler } in
        staged.with(cx, |staged, _| std::mem::take(staged))
    {
        match changes.get(&number) {
            Some(LateChange::Stays) => {
                driver::contain(cx, "a handler", |_| drop(handler));
                continue;
            }
            Some(LateChange::MoreOutput(output)) => {
                detached.restore_more_output(Payload::copy_from(output))
            }
            None => {}
        }
        detached.start_restored(cx, handler);
    }
}
