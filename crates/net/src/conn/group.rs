//! `Group`: what the connections of one server share across its loops.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use handbell_core::LoopHandle;

/// Its acceptors and seats keep it alive, so it is dropped when the server has stopped.
pub(crate) struct Group {
    members: Vec<Member>,
    /// Accepted connections, including those on their way to a loop.
    open: AtomicUsize,
    pub(super) budget: usize,
    /// Changes only when a connection keeps bytes from one turn to the next.
    pub(super) buffered: AtomicUsize,
    pub(super) census_running: AtomicBool,
    /// Runs whenever an accepted connection has gone.
    on_vacancy: Box<dyn Fn() + Send + Sync>,
}

struct Member {
    handle: LoopHandle,
    load: AtomicUsize,
    shutting_down: AtomicBool,
    /// The shutdown's deadline has passed.
    expired: AtomicBool,
}

impl Group {
    pub fn new(
        loops: &[LoopHandle],
        budget: usize,
        on_vacancy: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let member = |handle: &LoopHandle| Member {
            handle: handle.clone(),
            load: AtomicUsize::new(0),
            shutting_down: AtomicBool::new(false),
            expired: AtomicBool::new(false),
        };
        Self {
            members: loops.iter().map(member).collect(),
            open: AtomicUsize::new(0),
            budget,
            buffered: AtomicUsize::new(0),
            census_running: AtomicBool::new(false),
            on_vacancy: Box::new(on_vacancy),
        }
    }

    /// The `index`th loop.
    pub fn event_loop(&self, index: usize) -> Option<&LoopHandle> {
        self.members.get(index).map(|member| &member.handle)
    }

    /// How many accepted connections each loop has.
    pub fn loads(&self) -> impl ExactSizeIterator<Item = usize> {
        self.members.iter().map(|member| member.load.load(Relaxed))
    }

    pub fn open(&self) -> usize {
        self.open.load(SeqCst)
    }

    /// Takes a place for one more accepted connection, unless there are `most` already.
    pub fn admit(self: &Arc<Self>, most: usize) -> Option<Seat> {
        self.open.fetch_update(SeqCst, SeqCst, |open| (open < most).then_some(open + 1)).ok()?;
        Some(Seat { group: self.clone(), index: 0, role: Role::Admitted })
    }

    /// Returns whether this is the first time that the loop is told.
    pub(super) fn shut_down_on(&self, handle: &LoopHandle) -> bool {
        self.member(handle).is_some_and(|member| !member.shutting_down.swap(true, Relaxed))
    }

    pub(super) fn expire_on(&self, handle: &LoopHandle) {
        self.member(handle).inspect(|member| member.expired.store(true, Relaxed));
    }

    fn member(&self, handle: &LoopHandle) -> Option<&Member> {
        self.members.iter().find(|member| member.handle == *handle)
    }
}

/// One connection's membership of a group.
pub(crate) struct Seat {
    pub(super) group: Arc<Group>,
    index: u32,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Counts against the connection limit.
    Admitted,
    /// Also counts in its loop's load.
    Assigned,
    /// Dialled by a member. It shares the budget and the shutdown, and nothing else.
    Guest,
}

impl Seat {
    pub fn assign(&mut self, index: usize) {
        self.group.members[index].load.fetch_add(1, Relaxed);
        (self.index, self.role) = (index as u32, Role::Assigned);
    }

    pub(super) fn guest(&self) -> Self {
        Self { group: self.group.clone(), index: self.index, role: Role::Guest }
    }

    pub(super) fn is_in(&self, group: &Group) -> bool {
        std::ptr::eq(&*self.group, group)
    }

    /// Whether the shutdown has reached this seat's loop.
    pub(super) fn is_shutting_down(&self) -> bool {
        self.group.members[self.index as usize].shutting_down.load(Relaxed)
    }

    pub(super) fn has_expired(&self) -> bool {
        self.group.members[self.index as usize].expired.load(Relaxed)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.role == Role::Assigned {
            self.group.members[self.index as usize].load.fetch_sub(1, Relaxed);
        }
        if self.role != Role::Guest {
            self.group.open.fetch_sub(1, SeqCst);
            (self.group.on_vacancy)();
        }
    }
}
