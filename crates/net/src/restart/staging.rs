//! `Staging`: gives each connection that arrives to its loop, and starts them all at the commit.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use bytes::Bytes;
use handbell_core::driver::{self, explain};
use handbell_core::{Context, LoopHandle, LoopState};
use parking_lot::{Condvar, Mutex, RwLock};

use super::format::{Commit, LateChange, SavedConnection, SavedHandler, SavedPartition, invalid};
use super::parked::Pending;
use super::parts::Settings;
use super::restore::{self, Arrived, Outcome, Staged, Tables};
use crate::Payload;
use crate::server::bind::ServiceId;
use crate::server::service::Service;

/// How long a loop waits for the others to open their connections.
const LONGEST_OPENING: Duration = Duration::from_secs(1);

/// The connections that the new process cannot take, each with its reason.
type Declined = Vec<(u32, String)>;

/// A partition that has arrived.
struct Placed {
    /// The index of the partition's loop state in the settings.
    part: usize,
    name: String,
    home: LoopHandle,
}

/// The connections that wait for the commit. Dropping it closes our copies of the sockets, which the peers do
/// not notice.
pub(super) struct Staging {
    settings: Arc<Settings>,
    /// Which of our services takes the connections of each of the old process's.
    heirs: Vec<(ServiceId, Arc<Service>)>,
    staged: LoopState<Vec<Staged>>,
    jobs: Vec<Pending<io::Result<Declined>>>,
    tables: Tables,
    partitions: Vec<Placed>,
    /// The loop states of which the old process has said nothing. If there are any, connections that
    /// shared a loop must still do so.
    unsaved: Vec<usize>,
    count: u32,
}

impl Staging {
    pub fn new<'a>(
        settings: Arc<Settings>,
        loops: impl Iterator<Item = &'a LoopHandle>,
        heirs: Vec<(ServiceId, Arc<Service>)>,
    ) -> Self {
        let mut all: Vec<LoopHandle> = Vec::new();
        for target in loops {
            if !all.contains(target) {
                all.push(target.clone());
            }
        }
        let (staged, unsaved) = (
            LoopState::new(&all, |_, _| Vec::new()),
            (0..settings.loop_states.iter().len()).collect(),
        );
        Self {
            settings,
            heirs,
            staged,
            jobs: Vec::new(),
            tables: Tables::default(),
            partitions: Vec::new(),
            unsaved,
            count: 0,
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.clone()
    }

    /// Has each partition restored on the loop for its name.
    pub fn add_partitions(
        &mut self,
        cx: &mut Context,
        name: &str,
        saved: Vec<SavedPartition>,
    ) -> io::Result<()> {
        let Some(part) = self.settings.loop_states.find(name) else {
            let cause = format!(
                "it has saved the loop state {name:?}, and this server has no Restart::loop_state for that"
            );
            return if saved.is_empty() { Ok(()) } else { Err(io::Error::other(cause)) };
        };
        self.unsaved.retain(|&other| other != part);
        let state = self.settings.loop_states.get(part);
        let mut shares: Vec<Vec<_>> = self.staged.loops().iter().map(|_| Vec::new()).collect();
        for partition in saved {
            let home = state.loop_for(&partition.name).clone();
            let index = self
                .staged
                .loops()
                .iter()
                .position(|it| *it == home)
                .expect("the start has checked");
            self.partitions.push(Placed { part, name: partition.name.clone(), home });
            shares[index].push(partition);
        }
        for (target, share) in
            self.staged.loops().iter().zip(shares).filter(|(_, share)| !share.is_empty())
        {
            let state = state.clone();
            self.jobs.push(Pending::on(target, Some(cx), move |cx| {
                for SavedPartition { name, state: saved } in &share {
                    state.restore(cx, name, saved).map_err(|error| {
                        explain(format_args!("cannot restore the partition {name:?}"), error)
                    })?;
                }
                Ok(Declined::new())
            }));
        }
        Ok(())
    }

    pub fn add_payloads(&mut self, payloads: Vec<Bytes>) {
        self.tables
            .payloads
            .extend(payloads.into_iter().map(|bytes| Payload::from(Vec::from(bytes))));
    }

    /// Assigns each connection to a loop, and has that loop restore its handler. `here` is the loop that
    /// this runs on, if it runs on one.
    pub fn add(
        &mut self,
        mut here: Option<&mut Context>,
        saved: Vec<SavedConnection>,
        descriptors: Vec<OwnedFd>,
    ) -> io::Result<()> {
        let mut shares: Vec<Vec<Arrived>> =
            self.staged.loops().iter().map(|_| Vec::new()).collect();
        let (mut descriptors, mut previous) = (descriptors.into_iter(), None);
        for saved in saved {
            let heir = self.heirs.iter().find(|(old, _)| old.0 == saved.service);
            let service =
                heir.ok_or_else(|| invalid("a connection came that was not asked for"))?.1.clone();
            let mut arrived =
                Arrived::new(self.count, service, saved, &mut descriptors, &mut self.tables)?;
            // The second side of a relay goes where the first has gone.
            let home = match previous
                .take()
                .filter(|_| arrived.saved().relay.is_some_and(|other| other < self.count))
            {
                Some(home) => home,
                None => self.choose_loop(&arrived)?,
            };
            arrived.assign(&home);
            shares[self
                .staged
                .loops()
                .iter()
                .position(|it| *it == home)
                .expect("it is a server's loop")]
            .push(arrived);
            (previous, self.count) = (Some(home), self.count + 1);
        }
        for (target, share) in
            self.staged.loops().iter().zip(shares).filter(|(_, share)| !share.is_empty())
        {
            let (staged, settings) = (self.staged.clone(), self.settings.clone());
            self.jobs.push(Pending::on(target, here.as_deref_mut(), move |cx| {
                let mut declined = Declined::new();
                for arrived in share {
                    match arrived.restore(cx, &settings)? {
                        Outcome::Staged(one) => staged.with(cx, |staged, _| staged.push(*one)),
                        Outcome::Declined(number, why) => declined.push((number, why)),
                    }
                }
                Ok(declined)
            }));
        }
        Ok(())
    }

    fn choose_loop(&self, arrived: &Arrived) -> io::Result<LoopHandle> {
        let (saved, loops) = (arrived.saved(), arrived.service().server.loops());
        if let Some(number) = saved.partition {
            let placed = self
                .partitions
                .get(number as usize)
                .ok_or_else(|| invalid("a connection came before its partition"))?;
            return Ok(placed.home.clone());
        }
        if let SavedHandler::Entering { home: Some((part, name)), .. } = &saved.handler
            && let Some(part) = self.settings.loop_states.find(part)
        {
            return Ok(self.settings.loop_states.get(part).loop_for(name).clone());
        }
        let index = if self.unsaved.is_empty() {
            catch_unwind(AssertUnwindSafe(|| arrived.choose_loop())).unwrap_or(0)
        } else {
            saved.old_loop as usize % loops.len()
        };
        Ok(loops[index].clone())
    }

    /// Waits until every handler has been restored.
    pub fn wait(&mut self, deadline: Option<Instant>) -> io::Result<Declined> {
        let mut declined = Declined::new();
        for job in self.jobs.drain(..) {
            declined.extend(job.wait(deadline)??);
        }
        Ok(declined)
    }

    /// Starts the connections of this round, and returns how many there are. Only the first round runs on a
    /// loop, which is `here`.
    pub fn commit(&mut self, here: Option<&mut Context>, commit: Commit) -> usize {
        let stayed =
            commit.changes.iter().filter(|(_, change)| *change == LateChange::Stays).count();
        let round = Round {
            settings: self.settings.clone(),
            staged: self.staged.clone(),
            changes: commit.changes.into_iter().collect(),
            absent: commit.absent,
            partitions: mem::take(&mut self.partitions),
            unsaved: mem::take(&mut self.unsaved),
            opening: Countdown::new(if here.is_some() { self.staged.loops().len() } else { 0 }),
        };
        // No loop may start before all have been told to. Otherwise its first broadcast could reach
        // another loop ahead of that loop's own connections.
        let round = Arc::new(RwLock::new(round));
        let (all_told, own) = (round.write(), here.as_ref().map(|cx| cx.handle()));
        for target in self.staged.loops().iter().filter(|&target| Some(target) != own.as_ref()) {
            let round = round.clone();
            let _ = target.queue_in_loop(move |cx| round.read().start(cx));
        }
        drop(all_told);
        match here {
            Some(cx) if self.staged.loops().contains(&cx.handle()) => round.read().start(cx),
            _ => round.read().opening.wait(),
        }
        self.tables.payloads.clear();
        (mem::take(&mut self.count) as usize).saturating_sub(stayed)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // After a commit, this comes behind the posts that have taken everything.
        let _ = self.staged.broadcast(|staged, _| *staged = Vec::new());
    }
}

