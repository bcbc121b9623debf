//! The old process's side of a restart. It runs on a thread of its own, and changes nothing that
//! it cannot undo until the successor has committed.

use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, process};

use handbell_core::{Context, LoopHandle, driver};

use super::format::{LateChange, MAX_BODY, Message, OfferedListener};
use super::link::{Link, unexpected};
use super::parked::ParkedLoops;
use super::partition::SharedPartitioned;
use super::snapshot::{SnapshotWriter, Stayers};
use super::{AfterCommit, SaveState, convert};
use crate::reactor::ConnRef;
use crate::reactor::Group;
use crate::server::listener::{AcceptedBy, Listener};
use crate::topics::{Freeze, RestartTopics};
use crate::{ConnId, Endpoint, Limits, TcpServer};

/// How long the posts that are made after the loops have stopped get to finish.
const TIME_FOR_POSTS: Duration = Duration::from_millis(50);

/// One `listen` call of the server.
pub(super) struct OwnService {
    pub endpoint: Option<Endpoint>,
    pub limits: Arc<Limits>,
    pub listeners: Vec<Weak<Listener>>,
}

pub(super) struct Predecessor {
    pub socket: Arc<Listener>,
    pub server: TcpServer,
    pub home: LoopHandle,
    pub services: Vec<OwnService>,
    pub save: Option<SaveState>,
    pub loop_state: Option<SharedPartitioned>,
    pub after_commit: Option<AfterCommit>,
    pub topics: RestartTopics,
    pub timeout: Duration,
    pub shutdown_deadline: Duration,
}

/// The connections that have been sent from each parked loop, in the order of their numbers.
type Sent = Vec<Vec<ConnId>>;

impl Predecessor {
    /// Gives the server to the process at the other end of `link`. After an error it goes on here.
    pub fn hand_over(&self, link: &mut Link) -> io::Result<()> {
        link.read_greeting()?;
        let group =
            self.server.0.group.upgrade().filter(|_| !self.server.0.listeners.are_closing());
        let group = group.ok_or_else(|| io::Error::other("the server is shutting down"))?;
        let offered = self.offer(link, &group)?;
        let Message::Accept { process, listeners, services } = link.receive()?.0 else {
            return Err(unexpected());
        };

        link.set_timeout(self.timeout);
        let (parked, freeze) = self.park(link, &group)?;
        let (mut sent, stayers) = self.send_snapshot(link, &parked, &group, &services)?;
        let Message::Ready = link.receive()?.0 else { return Err(unexpected()) };
        if let Err(error) = commit(link, &parked, &mut sent, freeze, group.budget().limit()) {
            for_each_sent(&parked, sent, |conn| conn.resume_handles());
            return Err(error);
        }

        let moved: usize = sent.iter().map(Vec::len).sum();
        let stayed = group.open().saturating_sub(moved);
        log::info!(
            "process {process} has taken over: {moved} connections moved, and {stayed} stayed"
        );
        for (cause, count) in stayers {
            log::info!("{count} stayed because of {cause}");
        }
        let taken = listeners.iter().filter_map(|&index| offered.get(index as usize));
        taken.chain([&self.socket]).for_each(|listener| listener.set_owned(false));
        for_each_sent(&parked, sent, |conn| conn.state_mut().let_go());
        if let Some(after_commit) = self.after_commit.clone() {
            parked.run(0, move |cx| after_commit(cx));
        }
        drop(offered);
        self.server.shutdown(self.shutdown_deadline);
        Ok(())
    }

    /// Stops every loop that may have connections of the server, and finishes their posts.
    fn park(&self, link: &Link, group: &Group) -> io::Result<(ParkedLoops, Freeze)> {
        loop {
            let mut loops = vec![self.home.clone()];
            loops.extend(group.all_loops().into_iter().filter(|other| *other != self.home));
            let parked = ParkedLoops::new(&loops)?;
            let freeze = self.topics.freeze();
            parked.finish_posts(TIME_FOR_POSTS, link.deadline())?;
            // Meanwhile a connection may have moved to a loop that the server had never used.
            if group.all_loops().iter().all(|it| loops.contains(it)) {
                return Ok((parked, freeze));
            }
        }
    }

