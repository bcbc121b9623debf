//! A restart: a new process takes over the listeners and open connections of a running one.
//!
//! This file and `parts` have the settings, and `process` joins the servers that share them. The old
//! process's side is `predecessor`: `verdict` says what becomes of each connection, `snapshot` sends
//! those that move, and `followers` those that were busy. The new process's side is `successor`:
//! `restore` makes each connection again, and `staging` holds them until the commit. The two talk
//! through a `link`, in the messages of `format`, and `control` listens for the next successor.

mod control;
mod convert;
mod followers;
mod forecast;
mod format;
#[cfg(test)]
mod format_tests;
mod link;
mod parked;
mod parts;
mod predecessor;
mod process;
mod restore;
mod shared;
mod snapshot;
mod staging;
mod successor;
#[cfg(feature = "systemd")]
mod systemd;
mod unopened;
mod verdict;
mod version_1;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io};

use handbell_core::driver::{self, Place};
use handbell_core::{Context, LoopState};

use crate::{Framing, Handler, ServerBuilder, Topics};
pub use forecast::Forecast;
pub use parts::Partition;
use parts::{Settings, State};
pub use shared::{Shared, StateMoved};

type RestoreState = Box<dyn FnOnce(&[u8], &mut Context) -> io::Result<()>>;

/// The type of the part that was added last.
#[derive(Clone, Copy)]
enum PartType {
    Topics,
    State,
    LoopState,
}

/// Lets a new process take over a running server, so that its clients stay connected. Give it to
/// [`ServerBuilder::restart`], which also accepts a plain path if the defaults will do.
///
/// When the server starts, it looks for another at the path. If one is there, it takes over that
/// one's listeners, and every connection whose handler can [`save`](Handler::save) itself. The old
/// server then shuts down. If anything fails, this one's `run` fails and the old one goes on.
///
/// The connections that move at the take-over all get `on_open` before any of them gets input, whatever their
/// loops, and before [`on_started`](ServerBuilder::on_started) runs. A loop waits up to 1 s for the others.
///
/// ```no_run
/// use handbell::prelude::*;
///
/// #[derive(Default)]
/// struct Counter(u8);
///
/// impl Handler for Counter {
///     fn on_message(&mut self, conn: &mut TcpConnection, _: &mut (), input: &mut Input) -> io::Result<()> {
///         self.0 = self.0.wrapping_add(input.take_all().len() as u8);
///         conn.send([self.0]);
///         Ok(())
///     }
///
///     fn save(&self) -> Option<Vec<u8>> {
///         Some(vec![self.0])
///     }
///
///     fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
///         self.0 = *saved.first().ok_or(io::ErrorKind::InvalidData)?;
///         Ok(())
///     }
/// }
///
/// TcpServer::builder().listen("127.0.0.1:2007", |_| Counter::default()).restart("/run/counter/restart.sock").run()?;
/// # Ok::<(), io::Error>(())
/// ```
#[must_use = "it applies only to the server that is given it"]
pub struct Restart {
    path: PathBuf,
    settings: Settings,
    /// The function that restores each of the settings' states, until it has been used.
    restorers: Vec<Option<RestoreState>>,
    postponements: Vec<Weak<()>>,
    last_part: Option<PartType>,
}

/// Puts a take-over off until it is dropped. See [`Restart::postpone`].
#[derive(Debug)]
#[must_use = "dropping it lets the take-over begin"]
pub struct Postponement {
    _alive: Arc<()>,
}

impl ServerBuilder {
    /// Allows restarts that keep connections open. When this server starts, it takes over from any
    /// process that is running at the restart socket, and a later process can take over from it in
    /// turn. `restart` is a [`Restart`], or just the path of that socket.
    ///
    /// All the servers that one loop starts must name the same path. They are taken over together or
    /// not at all.
    pub fn restart(mut self, restart: impl Into<Restart>) -> Self {
        self.take_over = Some(Box::new(process::Joining::new(restart.into())));
        self
    }
}