/// What each loop needs in order to start its share of a round.
struct Round {
    settings: Arc<Settings>,
    staged: LoopState<Vec<Staged>>,
    changes: HashMap<u32, LateChange>,
    absent: Vec<(u32, Option<Bytes>)>,
    partitions: Vec<Placed>,
    unsaved: Vec<usize>,
    /// The loops that have yet to open their connections. Later rounds wait for none.
    opening: Countdown,
}

impl Round {
    fn start(&self, cx: &mut Context) {
        let staged = self.staged.with(cx, |staged, _| mem::take(staged));
        restore::start_all(cx, staged, &self.changes);

        for (number, saved) in &self.absent {
            let Some(placed) =
                self.partitions.get(*number as usize).filter(|it| it.home == cx.handle())
            else {
                continue;
            };
            let state = self.settings.loop_states.get(placed.part).kept().id();
            for (_, tell) in self.settings.on_absent.iter().filter(|(id, _)| *id == state) {
                driver::contain(cx, "a restart", |cx| tell(cx, &placed.name, saved.as_deref()));
            }
        }

        for &part in &self.unsaved {
            driver::contain(cx, "a restart", |cx| self.settings.loop_states.get(part).pin(cx));
        }
        // A client's input could look for a connection or a partition of any other loop.
        self.opening.count_down();
        self.opening.wait();
        driver::excuse_delay(cx);
    }
}

/// Has each loop wait for the others, for at most [`LONGEST_OPENING`].
struct Countdown {
    left: Mutex<usize>,
    changed: Condvar,
}

impl Countdown {
    fn new(count: usize) -> Self {
        Self { left: Mutex::new(count), changed: Condvar::new() }
    }

    fn count_down(&self) {
        let mut left = self.left.lock();
        *left = left.saturating_sub(1);
        self.changed.notify_all();
    }

    fn wait(&self) {
        let mut left = self.left.lock();
        if self.changed.wait_while_for(&mut left, |left| *left > 0, LONGEST_OPENING).timed_out() {
            log::warn!(
                "a loop took over {LONGEST_OPENING:?} to open its connections, so the others go on"
            );
            *left = 0;
            self.changed.notify_all();
        }
    }
}