    /// Sends the listeners, and returns them in the same order.
    fn offer(&self, link: &Link, group: &Group) -> io::Result<Vec<Arc<Listener>>> {
        let (mut sockets, mut listeners) = (Vec::new(), Vec::new());
        for (id, service) in (0..).zip(&self.services) {
            for listener in service.listeners.iter().filter_map(Weak::upgrade) {
                listeners.push(OfferedListener {
                    service: id,
                    endpoint: service.endpoint.as_ref().map(Endpoint::to_string),
                    shared: listener.accepted_by == AcceptedBy::HomeAndOthers,
                    file: listener.file.as_ref().map(|file| convert::save_path(file.path())),
                });
                sockets.push(listener);
            }
        }
        let offer =
            Message::Offer { process: process::id(), connections: group.open() as u32, listeners };
        let descriptors: Vec<_> =
            [&self.socket].into_iter().chain(&sockets).map(AsFd::as_fd).collect();
        link.send(&offer, &descriptors)?;
        Ok(sockets)
    }

    fn send_snapshot(
        &self,
        link: &Link,
        parked: &ParkedLoops,
        group: &Arc<Group>,
        services: &[u16],
    ) -> io::Result<(Sent, Stayers)> {
        if let Some(save) = self.save.clone() {
            let state = parked.run(0, move |cx| save(cx)).wait(link.deadline())?;
            link.send(&Message::State(state.into()), &[])?;
        }
        let wanted = (0..).zip(&self.services);
        let wanted = wanted.map(|(id, it)| services.contains(&id).then(|| it.limits.clone()));
        let carried = (self.topics.clone(), self.loop_state.clone());
        let mut writer =
            SnapshotWriter::new(link.clone(), group.clone(), wanted.collect(), carried);
        let mut sent = Sent::new();
        for index in 0..parked.count() {
            let send = move |cx: &mut Context| writer.send_all(cx).map(|ids| (writer, ids));
            let ids;
            (writer, ids) =
                parked.run(index, send).wait(link.deadline().map(|it| it + TIME_FOR_POSTS))??;
            sent.push(ids);
        }
        link.send(&Message::End, &[])?;
        Ok((sent, writer.into_stayers()))
    }
}

fn for_each_sent(parked: &ParkedLoops, sent: Sent, work: fn(&mut ConnRef)) {
    for (index, ids) in sent.into_iter().enumerate() {
        parked.run(index, move |cx| {
            ids.into_iter().for_each(|id| id.find(cx).iter_mut().for_each(work));
        });
    }
}

/// Collects what handles and publishers have sent to connections since their snapshots.
struct LateOutput {
    /// How much more of the topics' messages may be copied. Each member gets its own copy.
    bytes_left: usize,
    any_subscriber_moves: bool,
}

impl LateOutput {
    /// `None` if the connection must stay. Otherwise its handles fail from now on.
    fn collect(&mut self, conn: &mut ConnRef) -> Option<Vec<u8>> {
        let published = RestartTopics::late_output(conn, self.bytes_left)?;
        let mut output = conn.suspend_handles()?;
        output.extend_from_slice(&published);
        self.bytes_left -= published.len();
        self.any_subscriber_moves |= RestartTopics::is_subscriber(conn);
        Some(output)
    }
}

/// Lets the successor take over, and takes out of `sent` the connections that stay after all.
/// After an error, it is certain that the successor has not used any socket and never will.
fn commit(
    link: &Link,
    parked: &ParkedLoops,
    sent: &mut Sent,
    freeze: Freeze,
    budget: usize,
) -> io::Result<()> {
    freeze.begin_commit();
    let mut collector =
        LateOutput { bytes_left: budget.min(MAX_BODY / 2), any_subscriber_moves: false };
    let (mut changes, mut numbers) = (Vec::new(), 0..);
    for (index, ids) in sent.iter_mut().enumerate() {
        let all = ids.clone();
        let suspend = move |cx: &mut Context| {
            let late: Vec<_> =
                all.into_iter().map(|id| collector.collect(&mut id.find(cx)?)).collect();
            (collector, late)
        };
        let late;
        (collector, late) = parked.run(index, suspend).wait(link.deadline())?;
        let mut late = late.into_iter().zip(&mut numbers);
        ids.retain(|_| {
            let (output, number) = late.next().expect("there is one for each connection");
            let moves = output.is_some();
            match output {
                Some(output) if output.is_empty() => {}
                Some(output) => changes.push((number, LateChange::MoreOutput(output.into()))),
                None => changes.push((number, LateChange::Stays)),
            }
            moves
        });
    }
    // A timeout could pass just as the successor goes ahead. So the two race for one byte, which
    // the kernel gives to exactly one of them.
    let (token, other_end) = driver::stream_pair()?;
    driver::send(other_end.as_fd(), &[1])?;
    let answer =
        link.send(&Message::Commit(changes), &[token.as_fd()]).and_then(|()| link.receive());
    if super::successor::take_token(token.as_fd()) {
        return Err(answer.err().unwrap_or_else(unexpected));
    }
    if collector.any_subscriber_moves {
        freeze.mark_moved();
    }
    Ok(())
}
