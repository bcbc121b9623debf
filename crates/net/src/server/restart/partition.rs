//! `Partition`: a part of a loop's state, which moves in a restart together with its connections.

use std::io;
use std::sync::Arc;

use handbell_core::{Context, LoopHandle, LoopState};

use crate::ConnId;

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

/// What `Restart::loop_state` was given, without the type of the state.
pub(super) trait Partitioned: Send + Sync {
    fn loops(&self) -> &[LoopHandle];
    fn loop_for(&self, name: &str) -> &LoopHandle;
    /// The partitions of this loop. One that has no value of the state has none.
    fn save(&self, cx: &mut Context) -> Vec<Partition>;
    fn restore(&self, cx: &mut Context, name: &str, saved: &[u8]) -> io::Result<()>;
}

pub(super) type SharedPartitioned = Arc<dyn Partitioned>;

impl<S: 'static, Save, Restore> Partitioned for (LoopState<S>, Save, Restore)
where
    Save: Fn(&S) -> Vec<Partition> + Send + Sync,
    Restore: Fn(&mut S, &str, &[u8]) -> io::Result<()> + Send + Sync,
{
    fn loops(&self) -> &[LoopHandle] {
        self.0.loops()
    }

    fn loop_for(&self, name: &str) -> &LoopHandle {
        self.0.loop_for(name)
    }

    fn save(&self, cx: &mut Context) -> Vec<Partition> {
        let (state, save, _) = self;
        if !state.loops().contains(&cx.handle()) {
            return Vec::new();
        }
        state.with(cx, |state, _| save(state))
    }

    fn restore(&self, cx: &mut Context, name: &str, saved: &[u8]) -> io::Result<()> {
        let (state, _, restore) = self;
        state.with(cx, |state, _| restore(state, name, saved))
    }
}
