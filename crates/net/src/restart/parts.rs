//! `Settings`: what a `Restart` keeps besides connections, without the types of the user's values.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::server::service::ServerHandler;
use crate::{ConnId, Framing, Topics};
use handbell_core::driver::{self, Kept, Place};
use handbell_core::{Context, LoopHandle, LoopState};

/// The name of the first part of its type, if it has none of its own.
pub(super) const FIRST_UNNAMED: &str = "#0";

/// A named part of a loop's state, such as one room, and the connections that must be on the same
/// loop as it. See [`Restart::loop_state`](crate::Restart::loop_state).
#[derive(Clone, Debug)]
pub struct Partition {
    pub(super) name: String,
    pub(super) state: Vec<u8>,
    pub(super) connections: Vec<ConnId>,
}

impl Partition {
    /// `name` chooses the loop in the new process, as [`LoopState::loop_for`] does.
    pub fn new(
        name: impl Into<String>,
        state: impl Into<Vec<u8>>,
        connections: impl IntoIterator<Item = ConnId>,
    ) -> Self {
        let connections = connections.into_iter().collect();
        Self { name: name.into(), state: state.into(), connections }
    }
}

/// The parts of one type. One that has no name goes by its place, as `#0`, `#1` and so on.
#[derive(Clone)]
pub(super) struct Parts<T>(Vec<(Option<String>, T)>);

impl<T> Parts<T> {
    pub fn push(&mut self, part: T) {
        self.0.push((None, part));
    }

    pub fn name_last(&mut self, name: &str) {
        self.0.last_mut().expect("there is a part").0 = Some(name.into());
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> {
        self.0.iter().map(|(_, part)| part)
    }

    pub fn get(&self, index: usize) -> &T {
        &self.0[index].1
    }

    pub fn name(&self, index: usize) -> String {
        self.0[index].0.clone().unwrap_or_else(|| format!("#{index}"))
    }

    /// A part that was saved without a name goes to the one in its place, which may have a name by now.
    pub fn find(&self, name: &str) -> Option<usize> {
        let named = self.0.iter().position(|(own, _)| own.as_deref() == Some(name));
        named.or_else(|| name.strip_prefix('#')?.parse().ok().filter(|&index| index < self.0.len()))
    }

    fn repeated_name(&self) -> Option<String> {
        (0..self.0.len())
            .map(|index| (index, self.name(index)))
            .find(|(index, name)| self.find(name) != Some(*index))
            .map(|it| it.1)
    }
}

impl<T> Default for Parts<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

type SaveState = Arc<dyn Fn(&mut Context) -> Vec<u8> + Send + Sync>;

/// A value that belongs to the whole process.
#[derive(Clone)]
pub(super) struct State {
    pub save: SaveState,
    /// Tells the value where it is, now that the restart has succeeded or failed.
    pub settle: Arc<dyn Fn(Place) + Send + Sync>,
}

/// What `Restart::loop_state` was given.
pub(super) trait Partitioned: Send + Sync {
    /// Returns whether the state belongs to exactly these loops.
    fn bind(&self, loops: &[LoopHandle]) -> bool;

    fn loop_for(&self, name: &str) -> &LoopHandle;

    /// The partitions of this loop. One that has no value of the state has none.
    fn save(&self, cx: &mut Context) -> Vec<Partition>;

    fn restore(&self, cx: &mut Context, name: &str, saved: &[u8]) -> io::Result<()>;

    /// Makes this the loop for each of the partitions that it has.
    fn pin(&self, cx: &mut Context);