impl Restart {
    /// Uses the Unix socket at `path`, which only this user can connect to.
    ///
    /// Keep it in a directory that only this user can write to.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let (timeout, shutdown_deadline) = (Duration::from_secs(5), Duration::from_secs(10));
        Self {
            path: path.as_ref().to_owned(),
            settings: Settings { timeout, shutdown_deadline, ..Settings::default() },
            restorers: Vec::new(),
            postponements: Vec::new(),
            last_part: None,
        }
    }

    /// How long the old server may pause for the new one before it gives up and goes on serving.
    /// Raise it if there is much state to move. The default is 5 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How long the old server may go on after a restart. Busy connections have all but the last 2 s of
    /// that, and at least half, in which to follow. Then those that are left are
    /// [shut down](crate::TcpServer::shutdown). The default is 10 s.
    pub fn shutdown_deadline(mut self, deadline: Duration) -> Self {
        self.settings.shutdown_deadline = deadline;
        self
    }

    /// Lets the new process restore a type of handler that no listener's factory makes, such as a
    /// WebSocket's or any other that is reached by a hand-over or a move. `make` gives a blank one, which
    /// then gets [`restore`](Handler::restore). It is called once now, to learn its [kind](Handler::kind).
    ///
    /// A type is still found if only its crate or module has changed. A connection whose kind the new process
    /// lacks stays with the old one. If this is never called, the listener's handler is offered every saved
    /// state that is not empty.
    pub fn handler<H: Handler + 'static>(
        mut self,
        make: impl Fn() -> H + Send + Sync + 'static,
    ) -> Self {
        self.settings.handlers.push((make().kind(), Arc::new(move || Box::new(make()))));
        self
    }

    /// Keeps connections subscribed to `topics` through the restart, with no message lost, repeated or
    /// reordered. A connection that subscribes to a set which is not kept stays with the old process.
    pub fn topics(mut self, topics: &Topics) -> Self {
        self.settings.topics.push(topics.clone());
        Self { last_part: Some(PartType::Topics), ..self }
    }

    /// Lists framings of your own, so that this process can find by name those that the old one's
    /// connections use. The restart fails if one is missing. Each call adds to the list.
    pub fn framings(mut self, framings: &[Framing]) -> Self {
        self.settings.framings.extend(framings);
        self
    }

    /// Moves a value that belongs to the whole process. `restore` gets what `save` gave, before any
    /// handler is made, and an error from it makes the restart fail.
    pub fn shared<T: Send + 'static>(
        self,
        value: &Shared<T>,
        save: impl Fn(&T) -> Vec<u8> + Send + Sync + 'static,
        restore: impl FnOnce(&mut T, &[u8]) -> io::Result<()> + 'static,
    ) -> Self {
        let [saved, settled, restored] = [(); 3].map(|()| value.clone());
        let state = State {
            save: Arc::new(move |_| saved.set_place(Place::InTransit, &save)),
            settle: Arc::new(move |place| settled.set_place(place, |_| ())),
        };
        self.with_state(state, Box::new(move |saved, _| restore(&mut *restored.write()?, saved)))
    }

    /// As [`shared`](Self::shared), for state that lives anywhere else, such as in atomics or a library.
    /// Nothing keeps the old process from changing that state after it has been saved.
    ///
    /// `save` runs while all the servers' callbacks are paused. Both closures run on the loop that
    /// started the server.
    pub fn state(
        self,
        save: impl Fn(&mut Context) -> Vec<u8> + Send + Sync + 'static,
        restore: impl FnOnce(&[u8], &mut Context) -> io::Result<()> + 'static,
    ) -> Self {
        self.with_state(State { save: Arc::new(save), settle: Arc::new(|_| {}) }, Box::new(restore))
    }

    fn with_state(mut self, state: State, restore: RestoreState) -> Self {
        self.settings.states.push(state);
        self.restorers.push(Some(restore));
        Self { last_part: Some(PartType::State), ..self }
    }

    /// Moves state that is divided among the server's loops, such as rooms, and keeps each connection on
    /// the same loop as its part of that state. The new process may have any number of loops.
    ///
    /// `save` runs on each loop of the old process, while all the callbacks are paused. In the new
    /// process, each [`Partition`] goes to the loop that [`LoopState::loop_for`] gives for its name. There
    /// `restore` gets the name and the bytes, once for each loop that saved that name, and an error from it
    /// makes the restart fail. Then the partition's connections get `on_open`.
    ///
    /// A handler that a connection is given after the take-over, as when a login ends, is saved before its
    /// `on_open`, which then runs only in the new process. The state's posts fail from the take-over on.
    ///
    /// A connection that uses the state and stays behind gets no more input or timers, so it cannot change
    /// the old copy. If the old process does not keep this state yet, connections that shared a loop
    /// still do, and `loop_for` gives that loop for the partitions which their `on_open` makes.
    ///
    /// ```
    /// use std::collections::HashMap;
    ///
    /// use handbell::{ConnId, LoopState, Partition, Restart};
    ///
    /// /// Each member's `on_open` adds it to `members`, in the new process too.
    /// struct Room {
    ///     motto: Vec<u8>,
    ///     members: Vec<ConnId>,
    /// }
    ///
    /// fn keep(rooms: &LoopState<HashMap<String, Room>>) -> Restart {
    ///     Restart::new("rooms.sock").loop_state(
    ///         rooms,
    ///         |rooms| {
    ///             let save = |(name, room): (&String, &Room)| Partition::new(name, &*room.motto, room.members.clone());
    ///             rooms.iter().map(save).collect()
    ///         },
    ///         |rooms, name, motto| {
    ///             rooms.insert(name.into(), Room { motto: motto.into(), members: Vec::new() });
    ///             Ok(())
    ///         },
    ///     )
    /// }
    /// ```
    pub fn loop_state<S: 'static>(
        mut self,
        state: &LoopState<S>,
        save: impl Fn(&S) -> Vec<Partition> + Send + Sync + 'static,
        restore: impl Fn(&mut S, &str, &[u8]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.settings.loop_states.push(Arc::new((state.clone(), save, restore)));
        Self { last_part: Some(PartType::LoopState), ..self }
    }

    /// Calls `callback` in the new process for each member of a partition of `state` that has not come,
    /// once the others have been opened. It gets the partition's name, and what the member's handler
    /// saved, if it saved anything.
    pub fn on_absent<S: 'static>(
        mut self,
        state: &LoopState<S>,
        callback: impl Fn(&mut S, &mut Context, &str, Option<&[u8]>) + Send + Sync + 'static,
    ) -> Self {
        let (id, state) = (driver::kept(state).id(), state.clone());
        let tell = move |cx: &mut Context, name: &str, saved: Option<&[u8]>| {
            state.with(cx, |state, cx| callback(state, cx, name, saved))
        };
        self.settings.on_absent.push((id, Arc::new(tell)));
        self
    }

    /// Names the topics, state or loop state that was added last. Parts that have no name are matched by
    /// their order, so name them before a later version of your program removes or reorders any.
    ///
    /// # Panics
    /// If no part has been added.
    #[track_caller]
    pub fn named(mut self, name: &str) -> Self {
        match self.last_part.expect("`named` follows the part that it names") {
            PartType::Topics => self.settings.topics.name_last(name),
            PartType::State => self.settings.states.name_last(name),
            PartType::LoopState => self.settings.loop_states.name_last(name),
        }
        self
    }

    /// Has the new process run its loops for a while before it takes over, so that it can first reach a
    /// database or fill a cache. The old process serves meanwhile. The take-over begins when the result is
    /// dropped, or after half of the [timeout](Self::timeout).
    pub fn postpone(&mut self) -> Postponement {
        let alive = Arc::new(());
        self.postponements.push(Arc::downgrade(&alive));
        Postponement { _alive: alive }
    }

    /// Calls `callback` in the old process once the new one has taken over for good, for example to stop
    /// a thread that feeds it. It runs on the loop that started the server, before that loop serves any
    /// connection that has stayed.
    pub fn after_commit(mut self, callback: impl Fn(&mut Context) + Send + Sync + 'static) -> Self {
        self.settings.after_commit.push(Arc::new(callback));
        self
    }
}

impl<P: AsRef<Path>> From<P> for Restart {
    fn from(path: P) -> Self {
        Self::new(path)
    }
}

impl fmt::Debug for Restart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Restart")
            .field("path", &self.path)
            .field("timeout", &self.settings.timeout)
            .finish_non_exhaustive()
    }
}
