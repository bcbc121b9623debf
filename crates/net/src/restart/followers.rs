//! What the old process does after the commit. It shuts down the connections that can never move, and
//! sends each of the others as soon as it is no longer busy.
//!
//! A loop sends its own followers, and waits for the outcome. So nothing is read, written or encrypted
//! on them between their snapshot and their commit.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, thread};

use handbell_core::Context;
use parking_lot::Mutex;

use super::forecast::Forecast;
use super::link::Link;
use super::parked::{ParkedLoops, Pending};
use super::parts::Settings;
use super::snapshot::Round;
use super::unopened;
use super::verdict::{Obstacle, Scope, Side};
use crate::conn::{Pause, ShutdownPlan};
use crate::reactor::{ConnRef, Reactor};
use crate::server::shutdown::GRACE;
use crate::{ConnId, TcpServer};

/// The end of the deadline that is kept for closing the connections which are still busy.
const TIME_TO_CLOSE: Duration = Duration::from_secs(2);

/// How often every busy connection is asked. One that a turn has touched is asked in that turn.
const SWEEP: Duration = Duration::from_millis(10);

pub(super) struct Followers {
    scope: Arc<Scope>,
    /// `None` once a round has failed, or the time is up.
    link: Mutex<Option<Link>>,
    plan: ShutdownPlan,
    followed: AtomicUsize,
}

impl Followers {
    pub fn time_to_follow(settings: &Settings) -> Duration {
        settings.shutdown_deadline - TIME_TO_CLOSE.min(settings.shutdown_deadline / 2)
    }

    /// Takes the loops that are still parked after the first round, and returns when the servers have
    /// begun to shut down.
    pub fn run(
        link: Link,
        scope: Arc<Scope>,
        servers: &[TcpServer],
        (parked, first): (ParkedLoops, Arc<Mutex<Round>>),
        successor: u32,
    ) {
        let (settings, began) = (scope.settings.clone(), Instant::now());
        let plan =
            ShutdownPlan { deadline: began.checked_add(settings.shutdown_deadline), grace: GRACE };
        scope.servers.iter().for_each(|(group, _)| group.note_replaced());
        let this = Arc::new(Self {
            scope,
            link: Mutex::new(Some(link)),
            plan,
            followed: AtomicUsize::new(0),
        });

        for callback in settings.after_commit.iter().cloned() {
            parked.run(0, move |cx| callback(cx));
        }
        let sort = |index| {
            let (this, first) = (this.clone(), first.clone());
            parked.run(index, move |cx| this.sort_out(cx, &first.lock()))
        };
        let sorted: Vec<_> = (0..parked.count()).map(sort).collect();
        drop(parked);
        servers.iter().for_each(|server| server.0.listeners.close_as_replaced());
        let mut outcome = Forecast::with_moving(first.lock().moving());
        sorted
            .into_iter()
            .filter_map(|it| it.wait(plan.deadline).ok())
            .for_each(|part| outcome.merge(part));
        outcome.log(successor);
        drop(first);

        let give_up = began.checked_add(Self::time_to_follow(&settings));
        // One sweep can miss a connection that is between two loops.
        let is_any_busy = || this.sweep(give_up) > 0 || this.sweep(give_up) > 0;
        while is_any_busy() && give_up.is_none_or(|it| Instant::now() < it) {
            thread::sleep(SWEEP);
        }
        if let Some(link) = this.link.lock().take() {
            link.end();
        }
        let (followed, were_busy) = (this.followed.load(Relaxed), outcome.busy());
        if were_busy > 0 {
            log::info!(
                "{followed} of {were_busy} busy connections have followed, and any that are left are shut down"
            );
        }
        servers.iter().for_each(|server| {
            server.shutdown(settings.shutdown_deadline.saturating_sub(began.elapsed()))
        });
    }

