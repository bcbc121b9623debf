//! A restart: a new process takes over a server's listeners and open connections.
//!
//! `successor` is the new process's side and `predecessor` the old one's. They talk through a
//! `link`, in the messages of `format`. `snapshot` sends the connections, and `restore` takes them
//! in. `control` listens for the next successor.

mod connection;
mod control;
mod convert;
mod format;
#[cfg(test)]
mod format_tests;
mod link;
mod parked;
mod partition;
mod predecessor;
mod restore;
mod snapshot;
mod successor;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use handbell_core::{Context, LoopState};

use crate::topics::RestartTopics;
use crate::{Framing, Topics};
pub use partition::Partition;
use partition::SharedPartitioned;
pub(super) use successor::Startup;

type SaveState = Arc<dyn Fn(&mut Context) -> Vec<u8> + Send + Sync>;
type AfterCommit = Arc<dyn Fn(&mut Context) + Send + Sync>;
type RestoreState = Box<dyn FnOnce(&[u8], &mut Context) -> io::Result<()>>;

/// Lets a new process take over a running server, so that its clients stay connected. Give it to
/// [`ServerBuilder::restart`](crate::ServerBuilder::restart), which also accepts a plain path if
/// the defaults will do.
///
/// When the server starts, it looks for another at the path. If one is there, it takes over that
/// one's listeners, and every connection whose handler can [`save`](crate::Handler::save) itself.
/// The old server then shuts down. If anything fails, the start fails and the old server goes on.
///
/// ```no_run
/// use handbell::prelude::*;
/// use handbell::Restart;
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
/// TcpServer::builder()
///     .listen("127.0.0.1:2007", |_| Counter::default())
///     .restart(Restart::new("/run/counter/restart.sock"))
///     .run()?;
/// # Ok::<(), io::Error>(())
/// ```
#[must_use = "it applies only to the server that is given it"]
pub struct Restart {
    path: PathBuf,
    timeout: Duration,
    shutdown_deadline: Duration,
    save: Option<SaveState>,
    restore: Option<RestoreState>,
    loop_state: Option<SharedPartitioned>,
    after_commit: Option<AfterCommit>,
    topics: RestartTopics,
}

impl Restart {
    /// Uses the Unix socket at `path`, which only this user can connect to.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self {
            path: path.as_ref().to_owned(),
            timeout: Duration::from_secs(5),
            shutdown_deadline: Duration::from_secs(10),
            save: None,
            restore: None,
            loop_state: None,
            after_commit: None,
            topics: RestartTopics::default(),
        }
    }

    /// How long the old server may pause for the new one before it gives up and goes on serving.
    /// Raise it if there is much state to move. The default is 5 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// After a restart, the old server [shuts down](crate::TcpServer::shutdown) the connections
    /// that could not move. This is the deadline for that. The default is 10 s.
    pub fn shutdown_deadline(self, shutdown_deadline: Duration) -> Self {
        Self { shutdown_deadline, ..self }
    }

    /// Keeps connections subscribed to `topics` through the restart. Call it in both processes, and
    /// list any [`framings`](Self::framings) too.
    ///
    /// A restart carries one set of topics. A connection with a subscription in any other set stays
    /// with the old process.
    pub fn topics(mut self, topics: &Topics) -> Self {
        self.topics.set_topics(topics);
        self
    }

    /// Lists framings that the old process's subscriptions may use, so that this process can find
    /// them by name. The restart fails if a subscription uses one that is not listed, other than
    /// [`Framing::LINES`].
    ///
    /// Each call adds to the list. If WebSockets subscribe, include `ws::FRAMINGS`.
    pub fn framings(mut self, framings: &'static [Framing]) -> Self {
        self.topics.add_framings(framings);
        self
    }

    /// Moves state that belongs to the whole server, such as a table of scores.
    ///
    /// `save` runs in the old process while all the server's callbacks are paused. `restore` gets
    /// those bytes in the new process before any handler is made, and an error from it makes the
    /// restart fail. Both run on the loop that started the server, and so cannot reach the state of
    /// other loops. For that, use [`loop_state`](Self::loop_state).
    pub fn state(
        self,
        save: impl Fn(&mut Context) -> Vec<u8> + Send + Sync + 'static,
        restore: impl FnOnce(&[u8], &mut Context) -> io::Result<()> + 'static,
    ) -> Self {
        Self { save: Some(Arc::new(save)), restore: Some(Box::new(restore)), ..self }
    }

    /// Moves state that is divided among the loops, such as rooms, and keeps each connection on the
    /// same loop as its part of that state. The new process may have any number of loops.
    ///
    /// `save` runs on each loop of the old process, while all the server's callbacks are paused. In
    /// the new process, each [`Partition`] goes to the loop that [`LoopState::loop_for`] gives for
    /// its name. There `restore` gets the name and the bytes, and then the partition's connections
    /// get their handlers. An error from `restore` makes the restart fail. Other connections are
    /// assigned to loops as new ones are.
    ///
    /// A restart carries one `LoopState`. It must have been made for exactly the server's loops, or
    /// the server fails to start.
    ///
    /// ```
    /// use std::collections::HashMap;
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
        self,
        state: &LoopState<S>,
        save: impl Fn(&S) -> Vec<Partition> + Send + Sync + 'static,
        restore: impl Fn(&mut S, &str, &[u8]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { loop_state: Some(Arc::new((state.clone(), save, restore))), ..self }
    }

    /// Calls `callback` in the old process once the new one has taken over for good. Later changes
    /// to the server's [`state`](Self::state) do not reach the new process, so start to refuse them
    /// here.
    ///
    /// It runs on the loop that started the server, before that loop serves any connection that has
    /// stayed.
    pub fn after_commit(self, callback: impl Fn(&mut Context) + Send + Sync + 'static) -> Self {
        Self { after_commit: Some(Arc::new(callback)), ..self }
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
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