    fn kept(&self) -> &Kept;
}

impl<S: 'static, Save, Restore> Partitioned for (LoopState<S>, Save, Restore)
where
    Save: Fn(&S) -> Vec<Partition> + Send + Sync,
    Restore: Fn(&mut S, &str, &[u8]) -> io::Result<()> + Send + Sync,
{
    fn bind(&self, loops: &[LoopHandle]) -> bool {
        self.kept().keep();
        driver::bind(&self.0, loops)
    }

    fn loop_for(&self, name: &str) -> &LoopHandle {
        self.0.loop_for(name)
    }

    fn save(&self, cx: &mut Context) -> Vec<Partition> {
        let (state, save, _) = self;
        if state.loops().contains(&cx.handle()) {
            state.with(cx, |state, _| save(state))
        } else {
            Vec::new()
        }
    }

    fn restore(&self, cx: &mut Context, name: &str, saved: &[u8]) -> io::Result<()> {
        let (state, _, restore) = self;
        state.with(cx, |state, _| restore(state, name, saved))
    }

    fn pin(&self, cx: &mut Context) {
        for partition in self.save(cx) {
            driver::pin(&self.0, &partition.name, &cx.handle());
        }
    }

    fn kept(&self) -> &Kept {
        driver::kept(&self.0)
    }
}

pub(super) type OnAbsent = Arc<dyn Fn(&mut Context, &str, Option<&[u8]>) + Send + Sync>;
pub(super) type MakeHandler = Arc<dyn Fn() -> Box<dyn ServerHandler> + Send + Sync>;
type AfterCommit = Arc<dyn Fn(&mut Context) + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Settings {
    pub timeout: Duration,
    pub shutdown_deadline: Duration,
    pub topics: Parts<Topics>,
    pub states: Parts<State>,
    pub loop_states: Parts<Arc<dyn Partitioned>>,
    /// Each callback, with the [id](Kept::id) of its loop state.
    pub on_absent: Vec<(usize, OnAbsent)>,
    pub framings: Vec<Framing>,
    /// Each factory, with the kind of the handlers that it makes.
    pub handlers: Vec<(&'static str, MakeHandler)>,
    pub after_commit: Vec<AfterCommit>,
}

impl Settings {
    /// Adds what another server of the process keeps.
    pub fn merge(&mut self, other: Self) -> io::Result<()> {
        self.timeout = self.timeout.max(other.timeout);
        self.shutdown_deadline = self.shutdown_deadline.max(other.shutdown_deadline);
        self.topics.0.extend(other.topics.0);
        self.states.0.extend(other.states.0);
        self.loop_states.0.extend(other.loop_states.0);
        self.on_absent.extend(other.on_absent);
        self.framings.extend(other.framings);
        self.handlers.extend(other.handlers);
        self.after_commit.extend(other.after_commit);
        let repeated = self
            .topics
            .repeated_name()
            .or(self.states.repeated_name())
            .or(self.loop_states.repeated_name());
        repeated.map_or(Ok(()), |name| {
            Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("a Restart has two parts named {name:?}"),
            ))
        })
    }

    pub fn topics(&self) -> Vec<&Topics> {
        self.topics.iter().collect()
    }

    pub fn set_place_of_loop_states(&self, place: Place) {
        self.loop_states.iter().for_each(|state| state.kept().set_place(place));
    }

    /// The factory for `kind`, or else the only one whose kind differs from it just in crates and modules.
    pub fn handler_for(&self, kind: &str) -> Option<&MakeHandler> {
        let exact = self.handlers.iter().find(|(own, _)| *own == kind);
        let only_similar = || {
            let mut similar =
                self.handlers.iter().filter(|(own, _)| without_paths(own).eq(without_paths(kind)));
            similar.next().filter(|_| similar.next().is_none())
        };
        exact.or_else(only_similar).map(|(_, make)| make)
    }
}

/// The names in a type, each without its crate and modules.
fn without_paths(kind: &str) -> impl Iterator<Item = &str> {
    kind.split_inclusive(|c: char| !c.is_alphanumeric() && !"_:".contains(c))
        .filter_map(|path| path.rsplit("::").next())
}

#[test]
fn a_kind_is_found_after_its_crate_is_renamed_unless_that_is_ambiguous() {
    let settings = |kinds: &[&'static str]| {
        let make = || Arc::new(|| -> Box<dyn ServerHandler> { unreachable!() }) as MakeHandler;
        Settings {
            handlers: kinds.iter().map(|&kind| (kind, make())).collect(),
            ..Settings::default()
        }
    };
    let renamed = settings(&["new::Player", "WebSocket<new::web::Player>"]);
    assert!(Arc::ptr_eq(
        renamed.handler_for("WebSocket<old::Player>").unwrap(),
        &renamed.handlers[1].1
    ));
    assert!(Arc::ptr_eq(renamed.handler_for("old::Player").unwrap(), &renamed.handlers[0].1));
    assert!(renamed.handler_for("old::Lobby").is_none());
    assert!(settings(&["a::Player", "b::Player"]).handler_for("old::Player").is_none());
}