    /// Decides the fate of this loop's connections that the first round has not taken.
    fn sort_out(self: &Arc<Self>, cx: &mut Context, first: &Round) -> Forecast {
        let mut outcome = Forecast::default();
        for id in self.scope.candidates(cx) {
            let verdict = self.scope.judge(cx, id);
            let member = first.is_member(id).then_some(Obstacle::lasting(
                "it was busy, and a member of a partition cannot follow later",
            ));
            let mut conn = id.find(cx).expect("no turn has passed");
            match (first.why_declined(id), verdict.lasting_obstacle().or(member)) {
                (None, None) => {
                    outcome.add_busy();
                    conn.state_mut().resume(Pause::RESTART);
                    unopened::withhold_after_handshake(&mut conn);
                    continue;
                }
                (Some(why), _) => outcome.add_staying(why.into()),
                (None, Some(obstacle)) => outcome.add_staying(obstacle.to_string()),
            }
            self.shut_down(conn, verdict.uses_kept_state);
        }
        let this = Arc::downgrade(self);
        Reactor::of(cx).before_open = Some(Rc::new(move |conn, choice| {
            if let Some(this) = this.upgrade()
                && let id = conn.id()
                && this.scope.is_candidate(conn.cx, id)
            {
                unopened::withhold_from_moved_state(conn, choice, &this.scope.settings);
            }
        }));
        let this = Arc::downgrade(self);
        cx.before_sleep(move |cx| {
            if let Some(this) = this.upgrade() {
                let mut touched = Reactor::touched(cx);
                touched.retain(|&id| this.scope.is_candidate(cx, id));
                this.ask(cx, touched);
            }
        });
        outcome
    }

    fn shut_down(&self, mut conn: ConnRef, uses_kept_state: bool) {
        if uses_kept_state {
            conn.state_mut().cut_off_from_state();
        }
        conn.begin_shutdown(self.plan);
    }

    /// Has every loop ask all its busy connections, and returns how many are still busy.
    fn sweep(self: &Arc<Self>, deadline: Option<Instant>) -> usize {
        let ask_all = |target| {
            let this = self.clone();
            Pending::on(target, None, move |cx| {
                let all = this.scope.candidates(cx);
                this.ask(cx, all)
            })
        };
        let jobs: Vec<_> = self.scope.loops().iter().map(ask_all).collect();
        jobs.into_iter().filter_map(|job| job.wait(deadline).ok()).sum()
    }

    /// Sends those of `ids` that can move now, and returns how many are still busy.
    fn ask(&self, cx: &mut Context, ids: Vec<ConnId>) -> usize {
        let (mut ready, mut busy) = (Vec::<Vec<Side>>::new(), 0);
        for id in ids {
            if ready.iter().any(|sides| sides.get(1).is_some_and(|second| second.id == id)) {
                continue;
            }
            let verdict = self.scope.judge(cx, id);
            match (verdict.lasting_obstacle(), verdict.sides) {
                (Some(_), _) => self
                    .shut_down(id.find(cx).expect("no turn has passed"), verdict.uses_kept_state),
                (None, Ok(sides)) => ready.push(sides),
                (None, Err(_)) => busy += 1,
            }
        }
        if ready.is_empty() { busy } else { busy + self.send(cx, ready) }
    }

    /// Makes one round, and returns how many of its connections are to be asked again.
    fn send(&self, cx: &mut Context, ready: Vec<Vec<Side>>) -> usize {
        let ids: Vec<_> = ready.iter().map(|sides| sides[0].id).collect();
        let mut link = self.link.lock();
        let round = link.as_mut().map(|link| {
            link.set_timeout(self.scope.settings.timeout);
            let mut round = Round::new(link.clone(), self.scope.clone());
            let outcome = exchange(cx, &mut round, ready);
            round.settle(cx, outcome.is_ok());
            outcome.map(|()| round).inspect_err(|error| {
                log::warn!("no more connections can follow: {error}");
                link.refuse(error);
            })
        });
        let round = round.and_then(Result::ok);
        match &round {
            Some(round) => _ = self.followed.fetch_add(round.moving(), Relaxed),
            None => *link = None,
        }
        drop(link);

        let mut busy = 0;
        for id in ids {
            match &round {
                _ if !self.scope.is_candidate(cx, id) => {}
                Some(round) if round.why_declined(id).is_none() => busy += 1,
                _ => self.shut_down(id.find(cx).expect("it is a candidate"), false),
            }
        }
        busy
    }
}

fn exchange(cx: &mut Context, round: &mut Round, ready: Vec<Vec<Side>>) -> io::Result<()> {
    ready.into_iter().try_for_each(|sides| round.add(cx, sides))?;
    round.flush(cx)?;
    round.await_ready()?;
    round.suspend_handles(cx);
    round.commit(Duration::ZERO)
}
