//! `Forecast`: what a restart would do with the connections, or has done.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use handbell_core::Context;
use parking_lot::Mutex;

use super::format::SavedHandler;
use super::predecessor::Predecessor;
use super::verdict::{Obstacle, Scope};
use crate::{ConnId, TcpServer};

/// How many connections a loop asks before it serves its clients again.
const PER_POST: usize = 250;

/// What a restart would do with the connections that are open now. It comes from
/// [`TcpServer::forecast_restart`], and displays as a few lines for a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    moving: usize,
    busy: usize,
    staying: BTreeMap<String, usize>,
}

impl Forecast {
    /// How many connections would move at once.
    #[must_use]
    pub fn moving(&self) -> usize {
        self.moving
    }

    /// How many connections are busy, and would move when they have finished. A subscriber or a user of
    /// kept loop state has only 250 ms for that.
    #[must_use]
    pub fn busy(&self) -> usize {
        self.busy
    }

    /// Each reason for which connections would be left behind, and how many those are.
    pub fn staying(&self) -> impl Iterator<Item = (&str, usize)> {
        self.staying.iter().map(|(why, &count)| (&**why, count))
    }

    pub(super) fn with_moving(moving: usize) -> Self {
        Self { moving, ..Self::default() }
    }

    pub(super) fn add_busy(&mut self) {
        self.busy += 1;
    }

    pub(super) fn add_staying(&mut self, why: String) {
        *self.staying.entry(why).or_default() += 1;
    }

    pub(super) fn merge(&mut self, other: Self) {
        (self.moving, self.busy) = (self.moving + other.moving, self.busy + other.busy);
        for (why, count) in other.staying {
            *self.staying.entry(why).or_default() += count;
        }
    }

    /// Logs the forecast as the outcome of a restart.
    pub(super) fn log(&self, successor: u32) {
        let (moved, stayed) = (self.moving, self.staying.values().sum::<usize>());
        log::info!(
            "process {successor} has taken over: {moved} connections moved, and {stayed} stayed"
        );
        for (why, count) in self.staying() {
            log::info!("{count} stayed because {why}");
        }
        if self.busy() > 0 {
            log::info!("{} more are busy, and can follow", self.busy());
        }
    }

    fn add(&mut self, cx: &mut Context, scope: &Scope, id: ConnId) {
        match scope.judge(cx, id).sides.as_deref() {
            Err(obstacle) if obstacle.is_passing => self.add_busy(),
            Err(obstacle) => self.add_staying(obstacle.to_string()),
            Ok([only]) => match &only.handler {
                SavedHandler::Saved { kind: Some(kind), was_handed_over: true, .. }
                    if scope.settings.handlers.iter().all(|(own, _)| own != kind) =>
                {
                    self.add_staying(format!("there is no Restart::handler for {kind}, unless its listener's handler restores it"));
                }
                _ => self.moving += 1,
            },
            Ok(_) => self.moving += 1,
        }
    }
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "a restart would move {} connections at once, and {} when they have finished",
            self.moving, self.busy
        )?;
        self.staying().try_for_each(|(why, count)| write!(f, "\n{count} would stay because {why}"))
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause)?;
        self.kind.map_or(Ok(()), |kind| write!(f, " ({kind})"))
    }
}

type Then = Box<dyn FnOnce(Forecast) + Send>;

/// Collects the loops' parts, and passes the whole on when it is dropped.
struct Survey {
    scope: Scope,
    total: Mutex<Forecast>,
    then: Mutex<Option<Then>>,
}

impl Survey {
    fn ask(self: Arc<Self>, cx: &mut Context, mut ids: Vec<ConnId>) {
        let mut part = Forecast::default();
        for id in ids.split_off(ids.len().saturating_sub(PER_POST)) {
            if self.scope.is_candidate(cx, id) {
                part.add(cx, &self.scope, id);
            }
        }
        self.total.lock().merge(part);
        if !ids.is_empty() {
            cx.run_after(std::time::Duration::from_micros(1), move |cx| self.ask(cx, ids));
        }
    }
}

impl Drop for Survey {
    fn drop(&mut self) {
        if let Some(then) = self.then.get_mut().take() {
            then(std::mem::take(self.total.get_mut()));
        }
    }
}

impl TcpServer {
    /// Asks every handler whether a restart could move it now, and gives the outcome to `then`, on any
    /// thread. It covers all the servers that share this one's restart socket, and takes the new process to
    /// be the same program. Nothing is paused or moved.
    pub fn forecast_restart(&self, then: impl FnOnce(Forecast) + Send + 'static) {
        let predecessor =
            self.0.predecessor.get().and_then(|it| it.upgrade()?.downcast::<Predecessor>().ok());
        let Some(scope) = predecessor.map(|predecessor| predecessor.scope(|_| true)) else {
            let open = self.0.group.upgrade().map_or(0, |group| group.open());
            let staying =
                BTreeMap::from_iter((open > 0).then(|| {
                    ("the server has no restart socket, or is shutting down".into(), open)
                }));
            return then(Forecast { staying, ..Forecast::default() });
        };
        let survey = Arc::new(Survey {
            scope,
            total: Mutex::default(),
            then: Mutex::new(Some(Box::new(then))),
        });
        for target in survey.scope.loops() {
            let survey = survey.clone();
            // A loop that has quit has no connections.
            let _ = target.queue_in_loop(move |cx| {
                let ids = survey
                    .scope
                    .servers
                    .iter()
                    .flat_map(|(group, _)| group.connections(cx))
                    .collect();
                survey.ask(cx, ids);
            });
        }
    }
}
